"""The exact least risk of a hedge, made without the package."""

import numpy as np


def least_entropic_risk(
    payoff, cost, aversion, horizon, steps, volatility=0.2, rate=0.0, dividend=0.0, held=(-1.2, 1.2), cash=None
):  # fmt: skip
    """Of a short claim on a lognormal price from 100: dynamic programming over price and position.

    Under this risk, gains so far only shift the value, so wealth is no state. `cash` has
    the dividends that are paid just after some steps.
    """
    dt, positions = horizon / steps, np.linspace(*held, 481)
    logs = np.linspace(-6, 6, 801) * volatility * horizon**0.5
    prices = 100 * np.exp(logs)[:, None]
    drift = (rate - dividend - volatility**2 / 2) * dt
    value = np.exp(-rate * horizon) * payoff(prices) + 0 * positions
    for step in reversed(range(steps)):
        discount, left = np.exp(-rate * step * dt), prices - (cash or {}).get(step, 0)
        moves = np.exp(-((logs - np.log(left / 100) - drift) ** 2) / (2 * volatility**2 * dt))
        moves /= moves.sum(1, keepdims=True)
        now = discount * prices
        later = value - positions * (now * np.exp((dividend - rate) * dt) - 100)
        kept = np.log(moves @ np.exp(aversion * later)) / aversion
        kept += positions * (discount * left - 100)
        fees = cost * now * positions
        buy = np.minimum.accumulate((kept + fees)[:, ::-1], axis=1)[:, ::-1] - fees
        value = np.minimum(buy, np.minimum.accumulate(kept - fees, axis=1) + fees)
    return np.interp(0, positions, value[len(logs) // 2])
