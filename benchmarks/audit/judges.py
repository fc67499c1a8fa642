"""What a case's quotes should be: from an oracle or, where none reaches, from an identity.

An identity prices other cases, on other paths, that must be worth the same.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.audit.case import Case, rounded
from benchmarks.audit.quotes import Quote, priced
from benchmarks.oracles.keys import OutOfReachError, sensitivity, theta, truth
from benchmarks.oracles.terms import Figure

OTHER_SEED = 10**9
MONEY = (
    "spot",
    "level",
    "strike",
    "floor",
    "knock_out",
    "knock_in",
    "rebate",
    "cancel_penalty",
    "cost",
)
UNIT = 0.037
"""Another unit of money."""


def expected(case: Case, found: list[Quote]) -> tuple[str, list[Quote]]:
    """The judge's name, and its quote for each strike."""
    try:
        pairs = zip(case.strikes, found, strict=True)
        quotes = [_by_oracle(case, strike, quote) for strike, quote in pairs]
        return "QuantLib" if case.model["name"] == "heston" else "lattice", quotes
    except OutOfReachError:
        pass
    twin = deepcopy(case)
    twin.job["seed"] += OTHER_SEED
    for identity in IDENTITIES:
        if twins := identity(twin):
            return identity.__name__, [quote for each in twins for quote in priced(each)[0]]
    return "scaling", _scaled(twin)


def _by_oracle(case: Case, strike: float | None, found: Quote) -> Quote:
    payoff = case.priced_payoff | {"strike": strike}
    problem = case.priced_model, payoff, case.horizon, case.job.get("steps")
    known, derivatives = truth(*problem), {}
    for name in found.derivatives:
        if name.startswith("d_"):
            value, error = sensitivity(*problem, name.removeprefix("d_"))
        elif name == "theta":
            value, error = theta(*problem, known)
        else:
            value, error = known.figure(("price", "delta", "gamma").index(name))
        derivatives[name] = Figure(value, error / 3)
    price, error = known.figure(0)
    return Quote(price - error, price + error, derivatives)


def single_runs(case: Case) -> list[Case]:
    strikes = case.strikes if len(case.strikes) > 1 else []
    return [replace(case, payoff=case.payoff | {"strike": strike}) for strike in strikes]


def one_right(case: Case) -> list[Case]:
    if case.payoff.get("waiting", 0) <= case.horizon - case.payoff.get("first_exercise", 0):
        return []
    return [replace(case, payoff=case.payoff | {"rights": 1, "waiting": 0.0})]


def new_fit(case: Case) -> list[Case]:
    moved = replace(case, model=case.priced_model, payoff=case.priced_payoff, moved={})
    return [moved] if case.moved else []


def base_classes(case: Case) -> list[Case]:
    prefixes = {group: prefix.removeprefix("My") for group, prefix in case.prefixes.items()}
    return [replace(case, prefixes=prefixes)] if prefixes != case.prefixes else []


def no_refinement(case: Case) -> list[Case]:
    job = {key: value for key, value in case.job.items() if key != "signature.refinement"}
    return [replace(case, job=job)] if job != case.job else []


IDENTITIES: list[Callable[[Case], list[Case]]] = [
    single_runs,
    one_right,
    new_fit,
    base_classes,
    no_refinement,
]
"""Each gives its cases, or none if it does not apply. Scaling serves if none does."""


def _scaled(case: Case) -> list[Quote]:
    """In another unit of money, and with the assets in the opposite order. A note's terms and its
    value are in percent, and stay as they are."""
    is_note = case.payoff["name"] == "note"
    for keys, money in (
        (case.model, MONEY),
        (case.payoff, ["initial_prices"] if is_note else MONEY),
    ):
        keys |= {key: _in_the_unit(keys[key]) for key in money if key in keys}
        for key in ("spot", "volatility", "dividend", "weights", "initial_prices"):
            if np.ndim(keys.get(key)) == 1:
                keys[key] = keys[key][::-1]
    for key in case.model.keys() & {"cash_dividends", "forwards"}:
        case.model[key] = [(time, _in_the_unit(amount)) for time, amount in case.model[key]]
    (quote,), _ = priced(case)
    unit = 1 if is_note else UNIT
    factors = {"delta": UNIT, "gamma": UNIT**2} | {f"d_{key}": UNIT for key in MONEY}
    derivatives = {
        name: Figure(*(factors.get(name, 1) / unit * part for part in figure))
        for name, figure in quote.derivatives.items()
    }
    return [Quote(quote.low / unit, quote.high / unit, derivatives)]


def _in_the_unit(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_the_unit(entry) for entry in value]
    return value and rounded(UNIT * value, 12)
