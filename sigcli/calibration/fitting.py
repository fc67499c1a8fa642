"""Weighted least squares in implied volatility.

Several starts race each other, and outliers are left out as the residuals show them. The search
uses the quickest prices. Its result is then priced accurately, and the search goes on
with the quick prices shifted by the difference, so that the fit is one of the true model.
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
from sigcli.calibration.screening import outliers
from sigcli.calibration.smiles import LEAST_VALUE
from sigcli.calibration.uncertainty import standard_errors
from sigcli.core.black import black_vega, implied_volatility
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel

SIMULATED_STRIKES = 16
"""A simulation's cost grows with the strikes, so the search interpolates between this many."""
MOST_STEPS = 200
SCREENINGS = 4
STARTS, SAMPLED_EXPIRIES = 24, 4
HEATS = ((4, 4), (2, 5))
"""How many of the best points go on in each round of the race, and for how many steps."""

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
    first, converged = found.x, found.status > 0
    volatilities, errors, unresolved = search.accurate(first)
    shift = volatilities - search.quick(first)
    if np.mean((search.weights * shift) ** 2) > FOURIER_ERROR**2:
        search.targets = search.targets - shift
        found = search.descend(first, 6)
        volatilities, errors, unresolved = search.accurate(found.x)
    errors, used = np.where(unresolved, 0, errors), search.weights > 0
    residuals, pricing = (search.weights * np.array([volatilities - quoted, errors]))[:, used]
    spread = standard_errors(parameters, quotes[used], found.jac[used], residuals, pricing)
    # The accurate prices are at least twice as good as the quick ones.
    spread = np.hypot(spread, (found.x - first) / 2)
    return Fit(found.x, spread, volatilities, errors, unresolved, ~used, converged)


def quick_fit(
    model: TradedModel,
    parameters: list[Parameter],
    quotes: pd.DataFrame,
    seed: int,
    progress: Progress,
) -> tuple["_Search", Any]:
    """The search with the quickest prices, and SciPy's result."""
    search = _Search(model, parameters, quotes, seed, progress)
    quoted = quotes.implied_volatility.to_numpy()
    search.leave_out(outliers(quotes, quoted))
    scouts = _Search(model, parameters, _sample(quotes[search.weights > 0]), seed, progress)
    found = search.descend((scouts if search.exact else search).race(), MOST_STEPS)
    for _ in range(SCREENINGS):
        if not search.leave_out(outliers(quotes, search.quick(found.x) - quoted)):
            break
        found = search.descend(found.x, MOST_STEPS)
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
        self.known: dict[bytes, Vector] = {}
        self.exact, self.steps = model.has_transform, 0
        self.smiles = [np.flatnonzero(self.horizons == t) for t in np.unique(self.horizons)]
        self.nodes = [self._thinned(rows) for rows in self.smiles]

    def leave_out(self, rows: Vector) -> bool:
        """Whether that changes the quotes. There must remain one for each parameter."""
        before = self.weights
        if (~rows).sum() >= len(self.parameters):
            self.weights = np.where(rows, 0, self.all_weights)
        return bool((self.weights != before).any())

    def race(self) -> Vector:
        """From the model's own keys and the most promising of other points, of which fewer go on
        after each few steps. Simulated prices are too dear for that, and only the best one runs."""
        own, *others = starts_of(self.parameters, STARTS if self.exact else STARTS // 4)
        points = [own, *sorted(others, key=self._cost)]
        for count, steps in HEATS if self.exact else ():
            points = sorted((self.descend(x, steps).x for x in points[:count]), key=self._cost)
        return min(points, key=self._cost)

    def _cost(self, values: Vector) -> float:
        """Exact fits tie, so that keys which do not matter stay near the model's own."""
        return max(float(np.mean(self._residuals(values) ** 2)), FOURIER_ERROR**2)

    def _residuals(self, values: Vector) -> Vector:
        return np.asarray(self.weights * (self.quick(values) - self.targets))

    def descend(self, start: Vector, most_steps: int) -> Any:
        def jacobian(values: Vector) -> Vector:
            self.steps += 1
            self.progress("fitting", self.steps / (self.steps + 10))
            base = self.quick(values)
            slopes = [self._slope(values, base, n) for n in range(len(values))]
            return np.asarray(self.weights[:, None] * np.transpose(slopes))

        bounds = np.transpose([(p.low, p.high) for p in self.parameters])
        scales = [p.scale for p in self.parameters]
        tolerance = 1e-6 if self.exact else 1e-4
        return least_squares(
            *(self._residuals, start, jacobian, bounds),
            x_scale=scales,
            ftol=tolerance,
            xtol=tolerance,
            gtol=1e-15,
            max_nfev=most_steps,
        )

    def quick(self, values: Vector) -> Vector:
        if (key := values.tobytes()) not in self.known:
            self.known[key] = self._quick(values, 0)
        return self.known[key]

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

    def _slope(self, values: Vector, base: Vector, place: int) -> Vector:
        parameter, moved = self.parameters[place], values.copy()
        step = (1e-5 if self.exact else 3e-3) * max(abs(values[place]), parameter.scale)
        step *= 1 if values[place] + step <= parameter.high else -1
        moved[place] += step
        change = self._quick(moved, parameter.piece[0] if parameter.piece else 0) - base
        return np.asarray(np.nan_to_num(change) / step)

    def _thinned(self, rows: Vector) -> Vector:
        """They crowd near the money, where a smile bends most."""
        logs, distinct = np.unique(np.log(self.strikes[rows]), return_index=True)
        if self.exact or len(logs) <= SIMULATED_STRIKES:
            return rows
        places = np.arcsinh(logs / (self.targets[rows].min() * self.horizons[rows[0]] ** 0.5))
        aims = np.linspace(places[0], places[-1], SIMULATED_STRIKES)
        return np.asarray(rows[distinct[np.unique(abs(places - aims[:, None]).argmin(1))]])
