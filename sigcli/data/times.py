"""A sheet's column of times: which one it is, what its cells say, and the order that they give."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.arrays import renumber
from sigcli.data.clock import AMBIGUOUS_DATES, UNEVEN, Clock
from sigcli.data.column import Column
from sigcli.data.schema import Dialect, Meaning
from sigcli.data.sheet import Sheet

MOST_COUNTED = 1e8
"""A spreadsheet's day numbers could count steps or seconds. Unix times, which are larger, not."""


@dataclass(frozen=True)
class Timeline:
    """The rows of one series, in the order of time."""

    order: NDArray[Any]
    clock: Clock | None = None
    column: Column | None = None

    def refuse(self, place: int, fault: str) -> NoReturn:
        assert self.column
        self.column.refuse(self.order[place], fault)

    def without_holidays(self, prices: Collection[Column]) -> "Timeline":
        """Some vendors give a closed day its date and no price. Without a date, such a row could as
        well be a missing value, so it stays."""
        if not (self.clock and self.clock.dated):
            return self
        values = np.array([column.read(Meaning(blanks=True))[self.order] for column in prices])
        if not len(kept := np.flatnonzero(~np.isnan(values).any(0))):
            self.refuse(0, "has no value beside it, and nor has any other date")
        return Timeline(self.order[kept], self.clock.take(kept[None]), self.column)

    def even_clock(self) -> Clock | None:
        """With the readings that take equal steps. Times that have none are refused."""
        if self.clock and (uneven := self.clock.uneven_at()):
            self.refuse(uneven[1], f"{UNEVEN}; is a row missing?")
        return self.clock and self.clock.even()


def timeline_of(sheet: Sheet, time: Column | None, read: Collection[Column]) -> Timeline:
    """Without a `time`, the rows are in order as they stand, unless a column that is not `read`
    says otherwise."""
    if time:
        ranks, clock = read_times(time)
        time.refuse_repeats(ranks, "is the second row with that time; keep one series")
        return Timeline(np.argsort(ranks), clock, time)
    for column in sheet.besides(*read):
        if column.counts_rows and (np.diff(column.numbers()) < 0).any():
            named = sheet.dialect.example(time=column.title or column.position)
            raise InputError(
                f"{sheet.source}, {column}: numbers the rows in another order than theirs; if it "
                f"is the time, pass {named}, and if not, add a column time with 0, 1, 2, …"
            )
    return Timeline(np.arange(len(sheet.rows)))


def find_time(sheet: Sheet) -> Column | None:
    """The column that is named as the time, or else the only one of dates."""
    if named := sheet.find("time"):
        return named
    dated = [column for column in sheet.columns if _holds_dates(column)]
    if len(dated) > 1:
        raise InputError(
            f"{sheet.source}: {dated[0]} and {dated[1]} both hold dates; name the one that is the "
            f"time, as in {sheet.dialect.example(time=dated[0].title or dated[0].position)}"
        )
    # A column that may well be the time is read as one, or refused. Passing over it could turn a
    # series around.
    likely = (c for c in sheet.columns if c not in sheet.named and _looks_like_times(c))
    return dated[0] if dated else next(likely, None)


def read_times(column: Column) -> tuple[NDArray[Any], Clock]:
    """The column's distinct times in order, after the place of each row's time among them."""
    codes, cells = column.factorize()

    def refuse(cell: int, fault: str) -> NoReturn:
        column.refuse(int((codes == cell).argmax()), fault)

    ranks, clock = parse_times(cells, column.header, column.dialect, refuse)
    renumber(codes, ranks)
    return codes, clock


def parse_times(
    cells: pd.Index, header: str, dialect: Dialect, refuse: Callable[[int, str], NoReturn]
) -> tuple[NDArray[Any], Clock]:
    """As `read_times`, for cells that may be a header's. `refuse` takes the place of a bad one."""
    readings, dated = spelling.time_readings(cells, dialect.decimal)
    whole = [times for times in readings if np.isfinite(times).all()]
    if not whole:
        worst = max(int(np.isfinite(times).argmin()) for times in readings)
        if spelling.is_ambiguous(cells[worst]):
            refuse(worst, dialect.ambiguous_number)
        refuse(worst, "is neither a number nor a date such as 2026-01-31")
    if not dated and (serial := spelling.serial_dates(whole[0])) is not None:
        if whole[0].max() < MOST_COUNTED and not re.search("date|stamp|expir|matur", header):
            refuse(0, "could be a date or a count; write 2026-01-31, or count the steps from 0")
        whole, dated = [serial], True
    ordered = [np.unique(times, return_inverse=True) for times in np.unique(whole, axis=0)]
    if any((ranks != ordered[0][1]).any() for _, ranks in ordered):
        refuse(0, f"and the other dates {AMBIGUOUS_DATES}")
    return ordered[0][1], Clock(tuple(times[None] for times, _ in ordered), dated)


def _holds_dates(column: Column) -> bool:
    """A date that never changes, such as an expiry, is no clock."""
    cells = column.sample
    if len(cells) < 2 or (cells.dtype.kind == "O" and column.holds_numbers):
        return False
    readings, dated = spelling.time_readings(cells, column.dialect.decimal)
    if not dated and "time" in column.header and readings[0].min() > MOST_COUNTED:
        return spelling.serial_dates(readings[0]) is not None
    return dated and any(np.isfinite(times).mean() >= 0.5 for times in readings)


def _looks_like_times(column: Column) -> bool:
    cells = column.sample
    if len(cells) < 2:
        return False
    if re.match(r"time\b|.*\bdate\b", column.header):
        return True
    if cells.dtype.kind == "O":
        return not column.holds_numbers and all(spelling.LIKE_A_DATE.search(str(c)) for c in cells)
    return column.labels_rows and bool((column.numbers_or_nans() % 1).any())
