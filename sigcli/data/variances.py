"""A history of daily variances: as measured, or from each day's high, low and close."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data.clock import Pace
from sigcli.data.schema import TIME, Meaning, Schema
from sigcli.data.seasonality import Cycle
from sigcli.data.sheet import Sheet
from sigcli.data.spikes import find_spikes
from sigcli.data.times import Timeline, find_time, timeline_of

SIZE = Meaning(blanks=True, refused=lambda values: values < 0, fault="is negative")
PRICE = Meaning(blanks=True, refused=lambda values: values <= 0, fault="is not a positive price")
VARIANCES: Schema = {
    "time": TIME,
    "variance": replace(SIZE, headers=("realised_variance", "realized_variance")),
    "volatility": SIZE,
    "high": PRICE,
    "low": PRICE,
    "close": PRICE,
}
LEAST_ROWS = 250
MOST_MISSING = 0.1
JOINED = 5
"""The rows on either side of a gap whose means are made to meet."""
BREAK = math.log(80)
"""A variance that changes by more in one step, and stays there, has changed its unit."""
OUTLIER, SPIKE = 3, 5
"""In usual changes of the log-variance. The first is left out, since even a few bend the spectrum.
The second is a factor of 20 to 100 in daily data, which suggests a fault in the file."""


@dataclass(frozen=True)
class Variances:
    logs: NDArray[Any]
    """The logarithm of each row's variance, in any unit, from the first to the last."""
    rows: NDArray[Any]
    """The number of each in the file."""
    pace: Pace
    cycle: Cycle
    description: str

    def beyond(self, limit: float) -> NDArray[Any]:
        """Which rows lie that far from their neighbours. A bar that is busy every day does not."""
        return find_spikes(self.cycle.removed_from(self.logs), limit)

    def spike_rows(self) -> NDArray[Any]:
        """Only the first of each run, since a bad close spoils the next row's variance too."""
        is_spike = self.beyond(SPIKE)
        return self.rows.compress(np.diff(is_spike, prepend=False) & is_spike)

    def adjusted(self) -> NDArray[Any]:
        """The `logs` without their outliers, their pattern, and their jumps across gaps."""
        kept = np.flatnonzero(~self.beyond(OUTLIER))
        cycle = replace(self.cycle, slots=self.cycle.slots[kept])
        logs = cycle.removed_from(self.logs[kept])
        # Joining two single rows would turn their noise into a lasting step.
        for gap in kept.searchsorted(self.pace.gaps):
            logs[gap:] -= logs[gap:][:JOINED].mean() - logs[:gap][-JOINED:].mean()
        return logs


def read_variances(sheet: Sheet) -> Variances:
    meanings = _measured(sheet)
    columns = [sheet.require(meaning) for meaning in meanings]
    timeline = timeline_of(sheet, find_time(sheet), columns).without_holidays(columns)
    if len(sheet.rows) < LEAST_ROWS or len(timeline.order) < (1 - MOST_MISSING) * LEAST_ROWS:
        raise InputError(f"{sheet.source}: has {len(timeline.order)} rows, and needs {LEAST_ROWS}")
    if len(meanings) == 1:
        values, origin = sheet.read(meanings[0])[timeline.order], str(columns[0])
        values = values**2 if meanings == ["volatility"] else values
    else:
        values, origin = _from_ranges(sheet, timeline), "the highs, lows and closes"
    # A holiday that a vendor fills in has no range, and no variance.
    is_kept = values > 0
    if is_kept.mean() < 1 - MOST_MISSING:
        raise InputError(
            f"{sheet.source}: {(~is_kept).sum():,} of its {len(values):,} rows have no variance in "
            f"{origin}; at most {MOST_MISSING:.0%} may be empty or zero"
        )
    # The first row of prices only gives the second its close.
    skipped = len(timeline.order) - len(values)
    logs, kept = np.log(values[is_kept]), skipped + np.flatnonzero(is_kept)
    if np.mean(np.diff(logs) == 0) > 0.2:
        raise InputError(f"{sheet.source}: its variance mostly repeats; each row needs its own")
    pace, cycle, span = _calendar(timeline, kept, logs)
    rows = np.asarray(sheet.rows)[timeline.order[kept]]
    _refuse_breaks(sheet, cycle.removed_from(logs), rows, pace.gaps)
    empty = len(sheet.rows) - skipped - len(kept)
    dropped = f", without {empty:,} empty or zero" if empty else ""
    description = f"{len(logs):,} variances from {origin}{dropped}, {span}"
    return Variances(logs, rows, pace, cycle, description)


def _refuse_breaks(
    sheet: Sheet, logs: NDArray[Any], rows: NDArray[Any], gaps: tuple[int, ...]
) -> None:
    def change(window: int) -> NDArray[Any]:
        medians = np.median(sliding_window_view(logs, window), 1)
        return np.pad(medians[window:] - medians[:-window], (window, window - 1))

    lasting = change(4 * JOINED)
    sudden, soon = (np.sign(lasting) * change(window) for window in (1, JOINED))
    # A steep trend with one large move in it is no break.
    is_break = (abs(lasting) > BREAK) & (sudden > BREAK / 2) & (soon > 0.75 * BREAK)
    is_break[list(gaps)] = False
    if is_break.any():
        place = np.argmax(sudden * is_break)
        raise InputError(
            f"{sheet.source}: at row {rows[place]} the variance changes for good, by a factor of "
            f"about {math.exp(abs(lasting[place])):.0f}; put both parts in the same unit"
        )


def _measured(sheet: Sheet) -> list[str]:
    """The meanings of the columns that give the variance. What the user names comes first."""
    named = sheet.dialect.columns.keys() - {"time"}
    for meaning in ("variance", "volatility"):
        if (meaning in named or not named) and sheet.find(meaning):
            return [meaning]
    if sheet.find("high") or sheet.find("low"):
        return ["high", "low", "close"]
    raise InputError(
        f"{sheet.source}: has no column for the variance, and none for the high and the low; name "
        f"them, as in {sheet.dialect.example(variance='NAME')}; {sheet.listing}"
    )


def _calendar(
    timeline: Timeline, kept: NDArray[Any], logs: NDArray[Any]
) -> tuple[Pace, Cycle, str]:
    """The pace and the cycle of the rows that are `kept`, and their span in words."""
    if not (timeline.clock and timeline.clock.dated):
        pace = Pace(per_year=Pace.per_year * len(kept) / len(timeline.order))
        return pace, Cycle.by_rows(logs), f"taken as {Pace.per_year:.0f} a year"
    days = (timeline.clock.even().readings or timeline.clock.readings)[0][0, kept]
    pace, span = Pace.of(days), days[-1] - days[0]
    if not (cycle := Cycle.by_calendar(logs, days, pace.step)):
        fault = "too few to tell a pattern over the day from roughness; use a longer history"
        timeline.refuse(-1, f"is {span:.2g} days after the first time, which is {fault}")
    words = f"over {span / YEAR:.1f} years" if span > YEAR else f"over {span:.0f} days"
    gaps = f" with {len(pace.gaps):,} long gap{'s' * (len(pace.gaps) > 1)}" if pace.gaps else ""
    return pace, cycle, words + gaps


def _from_ranges(sheet: Sheet, timeline: Timeline) -> NDArray[Any]:
    high, low, close = prices = np.array([sheet.read(name) for name in ("high", "low", "close")])
    sheet.require("high").refuse_any(high < low, "is below the low")
    if (outside := (close > high) | (close < low)).mean() > 0.01:
        fault = "is outside the day's range; is only it adjusted?"
        sheet.require("close").refuse_any(outside, fault)
    high, low, close = np.log(prices[:, timeline.order])
    if not timeline.clock and _runs_backwards(high, low, close):
        raise InputError(
            f"{sheet.source}: its prices seem to run newest first; reverse the rows, or add dates"
        )
    # Garman and Klass's formula from close to close. The night then counts, and the open, which
    # many vendors copy from the last close, does not.
    before, after = close[:-1], close[1:]
    ranges = np.max([high[1:], before, after], 0) - np.min([low[1:], before, after], 0)
    variances = ranges**2 / 2 - (2 * math.log(2) - 1) * (after - before) ** 2
    return np.where(high[1:] > low[1:], variances, 0)


def _runs_backwards(high: NDArray[Any], low: NDArray[Any], close: NDArray[Any]) -> bool:
    """A day's range starts near the close before it, and has no such tie to the close after it."""
    onwards = np.nansum(abs(close[:-1] - close[:-1].clip(low[1:], high[1:])))
    backwards = np.nansum(abs(close[1:] - close[1:].clip(low[:-1], high[:-1])))
    return bool(onwards > 2 * backwards)
