"""What the benchmarks share: a stopwatch and a Markdown table."""

import time
from collections.abc import Callable, Sequence


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest time of `work`, after one call that compiles and warms the caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
