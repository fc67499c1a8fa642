"""One observed path, which may be unfinished. Its times must be the steps of a rule."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.data.clock import AMBIGUOUS_DATES, LONGEST_CLOSURE, ROUNDED_TIME, Clock
from sigcli.data.schema import Dialect, Names
from sigcli.data.series import is_array, open_series
from sigcli.data.times import Timeline

CLOSING_HOURS = 6
"""By how much a day's close may move, on a short day or with the clocks."""


@dataclass(frozen=True)
class Observed:
    source: str
    frame: pd.DataFrame
    """A row a step, with those of the model's channels that were given."""
    given: NDArray[Any]
    """The steps that had a row. On a closed day, the values are those of the day before."""
    timed: bool
    """Whether it came with times, which show that its rows are the steps."""
    in_memory: bool

    def refuse_if_dates(self, dates: int, steps: int) -> None:
        """Without times, a few rows could as well be the dates of a rule that has finer steps."""
        # A program may pass each prefix of its steps in turn, and an array has no place for times.
        fewest = dates + 1 if self.in_memory else 2
        if not self.timed and dates < steps and fewest <= len(self.frame) <= dates + 1:
            raise InputError(
                f"{self.source}: its {len(self.frame)} rows have no times, so they could be the "
                f"rule's {dates} dates or the first of its {steps} steps; if they are steps, add a "
                f"column time with 0, 1, 2, …, and if they are dates, refit with steps={dates}"
            )


@dataclass(frozen=True)
class Calendar:
    """For a rule whose own times are days of the calendar. Rows must not drift against a dividend
    or a listed date, as trading days would."""

    today: date | None
    """Left out, it is the first row's date."""

    def steps(self, timeline: Timeline, clock: Clock, grid: Grid) -> NDArray[Any]:
        """The step of each row. Closed days may be missing."""
        step = grid.dt * YEAR
        readings = [_as_closes(times[0], step) for times in clock.readings]
        faults = [self._fault(days, grid) for days in readings]
        good = [days - days[0] for days, fault in zip(readings, faults, strict=True) if not fault]
        if not good:
            timeline.refuse(*max(filter(None, faults)))
        if len(np.unique(good, axis=0)) > 1:
            timeline.refuse(0, f"and the other dates {AMBIGUOUS_DATES}")
        return np.asarray(np.rint(good[0] / step), int)

    def _fault(self, days: NDArray[Any], grid: Grid) -> tuple[int, str] | None:
        if self.today and days[0] // 1 != (self.today - date(1970, 1, 1)).days:
            return 0, f"is the first date, and must be the rule's valuation_date={self.today}"
        step, span = grid.dt * YEAR, grid.horizon * YEAR
        if (late := days - days[0] > span + 1e-6 * step).any():
            return int(late.argmax()), f"is after the horizon, {span:g} days on"
        if (between := _between_steps(days, step)).any():
            fault = f"is not on one of the rule's steps, which are {step:.4g} days long"
            return int(between.argmax()), f"{fault}; refit with a step a day"
        if (apart := np.diff(days) > max(LONGEST_CLOSURE, step) + 1e-6).any():
            fault = "is too long after the date before; the rule needs a row on each step"
            return int(apart.argmax()) + 1, f"{fault}, but for closed days"
        return None


def observe(
    path: Any,
    channels: tuple[str, ...],
    grid: Grid,
    columns: Names | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    calendar: Calendar | None = None,
) -> Observed:
    """From a file, a DataFrame, a Series or an array."""
    dialect = Dialect(columns or {}, delimiter, decimal, "--")
    with open_series(path, dialect, wanted=channels) as (series, timeline):
        given, clock = np.arange(len(series.values)), series.clock
        if clock and clock.dated and calendar:
            given = calendar.steps(timeline, clock, grid)
        elif clock:
            _check_pace(timeline, clock, grid.dt)
    if given[-1] > grid.steps:
        raise InputError(
            f"{series.source}: has {len(given)} rows, and must have 1 to {grid.steps + 1}: "
            f"today's, and one for each of the rule's steps of {grid.dt:g} years"
        )
    frame = pd.DataFrame(series.values, given, series.channels)
    frame = frame.reindex(range(given[-1] + 1), method="ffill")
    return Observed(series.source, frame, given, clock is not None, is_array(path))


def _between_steps(days: NDArray[Any], step: float) -> NDArray[Any]:
    steps = (days - days[0]) / step
    return np.asarray(abs(steps - np.rint(steps)) > 1e-6)


def _as_closes(days: NDArray[Any], step: float) -> NDArray[Any]:
    """One row a day, at about the same hour, stands for its day unless it is on a step already."""
    whole = days[0] + np.rint(days - days[0])
    are_closes = np.diff(whole).all() and (24 * abs(days - whole) <= CLOSING_HOURS).all()
    return whole if are_closes and _between_steps(days, step).any() else days


def _check_pace(timeline: Timeline, clock: Clock, dt: float) -> None:
    pace, remedy = f"the rule needs a row every {dt:g} years", "or a refit with other steps"
    if clock.dated:
        if not clock.keeps_to(dt):
            off = clock.first_off(dt)
            steps = "1 step" if off == 1 else f"{off} steps"
            days = f"which is {dt * YEAR:.3g} calendar days"
            timeline.refuse(off, f"is not {steps} after the first date; {pace}, {days}, {remedy}")
        return
    given = clock.readings[0][0]
    wrong = abs(given - dt * np.arange(len(given))) > ROUNDED_TIME * dt
    if wrong.any() and not (clock.counts_steps and given[0] in (0, 1)):
        off = int(wrong.argmax())
        timeline.refuse(off, f"is where the rule expects the time {off * dt:g}; {pace}, {remedy}")
