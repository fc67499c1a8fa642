"""The Hurst index and the vol-of-vol of a series of log-variances, in two ways.

Both give `eta` as rough Bergomi has it, for a unit of time of one row.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.signal import get_window, periodogram

LAGS = np.arange(1, 101)
MOMENTS = np.array([0.5, 1, 1.5, 2, 3])
BLOCKS = 20
LOW, HIGH = 0.001, 0.95
ALIASES = 2 * np.pi * np.arange(-12, 13)[:, None]

Vector = NDArray[Any]


@dataclass(frozen=True)
class Roughness:
    hurst: float
    log_eta: float
    covariance: Vector
    """Of those two."""
    curves: tuple[Vector, Vector, Vector]
    """What was fitted: the lags or frequencies, the measured values, and the fitted ones."""
    noise: float | None = None
    """The variance of the error in one log-variance."""


def whittle(logs: Vector) -> Roughness:
    """Whittle's likelihood for the increments of a mean-reverting fractional process that is
    averaged over each day, and measured with independent noise."""
    taper = get_window(("tukey", 0.05), len(logs) - 1)
    frequencies, powers = periodogram(np.diff(logs), 2 * np.pi, taper)
    # Scaled so that white noise has its variance as its spectrum.
    frequencies, powers = frequencies[1:-1], np.pi * powers[1:-1]
    folded, differencing = abs(frequencies + ALIASES), 2 - 2 * np.cos(frequencies)
    size, slowest = powers.mean(), frequencies[0]

    def spectrum(point: Vector) -> Vector:
        hurst, level, noise, reversion = point
        terms = folded ** (-1 - 2 * hurst) / (folded**2 + slowest**2 * math.expm1(reversion))
        return np.asarray(
            size * differencing * (math.exp(level) * differencing * terms.sum(0) + noise)
        )

    def deviance(point: Vector) -> float:
        fitted = spectrum(point)
        return float(np.sum(np.log(fitted) + powers / fitted))

    bounds = [(LOW, HIGH), (-20, 5), (0, 2), (0, -2 * math.log(slowest))]
    starts = ([0.1, -1, 0.2, 1], [0.5, -3, 0.4, 4])
    searches = (minimize(deviance, start, bounds=bounds, tol=1e-11) for start in starts)
    point = min(searches, key=lambda search: search.fun).x
    fitted = spectrum(point)
    scores = np.array([np.log(spectrum(point + step) / fitted) for step in 1e-6 * np.eye(4)]) / 1e-6
    # The sandwich also holds where the increments are not Gaussian.
    effects = np.linalg.pinv(scores.T) * (powers / fitted - 1)
    hurst, level = point[:2]

    def log_eta(hurst: float) -> float:
        return float(level + math.log(size / (2 * hurst))) / 2 - math.lgamma(hurst + 0.5)

    effects = (
        np.array([[1, 0], [(log_eta(hurst + 1e-6) - log_eta(hurst)) / 1e-6, 0.5]]) @ effects[:2]
    )
    curves = frequencies, powers / differencing, fitted / differencing
    covariance = effects @ effects.T * np.mean(taper**4) / np.mean(taper**2) ** 2
    return Roughness(hurst, log_eta(hurst), covariance, curves, size * point[2])


def regression(logs: Vector) -> Roughness:
    """Gatheral, Jaisson and Rosenbaum's: the q-th moment of an increment grows like lag^(qH)."""
    sums, counts = np.zeros((BLOCKS, len(LAGS), len(MOMENTS))), np.zeros((BLOCKS, len(LAGS), 1))
    for place, lag in enumerate(LAGS):
        blocks = np.array_split(abs(logs[lag:] - logs[:-lag])[:, None] ** MOMENTS, BLOCKS)
        sums[:, place], counts[:, place, 0] = [b.sum(0) for b in blocks], list(map(len, blocks))

    def solved(moments: Vector) -> tuple[float, float]:
        slopes = np.polyfit(np.log(LAGS), np.log(moments), 1)[0]
        hurst = float(slopes @ MOMENTS / (MOMENTS @ MOMENTS))
        level = np.mean(np.log(moments[:, MOMENTS == 2][:, 0]) - 2 * hurst * np.log(LAGS))
        held = min(max(hurst, LOW), HIGH)
        # The variance of a unit increment of rough Bergomi's driver, far from its start.
        unit = 2 * held * math.gamma(held + 0.5) ** 2 / math.gamma(2 * held + 1)
        return hurst, float(level - math.log(unit / math.sin(math.pi * held))) / 2

    moments = sums.sum(0) / counts.sum(0)
    hurst, log_eta = solved(moments)
    jackknife = [solved(rest) for rest in (sums.sum(0) - sums) / (counts.sum(0) - counts)]
    growth = hurst * MOMENTS * np.log(LAGS)[:, None]
    fitted = np.exp(growth + np.mean(np.log(moments) - growth, 0))
    covariance = (BLOCKS - 1) * np.cov(np.transpose(jackknife), bias=True)
    return Roughness(hurst, log_eta, covariance, (LAGS, moments, fitted))
