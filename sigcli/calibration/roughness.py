"""The Hurst index and the vol-of-vol of a series of log-variances, in two ways.

Both give `eta` as rough Bergomi has it, for a unit of time of one row.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.signal import correlate, get_window, periodogram

LAGS = np.arange(1, 101)
MOMENTS = np.array([0.5, 1, 1.5, 2, 3])
BLOCKS = 20
LOW, HIGH = 0.001, 0.95
STEP = 1e-6
"""Of a finite difference."""
FAR = 20
PRIOR_CURVATURE = np.array([0, 0, 0, 0, 4])
"""Weekends say little on how much moves in a closed market. That share lies in [0, 1], so it has a
normal prior with those ends one deviation from its mean."""
PRIOR_SLOPE = np.array([0, 0, 0, 0.5, 0])
"""The prior of the reversion is flat in its half-life. Without it, a short rough history can pass
for a smooth one that reverts within days."""

Vector = NDArray[Any]


@dataclass(frozen=True)
class Roughness:
    hurst: float
    log_eta: float
    covariance: Vector
    """Of those two."""
    curves: tuple[Vector, Vector, Vector]
    """What was fitted: the lags or frequencies, the measured values, and the fitted ones."""
    noise: float = 0.0
    """The variance of the error in one log-variance, if that is fitted."""


def whittle(logs: Vector, closures: float = 0, closure: float = 0) -> Roughness:
    """Whittle's likelihood for the increments of a mean-reverting fractional process that is
    averaged over each row, and measured with independent noise.

    A share `closures` of the steps cross a closed market, which lasts for `closure` steps. The
    process may stand still meanwhile, or move as ever, or anything between: that is fitted too.
    """
    taper = get_window(("tukey", 0.05), len(logs) - 1)
    frequencies, powers = periodogram(np.diff(logs), 2 * np.pi, taper)
    # Scaled so that white noise has its variance as its spectrum.
    frequencies, powers = frequencies[1:-1], np.pi * powers[1:-1]
    differencing, size, slowest = 2 - 2 * np.cos(frequencies), powers.mean(), frequencies[0]
    # The periodogram's mean is the transform of the autocovariances times these weights.
    weights = correlate(taper, taper)[len(taper) - 1 :] / (taper @ taper)
    weights[1:] *= 2

    @lru_cache(maxsize=4)
    def fractional(hurst: float, moving: float) -> Vector:
        changes = _mean_variogram(len(logs), hurst, closures, (1 + closure) ** moving - 1)
        autocovariances = np.diff(changes, 2, prepend=changes[1]) / 2
        return np.fft.rfft(weights * autocovariances).real[1:-1] / hurst

    def spectrum(point: Vector) -> Vector:
        """`reversion` is log(1 + (speed / slowest)²), and `moving` the closures' share, in logs."""
        hurst, level, noise, reversion, moving = point
        reverting = differencing / (differencing + slowest**2 * math.expm1(reversion))
        signal = math.exp(level) * reverting * fractional(hurst, moving)
        return np.asarray(size * (signal + noise * differencing))

    def scores(point: Vector) -> Vector:
        steps = STEP * np.eye(len(point))
        return np.log([spectrum(point + step) / spectrum(point) for step in steps]) / STEP

    def deviance(point: Vector) -> tuple[float, Vector]:
        fitted, pull = spectrum(point), PRIOR_CURVATURE * (point - 0.5)
        prior = PRIOR_SLOPE @ point + pull @ (point - 0.5) / 2
        value = np.sum(np.log(fitted) + powers / fitted) + prior
        return float(value), scores(point) @ (1 - powers / fitted) + PRIOR_SLOPE + pull

    bounds = [(LOW, HIGH), (-20, 5), (0, 2), (0, -2 * math.log(slowest)), (0, 1)]
    starts = ([0.1, -2, 0.2, 1, 0.5], [0.5, -4, 0.4, 4, 0.5])
    searches = (minimize(deviance, start, jac=True, bounds=bounds, tol=1e-10) for start in starts)
    point = min(searches, key=lambda search: search.fun).x
    fitted = spectrum(point)
    information = scores(point) @ scores(point).T + np.diag(PRIOR_CURVATURE)
    # The ordinates scatter more widely once a pattern is removed, and the taper ties them together.
    dispersion = np.var(powers / fitted) * np.mean(taper**4) / np.mean(taper**2) ** 2
    covariance = dispersion * np.linalg.pinv(information)[:2, :2]
    hurst, level = point[:2]

    def log_eta(hurst: float) -> float:
        return float(level + math.log(size / hurst / _unit_variance(hurst))) / 2

    slopes = np.array([[1, 0], [(log_eta(hurst + STEP) - log_eta(hurst)) / STEP, 0.5]])
    curves = frequencies, powers / differencing, fitted / differencing
    return Roughness(hurst, log_eta(hurst), slopes @ covariance @ slopes.T, curves, size * point[2])


def _mean_variogram(count: int, hurst: float, closures: float, closure: float) -> Vector:
    """The mean square change of a fractional Brownian motion over 0, 1, 2, … rows, where the mean
    step is the unit of time. Closures come evenly, so a lag spans a number of them or one more."""
    lags = np.arange(count)
    more, spanned = np.modf(closures * lags)
    short, long = (_variogram(lags + closure * n, hurst) for n in (spanned, spanned + 1))
    return np.asarray((short + more * (long - short)) / (1 + closures * closure) ** (2 * hurst))


def _variogram(distances: Vector, hurst: float) -> Vector:
    """The mean square difference of the motion's averages over two steps, this far apart."""
    power, is_near = 2 * hurst + 2, distances < FAR
    near, far = distances[is_near], distances.clip(min=FAR)
    # Far apart, the second difference would be lost in rounding, and its series serves.
    squares = far ** (2 * hurst) * (1 + hurst * (2 * hurst - 1) / (6 * far**2))
    differences = (near + 1) ** power - 2 * near**power + abs(near - 1) ** power
    squares[is_near] = differences / (power * (power - 1))
    return np.asarray(squares - 2 / (power * (power - 1)))


def _unit_variance(hurst: float) -> float:
    """Of a unit increment of rough Bergomi's driver, far from its start."""
    ratio = math.gamma(hurst + 0.5) ** 2 / math.gamma(2 * hurst + 1)
    return 2 * hurst * ratio / math.sin(math.pi * hurst)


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
        return hurst, float(level - math.log(_unit_variance(min(max(hurst, LOW), HIGH)))) / 2

    moments = sums.sum(0) / counts.sum(0)
    hurst, log_eta = solved(moments)
    jackknife = [solved(rest) for rest in (sums.sum(0) - sums) / (counts.sum(0) - counts)]
    growth = hurst * MOMENTS * np.log(LAGS)[:, None]
    fitted = np.exp(growth + np.mean(np.log(moments) - growth, 0))
    covariance = (BLOCKS - 1) * np.cov(np.transpose(jackknife), bias=True)
    return Roughness(hurst, log_eta, covariance, (LAGS, moments, fitted))
