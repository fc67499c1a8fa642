"""What a few paths show of a problem before the fit: how far prices spread, and what follows."""

import math
from dataclasses import replace
from typing import Any

import torch

from sigcli.core.errors import InputError
from sigcli.models.base import TradedModel
from sigcli.stopping.exercise import StoppingSetup

PATHS = 1024
WIDE = 0.5
"""The deviation of the final log-price from which its tail needs care."""
HOPELESS = 2.2
"""From here on, over a hundred paths are needed for one that counts in the mean price."""


def survey(setup: StoppingSetup) -> dict[str, Any]:
    """Keys of the layout: see `Features`, `Sampler.start_spread` and `hedge_shares`."""
    model = setup.model
    plain = {"deviation": 0.0, "start_spread": 0.0, "positive": False, "shares": 0.0}
    if not isinstance(model, TradedModel):
        return plain
    # The drops say nothing of the spread, and may leave prices with no logarithm.
    sampler = replace(setup.sampler, source=model.without_cash_dividends())
    prices = sampler.example(PATHS).channels[:, : model.underlyings]
    positive, growth = bool(prices.min() >= 0), prices[-1].double() / prices[0]
    moves = growth.clamp(min=1e-38).log() if positive else growth
    low, high = moves.quantile(moves.new_tensor([0.16, 0.84]), dim=1)
    deviation = float((high - low).max()) / 2
    # Starts within 15% of the spot are covered unless the price cannot get there by the horizon.
    spread = min(max(deviation, min(0.2, 3 * deviation)), 0.5)
    # A signature sees only a path's changes, so without state features no rule can tell the start.
    spread *= setup.signature.with_state
    layout = plain | {"deviation": deviation, "start_spread": spread, "positive": positive}
    if not positive or max(deviation, float((growth.std(1) / growth.mean(1)).max())) < WIDE:
        return layout
    slope = _slope_at_infinity(setup, model)
    bounded = slope == 0 or (slope is not None and model.has_known_forward)
    if not bounded and deviation > HOPELESS:
        remedy = ", or declare `risk_neutral = True` if the model is"
        remedy *= slope is not None and not model.cash_dividends
        raise InputError(
            f"payoff={setup.payoff.label()}: grows with the price, whose logarithm has a deviation "
            f"of {deviation:.2g} at the horizon. Past {HOPELESS:g}, its value lies on paths too "
            f"rare to be drawn; lower the horizon or the volatility{remedy}"
        )
    tails = {"logarithmic": bool(prices.min() > 0) and not model.cash_dividends, "bounded": bounded}
    return layout | tails | {"shares": slope if bounded else 0.0}


def _slope_at_infinity(setup: StoppingSetup, model: TradedModel) -> float | None:
    """How many shares the reward comes to at very high prices, if that is one number."""
    shape = setup.grid.steps + 1, model.underlyings, 4
    wobble = torch.arange(math.prod(shape), dtype=torch.float64).view(shape).sin()
    prices = 1e12 * max(model.spots) * (2 + wobble)
    on_dates = setup.payoff.schedule(setup.grid).on_dates(prices)
    slopes = setup.payoff.rewards(prices, setup.grid) / on_dates[:, 0]
    if not slopes.max() - slopes.min() < 1e-7 or slopes.min() < -1e-7:
        return None
    slope = round(float(slopes.mean()), 7)
    # The shares stand for one right that cannot be lost.
    return None if slope and (setup.payoff.watches_steps or setup.payoff.rights > 1) else slope
