"""Reading a wide CSV file of paths, beside `pandas.read_csv`: python -m benchmarks.reader"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import print_header, print_row, seconds
from sigcli import Recorded

PATHS, STEPS = 100_000, 252
DIGITS = {"17 digits": "%.17g", "cents": "%.2f"}


def read_and_check(file: Path) -> int:
    """All that a run does to a file: parse it, check it, and put its paths in order."""
    file.touch()
    return Recorded(file=file).size


def main() -> None:
    returns = np.random.default_rng(0).normal(0, 0.2 / STEPS**0.5, (PATHS, STEPS))
    prices = 100 * np.exp(np.pad(returns.cumsum(1), [(0, 0), (1, 0)]))
    header = ",".join(map(str, range(STEPS + 1)))
    print_header(
        f"Seconds to read {PATHS:,} paths of {STEPS + 1} prices",
        ["Prices in", "MB", "sigcli", "pandas.read_csv", "Ratio"],
    )
    with TemporaryDirectory() as folder:
        file = Path(folder, "wide.csv")
        for name, form in DIGITS.items():
            np.savetxt(file, prices, form, ",", header=header, comments="")
            ours, theirs = seconds(partial(read_and_check, file), partial(pd.read_csv, file))
            figures = (f"{figure:.2f}" for figure in (ours, theirs, ours / theirs))
            print_row([name, f"{file.stat().st_size / 1e6:.0f}", *figures])


if __name__ == "__main__":
    main()
