"""One descent of weighted least squares in implied volatility, and the prices that it needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares

from sigcli.calibration.european import accurate_values, values_at
from sigcli.calibration.fourier import flat_volatilities
from sigcli.calibration.parameters import Parameter, with_values
from sigcli.calibration.smiles import LEAST_VALUE
from sigcli.core.black import black_vega, implied_volatility
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel

SIMULATED_STRIKES = 16
"""A simulation's cost grows with the strikes, so the search interpolates between this many."""
LINEAR_SHARE = 0.1
"""Of a key's usual size. Beyond it, the search moves the key's logarithm."""
FIRST_STEP = 0.3

Vector = NDArray[Any]


@dataclass(frozen=True)
class Descent:
    values: Vector
    slopes: Vector
    """(quotes, parameters), of the volatilities."""
    cost: float
    converged: bool


class Search:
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

    def cost(self, values: Vector) -> float:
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
        return Descent(values, slopes, self.cost(values), found.status > 0)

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
