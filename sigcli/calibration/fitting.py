"""Weighted least squares in implied volatility.

Several starts are tried on a sample of the quotes, and outliers are left out as the residuals show
them. The search uses the quickest prices. Its result is then priced accurately, and the search goes
on with the quick prices shifted by the difference, so that the fit is one of the true model.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares

from sigcli.calibration.european import FOURIER_ERROR, accurate_values, values_at
from sigcli.calibration.fourier import flat_volatilities
from sigcli.calibration.parameters import Parameter, starts_of, with_values
from sigcli.calibration.screening import outliers, unpulled
from sigcli.calibration.smiles import LEAST_VALUE
from sigcli.calibration.uncertainty import standard_errors
from sigcli.core.black import black_vega, implied_volatility
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel

SIMULATED_STRIKES = 16
"""A simulation's cost grows with the strikes, so the search interpolates between this many."""
MOST_STEPS = 200
SCREENINGS = 4
POINTS, STARTS = 16, 1
"""So many points are priced, and the best of them start a descent."""
SCOUT_STEPS, SAMPLED_EXPIRIES = 40, 4
LINEAR_SHARE = 0.1
"""Of a key's usual size. Beyond it, the search moves the key's logarithm."""
FIRST_STEP = 0.3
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


@dataclass(frozen=True)
class Descent:
    values: Vector
    slopes: Vector
    """(quotes, parameters), of the volatilities."""
    cost: float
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
) -> tuple["_Search", Descent]:
    """The search with the quickest prices, and its end."""
    search = _Search(model, parameters, quotes, seed, progress)
    quoted = quotes.implied_volatility.to_numpy()
    search.leave_out(outliers(quotes, quoted - quotes.at_the_money.to_numpy()))
    scouts = _Search(model, parameters, _sample(quotes[search.weights > 0]), seed, progress)
    found = search.descend((scouts if search.exact else search).scout(), MOST_STEPS)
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
    return quotes.iloc[[row for rows in smiles for row in spaced(rows, SIMULATED_STRIKES)]]


class _Search:
    def __init__(
        self,
        model: TradedModel,
        parameters: list[Parameter],
        quotes: pd.DataFrame,
        seed: int,
        progress: Progress,
    ) -> None:
        self.model, self.parameters, self.seed, self.progress = model, parameters, seed, progress
        self.strikes = (quotes.strike / quotes.forward).to_numpy()
        self.horizons, self.weights = quotes.expiry.to_numpy(), quotes.weight.to_numpy()
        self.targets, self.all_weights = quotes.implied_volatility.to_numpy(), self.weights
        self.units = LINEAR_SHARE * np.array([p.scale for p in parameters])
        self.bounds = np.transpose([(p.low, p.high) for p in parameters])
        self.priced: dict[bytes, Vector] = {}
        self.exact, self.steps = model.has_transform, 0
        self.smiles = [np.flatnonzero(self.horizons == t) for t in np.unique(self.horizons)]
        self.nodes = [self._thinned(rows) for rows in self.smiles]

    def leave_out(self, rows: Vector) -> bool:
        """Whether that changes the quotes. There must remain one for each parameter."""
        before = self.weights
        if (~rows).sum() >= len(self.parameters):
            self.weights = np.where(rows, 0, self.all_weights)
        return bool((self.weights != before).any())

    def scout(self) -> Vector:
        """The best end of several descents. Simulated prices are too dear for that, and only the
        best start is chosen."""
        own, *others = starts_of(self.parameters, POINTS if self.exact else POINTS // 4)
        if not self.exact:
            return min([own, *others], key=self._cost)
        best = self.descend(own, SCOUT_STEPS)

        def better(starts: list[Vector], best: Descent) -> Descent:
            for start in starts:
                if best.cost > EXACT_FIT**2:
                    found = self.descend(start, SCOUT_STEPS, best)
                    best = found if found.cost < (1 - 1e-3) * best.cost else best
            return best

        best = better(sorted(others, key=self._cost)[:STARTS], best)
        # False minima lie in the same valley as the true one, and catch most descents.
        while best.cost > EXACT_FIT**2 and (found := better(self._hops(best), best)) is not best:
            best = found
        return best.values

    def _hops(self, end: Descent) -> list[Vector]:
        """The key that the quotes tell least is held above and below its value, while the others
        follow it along the valley."""
        # A key that has all but vanished has no slope to bring it back.
        gone = abs(end.values) < self.units
        values = np.where(gone, np.copysign(self.units, end.values), end.values)
        if gone.all():
            return [np.clip(values, *self.bounds)]
        direction = np.zeros(len(values))
        jacobian = self.weights[:, None] * end.slopes * values
        direction[~gone] = np.linalg.svd(jacobian[:, ~gone], False)[2][-1]
        held = int(abs(direction).argmax())
        ends = (values * np.exp(hop * direction / direction[held]) for hop in HOPS)
        return [self.descend(np.clip(x, *self.bounds), HELD_STEPS, held=held).values for x in ends]

    def _cost(self, values: Vector) -> float:
        return float(np.mean(self._residuals(values) ** 2))

    def _residuals(self, values: Vector) -> Vector:
        return np.asarray(self.weights * (self.quick(values) - self.targets))

    def descend(
        self, start: Vector, most_steps: int, known: Descent | None = None, held: int | None = None
    ) -> Descent:
        """It ends early if it comes close to a minimum that is `known`. One key may be `held`."""

        # In logarithms, but for values near zero, the valleys of the sum of squares are straighter.
        units, slopes = self.units, np.empty((len(self.targets), len(start)))

        # SciPy's first step is as long as the start is far from zero, and could leap a minimum.
        origin = np.arcsinh(start / units) - FIRST_STEP / len(start) ** 0.5

        def places_of(values: Vector) -> Vector:
            return np.asarray(np.arcsinh(values / units) - origin)

        def values_of(places: Vector) -> Vector:
            return np.asarray(np.clip(units * np.sinh(places + origin), *self.bounds))

        def jacobian(places: Vector) -> Vector:
            values = values_of(places)
            if known and abs(places - places_of(known.values)).max() < 0.1:
                raise StopIteration
            self.steps += 1
            self.progress("fitting", self.steps / (self.steps + 10))
            slopes[:] = np.transpose([self._slope(values, n) for n in range(len(values))])
            free = np.arange(len(values)) != held
            return np.asarray(self.weights[:, None] * slopes * free * np.hypot(values, units))

        tolerance = 1e-6 if self.exact else 1e-4
        try:
            found = least_squares(
                lambda places: self._residuals(values_of(places)),
                *(places_of(start), jacobian, places_of(self.bounds)),
                ftol=tolerance,
                xtol=tolerance,
                gtol=1e-15,
                max_nfev=most_steps,
            )
        except StopIteration:
            assert known
            return known
        values = values_of(found.x)
        return Descent(values, slopes, self._cost(values), found.status > 0)

    def quick(self, values: Vector) -> Vector:
        if (key := values.tobytes()) not in self.priced:
            self.priced[key] = self._quick(values, 0)
        return self.priced[key]

    def _quick(self, values: Vector, after: float) -> Vector:
        """The model's volatility at each quote that expires `after` a time, and else NaN."""
        model = with_values(self.model, self.parameters, values)
        found = np.full(len(self.strikes), np.nan)
        rows = np.concatenate(self.nodes)
        rows = rows[self.horizons[rows] > after]
        prices, _ = values_at(0, model, self.strikes[rows], self.horizons[rows], self.seed)
        found[rows] = self._volatilities(model, prices, rows)
        for smile, nodes in zip(self.smiles, self.nodes, strict=True):
            if len(nodes) < len(smile) and self.horizons[smile[0]] > after:
                curve = PchipInterpolator(self.strikes[nodes], found[nodes])
                found[smile] = curve(self.strikes[smile])
        return found

    def accurate(self, values: Vector) -> tuple[Vector, Vector, Vector]:
        """The volatilities, their errors, and where the price is too small to give one."""
        self.progress("pricing", 0.9)
        model = with_values(self.model, self.parameters, values)
        prices, errors = accurate_values(model, self.strikes, self.horizons, self.seed, top_level=2)
        found = self._volatilities(model, prices, slice(None))
        vegas = black_vega(found, 1, self.strikes, self.horizons)
        unresolved = (prices - errors < LEAST_VALUE) & (not model.lognormal)
        return found, errors / np.maximum(vegas, 1e-300), unresolved

    def _volatilities(self, model: TradedModel, prices: Vector, rows: Any) -> Vector:
        strikes, horizons = self.strikes[rows], self.horizons[rows]
        if model.lognormal:
            return flat_volatilities(model, horizons)
        prices = np.nan_to_num(prices).clip(LEAST_VALUE, 0.999999 * np.minimum(strikes, 1))
        return implied_volatility(prices, 1, strikes, horizons, call=strikes >= 1)

    def _slope(self, values: Vector, place: int) -> Vector:
        parameter, moved = self.parameters[place], values.copy()
        step = (1e-5 if self.exact else 3e-3) * max(abs(values[place]), parameter.scale)
        step *= 1 if values[place] + step <= parameter.high else -1
        moved[place] += step
        change = self._quick(moved, parameter.piece[0] if parameter.piece else 0)
        change -= self.quick(values)
        return np.asarray(np.nan_to_num(change) / step)

    def _thinned(self, rows: Vector) -> Vector:
        """They crowd near the money, where a smile bends most."""
        logs, distinct = np.unique(np.log(self.strikes[rows]), return_index=True)
        if self.exact or len(logs) <= SIMULATED_STRIKES:
            return rows
        places = np.arcsinh(logs / (self.targets[rows].min() * self.horizons[rows[0]] ** 0.5))
        aims = np.linspace(places[0], places[-1], SIMULATED_STRIKES)
        return np.asarray(rows[distinct[np.unique(abs(places - aims[:, None]).argmin(1))]])
