"""Weighted least squares in implied volatility.

Several starts are tried on a sample of the quotes, and outliers are left out as the residuals show
them. The search uses the quickest prices. Its result is then priced accurately, and the search goes
on with the quick prices shifted by the difference, so that the fit is one of the true model.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.calibration.european import FOURIER_ERROR
from sigcli.calibration.parameters import Parameter, starts_of
from sigcli.calibration.screening import outliers, unpulled
from sigcli.calibration.search import Descent, Search
from sigcli.calibration.uncertainty import standard_errors
from sigcli.core.errors import InputError
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel

MOST_STEPS = 200
SCREENINGS = 4
POINTS = 16
"""So many other starts are priced, and the best of them descends."""
SCOUT_STEPS, SAMPLED_EXPIRIES, SAMPLED_STRIKES = 40, 4, 16
EXACT_FIT = 1e-7
HOPS, HELD_STEPS = (0.8, -0.8, 1.8, -1.8), 4
"""The logarithms of the factors by which a key moves in a hop along a valley."""

Vector = NDArray[Any]


@dataclass(frozen=True)
class Fit:
    values: Vector
    errors: Vector
    volatilities: Vector
    """The fitted model's, at each quote. They are upper bounds where it is `unresolved`."""
    pricing_errors: Vector
    unresolved: Vector
    outliers: Vector
    converged: bool


def fit(
    model: TradedModel,
    parameters: list[Parameter],
    quotes: pd.DataFrame,
    seed: int,
    progress: Progress,
) -> Fit:
    search, found = quick_fit(model, parameters, quotes, seed, progress)
    quoted = quotes.implied_volatility.to_numpy()
    first, converged = found.values, found.converged
    volatilities, errors, unresolved = search.accurate(first)
    shift = volatilities - search.quick(first)
    if np.mean((search.weights * shift) ** 2) > FOURIER_ERROR**2:
        search.targets = search.targets - shift
        found = search.descend(first, 6)
        volatilities, errors, unresolved = search.accurate(found.values)
    errors, used = np.where(unresolved, 0, errors), search.weights > 0
    residuals, pricing = (search.weights * np.array([volatilities - quoted, errors]))[:, used]
    jacobian = (search.weights[:, None] * found.slopes)[used]
    spread = standard_errors(parameters, quotes[used], jacobian, residuals, pricing)
    # The accurate prices are at least twice as good as the quick ones.
    spread = np.hypot(spread, (found.values - first) / 2)
    return Fit(found.values, spread, volatilities, errors, unresolved, ~used, converged)


def quick_fit(
    model: TradedModel,
    parameters: list[Parameter],
    quotes: pd.DataFrame,
    seed: int,
    progress: Progress,
) -> tuple[Search, Descent]:
    """The search with the quickest prices, and its end."""
    search = Search(model, parameters, quotes, seed, progress)
    quoted = quotes.implied_volatility.to_numpy()
    search.leave_out(outliers(quotes, quoted - quotes.at_the_money.to_numpy()))
    scouts = Search(model, parameters, _sample(quotes[search.weights > 0]), seed, progress)
    found = search.descend(_scout(scouts if search.exact else search), MOST_STEPS)
    for _ in range(SCREENINGS):
        residuals = unpulled(search.quick(found.values) - quoted, found.slopes, search.weights)
        if not search.leave_out(outliers(quotes, residuals)):
            break
        found = search.descend(found.values, MOST_STEPS)
    return search, found


def _sample(quotes: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced strikes of evenly spaced expiries."""

    def spaced(items: Any, most: int) -> list[Any]:
        return [
            items[n] for n in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))
        ]

    smiles = spaced(list(quotes.groupby("expiry").indices.values()), SAMPLED_EXPIRIES)
    return quotes.iloc[[row for rows in smiles for row in spaced(rows, SAMPLED_STRIKES)]]


def _scout(search: Search) -> Vector:
    """The best end of several descents. Simulated prices are too dear for that, and only the best
    start is chosen."""
    own, *others = starts_of(search.parameters, POINTS if search.exact else POINTS // 4)
    priced = []
    for start in others:
        # A model may refuse some combinations of its keys.
        with suppress(InputError):
            priced.append((search.cost(start), start))
    others = [start for _, start in sorted(priced, key=lambda pair: pair[0])[:1]]
    if not search.exact:
        return min([own, *others], key=search.cost)

    def better(starts: list[Vector], best: Descent) -> Descent:
        for start in starts:
            if best.cost > EXACT_FIT**2:
                found = search.descend(start, SCOUT_STEPS, best)
                best = found if found.cost < (1 - 1e-3) * best.cost else best
        return best

    best = better(others, search.descend(own, SCOUT_STEPS))
    # False minima lie in the same valley as the true one, and catch most descents.
    while best.cost > EXACT_FIT**2 and (found := better(_hops(search, best), best)) is not best:
        best = found
    return best.values


def _hops(search: Search, end: Descent) -> list[Vector]:
    """The key that the quotes tell least is held above and below its value, while the others
    follow it along the valley."""
    # A key that has all but vanished has no slope to bring it back.
    gone = abs(end.values) < search.units
    values = np.where(gone, np.copysign(search.units, end.values), end.values)
    if gone.all():
        return [np.clip(values, *search.bounds)]
    direction = np.zeros(len(values))
    jacobian = search.weights[:, None] * end.slopes * values
    direction[~gone] = np.linalg.svd(jacobian[:, ~gone], False)[2][-1]
    held = int(abs(direction).argmax())
    ends = (values * np.exp(hop * direction / direction[held]) for hop in HOPS)
    return [search.descend(np.clip(x, *search.bounds), HELD_STEPS, held=held).values for x in ends]
