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
from benchmarks.oracles.keys import OutOfReachError, sensitivity, truth
from benchmarks.oracles.terms import Figure

OTHER_SEED = 10**9
MONEY = ("spot", "level", "strike", "knock_out", "floor")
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
    payoff = case.payoff | {"strike": strike}
    problem = case.priced_model, payoff, case.horizon, case.job.get("steps")
    known, derivatives = truth(*problem), {}
    for name in found.derivatives:
        if name.startswith("d_"):
            value, error = sensitivity(*problem, name.removeprefix("d_"))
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
    return [replace(case, model=case.priced_model, moved={})] if case.moved else []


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
    """In another unit of money, and with the assets in the opposite order."""
    for keys in (case.model, case.payoff):
        keys |= {key: _in_the_unit(keys[key]) for key in MONEY if key in keys}
        for key in ("spot", "volatility", "dividend", "weights"):
            if np.ndim(keys.get(key)) == 1:
                keys[key] = keys[key][::-1]
    if paid := case.model.get("cash_dividends"):
        case.model["cash_dividends"] = [(time, _in_the_unit(amount)) for time, amount in paid]
    (quote,), _ = priced(case)
    factors = {"delta": 1, "gamma": UNIT} | {f"d_{key}": 1 for key in MONEY}
    derivatives = {
        name: Figure(*(factors.get(name, 1 / UNIT) * part for part in figure))
        for name, figure in quote.derivatives.items()
    }
    return [Quote(quote.low / UNIT, quote.high / UNIT, derivatives)]


def _in_the_unit(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_the_unit(entry) for entry in value]
    return value and rounded(UNIT * value, 12)
