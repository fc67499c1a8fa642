"""European prices: Black and Scholes's formula, and Fourier inversion for the Heston models."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sigcli.core.source import Source
from sigcli.models.gbm import GBM
from sigcli.models.heston import Heston, RoughHeston
from sigcli.solving.payoff import Payoff
from sigcli.stopping.options import Call, Put

RICCATI_STEPS = 200


def european_price(model: Source, payoff: Payoff, horizon: float) -> float | None:
    """The price in continuous time, where a formula is known. A user's subclass has none."""
    if type(payoff) not in (Put, Call) or type(model) not in (GBM, Heston, RoughHeston):
        return None
    assert isinstance(payoff, Put | Call) and isinstance(model, GBM | Heston)
    if model.event_times(horizon) or payoff.knock_out:
        return None
    forward = float(model.forwards(torch.tensor(horizon, dtype=torch.float64)))
    if isinstance(model, GBM):
        price = _black(forward, payoff.strike, model.volatilities[0] ** 2 * horizon, payoff.sign)
    else:
        price = _lewis(model, forward, payoff.strike, horizon, payoff.sign)
    return float(model.discounts(torch.tensor(horizon, dtype=torch.float64))) * price


def _black(forward: float, strike: float, variance: float, sign: int) -> float:
    if variance <= 0:
        return max(sign * (forward - strike), 0)
    upper = (math.log(forward / strike) + variance / 2) / math.sqrt(variance)
    shares, cash = (math.erfc(-sign * d / math.sqrt(2)) / 2 for d in (upper, upper - variance**0.5))
    return sign * (forward * shares - strike * cash)


def _lewis(model: Heston, forward: float, strike: float, horizon: float, sign: int) -> float:
    """Lewis's integral, taken of the difference from a Black model so that it decays quickly."""
    variance = -8 * float(_log_moments(model, np.array([0.5 + 0j]), horizon)[0].real)
    if variance <= 0:
        return _black(forward, strike, 0, sign)
    nodes, weights = np.polynomial.legendre.leggauss(16)
    edges = np.linspace(0, 1, 41) ** 2 * 150 / math.sqrt(variance)
    half = np.diff(edges)[:, None] / 2
    frequencies = (edges[:-1, None] + half * (1 + nodes)).ravel()
    damping = frequencies**2 + 0.25
    excess = np.exp(_log_moments(model, 0.5 + 1j * frequencies, horizon))
    excess -= np.exp(-variance * damping / 2)
    integrand = (np.exp(1j * frequencies * math.log(forward / strike)) * excess).real / damping
    correction = math.sqrt(forward * strike) / math.pi * float((half * weights).ravel() @ integrand)
    return max(_black(forward, strike, variance, sign) - correction, 0)


def _log_moments(model: Heston, powers: NDArray[Any], horizon: float) -> NDArray[Any]:
    """log E (S_T / forward)^power, from the fractional Riccati equation D^α h = F(h).

    The trapezoidal product rule is implicit, hence stable at high frequencies, and each of its
    steps is a quadratic equation. The mesh is graded because h starts like t^α.
    """
    times = horizon * np.linspace(0, 1, RICCATI_STEPS + 1) ** 2
    lags, alpha = (times[:, None] - times).clip(min=0), model.alpha
    slopes = -np.diff(lags ** (alpha + 1) / math.gamma(alpha + 2), axis=1) / np.diff(times)
    weights = -np.diff(slopes, prepend=lags[:, :1] ** alpha / math.gamma(alpha + 1), append=0)
    constant = (powers**2 - powers) / 2
    linear, square = model.rho * model.vol_of_vol * powers - model.kappa, model.vol_of_vol**2 / 2
    solution, field = np.zeros((2, len(times), len(powers)), complex)
    field[0] = constant
    for step in range(1, len(times)):
        own = weights[step, step]
        known = (weights[step, :step] @ field[:step].view(float)).view(complex) + own * constant
        lead = 1 - own * linear
        solution[step] = 2 * known / (lead + np.sqrt(lead**2 - 4 * own * square * known))
        field[step] = constant + (linear + square * solution[step]) * solution[step]
    rate = model.kappa * model.theta * solution + model.v0 * field
    moments: NDArray[Any] = np.diff(times) @ (rate[1:] + rate[:-1]) / 2
    return moments
