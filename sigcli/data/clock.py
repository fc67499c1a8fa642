"""What a file's times say: the order of its rows, its span, and whether it keeps to a step."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR

AMBIGUOUS_DATES = "could be day/month or month/day; write them as 2026-01-31"
UNEVEN = "is not one equal step after the time before it"
ROUNDED_TIME = 0.3
"""The share of a step by which a time may be off."""
TRADING_DAY = YEAR / 252
LONG_WEEKEND = 4.0
SHORTEST_CLOSURE, LONGEST_CLOSURE = 3 / 24, 7.0
DRIFT = 0.04
"""Markets open on 243 to 261 days of a year, so trading time parts from the calendar."""


@dataclass(frozen=True)
class Clock:
    readings: tuple[NDArray[Any], ...]
    """The rising times as (paths, times), with one row if all paths share them. Dates such as
    3/4/2026 have several readings, and only a step that one of them keeps to can tell."""
    dated: bool
    """Whether the times are dates, in days. If not, they are numbers as the file has them."""

    @property
    def counts_steps(self) -> bool:
        """Whole numbers that rise by one are step numbers, not years."""
        times = self.readings[0]
        return not self.dated and bool((np.diff(times) == 1).all() and (times[:, 0] % 1 == 0).all())

    @property
    def spans(self) -> list[float]:
        """From the first time to the last in years, on average over the paths, for each reading."""
        unit = YEAR if self.dated else 1
        return [float(np.mean(times[:, -1] - times[:, 0])) / unit for times in self.readings]

    @property
    def in_years(self) -> bool:
        """Whole numbers may well count days or steps."""
        return self.dated or bool((self.readings[0] % 1).any())

    @property
    def labels(self) -> NDArray[Any]:
        """The times of the first path, for people to read."""
        times: NDArray[Any] = self.readings[0][0]
        are_whole = not (times % 1).any()
        if not self.dated:
            return times.astype(int) if are_whole else times
        seconds: NDArray[Any] = np.round(times * 86400).astype("datetime64[s]")
        return seconds.astype("datetime64[D]") if are_whole else seconds

    def take(self, ranks: NDArray[Any]) -> Self:
        """From a list of distinct times, those of each path."""
        return replace(self, readings=tuple(times[0][ranks] for times in self.readings))

    def keeps_to(self, step: float) -> bool:
        """Whether, in some reading, the dates are `step` years apart."""
        return any(not _off_pace(times, step * YEAR).any() for times in self.readings)

    def first_off(self, step: float) -> int:
        """The first date of one path that is not `step` years on, in the reading that lasts."""
        return 1 + max(int(_off_pace(times, step * YEAR).argmax()) for times in self.readings)

    def even(self) -> Self:
        """With only the readings that take equal steps."""
        return replace(self, readings=tuple(filter(self._is_even, self.readings)))

    def uneven_at(self) -> tuple[int, int] | None:
        """The worst path and time, if no reading takes equal steps."""
        if self.even().readings:
            return None
        gaps = np.diff(self.readings[0])
        path, step = np.unravel_index(abs(np.log(gaps / np.median(gaps))).argmax(), gaps.shape)
        return int(path), int(step) + 1

    def _is_even(self, times: NDArray[Any]) -> bool:
        if not (gaps := np.diff(times)).size:
            return True
        if self.dated:
            # One weekend makes the mean of a few daily steps too long.
            return any(not _off_pace(times, step).any() for step in (gaps.mean(), TRADING_DAY))
        step = np.median(gaps)
        return bool((abs(gaps - step) <= 0.4 * step).all())


@dataclass(frozen=True)
class Pace:
    """How dated rows follow each other while the market is open, and how often it closes."""

    step: float = 1.0
    """The days from one row to the next in an open market."""
    per_year: float = YEAR / TRADING_DAY
    closures: float = 0.0
    """The share of the steps that cross a night, a weekend or a holiday."""
    closure: float = 0.0
    """How many steps a closure lasts, on average."""
    gaps: tuple[int, ...] = ()
    """The rows that follow a longer pause than any closure. Those steps count in no mean."""

    @classmethod
    def of(cls, days: NDArray[Any]) -> Self:
        step = float(np.quantile(np.diff(days), 0.25, method="lower"))
        pauses = np.diff(days) - step
        is_gap = pauses > LONGEST_CLOSURE
        pauses, gaps = pauses[~is_gap], tuple((np.flatnonzero(is_gap) + 1).tolist())
        closed = pauses[pauses > max(step / 2, SHORTEST_CLOSURE)]
        closure = closed.sum() / max(len(closed), 1) / step
        return cls(step, YEAR / (step + pauses.mean()), len(closed) / len(pauses), closure, gaps)


def _off_pace(dates: NDArray[Any], step: float) -> NDArray[Any]:
    """(paths, steps): the dates that are not where steps of `step` days would put them."""
    gaps = np.diff(dates)
    expected = step * np.arange(1, dates.shape[1])
    if step > LONG_WEEKEND:
        slack = max(ROUNDED_TIME * step, LONG_WEEKEND - 0.5)
        wrong = abs(gaps - step) > slack
    else:
        slack = gaps.max(initial=LONG_WEEKEND)
        # In trading time, a step within the day stands for its share of the nights as well.
        wrong = (gaps < (0.5 if step > 0.9 else 0.1) * step) | (gaps > LONGEST_CLOSURE + 0.5)
        # Weekends and holidays lengthen some steps, but not all.
        shortest = 1.3 * step + (LONG_WEEKEND if gaps.shape[1] < 3 else 0)
        wrong |= (gaps > shortest).all(1, keepdims=True)
    return np.asarray(wrong | (abs(gaps.cumsum(1) - expected) > slack + DRIFT * expected))
