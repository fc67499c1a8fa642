"""What the benchmarks share: a stopwatch and a Markdown table."""

import math
import time
from collections.abc import Callable, Sequence


def seconds(*works: Callable[[], object], rounds: int = 7, pause: float = 0.15) -> list[float]:
    """The shortest time of each piece of work. They take turns, so that a busy spell of the
    machine falls on all alike, and the first round warms the caches. The pause lets the last
    library's threads stop spinning."""
    best = [math.inf] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            time.sleep(pause)
            start = time.perf_counter()
            work()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
