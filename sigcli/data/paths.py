"""Many paths from one file: an array, a table with a row a path, or one with a row a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.arrays import is_array_file, read_array, row_chunks
from sigcli.data.clock import Clock
from sigcli.data.formats import Names, open_table
from sigcli.data.layout import PATH_HEADERS, TIME_HEADERS
from sigcli.data.table import Column, Table

UNEVEN = "is not one equal step after the time before it"
EXAMPLE = "as in 'model.columns={path:sim,time:day,price:close}'"
ASSET = re.compile(r"price[ _]?(\d*)")
NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")


@dataclass(frozen=True)
class PathSet:
    values: NDArray[Any]
    """(paths, times, channels)"""
    channels: tuple[str, ...]
    clock: Clock | None = None
    """The times, if the file has any."""


def read_paths(
    data: Path | pd.DataFrame,
    columns: Names | None = None,
    assets: int = 1,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> PathSet:
    """The first `assets` channels are prices."""
    if isinstance(data, Path) and is_array_file(data):
        if columns:
            raise InputError(f"model.columns: {data} is an array, and has no columns to name")
        values = read_array(data, (2, 3), "(paths, times) or (paths, times, channels)")
        values = values.reshape(*values.shape[:2], -1)
        numbers = range(1, values.shape[2] + 1)
        names = [f"{'price' if n <= assets else 'channel'}_{n}" for n in numbers]
        return PathSet(values, tuple(names if assets > 1 else ["price", *names[1:]]))
    with open_table(data, columns, delimiter, decimal) as table:
        path, time = table.find("path", PATH_HEADERS), table.find("time", TIME_HEADERS)
        priced = table.find("price") or {*table.names} - {"path", "time"}
        if path and (time := time or (table.find_time() if priced else None)):
            return _long_form(table, path, time, assets)
        if time or priced:
            raise InputError(
                f"{table.source}: has a row a time, so it needs the columns path, time and price, "
                f"and {table.listing}; name them, {EXAMPLE}, or save it with a row a path"
            )
        return _wide_form(table, path)


def _wide_form(table: Table, path: Column | None) -> PathSet:
    if path:
        table.refuse_repeats(table.groups(path)[0], path, "names a path for the second time")
    columns = [c for c in table.columns if c != path and not c.labels_rows]
    # Under a header that cannot be a time, a column without numbers is a name or a remark.
    columns = [
        c for c in columns if not c.title or re.search(r"\d", c.title) or table.holds_numbers(c)
    ]
    if len(columns) > 1 and not path:
        first = columns[0]
        names_paths = not first.title and not table.holds_numbers(first)
        columns = columns[names_paths or table.counts_rows(first) :]
    if not columns:
        raise InputError(f"{table.source}: holds no rows of numbers")
    clock = None
    if columns[0].title is not None:
        columns, clock = _in_order_of_time(table, columns)
    values = np.empty((len(table.rows), len(columns), 1), np.float32)
    # One column at a time would touch all of the result's memory for each.
    for first_column in range(0, len(columns), 16):
        block = [table.numbers(c, np.float32) for c in columns[first_column : first_column + 16]]
        values[:, first_column : first_column + 16, 0] = np.array(block).T
    return PathSet(values, ("price",), clock)


def _in_order_of_time(table: Table, columns: list[Column]) -> tuple[list[Column], Clock | None]:
    """The headers must be times, or numbered names such as t0, t1, …, which only give an order.

    Fractions, as in t=0.05, number nothing, and are times too.
    """
    first, today = columns[0], []
    if len(columns) > 2 and not re.search(r"\d", first.header) and len(table.sample(first)) == 1:
        today, columns = columns[:1], columns[1:]
    pieces = [NUMBERED.fullmatch(column.header) for column in columns]
    affixes = {(piece[1], piece[3]) if piece else None for piece in pieces}
    numbered = len(affixes) == 1 and not affixes & {None, ("", "")}
    cells = pd.Index([float(p[2]) for p in pieces if p] if numbered else [c.title for c in columns])

    def refuse(index: int, fault: str) -> NoReturn:
        raise InputError(
            f"{table.source}, {columns[index]}: the header {fault}. If each row is a path, head "
            f"the columns with their times. If not, name them, {EXAMPLE}; {table.listing}"
        )

    ranks, clock = table.read_times(cells, "", refuse)
    if (repeated := pd.Index(ranks).duplicated()).any():
        refuse(int(repeated.argmax()), "is the second with that time")
    order = np.argsort(ranks)
    if not isinstance(even := clock.even(), Clock):
        refuse(order[even[1]], UNEVEN)
    if today and not (numbered or even.counts_steps):
        raise InputError(f"{table.source}, {first}: must be headed with its time, as the rest are")
    return today + [columns[index] for index in order], None if numbered and not (
        cells % 1
    ).any() else even


def _long_form(table: Table, path: Column, time: Column, assets: int) -> PathSet:
    channels = channel_columns(table, (path, time), assets)
    places, clock = _places(table, path, time)
    length = clock.readings[0].shape[1]
    if not isinstance(even := clock.even(), Clock):
        row = int((places == even[0] * length + even[1]).argmax())
        table.refuse(row, time, f"{UNEVEN}; is a row missing?")
    values = np.empty((len(places), len(channels)), np.float32)
    for index, column in enumerate(channels.values()):
        for rows, numbers in table.number_parts(column, np.float32):
            values[:, index][places[rows]] = numbers
    return PathSet(values.reshape(-1, length, len(channels)), tuple(channels), even)


def _places(table: Table, path: Column, time: Column) -> tuple[NDArray[Any], Clock]:
    """Where each row goes when they are sorted by path and then by time, and the paths' times."""
    paths, count = table.groups(path)
    ranks, clock = table.times(time)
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
        table.refuse_repeats(keys, time, "is the second row of its path with that time")
    lengths = np.bincount(paths)
    usual = np.bincount(lengths).argmax()
    if (odd := np.flatnonzero(lengths != usual)).size:
        fault = f"starts a path of {lengths[odd[0]]} rows, and the others have {usual}"
        table.refuse(int((paths == odd[0]).argmax()), path, fault)
    keys[order] = np.arange(len(keys))
    return keys, clock.take(ranks[order].reshape(-1, usual))


def channel_columns(table: Table, keys: Sequence[Column | None], assets: int) -> dict[str, Column]:
    """The columns that the user names, or else all that hold numbers. The prices come first."""
    found = {name: table.find(name) for name in table.names if name not in ("path", "time")}
    if found and (price := table.find("price")):
        found = {"price": price} | found
    channels = {name: column for name, column in found.items() if column}
    if not channels:
        columns = [c for c in table.columns if c not in keys and not c.labels_rows]
        # Beside the price, a column with no number at all is a remark or a ticker.
        columns = [c for c in columns if c.header == "price" or table.holds_numbers(c)] or columns
        if len(columns) == 1:
            return {"price": columns[0]}
        for column in columns:
            if table.find(column.header) and table.counts_rows(column):
                raise InputError(
                    f"{table.source}, {column}: numbers the rows, so it is no channel; remove it, "
                    "or name the columns to read, as in 'model.columns={price:price}'"
                )
        # With one asset, the order of the columns does not matter.
        channels = {c.header: c for c in sorted(columns, key=lambda c: c.header * (assets == 1))}
    if not channels or (assets == 1 and "price" not in channels):
        raise InputError(
            f"{table.source}: needs a column named price, and {table.listing}; name it, as in "
            "'model.columns={price:close}', or set model.assets if several columns are prices"
        )

    def rank(name: str) -> float:
        asset = ASSET.fullmatch(name)
        return int(asset[1] or 0) if asset and (assets > 1 or name == "price") else np.inf

    return {name: channels[name] for name in sorted(channels, key=rank)}
