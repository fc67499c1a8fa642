"""Books of options, as whole commands, beside single jobs of another commit."""

import sys
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.commands import ROOT, Version, exported
from benchmarks.timing import print_header, print_row

DAYS = (7, 14, 30, 61, 91, 182, 273, 365, 548, 730)
TODAY = date(2027, 1, 4)
DIVIDENDS = ",".join(f"[{TODAY + timedelta(37 + 91 * quarter)},0.9]" for quarter in range(12))
LISTED = f"valuation_date={TODAY}", "model.rate=0.04", f"model.cash_dividends=[{DIVIDENDS}]"
ROUGH = "model=rough_heston", "model.dividend=0.015"
LONG_PUT = *LISTED, "horizon=2029-12-21", "model.volatility=0.3", "payoff.exercise_dates=american"


def surface(rows: int) -> pd.DataFrame:
    strikes = np.linspace(85, 115, rows // 20)
    options = product(DAYS, ("put", "call"), strikes.round(2))
    return pd.DataFrame(options, columns=["days", "type", "strike"])


def listed(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(5)
    return pd.DataFrame(
        {
            "days": random.choice(DAYS, rows),
            "type": random.choice(["put", "call"], rows),
            "strike": 5 * random.integers(16, 25, rows),
            "model.volatility": random.uniform(0.15, 0.5, rows).round(4),
        }
    )


def main(commit: str, rows: int = 100) -> None:
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        old, new = exported(commit, scratch), Version("now", ROOT, ROOT / "experiments", scratch)
        yardsticks = {"the default run": (), "`rough_heston_put`": ("experiment=rough_heston_put",)}
        seconds = {
            name: min(old.prepare().run(words).seconds for _ in range(3))
            for name, words in yardsticks.items()
        }
        default, rough = seconds
        columns = ["Book", "Seconds", f"At {commit}, as long as", "Rows within 0.5%"]
        print_header("Books", [*columns, "With all Greeks", "Delta's error at most 0.01"])
        for model, options, words, unit in (
            ("gbm", listed(rows), LISTED, default),
            ("rough_heston", surface(rows), ROUGH, rough),
            ("rough_heston", surface(10 * rows), ROUGH, rough),
        ):
            options[:2].to_csv(scratch / "first.csv", index=False)
            options.to_csv(scratch / "options.csv", index=False)
            # The first compiles the kernels.
            new.prepare().run(["first.csv", *words], name="book")
            run = new.run(["options.csv", *words], name="book")
            table = pd.DataFrame(run.sweep[0].tables["book"])
            counts = (
                (table.high - table.low <= 0.005 * table.high.clip(lower=1)).sum(),
                table[["delta", "gamma", "theta"]].notna().all(axis=1).sum(),
                (table.delta_stderr <= 0.01).sum(),
            )
            times = f"{run.seconds / seconds[unit]:.1f} times {unit}"
            name = f"{len(options):,} under `{model}`"
            print_row([name, f"{run.seconds:.0f}", times, *map(str, counts)])
        print_header(
            "A put of three years with twelve dividends", ["Commit", "Seconds", "Interval"]
        )
        for version in (old, new):
            run = version.run(LONG_PUT)
            ends = " to ".join(f"{end:.4f}" for end in (run.sweep[0].interval or {}).values())
            print_row([version.name, f"{run.seconds:.1f}", ends])


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
