"""The least cost of tracking fBM in continuous time: Theorem 5.2 of the paper."""

import math
from functools import lru_cache

import numpy as np

HURST_RANGE = (0.02, 0.98)
"""Nearer to 0 or 1, the kernel's singularity at s = 0 is beyond floating point."""


@lru_cache(maxsize=16)
def tracking_optimum(
    hurst: float, penalty: float, horizon: float, y0: float = 0.0, scale: float = 1.0
) -> float | None:
    """½ [√κ tanh(T/√κ) y0² + ∫ E X_t² dt − ∫ gain(s) ds], in a form in which no integrand cancels.

    With X_t = ∫ z(t, s) dB_s and τ(t) = (T − t)/√κ, reacting to the news at time s gains
    ∫ₛᵀ (∫ₜᵀ z(u, s) cosh τ(u) du)² / (κ cosh² τ(t)) dt.
    """
    root = math.sqrt(penalty)
    damped = root * math.tanh(horizon / root)
    if hurst == 1:
        noise = penalty * (horizon - damped)
    elif HURST_RANGE[0] <= hurst <= HURST_RANGE[1] and horizon / root <= 100:
        noise = horizon ** (2 * hurst + 1) * (1 / (2 * hurst + 1) - _gain(hurst, root / horizon))
    else:
        return None
    return float(damped * y0**2 + scale**2 * noise) / 2


def _gain(hurst: float, root: float) -> float:
    """For T = 1. Power substitutions take out the singularities at s = 0 and at u = s."""
    from scipy.special import hyp2f1  # Slow to import, and only this reference needs it.

    power = 2 / (1 - abs(2 * hurst - 1))
    nodes, weights = np.polynomial.legendre.leggauss(64)
    nodes = (nodes + 1) / 2
    news, weights = nodes[:, None] ** power, weights / 2 * power * nodes ** (power - 1)
    edges = (1 - news) * np.linspace(0, 1, 2001) ** 3
    lags = (edges[:, 1:] + edges[:, :-1]) / 2
    constant = (
        2 * hurst * math.gamma(1.5 - hurst) / math.gamma(hurst + 0.5) / math.gamma(2 - 2 * hurst)
    )
    masses = np.diff(edges ** (hurst + 0.5)) / (hurst + 0.5)
    masses *= hyp2f1(0.5 - hurst, hurst - 0.5, hurst + 0.5, -lags / news)
    cosh = np.cosh((1 - news - lags) / root)
    pieces = masses * cosh
    tails = pieces[:, ::-1].cumsum(1)[:, ::-1] - pieces / 2
    return float(constant * weights @ ((tails / (root * cosh)) ** 2 * np.diff(edges)).sum(1))
