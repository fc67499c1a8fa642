"""Lewis's integral for all the strikes of a horizon at once.

It is taken of the difference from a Black model, which removes the poles. The trapezoidal rule
then errs only by the prices at strikes a period away, and the period grows until those vanish.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.black import black_price
from sigcli.core.compiling import compiled_loop
from sigcli.models.base import TradedModel
from sigcli.models.laws import REACH, Transform, Variance

TOLERANCE = 1e-11
"""Of a price, in units of the forward times the log-price's deviation."""
MOST_NODES = 2**16
PROBES = np.r_[2 ** np.arange(2, math.log2(REACH), 0.25), REACH]
EDGES = np.array([-0.45, 0.45, 0.5])
"""The log-strikes at which the tails must have vanished, as shares of the period."""


def fourier_values(
    model: TradedModel, strikes: NDArray[Any], horizons: NDArray[Any], level: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Out-of-the-money values for a forward of 1, and the errors of their integrals."""
    distinct, places = np.unique(horizons, return_inverse=True)
    deviations, corrections, errors = np.zeros((3, len(strikes)))
    for place, transform in enumerate(_transforms(model, distinct, level)):
        rows = places == place
        deviations[rows] = deviation = _deviation(transform)
        if deviation and not model.lognormal:
            corrections[rows], errors[rows] = _lewis(*transform, deviation, -np.log(strikes[rows]))
    values = black_price(deviations, 1, strikes, 1, call=strikes >= 1)
    return (values - np.sqrt(strikes) * corrections).clip(min=0), np.sqrt(strikes) * errors


def flat_volatilities(model: TradedModel, horizons: NDArray[Any]) -> NDArray[Any]:
    """The implied volatility of a `lognormal` model at each horizon."""
    distinct, places = np.unique(horizons, return_inverse=True)
    deviations = np.array([_deviation(transform) for transform in _transforms(model, distinct, 0)])
    return np.asarray((deviations / np.sqrt(distinct))[places])


def _transforms(model: TradedModel, horizons: NDArray[Any], level: int) -> list[Transform]:
    if (exponent := model.log_characteristic_function) is None:
        assert model.transforms
        return model.transforms(horizons, level)

    def variance(horizon: float, frequencies: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(-2 * exponent(frequencies - 0.5j, horizon) / (frequencies**2 + 0.25))

    return [Transform(partial(variance, horizon)) for horizon in horizons.tolist()]


def _deviation(transform: Transform) -> float:
    """That of the Black model with the same moment of order 1/2."""
    return math.sqrt(max(transform.variance(np.zeros(1))[0].real, 0))


def _lewis(
    variance: Variance, peaks: Variance | None, deviation: float, logs: NDArray[Any]
) -> tuple[NDArray[Any], float]:
    def integrand(frequencies: NDArray[Any], variance: Variance = variance) -> NDArray[Any]:
        damping = frequencies**2 + 0.25
        exponents = -variance(frequencies) * damping / 2
        # No moment of order 1/2 is above 1, though an interpolant's rounding may say so.
        exponents.real = np.minimum(exponents.real, 0)
        excess = np.exp(exponents) - np.exp(-(deviation**2) * damping / 2)
        return np.asarray(excess / (np.pi * damping))

    probes, tolerance = PROBES / deviation, TOLERANCE * deviation
    tails = abs(integrand(probes, peaks or variance)) * probes
    probes, tails = probes[~np.isnan(tails)], tails[~np.isnan(tails)]
    if not len(probes):
        return np.zeros(len(logs)), math.inf
    last = min(np.flatnonzero(tails > tolerance).max(initial=-1) + 1, len(probes) - 1)
    step = 2 * np.pi / (32 * deviation)
    terms = integrand(step * np.arange(int(probes[last] / step) + 1))
    terms[0] /= 2
    cosine_sums = compiled_loop(_cosine_sums)
    while True:
        aliased = step * abs(cosine_sums(terms, 2 * np.pi * EDGES)).max()
        if aliased < tolerance or len(terms) > MOST_NODES:
            break
        between = integrand(step * (np.arange(len(terms) - 1) + 0.5))
        terms, coarse = np.empty(2 * len(terms) - 1, complex), terms
        terms[::2], terms[1::2], step = coarse, between, step / 2
        # The truncation's ripples do not fade with the period.
        tolerance = max(tolerance, tails[last] / 10)
    sums = np.where(abs(step * logs) < np.pi, step * cosine_sums(terms, step * logs), 0)
    return sums, max(aliased + tails[last], TOLERANCE * deviation)


def _cosine_sums(terms: NDArray[Any], angles: NDArray[Any]) -> NDArray[Any]:
    """Re Σ terms[n] exp(i n angle) for each angle, by Horner's rule."""
    cosines, sines = np.cos(angles), np.sin(angles)
    real, imag = np.zeros(len(angles)), np.zeros(len(angles))
    for term in terms[::-1]:
        for n in range(len(angles)):
            turned = real[n] * cosines[n] - imag[n] * sines[n] + term.real
            imag[n] = real[n] * sines[n] + imag[n] * cosines[n] + term.imag
            real[n] = turned
    return real
