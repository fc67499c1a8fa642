"""What is known of a price without any fit."""

import math
from typing import Any

import torch

from sigcli.models.base import TradedModel
from sigcli.stopping.layout import StoppingSetup, market_of
from sigcli.stopping.machine import StateMachine


def no_arbitrage_bounds(setup: StoppingSetup) -> tuple[float, float]:
    """A call is worth no more than its shares, and a put no more than its strike."""
    contract: Any = setup.payoff
    model, schedule = setup.model, contract.schedule(setup.grid)
    floor = 0.0 if contract.nonnegative else -math.inf
    if not (contract.vanilla and isinstance(model, TradedModel)) or contract.paid_at_barrier:
        return floor, math.inf
    times = schedule.on_dates(setup.grid.times())[schedule.first :]
    if contract.sign > 0 and model.risk_neutral:
        return floor, contract.rights * model.spot * float(model.share_discounts(times).max())
    if contract.sign < 0 and setup.layout.positive:
        return floor, contract.rights * contract.strike * float(model.discounts(times).max())
    return floor, math.inf


def size_of(setup: StoppingSetup) -> float:
    """Today's value of what the contract is written on, or 0 if the model has no prices."""
    contract, model = setup.payoff, setup.model
    if not isinstance(model, TradedModel):
        return 0.0
    spots = torch.tensor(model.spots, dtype=torch.float64)
    if contract.follows_price:
        whole, parts = contract.price(spots[None, :, None]), contract.price(spots.diag()[None])
        # The parts of a sum add up to it, and may offset each other.
        return float(parts.abs().sum() if parts.sum().isclose(whole) else whole)
    # Its cash may carry any notional, which shows where prices are far from today's.
    flat = setup.sampler.example(2).channels[:1].double().repeat(setup.fine_grid.steps + 1, 1, 1)
    flat[:, : len(spots)] = spots[:, None] * spots.new_tensor([1 / 4, 4])
    market = market_of(setup, flat)
    cash = StateMachine(contract, market, 1, hedged=False).cash(contract, market)
    return float(cash.nan_to_num(neginf=0).abs().max()) or float(spots.max())
