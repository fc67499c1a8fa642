"""Prices each feature beside each other one, against oracles and identities."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.audit.pairs import ROUND
from benchmarks.audit.summary import summary
from benchmarks.audit.verdict import audit


def numbers(text: str) -> list[int]:
    """From "3,10-12"."""
    ranges = [part.split("-") for part in text.split(",")]
    return [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]


def share(text: str) -> float:
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=ROUND, help=f"each {ROUND} have every pair")
    add("--only", type=numbers, metavar="CASE,...", help="these cases, as in 3,10-12")
    add("--accuracy", type=share, help="asked of every job, as in 0.005")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--workers", type=int, default=os.cpu_count(), help="each has one thread")
    add("--csv", type=Path, default=Path("outputs/audit.csv"))
    add("--markdown", type=Path, help="a file for the summary")
    options = parser.parse_args()

    keys = {"accuracy": options.accuracy} if options.accuracy else {}
    keys |= {"hardware": options.device, "hardware.threads": 1}
    run = partial(audit, options.seed, keys)
    options.csv.parent.mkdir(parents=True, exist_ok=True)
    # The workers inherit this, which keeps NumPy's and QuantLib's threads from competing.
    os.environ["OMP_NUM_THREADS"] = "1"
    rows = []
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for row in pool.map(run, options.only or range(options.cases)):
            rows.append(row)
            pd.DataFrame(rows).to_csv(options.csv, index=False)
            outcome = row["findings"] or "ok"
            print(f"{row['case']} ({row['features']}), {row['seconds']} s: {outcome}", flush=True)
    text = summary(pd.DataFrame(rows))
    if options.markdown:
        options.markdown.write_text(text)
    print(f"\n{text}\nEach case is a row of {options.csv}, with its command.")


if __name__ == "__main__":
    main()
