"""A chain's table: a row a strike, with the implied volatility of its European."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from sigcli.core.black import implied_volatility
from sigcli.core.estimate import Estimate, Table
from sigcli.models.base import TradedModel
from sigcli.stopping.estimators.findings import Findings, Note
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.layout import StoppingSetup


def chain_table(strikes: tuple[float, ...], prices: list[Price], found: list[Findings]) -> Table:
    rows = []
    for strike, price, own in zip(strikes, prices, found, strict=True):
        row: dict[str, Any] = {"strike": strike}
        for name, estimate in own.estimates.items():
            row |= {name: estimate.value, f"{name}_stderr": estimate.stderr}
        if price.scenario.valuer.hedged:
            row |= dict(zip(("low", "high"), price.interval(), strict=True))
        rows.append(row | _smile(price.scenario.setup, own.estimates.get("european")))
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    table: Table = {name: [row.get(name) for row in rows] for name in names}
    notes = [" | ".join(map(str, own.notes)) or None for own in found]
    return table | ({"notes": notes} if any(notes) else {})


def chain_notes(strikes: tuple[float, ...], found: list[Findings]) -> Iterator[str]:
    """One note for each remedy, however many strikes need it."""
    middle = strikes[len(strikes) // 2]
    yield f"the main figures are for strike {middle:g}; chain.csv has all strikes"
    alike: dict[str, list[tuple[float, Note]]] = {}
    for strike, own in zip(strikes, found, strict=True):
        for note in own.notes:
            alike.setdefault(note.topic or note.finding, []).append((strike, note))
    for (first, note), *others in alike.values():
        further = ", ".join(f"{strike:g}" for strike, _ in others)
        yield f"at strike {first:g}, {note}" + (f" (also at {further})" if others else "")


def _smile(setup: StoppingSetup, european: Estimate | None) -> dict[str, float]:
    """Empty where Black's formula does not apply, or the time value may be only noise."""
    contract: Any = setup.payoff
    model, horizon = setup.model, setup.grid.horizon
    if (
        not (european and contract.vanilla and isinstance(model, TradedModel))
        or contract.watches_steps
    ):
        return {}
    paid = model.payments(horizon)
    times = torch.tensor([horizon, *(time for time, _ in paid)], dtype=torch.float64)
    forward, *before = model.forward_prices(times).tolist()
    forward *= 1 - sum(amount / price for (_, amount), price in zip(paid, before, strict=True))
    if not model.risk_neutral or forward <= 0:
        return {}
    prices = european.value + european.stderr * np.array([0, -3, 3])
    discount = float(model.discounts(times)[0])
    middle, low, high = implied_volatility(
        prices, forward, contract.strike, horizon, call=contract.sign > 0, discount=discount
    ).tolist()
    if not (low > 0 and math.isfinite(high)):
        return {}
    return {"implied_volatility": middle, "implied_volatility_stderr": (high - low) / 6}
