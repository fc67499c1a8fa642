"""Weighted least squares in implied volatility.

The search uses the quickest prices. Its result is then priced accurately, and the search goes on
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
from sigcli.calibration.parameters import Parameter, with_values
from sigcli.calibration.smiles import LEAST_VALUE
from sigcli.core.black import black_vega, implied_volatility
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel

SIMULATED_STRIKES = 16
"""A simulation's cost grows with the strikes, so the search interpolates between this many."""
MOST_STEPS = 200

Vector = NDArray[Any]


@dataclass(frozen=True)
class Fit:
    values: Vector
    errors: Vector
    volatilities: Vector
    """The fitted model's, at each quote. They are upper bounds where it is `unresolved`."""
    pricing_errors: Vector
    unresolved: Vector
    converged: bool


def fit(
    model: TradedModel,
    parameters: list[Parameter],
    quotes: pd.DataFrame,
    seed: int,
    progress: Progress,
) -> Fit:
    search = _Search(model, parameters, quotes, seed, progress)
    found = search.descend(np.array([p.start for p in parameters]), MOST_STEPS)
    first, converged = found.x, found.status > 0
    volatilities, errors, unresolved = search.accurate(first)
    shift = volatilities - search.quick(first)
    if np.mean((search.weights * shift) ** 2) > FOURIER_ERROR**2:
        search.targets = search.targets - shift
        found = search.descend(first, 6)
        volatilities, errors, unresolved = search.accurate(found.x)
    residuals = search.weights * (volatilities - quotes.implied_volatility.to_numpy())
    errors = np.where(unresolved, 0, errors)
    spread = _errors(parameters, found.jac, residuals, search.weights * errors, search.horizons)
    # The accurate prices are at least twice as good as the quick ones.
    spread = np.hypot(spread, (found.x - first) / 2)
    return Fit(found.x, spread, volatilities, errors, unresolved, converged)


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
        self.targets = quotes.implied_volatility.to_numpy()
        self.exact, self.steps = model.has_transform, 0
        self.smiles = [np.flatnonzero(self.horizons == t) for t in np.unique(self.horizons)]
        self.nodes = [self._thinned(rows) for rows in self.smiles]

    def descend(self, start: Vector, most_steps: int) -> Any:
        latest: dict[bytes, Vector] = {}

        def residuals(values: Vector) -> Vector:
            latest[values.tobytes()] = volatilities = self.quick(values)
            return np.asarray(self.weights * (volatilities - self.targets))

        def jacobian(values: Vector) -> Vector:
            self.steps += 1
            self.progress("fitting", self.steps / (self.steps + 10))
            base = latest.pop(values.tobytes())
            slopes = [self._slope(values, base, n) for n in range(len(values))]
            return np.asarray(self.weights[:, None] * np.transpose(slopes))

        bounds = np.transpose([(p.low, p.high) for p in self.parameters])
        scales = [p.scale for p in self.parameters]
        tolerance = 1e-7 if self.exact else 1e-4
        return least_squares(
            *(residuals, start, jacobian, bounds),
            x_scale=scales,
            ftol=tolerance,
            xtol=tolerance,
            gtol=1e-15,
            max_nfev=most_steps,
        )

    def quick(self, values: Vector, after: float = 0) -> Vector:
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
        change = self.quick(moved, parameter.piece[0] if parameter.piece else 0) - base
        return np.asarray(np.nan_to_num(change) / step)

    def _thinned(self, rows: Vector) -> Vector:
        """They crowd near the money, where a smile bends most."""
        logs, distinct = np.unique(np.log(self.strikes[rows]), return_index=True)
        if self.exact or len(logs) <= SIMULATED_STRIKES:
            return rows
        places = np.arcsinh(logs / (self.targets[rows].min() * self.horizons[rows[0]] ** 0.5))
        aims = np.linspace(places[0], places[-1], SIMULATED_STRIKES)
        return np.asarray(rows[distinct[np.unique(abs(places - aims[:, None]).argmin(1))]])


def _errors(
    parameters: list[Parameter],
    jacobian: Vector,
    residuals: Vector,
    pricing: Vector,
    smiles: Vector,
) -> Vector:
    """The largest of three standard errors: for residuals of one size, of their own sizes, and that
    move together within an expiry, as they do where the model cannot match a smile."""
    freedom = max(len(residuals) - len(parameters), 1)
    variance = max(residuals @ residuals / freedom, np.mean(pricing**2), FOURIER_ERROR**2)
    # What the quotes leave open gets an error of the size of its range, not an infinite one.
    widths = np.array([min(p.high - p.low, 100 * p.scale) for p in parameters])
    scaled = jacobian * widths
    inverse = np.linalg.inv(scaled.T @ scaled + variance * np.eye(len(widths)))
    effects = (inverse @ scaled.T).T
    moves = effects * residuals[:, None] * np.sqrt(len(residuals) / freedom)
    together = pd.DataFrame(moves).groupby(smiles).sum().to_numpy()
    candidates = [variance * abs(np.diag(inverse)), (moves**2).sum(0), (together**2).sum(0)]
    return np.asarray(widths * np.sqrt(np.max(candidates, 0) + (pricing @ effects) ** 2))
