"""A swaption under Hull and White's model, as an option on the lattice.

In the model's linear Gaussian form (Hagan), values over a numeraire are martingales of one state z,
which has no drift. The lattice's log-price is z · exp(−speed · t), which reverts to 0.
"""

import math

import numpy as np

from benchmarks.oracles import lattice
from benchmarks.oracles.terms import Array, Keys, Process, Terms, Truth, date_shares, integral


def value(model: Keys, payoff: Keys, horizon: float) -> Truth:
    speed, period, maturity = model["speed"], payoff["period"], payoff["maturity"]
    process = Process(1.0, 0.0, model["volatility"], speed=speed, level=1.0)
    ends = maturity - period * np.arange(math.floor(maturity / period + 1e-9) + 1)

    def reward(time: float, price: Array, memory: Array) -> Array:
        def bond(end: float) -> Array:
            """Over the numeraire."""
            loading = (-math.expm1(-speed * end) / speed if speed else end) * math.exp(speed * time)
            convexity = loading**2 * process.variance(0, time) / 2
            return price**-loading * math.exp(-integral(model["rate"], 0, end) - convexity)

        coupons = sum(bond(end) for end in ends if end > time + period / 2)
        payer = bond(time) - bond(maturity) - payoff["fixed_rate"] * period * coupons
        return np.maximum(100 * (payer if payoff["side"] == "payer" else -payer), 0)

    dates = payoff.get("exercise_dates")
    if dates is None:
        dates = [start for start in ends[::-1] if 1e-9 < start < horizon + 1e-9]
    elif isinstance(dates, int):
        dates = [float(share * horizon) for share in date_shares(dates, horizon)[1:]]
    first = payoff.get("first_exercise", 0.0)
    return lattice.value(process, Terms(reward, horizon, dates, growth=0, first_exercise=first))
