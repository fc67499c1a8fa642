"""A peer's estimates beside the time in which sigcli comes as close, with both bounds."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import sigcli
from benchmarks import oracles
from benchmarks.timing import print_header, print_row

OUR_PATHS = [2**power for power in range(8, 17)]
"""For training. They are tried in turn, until the estimate is close enough."""
SEEDS = 8


class Outcome(NamedTuple):
    distance: float
    """The root mean square over the seeds, since one estimate may be close by luck."""
    seconds: float


def race(
    title: str, job: sigcli.Job, peer: Callable[[int, int], float], sizes: Iterable[int]
) -> None:
    """`peer` estimates the job's price from a number of paths and a seed. Ours is the middle of the
    two bounds, and its time includes the Greeks. Both get one thread."""
    exact = oracles.on_a_grid(job.model, job.payoff, job.horizon)

    def ours(paths: int, seed: int) -> float:
        sizes = sigcli.Paths(train=paths, test=paths // 2)
        keys = {"paths": sizes, "seed": seed, "hardware": sigcli.Hardware(threads=1)}
        keys["approximator"] = sigcli.Linear()
        found = sigcli.solve(job.model_copy(update=keys))[0].estimates
        return (found["lower"].value + found["upper"].value) / 2

    @cache
    def outcome(estimate: Callable[[int, int], float], paths: int) -> Outcome:
        start = time.process_time()
        estimates = [estimate(paths, seed) for seed in range(SEEDS)]
        seconds = (time.process_time() - start) / SEEDS
        return Outcome(math.dist(estimates, [exact] * SEEDS) / math.sqrt(SEEDS), seconds)

    # These import the libraries and load the kernels.
    peer(1024, 0)
    ours(1024, 0)
    columns = ["peer's paths", "distance", "seconds", "our paths", "distance", "seconds"]
    print_header(f"{title} It is worth {exact:.4f}.", [*columns, "times sooner"])
    for paths in sizes:
        theirs = outcome(peer, paths)
        enough = (n for n in OUR_PATHS if outcome(ours, n).distance <= theirs.distance)
        own = outcome(ours, needed := next(enough))
        cells = [f"{paths:,}", f"{theirs.distance:.4f}", f"{theirs.seconds:.2f}"]
        cells += [f"{needed:,}", f"{own.distance:.4f}", f"{own.seconds:.2f}"]
        print_row([*cells, f"{theirs.seconds / own.seconds:.1f}"])
