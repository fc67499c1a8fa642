"""Whole commands at one size and at ten times that: python -m benchmarks.scaling [NAME ...]

A name picks the cases that contain it, and a `key=value` goes to each run and evaluation, as in
`hardware.memory_gb=0.2`. The times are the processor's, so that a busy machine alters them little.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sigcli
from benchmarks.books import listed, surface
from benchmarks.recovery import quotes_of
from benchmarks.timing import print_header, print_row

SIGCLI = Path(sys.executable).with_name("sigcli")


class Case(NamedTuple):
    size: int
    command: str
    """With {n} for the size."""
    write: Callable[[int, Path], None] | None = None
    """Writes its input into a folder."""
    fit: str = ""
    """The keys of a run that comes first, into the folder `fit`, and is not timed."""


def prices(paths: int, steps: int) -> Any:
    """Over a year, or daily if that takes longer."""
    deviation = 0.27 / min(steps, 252) ** 0.5 / max(steps / 25_000, 1) ** 0.5
    returns = np.random.default_rng(0).normal(0, deviation, (paths, steps))
    return 100 * np.exp(np.pad(returns.cumsum(1), [(0, 0), (1, 0)]))


def long_form(paths: int) -> pd.Series:
    return pd.DataFrame(prices(paths, 40)).rename_axis(index="path", columns="time").stack()


def write_array(paths: int, folder: Path) -> None:
    np.save(folder / "paths.npy", prices(paths, 40))


def write_wide(steps: int, folder: Path) -> None:
    pd.DataFrame(prices(4000, steps)).round(4).to_csv(folder / "paths.csv", index=False)


def write_long(paths: int, folder: Path) -> None:
    long_form(paths).round(4).rename("price").to_csv(folder / "paths.csv")


def write_shuffled(paths: int, folder: Path) -> None:
    import duckdb

    rows = long_form(paths).sample(frac=1, random_state=0).reset_index(name="price")
    duckdb.from_df(rows).write_parquet(str(folder / "paths.parquet"))


def write_series(steps: int, folder: Path) -> None:
    pd.DataFrame({"price": prices(1, steps)[0]}).to_csv(folder / "series.csv", index=False)


def write_variances(rows: int, folder: Path) -> None:
    logs = pd.Series(np.random.default_rng(0).normal(0, 4, rows)).ewm(halflife=20).mean()
    (1e-4 * np.exp(logs)).rename("variance").to_csv(folder / "variances.csv", index=False)


def write_quotes(expiries: int, folder: Path) -> None:
    model = sigcli.Heston(v0=0.07, kappa=2.2, theta=0.05, vol_of_vol=0.55, rho=-0.6)
    quotes = quotes_of(model, np.linspace(0.1, 2.5, expiries))
    quotes[["expiry", "strike", "implied_volatility"]].to_csv(folder / "quotes.csv", index=False)


PUT = "run horizon=0.7 payoff.strike=104"
NETWORK = "approximator=mlp approximator.updates=40"
FEW = "paths.train=4096 paths.test=8192"
TRAIN, TEST = "paths.train={n} paths.test=8192", "paths.train=4096 paths.test={n}"
DATES = f"payoff.exercise_dates={{n}} {FEW}"
STEPS = f"payoff.exercise_dates=10 steps={{n}} {FEW}"
RECORDED = f"{PUT} model=recorded payoff.exercise_dates=10 model.file"
CASES = {
    "least job": Case(1, f"{PUT} payoff.exercise_dates={{n}} paths.train=256 paths.test=256"),
    "dual regression, training paths": Case(20_000, f"{PUT} payoff.exercise_dates=20 {TRAIN}"),
    "dual regression, test paths": Case(100_000, f"{PUT} payoff.exercise_dates=20 {TEST}"),
    "dual regression, dates": Case(100, f"{PUT} {DATES}"),
    "primal regression, training paths": Case(50_000, f"{PUT} solver=primal {TRAIN}"),
    "primal regression, dates": Case(100, f"{PUT} solver=primal {DATES}"),
    "dual network, updates": Case(500, f"{PUT} approximator=mlp approximator.updates={{n}}"),
    "dual network, test paths": Case(20_000, f"{PUT} {NETWORK} {TEST}"),
    "dual network, dates": Case(100, f"{PUT} {NETWORK} {DATES}"),
    "primal network, dates": Case(100, f"{PUT} solver=primal {NETWORK} {DATES}"),
    "american, steps": Case(96, f"{PUT} payoff.exercise_dates=american steps={{n}} {FEW}"),
    "asian, dates": Case(50, f"{PUT} payoff=asian_put {NETWORK} {DATES}"),
    "lookback, dates": Case(50, f"run payoff=lookback_put {NETWORK} {DATES}"),
    "moving average, dates": Case(50, f"run payoff=moving_average {NETWORK} {DATES}"),
    "moving average, window": Case(
        8,
        f"run payoff=moving_average payoff.window={{n}} payoff.exercise_dates=120 {NETWORK} {FEW}",
    ),
    "swing, dates": Case(40, f"{PUT} payoff.rights=4 {DATES}"),
    "swing with waiting, dates": Case(14, f"{PUT} payoff.rights=4 payoff.waiting=0.05 {DATES}"),
    "swing, rights": Case(4, f"{PUT} payoff.rights={{n}} payoff.exercise_dates=60 {FEW}"),
    "storage, states": Case(
        15, f"run payoff=storage payoff.capacity={{n}} payoff.exercise_dates=300 {FEW}"
    ),
    "storage, dates": Case(50, f"run payoff=storage {DATES}"),
    "note, dates": Case(50, f"run payoff=note payoff.issuer_call=true {NETWORK} {DATES}"),
    "chain, test paths": Case(10_000, f"run payoff.strike=[88,95,101,107,115] {TEST}"),
    "merton, dates": Case(40, f"{PUT} model=merton {NETWORK} {DATES}"),
    "heston, steps": Case(100, f"{PUT} model=heston {NETWORK} {STEPS}"),
    "rough heston, steps": Case(100, f"{PUT} model=rough_heston {NETWORK} {STEPS}"),
    "rough bergomi, steps": Case(100, f"{PUT} model=rough_bergomi {NETWORK} {STEPS}"),
    "fbm, dates": Case(100, f"run model=fbm model.hurst=0.35 {DATES}"),
    "book, volatilities": Case(
        10,
        "book options.csv",
        lambda n, folder: listed(n).to_csv(folder / "options.csv", index=False),
    ),
    "book, strikes": Case(
        40,
        "book options.csv",
        lambda n, folder: surface(n).to_csv(folder / "options.csv", index=False),
    ),
    "array file, paths": Case(50_000, f"{RECORDED}=paths.npy", write_array),
    "wide CSV file, steps": Case(200, f"{RECORDED}=paths.csv", write_wide),
    "long CSV file, paths": Case(20_000, f"{RECORDED}=paths.csv", write_long),
    "shuffled Parquet file, paths": Case(50_000, f"{RECORDED}=paths.parquet", write_shuffled),
    "history, rows": Case(
        20_000, "run model=history model.file=series.csv payoff.exercise_dates=20", write_series
    ),
    "evaluate, test paths": Case(50_000, "evaluate fit paths.test={n}", fit=FEW),
    "apply, steps": Case(
        100, "apply fit series.csv", write_series, f"solver=primal payoff=asian_put {DATES}"
    ),
    "calibrate, expiries": Case(
        6, "calibrate quotes.csv model.spot=100 model.rate=0.05", write_quotes
    ),
    "estimate, rows": Case(20_000, "estimate variances.csv", write_variances),
}


def measure(words: list[str], folder: Path) -> tuple[float, float]:
    """The processor's seconds and the peak of memory in GB."""
    with subprocess.Popen(
        [SIGCLI, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(messages.strip().rpartition("\n")[2] or f"wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def run(case: Case, size: int, keys: list[str]) -> tuple[float, float]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        if case.write:
            # A child's peak starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(case.write, size, folder).result()
        if case.fit:
            measure(f"run {case.fit} plots=false hydra.run.dir=fit".format(n=size).split(), folder)
        words = case.command.format(n=size).split()
        return measure(words + ["plots=false", *keys] * (words[0] in ("run", "evaluate")), folder)


def main() -> None:
    keys = [word for word in sys.argv[1:] if "=" in word]
    names = [word for word in sys.argv[1:] if "=" not in word] or [""]
    columns = ["Case", "Size", "Seconds", "At 10x", "Ratio", "Peak GB", "At 10x"]
    print_header("Each command at one size, and at ten times that.", columns)
    for name, case in CASES.items():
        if not any(wanted in name for wanted in names):
            continue
        try:
            # The first run may have to compile kernels.
            _, small, large = (run(case, factor * case.size, keys) for factor in (1, 1, 10))
        except RuntimeError as error:
            print_row([name, f"{case.size:,}", str(error), *[""] * 4])
            continue
        times = (f"{figure:.1f}" for figure in (small[0], large[0], large[0] / small[0]))
        print_row([name, f"{case.size:,}", *times, f"{small[1]:.2f}", f"{large[1]:.2f}"])


if __name__ == "__main__":
    main()
