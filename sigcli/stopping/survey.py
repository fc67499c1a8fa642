"""What a few paths show of a problem before the fit: how far prices spread, and what follows."""

from dataclasses import replace

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.models.base import TradedModel
from sigcli.solving.features import Encoding
from sigcli.stopping.contracts.payoffs import StoppingPayoff
from sigcli.stopping.layout import Layout, StoppingSetup, market_of
from sigcli.stopping.learners.shares import HIGH
from sigcli.stopping.machine import StateMachine

PATHS = 1024
FEW_PATHS = 64
KNOTS_FOR_MANY_KINKS = 11
"""Each move puts a kink into the value, where an option has but one."""
WIDE = 0.5
"""The deviation of the final log-price from which its tail needs care."""
HOPELESS = 2.2
"""From here on, over a hundred paths are needed for one that counts in the mean price."""


def surveyed(setup: StoppingSetup) -> StoppingSetup:
    """With a layout and an encoding that suit its prices."""
    model = setup.model
    layout = Layout(memoryless=setup.payoff.memoryless or not remembers(setup))
    if not setup.payoff.only_exercises:
        layout = replace(layout, noise_knots=KNOTS_FOR_MANY_KINKS)
    if not isinstance(model, TradedModel):
        return replace(setup, layout=layout)
    channels = _without_drops(setup)
    prices = channels[:, : model.underlyings]
    positive, growth = bool(prices.min() >= 0), prices[-1].double() / prices[0]
    moves = growth.clamp(min=1e-38).log() if positive else growth
    low, high = moves.quantile(moves.new_tensor([0.16, 0.84]), dim=1)
    deviation = float((high - low).max()) / 2
    # Starts within 15% of the spot are covered unless the price cannot get there by the horizon.
    spread = min(max(deviation, min(0.2, 3 * deviation)), 0.5)
    # A signature sees only a path's changes, so without state features no rule can tell the start.
    spread = spread if setup.signature.with_state else 0.0
    layout = replace(layout, deviation=deviation, start_spread=spread, positive=positive)
    if model.continuous and positive:
        layout = replace(layout, reach=min(float((prices / prices[0] - 1).abs().max()), 1))
    if not positive or max(deviation, float((growth.std(1) / growth.mean(1)).max())) < WIDE:
        return replace(setup, layout=layout)

    shares = _shares_at_high_prices(setup, channels[..., :FEW_PATHS])
    bounded = shares == 0 or (shares is not None and model.risk_neutral)
    if not bounded and deviation > HOPELESS:
        remedy = "" if shares is None else ", or declare `risk_neutral = True` if the model is"
        raise InputError(
            f"payoff={setup.payoff.label()}: grows with the price, whose logarithm has a deviation "
            f"of {deviation:.2g} at the horizon. Past {HOPELESS:g}, its value lies on paths too "
            f"rare to be drawn; lower the horizon or the volatility{remedy}"
        )
    encoding = Encoding(tuple(_power(prices, model) for _ in model.spots), bounded)
    layout = replace(layout, nets_shares=bounded and shares != 0)
    return replace(setup, layout=layout, encoding=encoding)


def remembers(setup: StoppingSetup) -> bool:
    """Whether the reward changes with a path's past, at today's prices or far from them."""
    contract = setup.payoff
    if not isinstance(contract, StoppingPayoff):
        return _cash_remembers(setup)
    prices = market_of(setup, setup.sampler.example(FEW_PATHS).channels).prices.double()
    return any(contract.remembers(factor * prices, setup.grid) for factor in (1, 1 / 8, 8))


def _cash_remembers(setup: StoppingSetup) -> bool:
    """The discount is left out, since a rule allows for it."""
    channels, contract = setup.sampler.example(FEW_PATHS).channels.double(), setup.payoff
    machine = StateMachine(contract, market_of(setup, channels), 1, hedged=False)

    def cash_at(step: int, paths: Tensor) -> Tensor:
        market = market_of(setup, paths)
        return machine.cash(contract, market)[machine.slot_steps == step] / market.discounts[step]

    steps = sorted({*machine.slot_steps.tolist()})
    for step in {steps[len(steps) // 2], steps[-1]}:
        cut = step * setup.signature.refinement
        other_past = torch.cat([channels[:cut].roll(1, dims=2), channels[cut:]])
        if not cash_at(step, other_past).allclose(cash_at(step, channels)):
            return True
    return False


def reversion_speed(setup: StoppingSetup) -> float:
    """How much of a high price is undone in a year, if the paths clearly show any such pull."""
    prices = setup.sampler.example(PATHS).channels[:, 0].double()
    levels = prices.log() if prices.min() > 0 else prices
    levels = levels - levels.mean(1, keepdim=True)
    products, squares = (levels[:-1] * levels[1:]).sum(0), levels[:-1].square().sum(0)
    kept = products.sum() / squares.sum()
    error = (products - kept * squares).norm() / squares.sum()
    return float(
        -(kept + 3 * error).clamp(min=1e-3).log().nan_to_num(0) / setup.fine_grid.lengths().mean()
    )


def _without_drops(setup: StoppingSetup) -> Tensor:
    """Cash dividends say nothing of the spread, and may leave prices with no logarithm."""
    model = setup.model
    assert isinstance(model, TradedModel)
    return replace(setup.sampler, source=model.without_cash_dividends()).example(PATHS).channels


def _power(prices: Tensor, model: TradedModel) -> float:
    """The logarithm, or a root that is nearly as flat if a cash dividend may leave no price."""
    if prices.min() <= 0:
        return 1.0
    return 0.1 if model.cash_dividends else 0.0


def _shares_at_high_prices(setup: StoppingSetup, channels: Tensor) -> float | None:
    """The most shares that any move comes to, unless that differs from path to path."""
    channels = channels.double().clone()
    prices = channels[:, : setup.model.underlyings]
    prices[:] = HIGH * prices.clamp(prices[0] / 4, prices[0] * 4)
    market = market_of(setup, channels)
    machine = StateMachine(setup.payoff, market, 1, hedged=False)
    cash = machine.cash(setup.payoff, market).nan_to_num(neginf=0)
    shares = cash / (market.prices[:, 0] * market.discounts)[torch.from_numpy(machine.slot_steps)]
    is_fixed = (shares.amax(1) - shares.amin(1)).max() < 1e-7
    return round(float(shares.abs().max()), 7) if is_fixed else None
