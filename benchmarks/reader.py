"""Reading large files of paths, beside `pandas.read_csv`: python -m benchmarks.reader [PATHS]

Each file is read in a fresh process, whose peak memory is then that of the reading.
"""

import resource
import sys
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

from benchmarks.timing import print_header, print_row
from sigcli import Recorded

PATHS, STEPS = 100_000, 252
ROUNDS = 3
CENTS = "SELECT path, time, round(price, 2) AS price FROM long"
NAMED = "SELECT 'run ' || path AS path, time, price FROM long"
FILES = {
    "Wide CSV, 17 digits": ("csv", "FROM wide"),
    "Wide CSV, cents": ("csv", "SELECT round(COLUMNS(*), 2) AS '\\0' FROM wide"),
    "Long CSV, cents": ("csv", CENTS),
    "Long Parquet": ("parquet", "FROM long"),
    "Long Parquet, shuffled": ("parquet", "FROM long ORDER BY hash(price)"),
    "Long Parquet, shuffled and named": ("parquet", f"{NAMED} ORDER BY hash(price)"),
}


def write(file: Path, query: str, paths: int) -> None:
    returns = np.random.default_rng(0).normal(0, 0.2 / STEPS**0.5, (paths, STEPS))
    wide = pd.DataFrame(100 * np.exp(np.pad(returns.cumsum(1), [(0, 0), (1, 0)])))
    long = wide.rename_axis(index="path", columns="time").stack().reset_index(name="price")
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.register("wide", wide).register("long", long)
        connection.execute(f"COPY ({query}) TO '{file}'")


def read_and_check(file: Path) -> int:
    """All that a run does to a file: parse it, check it, and put its paths in order."""
    return Recorded(file=file).size


def cost(read: Callable[[Path], object], file: Path) -> tuple[float, float]:
    """The processor's seconds, and the megabytes by which the process grows."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read(file)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - before) / 1024


def main(paths: int = PATHS) -> None:
    print_header(
        f"Reading {paths:,} paths of {STEPS + 1} prices",
        ["File", "MB", "CPU seconds", "MB of memory", "pandas.read_csv"],
    )
    with TemporaryDirectory() as folder, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (suffix, query) in FILES.items():
            file = Path(folder, f"paths.{suffix}")
            pool.apply(write, (file, query, paths))
            seconds, memory = min(pool.apply(cost, (read_and_check, file)) for _ in range(ROUNDS))
            peer = f"{pool.apply(cost, (pd.read_csv, file))[0]:.2f}" if suffix == "csv" else ""
            size = file.stat().st_size / 1e6
            print_row([name, f"{size:.0f}", f"{seconds:.2f}", f"{memory:.0f}", peer])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
