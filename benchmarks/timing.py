"""What the benchmarks share: a stopwatch and a Markdown table."""

import math
import time
from collections.abc import Callable, Sequence

# A library's threads spin for a while after its call, so the next one's turn must outlast that.
TURN_SECONDS = 0.3


def seconds(
    *works: Callable[[], object],
    rounds: int = 5,
    turn: float = TURN_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """The shortest time of each piece of work. They take turns, so that a busy spell of the
    machine falls on all alike, and each repeats until its turn is over."""
    best = [math.inf] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            turn_ends = clock() + turn
            while (start := clock()) < turn_ends:
                work()
                best[index] = min(best[index], clock() - start)
    return best


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
