"""One observed path, which may be unfinished."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed, suggest
from sigcli.core.grid import Grid
from sigcli.data.arrays import is_array_file, read_array
from sigcli.data.calendar import Calendar
from sigcli.data.clock import Clock
from sigcli.data.formats import Names, open_table
from sigcli.data.layout import LIKE_A_DATE, PATH_HEADERS
from sigcli.data.table import Column, Table


@dataclass(frozen=True)
class Observed:
    source: str
    frame: pd.DataFrame
    """A row a step: the `time` in years, and those of the model's channels that were given."""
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
    for name in columns or ():
        if name not in (meanings := ("time", "path", *channels)):
            raise InputError(f"columns: the rule has no '{name}'; {suggest(name, meanings)}")
    path = Path(path) if isinstance(path, str) else path
    in_memory = not isinstance(path, Path | pd.DataFrame | pd.Series)
    if in_memory or (isinstance(path, Path) and is_array_file(path)):
        source = "the path" if in_memory else str(path)
        array = path if in_memory else read_array(path, (1, 2), "(times,) or (times, channels)")
        frame, timed = _from_array(source, array, channels), False
    else:
        with open_table(path, columns, delimiter, decimal) as table:
            source, (frame, timed) = table.source, _from_table(table, channels, grid, calendar)
    given = frame.index.to_numpy()
    frame = frame.reindex(range(given[-1] + 1), method="ffill")
    if len(frame) > grid.steps + 1:
        raise InputError(
            f"{source}: has {len(frame)} rows, and must have 1 to {grid.steps + 1}: today's, "
            f"and one for each of the rule's steps of {grid.dt:g} years"
        )
    frame.insert(0, "time", grid.times().numpy()[: len(frame)])
    return Observed(source, frame, given, timed, in_memory)


def _from_array(source: str, array: Any, channels: tuple[str, ...]) -> pd.DataFrame:
    values = np.asarray(array, float)
    if values.ndim not in (1, 2) or values[:1].size not in range(1, len(channels) + 1):
        raise InputError(
            f"{source}: has shape {values.shape}, and must be (times,) or (times, channels) "
            f"with the channels {listed(channels)}"
        )
    values = values.reshape(len(values), -1)
    for row, column in np.argwhere(~np.isfinite(values)):
        raise InputError(f"{source}, row {row + 1}, {channels[column]}: is not a finite number")
    return pd.DataFrame(values, columns=channels[: values.shape[1]])


def _from_table(
    table: Table, channels: tuple[str, ...], grid: Grid, calendar: Calendar | None
) -> tuple[pd.DataFrame, bool]:
    """The channels by step, and whether the table has times."""
    path, time = path_and_time(table)
    columns = {name: column for name in channels if (column := table.find(name))}
    if not columns:
        others = [c for c in table.columns if c not in (path, time) and not c.labels_rows]
        others = [column for column in others if table.holds_numbers(column)] or others
        if len(others) != 1:
            titles = [column.title or "NUMBER" for column in others] or ["NAME"]
            example = next((title for title in titles if title.lower() == "close"), titles[-1])
            raise InputError(
                f"{table.source}: must have a row a time, with the columns time and "
                f"{listed(channels)}, and {table.listing}; name them, as in "
                f"--columns {channels[0]}={example}"
                + ", or set --decimal if its commas are decimal marks"
                * (example == "NUMBER")
            )
        columns = {channels[0]: others[0]}
    frame = pd.DataFrame({name: table.numbers(column) for name, column in columns.items()})
    if not time:
        table.refuse_empty_rows()
        refuse_other_order(table, [c for c in table.columns if c not in columns.values()])
        return frame, False
    ranks, clock = table.times(time)
    table.refuse_repeats(ranks, time, "is the second row with that time")
    order = np.argsort(ranks)
    if calendar and clock.dated:
        return frame.iloc[order].set_axis(calendar.steps(table, time, order, clock, grid)), True
    _check_pace(table, time, order, clock, grid.dt)
    return frame.iloc[order].reset_index(drop=True), True


def path_and_time(table: Table) -> tuple[Column | None, Column | None]:
    """Those columns, of a table that must hold one path."""
    path = table.find("path", PATH_HEADERS)
    if path and table.groups(path)[1] > 1 and not table.counts_rows(path):
        raise InputError(f"{table.source}, {path}: holds several paths, and must hold one")
    return path, table.find_time() or _time_by_its_looks(table)


def _time_by_its_looks(table: Table) -> Column | None:
    """A column that may well be the time is read as one, or refused: ignoring it could turn the
    path around."""
    for column in table.columns:
        cells = table.sample(column)
        if cells.dtype.kind == "O":
            likely = not table.holds_numbers(column) and all(
                LIKE_A_DATE.search(str(cell)) for cell in cells
            )
        else:
            likely = column.labels_rows and bool((table.numbers(column, gaps=True) % 1).any())
        likely = likely or bool(re.match(r"time\b|.*\bdate\b", column.header))
        if likely and len(cells) > 1 and column not in map(table.find, table.names):
            return column
    return None


def refuse_other_order(table: Table, unread: list[Column]) -> None:
    for column in unread:
        if column.labels_rows or not table.counts_rows(column):
            continue
        if (np.diff(table.numbers(column)) < 0).any():
            raise InputError(
                f"{table.source}, {column}: numbers the rows in another order than theirs; if it "
                f"is the time, pass --columns time={column.title or column.position}, and if not, "
                "add a column time with 0, 1, 2, …"
            )


def _check_pace(table: Table, time: Column, order: NDArray[Any], clock: Clock, dt: float) -> None:
    remedy = "or a refit with other steps"
    if clock.dated:
        if not clock.keeps_to(dt):
            off = clock.first_off(dt)
            table.refuse(
                order[off],
                time,
                f"is not {off} step{'s' * (off > 1)} after the first date; the rule needs a row "
                f"every {dt:g} years, which is {dt * YEAR:.3g} calendar days, {remedy}",
            )
        return
    given = clock.readings[0][0]
    wrong = abs(given - dt * np.arange(len(given))) > 0.3 * dt
    if wrong.any() and not (clock.counts_steps and given[0] in (0, 1)):
        off = int(wrong.argmax())
        table.refuse(
            order[off],
            time,
            f"is where the rule expects the time {off * dt:g}; it needs a row every {dt:g} years "
            f"from 0, {remedy}",
        )
