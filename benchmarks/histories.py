"""`trading` on single series of 2,500 days: random walks, and prices that revert or bounce.

`python -m benchmarks.histories` takes the number of each kind.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

import sigcli
from benchmarks.timing import print_header, print_row

DAYS, STEPS, DECAY = 2500, 20, 0.5**0.1
BOUNCE = 0.007
WALKS, REVERTING, FRESH_DAYS = 100, 20, 40_000

Series = Callable[..., NDArray[Any]]


def series(days: int, decay: float, seed: int) -> NDArray[Any]:
    """With a decay of 1, the price is a martingale."""
    shocks = np.random.default_rng(seed).normal(-(0.01**2) / 2 * (decay == 1), 0.01, days)
    return 100 * np.exp(lfilter([1], [1, -decay], shocks))


def bouncing(days: int, seed: int) -> NDArray[Any]:
    """A random walk whose closes fall at random on the bid or the ask."""
    sides = np.random.default_rng([1, seed]).choice([-1, 1], days)
    return np.asarray(series(days, 1, seed) * (1 + BOUNCE * sides))


def best_bets(prices: NDArray[Any]) -> NDArray[Any]:
    """On bouncing prices: towards their level, as Kalman's filter has it."""
    ratio = (0.01 / BOUNCE) ** 2
    gain = (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2
    return np.asarray(np.sign(lfilter([gain], [1, gain - 1], prices) - prices))


def fit(prices: NDArray[Any], **keys: Any) -> tuple[sigcli.Result, sigcli.FittedRule]:
    with TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "series.npy", prices)
        model, solver = sigcli.History(file=file, **keys), sigcli.DeepControl()
        return sigcli.solve(
            sigcli.Job(model=model, payoff=sigcli.Trading(), solver=solver, steps=STEPS)
        )


def shares(draw: Series, best: Series, count: int, **keys: Any) -> list[str]:
    """The mean and the least share of the best rule's profit, on a fresh series."""
    fresh = draw(FRESH_DAYS, seed=REVERTING)
    returns = np.diff(fresh) / fresh[:-1]
    rules = (fit(draw(DAYS, seed=seed), **keys)[1] for seed in range(count))
    profits = np.array([rule(fresh)["position"].fillna(0)[:-1] @ returns for rule in rules])
    found = profits / (best(fresh)[:-1] @ returns)
    return [f"{found.mean():.0%}", f"{found.min():.0%}"]


def main(walks: int = WALKS, reverting: int = REVERTING) -> None:
    columns = ["`rebase`", f"Walks of {walks} with a profit beyond two errors"]
    columns += ["Share of the best profit on reverting prices: mean", "least"]
    print_header("Histories", [*columns, "On bouncing prices: mean", "least"])
    for keys in ({"rebase": "ratio", "trailing": 60}, {"rebase": "none"}):
        costs = [fit(series(DAYS, 1, seed), **keys)[0].estimates["cost"] for seed in range(walks)]
        cells = [f"`{keys['rebase']}`", str(sum(cost.value < -2 * cost.stderr for cost in costs))]
        # The best rule knows the level, and bets on a return to it.
        cells += shares(partial(series, decay=DECAY), lambda p: np.sign(100 - p), reverting, **keys)
        # Unless it is rebased, a fresh walk soon leaves the prices on which a rule answers.
        cells += shares(bouncing, best_bets, reverting, **keys) if "trailing" in keys else ["", ""]
        print_row(cells)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
