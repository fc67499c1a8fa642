"""`trading` on single series of 2,500 days: random walks, and prices that revert to a mean.

`python -m benchmarks.histories` takes the number of each kind.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

import sigcli
from benchmarks.timing import print_header, print_row

DAYS, STEPS, DECAY = 2500, 20, 0.5**0.1
WALKS, REVERTING, FRESH_DAYS = 100, 20, 40_000


def series(days: int, decay: float, seed: int) -> NDArray[Any]:
    """With a decay of 1, the price is a martingale."""
    shocks = np.random.default_rng(seed).normal(-(0.01**2) / 2 * (decay == 1), 0.01, days)
    return 100 * np.exp(lfilter([1], [1, -decay], shocks))


def fit(prices: NDArray[Any], **keys: Any) -> tuple[sigcli.Result, sigcli.FittedRule]:
    with TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "series.npy", prices)
        model, solver = sigcli.History(file=file, **keys), sigcli.DeepControl()
        return sigcli.solve(
            sigcli.Job(model=model, payoff=sigcli.Trading(), solver=solver, steps=STEPS)
        )


def main(walks: int = WALKS, reverting: int = REVERTING) -> None:
    fresh = series(FRESH_DAYS, DECAY, seed=REVERTING)
    # The best rule knows the level, and bets on a return to it.
    most = np.sign(100 - fresh[:-1]) @ np.diff(fresh)
    columns = ["`rebase`", f"Walks of {walks} with a profit beyond two errors"]
    print_header("Histories", [*columns, "Share of the best profit: mean", "least"])
    for keys in ({"rebase": "ratio", "trailing": 60}, {"rebase": "none"}):
        costs = [fit(series(DAYS, 1, seed), **keys)[0].estimates["cost"] for seed in range(walks)]
        rules = (fit(series(DAYS, DECAY, seed), **keys)[1] for seed in range(reverting))
        shares = [rule(fresh)["position"].fillna(0)[:-1] @ np.diff(fresh) / most for rule in rules]
        lucky = sum(cost.value < -2 * cost.stderr for cost in costs)
        print_row(
            [f"`{keys['rebase']}`", str(lucky), f"{np.mean(shares):.0%}", f"{min(shares):.0%}"]
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
