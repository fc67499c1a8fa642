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

    def places(self, timeline: Timeline, clock: Clock, grid: Grid) -> NDArray[Any]:
        """Of each row, in steps. Closed days may be missing."""
        steps = grid.times().numpy() * YEAR
        readings = [_as_closes(times[0], steps) for times in clock.readings]
        faults = [self._fault(days, steps) for days in readings]
        good = [days - days[0] for days, fault in zip(readings, faults, strict=True) if not fault]
        if not good:
            timeline.refuse(*max(filter(None, faults)))
        if len(np.unique(good, axis=0)) > 1:
            timeline.refuse(0, f"and the other dates {AMBIGUOUS_DATES}")
        return _places(good[0], steps)

    def _fault(self, days: NDArray[Any], steps: NDArray[Any]) -> tuple[int, str] | None:
        if self.today and days[0] // 1 != (self.today - date(1970, 1, 1)).days:
            return 0, f"is the first date, and must be the rule's valuation_date={self.today}"
        if (late := days - days[0] > steps[-1] + 1e-6).any():
            return int(late.argmax()), f"is after the horizon, {steps[-1]:g} days on"
        places = _places(days, steps)
        before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
        # A close between two steps can be passed over if each of those has a close of its own.
        are_days = (_rounded(np.stack([steps[before], days - days[0], steps[after]])) % 1 == 0).all(
            0
        )
        if (between := (before < after) & ~are_days).any():
            row = int(between.argmax())
            length = steps[after[row]] - steps[before[row]]
            fault = f"is not on one of the rule's steps, which are {length:.4g} days long there"
            return row, f"{fault}; refit with a step a day"
        if (
            apart := (np.diff(days) > LONGEST_CLOSURE + 1e-6) & (after[1:] > before[:-1] + 1)
        ).any():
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
        places, clock = np.arange(len(series.values)), series.clock
        if clock and clock.dated and (calendar or grid.ends):
            places = (calendar or Calendar(None)).places(timeline, clock, grid)
        elif clock:
            _check_pace(timeline, clock, grid)
        elif grid.ends and len(places) > 1 and not is_array(path):
            raise InputError(
                f"{series.source}: has no times, and the rule's steps are uneven; add a column of "
                "dates, or a column time with 0, 1, 2, … if the rows are its step_times"
            )
    if places[-1] > grid.steps:
        raise InputError(
            f"{series.source}: has {len(places)} rows, and must have 1 to {grid.steps + 1}: "
            f"today's, and one for each of the rule's {_steps_in_words(grid)}"
        )
    latest = np.searchsorted(places, np.arange(int(places[-1]) + 1), side="right") - 1
    frame = pd.DataFrame(series.values[latest], columns=series.channels)
    given = places[places % 1 == 0].astype(int)
    return Observed(series.source, frame, given, clock is not None, is_array(path))


def _steps_in_words(grid: Grid) -> str:
    return "step_times" if grid.ends else f"steps of {grid.dt:g} years"


def _places(days: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
    return _rounded(np.interp(days - days[0], steps, np.arange(len(steps))))


def _rounded(values: NDArray[Any]) -> NDArray[Any]:
    """Those that are whole but for rounding become so."""
    return np.where(abs(values - np.rint(values)) > 1e-6, values, np.rint(values))


def _as_closes(days: NDArray[Any], steps: NDArray[Any]) -> NDArray[Any]:
    """One row a day, at about the same hour, stands for its day unless it is on a step already."""
    whole = days[0] + np.rint(days - days[0])
    are_closes = np.diff(whole).all() and (24 * abs(days - whole) <= CLOSING_HOURS).all()
    return (
        whole
        if are_closes and ((_places(days, steps) % 1).any() or days[-1] - days[0] > steps[-1])
        else days
    )


def _check_pace(timeline: Timeline, clock: Clock, grid: Grid) -> None:
    pace = "on each of its step_times" if grid.ends else f"every {grid.dt:g} years"
    pace, remedy = f"the rule needs a row {pace}", "or a refit with other steps"
    if clock.dated:
        if not clock.keeps_to(grid.dt):
            off = clock.first_off(grid.dt)
            steps = "1 step" if off == 1 else f"{off} steps"
            days = f"which is {grid.dt * YEAR:.3g} calendar days"
            timeline.refuse(off, f"is not {steps} after the first date; {pace}, {days}, {remedy}")
        return
    given, times = clock.readings[0][0][: grid.steps + 1], grid.times().numpy()
    wrong = abs(given - times[: len(given)]) > ROUNDED_TIME * float(grid.lengths().min())
    if wrong.any() and not (clock.counts_steps and given[0] in (0, 1)):
        off = int(wrong.argmax())
        timeline.refuse(off, f"is where the rule expects the time {times[off]:g}; {pace}, {remedy}")
