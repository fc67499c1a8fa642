"""How often `estimate` is within two errors of H, on calendars with patterns, closures and faults.

`python -m benchmarks.patterns` takes the number of histories for each calendar and H, and a seed.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import sigcli
from benchmarks.timing import print_header, print_row
from sigcli.core.progress import silent

HURSTS = (0.08, 0.22, 0.4)
SUBSTEPS = 8
Times: TypeAlias = pd.DatetimeIndex
Vector = NDArray[Any]


def fbm(count: int, hurst: float, random: np.random.Generator) -> Vector:
    """By Davies and Harte's method."""
    covariances = np.diff(np.abs(np.arange(-1, count + 2)) ** (2 * hurst), 2) / 2
    roots = np.sqrt(np.fft.hfft(covariances).clip(min=0))[: count + 1]
    return np.fft.irfft(np.fft.rfft(random.normal(size=2 * count)) * roots)[:count].cumsum()


def hours(times: Times) -> Vector:
    return np.asarray(times.hour + times.minute / 60)


def session(times: Times) -> Vector:
    return np.asarray((times.day_of_week < 5) & (hours(times) >= 9.5) & (hours(times) < 16))


def smile(times: Times) -> Vector:
    """Busy at the open, on the half hour after it, and at the close."""
    return np.asarray(0.12 * (hours(times) - 13) ** 2 + 0.8 * (hours(times) == 10))


def around_the_clock(times: Times) -> Vector:
    """The day's shape is flatter at weekends, which are also quieter."""
    weekend, day = times.day_of_week > 4, np.exp(-((hours(times) - 10) ** 2) / 8)
    return np.asarray(day * np.where(weekend, 0.4, 1.5) - 0.8 * weekend)


def weekdays(times: Times) -> Vector:
    return np.asarray(np.array([-0.3, 0, 0.1, 0.15, 0.4, -1.2, -0.7])[times.day_of_week])


@dataclass(frozen=True)
class Calendar:
    step: str
    days: int
    pattern: Callable[[Times], Vector]
    """Of the log-variance, by the clock in New York."""
    is_open: Callable[[Times], Vector] = lambda times: np.ones(len(times), bool)
    always_moves: bool = False
    """Whether the variance also moves while the market is closed."""
    holidays: float = 0.0
    gap: float = 0.0
    """The share of the history that is missing in one piece."""
    spikes: int = 0
    as_bars: bool = False
    dated: bool = True

    def history(self, hurst: float, random: np.random.Generator) -> pd.DataFrame:
        """In UTC. The log-variance moves by 0.35 in a day, and is measured with an error of 25%."""
        count = self.days * (pd.Timedelta(days=1) // pd.Timedelta(self.step))
        times = pd.date_range("2015-01-05", periods=count, freq=self.step, tz="America/New_York")
        is_holiday = random.random(self.days + 1) < self.holidays
        is_open = self.is_open(times) & ~is_holiday[(times - times[0]).days]
        moves = is_open | self.always_moves
        logs = fbm(moves.sum() * SUBSTEPS, hurst, random).reshape(-1, SUBSTEPS)[is_open[moves]]
        logs *= 0.35 / (SUBSTEPS * moves.sum() / self.days) ** hurst
        times, rows = times[is_open], np.arange(is_open.sum())
        variances = 1e-5 * np.exp(logs - logs.mean() + self.pattern(times)[:, None])
        faults = np.where(np.isin(rows, random.choice(rows, self.spikes)), 10.0, 1)
        if self.as_bars:
            returns = np.sqrt(variances / 48).repeat(6, 1) * random.normal(size=(len(rows), 48))
            prices = 100 * np.exp(returns.cumsum().reshape(len(rows), -1))
            high, low, close = prices.max(1) * faults, prices.min(1), prices[:, -1] * faults
            frame = pd.DataFrame({"high": high, "low": low, "close": close})
        else:
            errors = np.exp(0.25 * random.normal(size=len(rows)))
            frame = pd.DataFrame({"variance": variances.mean(1) * errors * faults**4})
        if self.dated:
            frame["time"] = times.tz_convert("UTC").tz_localize(None)
        return frame[abs(rows / len(rows) - 0.5) >= self.gap / 2]


def _working(times: Times) -> Vector:
    return np.asarray(times.day_of_week < 5)


CALENDARS = {
    "Every day, 4 years": Calendar("1D", 1460, weekdays),
    "Every day, 4 years, no dates": Calendar("1D", 1460, weekdays, dated=False),
    "Working days, 2 years": Calendar("1D", 730, weekdays, _working, holidays=0.04),
    "Working days, 16 years, moving at weekends": Calendar(
        "1D", 5840, weekdays, _working, always_moves=True, holidays=0.04
    ),
    "Daily bars, 16 years, 15 spikes": Calendar(
        "1D", 5840, weekdays, _working, spikes=15, as_bars=True
    ),
    "Every hour, 40 weeks": Calendar("1h", 280, around_the_clock),
    "Every hour, 60 weeks, half of them in one gap": Calendar("1h", 420, around_the_clock, gap=0.5),
    "Every 10 minutes, 16 days": Calendar("10min", 16, around_the_clock),
    "Trading hours by 30 minutes, 18 months": Calendar("30min", 540, smile, session, holidays=0.04),
    "The same, moving overnight": Calendar("30min", 540, smile, session, True, holidays=0.04),
    "Trading hours by 5 minutes, 3 months, moving overnight": Calendar(
        "5min", 90, smile, session, always_moves=True
    ),
    "Bars of 15 minutes in trading hours, 1 year": Calendar(
        "15min", 365, smile, session, as_bars=True
    ),
}


def main(cases: int = 20, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    columns = ["History", *(f"Mean at H = {hurst}" for hurst in HURSTS)]
    print_header("Patterns", [*columns, "RMSE", "Mean stated error", "Within two errors"])
    with TemporaryDirectory() as folder:
        file = Path(folder, "history.csv")
        for name, calendar in CALENDARS.items():
            found = np.empty((2, cases, len(HURSTS)))
            for case, place in np.ndindex(found.shape[1:]):
                calendar.history(HURSTS[place], random).to_csv(file, index=False)
                hurst = sigcli.Estimation(file=file).run(silent).estimates["hurst"]
                found[:, case, place] = hurst.value, hurst.stderr
            values, errors = found
            misses = abs(values - HURSTS)
            figures = *values.mean(0), np.sqrt(np.mean(misses**2)), errors.mean()
            print_row(
                [name, *(f"{x:.3f}" for x in figures), f"{np.mean(misses <= 2 * errors):.0%}"]
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
