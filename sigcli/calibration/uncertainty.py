"""How far fitted keys may lie from the true ones.

A quote's noise is its own, plus a shift and a tilt that its expiry shares. A few expiries tell
little of how large those are, so each size is weighed by its likelihood, as in Student's t.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from sigcli.calibration.european import FOURIER_ERROR
from sigcli.calibration.parameters import Parameter

RATIOS = np.geomspace(0.03, 3000, 26)
"""Of the noise that an expiry shares to a quote's own."""
USUAL_RATIO = 1.0
"""The scale of their half-Cauchy prior, which decides only where the quotes cannot."""
LEAST_FREEDOM = 4

Vector = NDArray[Any]


def standard_errors(
    parameters: list[Parameter],
    quotes: pd.DataFrame,
    jacobian: Vector,
    residuals: Vector,
    pricing: Vector,
) -> Vector:
    """All but `quotes` are weighted. `pricing` has the errors of the model's own volatilities."""
    count, freedom = len(residuals), max(len(residuals) - len(parameters), 1)
    least = max(np.mean(pricing**2), FOURIER_ERROR**2)
    widest = np.array([min(p.high - p.low, 1e4 * p.scale) for p in parameters])
    basis, sizes, axes = np.linalg.svd(jacobian * widest, full_matrices=False)
    # A direction that the quotes leave open gets a huge error, and not an infinite one.
    effects = basis / np.maximum(sizes, 1e-3 * least**0.5) @ axes * widest
    smiles = pd.get_dummies(quotes.expiry).to_numpy(float)
    shifts = smiles * quotes.weight.to_numpy()[:, None]
    tilts = shifts * quotes.deviations.to_numpy()[:, None]
    tilts -= shifts * (shifts * tilts).sum(0) / (shifts**2).sum(0)

    noise = max(_own_variance(np.c_[basis, shifts, tilts], residuals, freedom), FOURIER_ERROR**2)
    (shifted, first), (tilted, second) = (
        _shared_noise(shapes, basis, effects, residuals / noise**0.5) for shapes in (shifts, tilts)
    )
    variances = max(noise, least) * (effects**2).sum(0) + noise * (shifted[:, None] + tilted)
    mixed = _half_reach(
        np.sqrt(variances).reshape(-1, len(widest)), np.outer(first, second).ravel()
    )
    # Sandwich estimates cover noise of other shapes, such as a smile that the model cannot match.
    moves = effects * residuals[:, None] * np.sqrt(count / freedom)
    variance = np.max([mixed**2, (moves**2).sum(0), ((smiles.T @ moves) ** 2).sum(0)], 0)
    return np.asarray(np.minimum(np.sqrt(variance + (pricing @ effects) ** 2), widest))


def _own_variance(shapes: Vector, residuals: Vector, freedom: int) -> float:
    """Of what the shapes leave of the residuals, or of them all if that is too little to go by."""
    sizes, _, rank, _ = np.linalg.lstsq(shapes.T @ shapes, shapes.T @ residuals, rcond=1e-12)
    if (left := len(residuals) - rank) >= LEAST_FREEDOM:
        residuals, freedom = residuals - shapes @ sizes, left
    return float(residuals @ residuals / freedom * (stdtrit(freedom, ndtr(2)) / 2) ** 2)


def _shared_noise(
    shapes: Vector, basis: Vector, effects: Vector, residuals: Vector
) -> tuple[Vector, Vector]:
    """For each of the `RATIOS`: what noise of these shapes adds to each key's variance, and its
    posterior chance. The keys absorb what lies along `basis`."""
    norms, absorbed = (shapes**2).sum(0), basis.T @ shapes
    strengths, patterns = np.linalg.eigh(np.diag(norms) - absorbed.T @ absorbed)
    seen = strengths > 1e-9 * max(norms.max(), 1)
    added = ((shapes.T @ effects) ** 2).sum(0)
    if not seen.any():
        # The keys absorb all of it, so only the far tail of the prior would speak.
        return USUAL_RATIO**2 * added[None], np.ones(1)
    strengths, patterns = strengths[seen], patterns[:, seen]
    squares = (residuals @ shapes @ patterns) ** 2 / strengths
    # A pattern counts by the share of it that the keys leave. Where they leave little, the least
    # misfit of the model would pass for huge noise.
    shares = strengths / (norms @ patterns**2)
    growth = 1 + np.outer(RATIOS**2, strengths)
    logs = -(np.log(growth) + squares / growth) @ shares / (2 * shares.max())
    chances = np.exp(logs - logs.max()) * RATIOS / (1 + (RATIOS / USUAL_RATIO) ** 2)
    return np.outer(RATIOS**2, added), chances / chances.sum()


def _half_reach(deviations: Vector, chances: Vector) -> Vector:
    """For each column's mixture of normal laws, the error two of which cover as much as usual."""
    low, high = deviations.min(0), deviations.max(0)
    for _ in range(16):
        middle = np.sqrt(low * high)
        enough = chances @ ndtr(2 * middle / deviations) > ndtr(2)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.asarray(high)
