"""The oracles of the control audit, where a closed form is known."""

import math

import numpy as np
from scipy.stats import norm

from benchmarks.oracles import control

JOB = {"horizon": 0.7, "steps": 8}


def riccati(y0, scale, penalty, horizon, steps):
    dt, curvature, constant = horizon / steps, 0, 0
    for _ in range(steps):
        constant += curvature * scale**2 * dt
        curvature = dt + curvature * penalty / (penalty + curvature * dt)
    return (curvature * y0**2 + constant) / 2


def test_the_oracles_meet_closed_forms_within_their_errors():
    tracking = {"y0": 0.3, "control_penalty": 0.5, "control_bounds": [-4, 4]}
    found = control.optimum(control.tracking, {"scale": 0.6, "dimension": 2}, tracking, JOB)
    assert abs(found.value - 2 * riccati(0.3, 0.6, 0.5, **JOB)) < found.error < 1e-4

    # No position gains on average, so the least mean loss is the price of Black and Scholes.
    market = {"spot": 100, "volatility": 0.25, "rate": 0.05, "dividend": 0.02}
    trader, claim = {"trading_cost": 0.01, "control_bounds": [0, 1]}, {"claim.strike": 104}
    found = control.optimum(control.hedging, market, trader, JOB | claim | {"claim": "call"})
    forward, deviation = 100 * math.exp(0.03 * 0.7), 0.25 * math.sqrt(0.7)
    chances = norm.cdf(math.log(forward / 104) / deviation + np.array([0.5, -0.5]) * deviation)
    assert abs(found.value - math.exp(-0.05 * 0.7) * chances @ [forward, -104]) < found.error < 1e-3

    # With so high a premium, all the wealth is in the asset.
    investor = {"risk_aversion": 2, "premium": [0.3], "control_bounds": [0, 1]}
    found = control.optimum(control.portfolio, market, investor, JOB)
    assert abs(found.value - math.exp(-(0.05 + 0.3 - 0.25**2) * 0.7)) < 1e-10
