"""One series in the order of time, from a file, a DataFrame, a Series or an array."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError, listed, suggest
from sigcli.data.arrays import channel_names, is_array_file, read_array, refuse_gaps
from sigcli.data.clock import Clock
from sigcli.data.column import Column
from sigcli.data.formats import open_sheet
from sigcli.data.schema import PATHS, Dialect, Meaning, Names
from sigcli.data.sheet import Sheet
from sigcli.data.times import Timeline, find_time, timeline_of

MOST_CHANNELS = 100
ASSET = re.compile(r"price[ _]?(\d*)")


@dataclass(frozen=True, eq=False)
class TimeSeries:
    source: str
    values: NDArray[Any]
    """(rows, channels)"""
    channels: tuple[str, ...]
    clock: Clock | None = None

    @property
    def times(self) -> NDArray[Any]:
        """Each row's date, or its time as the file has it, or else its number from 0."""
        return self.clock.labels if self.clock else np.arange(len(self.values))


@contextmanager
def open_series(
    data: Any,
    dialect: Dialect,
    assets: int = 1,
    wanted: tuple[str, ...] = (),
    usual: Names | None = None,
    holidays: bool = False,
) -> Iterator[tuple[TimeSeries, Timeline]]:
    """The series, and a timeline with which to refuse a row while the file is open.

    The first `assets` channels are prices. A stored rule names the channels that it `wanted`
    instead, and the `usual` columns, which serve if the file has them all and the user names none.
    With `holidays`, a date that lacks a price is passed over.
    """
    for name in dialect.columns:
        if wanted and name not in (meanings := (*PATHS, *wanted)):
            raise InputError(f"columns: the rule has no '{name}'; {suggest(name, meanings)}")
    data = Path(data) if isinstance(data, str) else data
    if is_array(data) or (isinstance(data, Path) and is_array_file(data, dialect)):
        series = _from_array(data, assets, wanted)
        yield series, Timeline(np.arange(len(series.values)))
        return
    with open_sheet(data, PATHS, dialect) as sheet:
        if usual and not dialect.columns and all(map(sheet.column, usual.values())):
            sheet = sheet.naming(**usual)
        path = sheet.find("path")
        if path and path.groups()[1] > 1 and not path.counts_rows:
            raise InputError(f"{sheet.source}, {path}: holds several paths, and must hold one")
        time = find_time(sheet)
        others = sheet.besides(path, time)
        found = _wanted(sheet, others, wanted) if wanted else channel_columns(sheet, others, assets)
        if not time:
            _refuse_empty_rows(sheet)
        line = timeline_of(sheet, time, found.values())
        if holidays:
            line = line.without_holidays([*found.values()][:assets])
        values = np.stack([_numbers(column, line.order) for column in found.values()], axis=1)
        yield TimeSeries(sheet.source, values, tuple(found), line.clock), line


def read_series(data: Any, dialect: Dialect, assets: int, **choices: Any) -> TimeSeries:
    """A series of equal steps. The `choices` are those of `open_series`."""
    with open_series(data, dialect, assets, holidays=True, **choices) as (series, timeline):
        return replace(series, clock=timeline.even_clock())


def is_array(data: Any) -> bool:
    return not isinstance(data, str | Path | pd.DataFrame | pd.Series)


def channel_columns(sheet: Sheet, others: list[Column], assets: int) -> dict[str, Column]:
    """The columns that the user names, or else the `others` that hold numbers. Prices are first."""
    if named := [name for name in sheet.dialect.columns if name not in PATHS]:
        names = ["price", *named] if sheet.find("price") else named
        channels = {name: sheet.require(name) for name in names}
    else:
        # Beside the price, a column with no number at all is a remark or a ticker.
        columns = [c for c in others if c.header == "price" or c.holds_numbers] or others
        if len(columns) == 1:
            return {"price": columns[0]}
        for column in columns:
            # Looking a header up refuses one that is there twice.
            if sheet.column(column.header) and column.counts_rows:
                raise InputError(
                    f"{sheet.source}, {column}: numbers the rows, so it is no channel; remove it, "
                    f"or name the columns to read, as in {sheet.dialect.example(price='price')}"
                )
        if assets == 1:
            # The order of the file's columns then has no meaning, and must not matter.
            columns.sort(key=lambda column: column.header)
        channels = {column.header: column for column in columns}
    if not channels or (assets == 1 and "price" not in channels):
        raise InputError(
            f"{sheet.source}: needs a column named price, and {sheet.listing}; name it, as in "
            f"{sheet.dialect.example(price='close')}, or set model.assets if several are prices"
        )

    def rank(name: str) -> float:
        asset = ASSET.fullmatch(name)
        return int(asset[1] or 0) if asset and (assets > 1 or name == "price") else np.inf

    return {name: channels[name] for name in sorted(channels, key=rank)}


def _numbers(column: Column, rows: NDArray[Any]) -> NDArray[Any]:
    """Those of these rows. The other rows are holidays, and may be blank."""
    values = column.read(Meaning(blanks=len(rows) < len(column.rows))).take(rows)
    if (missing := np.isnan(values)).any():
        column.refuse(rows[missing.argmax()], "is not a finite number")
    return values


def _refuse_empty_rows(sheet: Sheet) -> None:
    """Where the rows are the only clock, an empty one would shift all later times. Under the header
    of a lone column, even the first may be a missing value."""
    first = sheet.start if len(sheet.columns) == 1 else sheet.rows[0]
    if (empty := np.diff(sheet.rows, prepend=first - 1) > 1).any():
        raise InputError(
            f"{sheet.source}, row {sheet.rows[int(empty.argmax())] - 1}: is an empty row; fill it "
            "in, or remove it if it is not a missing value"
        )


def _wanted(sheet: Sheet, others: list[Column], names: tuple[str, ...]) -> dict[str, Column]:
    """Those of the channels that the sheet has. A lone column of numbers is the first of them."""
    if found := {name: column for name in names if (column := sheet.find(name))}:
        return found
    others = [column for column in others if column.holds_numbers] or others
    if len(others) == 1:
        return {names[0]: others[0]}
    titles = [column.title or "NUMBER" for column in others] or ["NAME"]
    title = next((title for title in titles if title.lower() == "close"), titles[-1])
    remedy = f"name them, as in {sheet.dialect.example(**{names[0]: title})}"
    if title == "NUMBER":
        remedy += f", or set {sheet.dialect.prefix}decimal if its commas are decimal marks"
    raise InputError(
        f"{sheet.source}: must have a row a time, with the columns time and {listed(names)}, and "
        f"{sheet.listing}; {remedy}"
    )


def _from_array(data: Any, assets: int, wanted: tuple[str, ...]) -> TimeSeries:
    source, shapes = "the array", "(times,) or (times, channels)"
    if isinstance(data, Path):
        source, data = str(data), read_array(data, (1, 2), shapes)
    values, names = np.array(data, float), wanted or channel_names(MOST_CHANNELS, assets)
    if values.ndim not in (1, 2) or not 0 < values[:1].size <= len(names):
        limit = f"the channels {listed(wanted)}"
        if not wanted:
            limit = f"at most {MOST_CHANNELS} channels; model=recorded takes many paths"
        raise InputError(f"{source}: has shape {values.shape}, and must be {shapes} with {limit}")
    refuse_gaps(source, values)
    return TimeSeries(source, values.reshape(len(values), -1), names[: values[:1].size])
