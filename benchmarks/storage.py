"""A store of gas with weekly dates, beside StOpt's local linear regression.

StOpt's wheel has no optimiser for a store, and one cannot be derived in Python. So StOpt regresses,
for all stocks at once, and NumPy chooses the moves. The estimate is that of the backward pass,
which spares StOpt a second simulation.
"""

import math

import numpy as np
from pystopt.regression import LocalLinearRegression

import sigcli
from benchmarks.race import race

LEVEL, SPEED, VOLATILITY, RATE, WEEKS = 20.0, 12.0, 1.0, 0.03, 52
CAPACITY, INJECTION, WITHDRAWAL, COST = 12, 1, 2, 0.1
MESHES = 8


def with_stopt(paths: int, seed: int) -> float:
    """On antithetic paths."""
    normals = np.random.default_rng(seed).standard_normal((WEEKS, paths // 2))
    kept, logs = math.exp(-SPEED / WEEKS), [np.zeros(paths)]
    deviation = VOLATILITY * math.sqrt((1 - kept**2) / (2 * SPEED))
    for normal in normals:
        logs.append(kept * logs[-1] + deviation * np.concatenate([normal, -normal]))
    regression = LocalLinearRegression(np.array([MESHES], dtype=np.int32))
    # A row for each stock from which the store can still be emptied.
    cash = np.zeros((1, paths))
    for week in reversed(range(WEEKS + 1)):
        prices = LEVEL * np.exp(logs[week])
        regression.updateSimulations(week == 0, prices[None])
        expected = regression.getAllSimulationsMultiple(cash)
        stocks = min(len(cash) + WITHDRAWAL, CAPACITY + 1)
        best, earned = np.full((stocks, paths), -np.inf), np.empty((stocks, paths))
        for units in range(-WITHDRAWAL, INJECTION + 1):
            low, high = max(-units, 0), min(len(cash) - units, stocks)
            after, paid = slice(low + units, high + units), -units * prices - abs(units) * COST
            is_better = (worth := expected[after] + paid) > best[low:high]
            np.copyto(best[low:high], worth, where=is_better)
            np.copyto(earned[low:high], cash[after] + paid, where=is_better)
        cash = earned * math.exp(-RATE / WEEKS) if week else earned
    return float(cash[0].mean())


def main() -> None:
    model = sigcli.MeanReverting(
        spot=LEVEL, level=LEVEL, speed=SPEED, volatility=VOLATILITY, rate=RATE
    )
    limits = {"capacity": CAPACITY, "injection": INJECTION, "withdrawal": WITHDRAWAL}
    store = sigcli.Storage(**limits, cost=COST, exercise_dates=WEEKS)
    job = sigcli.Job(model=model, payoff=store, solver=sigcli.Dual())
    race("A store, beside StOpt.", job, with_stopt, (2**12, 2**14, 2**16))


if __name__ == "__main__":
    main()
