"""Many paths from one file: an array, a table with a row a path, or one with a row a time."""

import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.arrays import channel_names, is_array_file, read_array, row_chunks
from sigcli.data.clock import UNEVEN, Clock
from sigcli.data.column import Column
from sigcli.data.formats import open_sheet
from sigcli.data.schema import PATHS, Dialect
from sigcli.data.series import channel_columns
from sigcli.data.sheet import Sheet
from sigcli.data.times import find_time, parse_times, read_times

EXAMPLE = "as in 'model.columns={path:sim,time:day,price:close}'"
NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")
COLUMNS_AT_ONCE = 16
"""Of a wide table. One at a time would touch all of the result's memory for each."""


class PathSet(NamedTuple):
    values: NDArray[Any]
    """(paths, times, channels)"""
    channels: tuple[str, ...]
    clock: Clock | None = None
    """The times, if the file has any."""


def read_paths(data: Path | pd.DataFrame, dialect: Dialect, assets: int = 1) -> PathSet:
    """The first `assets` channels are prices."""
    if isinstance(data, Path) and is_array_file(data, dialect):
        values = read_array(data, (2, 3), "(paths, times) or (paths, times, channels)")
        values = values.reshape(*values.shape[:2], -1)
        return PathSet(values, channel_names(values.shape[2], assets))
    with open_sheet(data, PATHS, dialect) as sheet:
        path = sheet.find("path")
        if not (sheet.find("time") or sheet.find("price") or dialect.columns.keys() - {"path"}):
            return _wide_form(sheet, path)
        if path and (time := find_time(sheet)):
            return _long_form(path, time, channel_columns(sheet, sheet.besides(path, time), assets))
        raise InputError(
            f"{sheet.source}: has a row a time, so it needs the columns path, time and price, and "
            f"{sheet.listing}; name them, {EXAMPLE}, or save it with a row a path"
        )


def _wide_form(sheet: Sheet, path: Column | None) -> PathSet:
    if path:
        path.refuse_repeats(path.groups()[0], "names a path for the second time")
    # Under a header that cannot be a time, a column without numbers is a name or a remark.
    columns = [
        c
        for c in sheet.besides(path)
        if not c.title or re.search(r"\d", c.title) or c.holds_numbers
    ]
    if len(columns) > 1 and not path:
        names_paths = not columns[0].title and not columns[0].holds_numbers
        if names_paths or columns[0].counts_rows:
            del columns[0]
    if not columns:
        raise InputError(f"{sheet.source}: holds no rows of numbers")
    clock = None
    if columns[0].title is not None:
        columns, clock = _in_order_of_time(sheet, columns)
    values = np.empty((len(sheet.rows), len(columns), 1), np.float32)
    for first in range(0, len(columns), COLUMNS_AT_ONCE):
        block = slice(first, first + COLUMNS_AT_ONCE)
        values[:, block, 0] = np.array([column.numbers(np.float32) for column in columns[block]]).T
    return PathSet(values, ("price",), clock)


def _in_order_of_time(sheet: Sheet, columns: list[Column]) -> tuple[list[Column], Clock | None]:
    """The headers must be times, or numbered names such as t0, t1, …, which only give an order.

    Fractions, as in t=0.05, number nothing, and are times too.
    """
    first, today = columns[0], []
    if len(columns) > 2 and not re.search(r"\d", first.header) and len(first.sample) == 1:
        today, columns = columns[:1], columns[1:]
    pieces = [NUMBERED.fullmatch(column.header) for column in columns]
    affixes = {(piece[1], piece[3]) if piece else None for piece in pieces}
    numbered = len(affixes) == 1 and not affixes & {None, ("", "")}
    cells = pd.Index([float(p[2]) for p in pieces if p] if numbered else [c.title for c in columns])

    def refuse(index: int, fault: str) -> NoReturn:
        raise InputError(
            f"{sheet.source}, {columns[index]}: the header {fault}. If each row is a path, head "
            f"the columns with their times. If not, name them, {EXAMPLE}; {sheet.listing}"
        )

    ranks, clock = parse_times(cells, "", sheet.dialect, refuse)
    if (repeated := pd.Index(ranks).duplicated()).any():
        refuse(int(repeated.argmax()), "is the second with that time")
    order = np.argsort(ranks)
    if uneven := clock.uneven_at():
        refuse(order[uneven[1]], UNEVEN)
    if today and not (numbered or clock.counts_steps):
        raise InputError(f"{sheet.source}, {first}: must be headed with its time, as the rest are")
    only_order = numbered and not (cells % 1).any()
    return today + [columns[index] for index in order], None if only_order else clock.even()


def _long_form(path: Column, time: Column, channels: dict[str, Column]) -> PathSet:
    places, clock = _places(path, time)
    length = clock.readings[0].shape[1]
    if uneven := clock.uneven_at():
        time.refuse_any(places == uneven[0] * length + uneven[1], f"{UNEVEN}; is a row missing?")
    values = np.empty((len(places), len(channels)), np.float32)
    for index, column in enumerate(channels.values()):
        for rows, numbers in column.number_parts(np.float32):
            values[:, index][places[rows]] = numbers
    return PathSet(values.reshape(-1, length, len(channels)), tuple(channels), clock.even())


def _places(path: Column, time: Column) -> tuple[NDArray[Any], Clock]:
    """Where each row goes when they are sorted by path and then by time, and the paths' times."""
    paths, count = path.groups()
    ranks, clock = read_times(time)
    distinct = clock.readings[0].size
    # Where all paths have the same times, nothing needs sorting.
    if count * distinct == len(paths):
        paths *= distinct
        paths += ranks
        taken = np.zeros(len(paths), bool)
        for rows in row_chunks(paths):
            taken[paths[rows]] = True
        if taken.all():
            return paths, clock
        paths //= distinct
    keys = paths * np.int64(distinct) + ranks
    order = np.argsort(keys)
    if not np.diff(keys[order]).all():
        time.refuse_repeats(keys, "is the second row of its path with that time")
    lengths = np.bincount(paths)
    usual = np.bincount(lengths).argmax()
    if (odd := np.flatnonzero(lengths != usual)).size:
        fault = f"starts a path of {lengths[odd[0]]} rows, and the others have {usual}"
        path.refuse_any(paths == odd[0], fault)
    keys[order] = np.arange(len(keys))
    return keys, clock.take(ranks[order].reshape(-1, usual))
