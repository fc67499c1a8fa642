"""Many paths from one file: an array, a table with a row a path, or one with a row a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.layout import PATH_HEADERS, TIME_HEADERS
from sigcli.data.table import Column, Table, open_table

CHUNK_NUMBERS = 2**21


@dataclass(frozen=True)
class PathSet:
    values: NDArray[Any]
    """(paths, times, channels)"""
    channels: tuple[str, ...]
    span: float | None = None
    """The last time less the first, if the file gives times in years."""


def read_paths(file: Path, delimiter: str | None, decimal: str | None) -> PathSet:
    if is_array_file(file):
        values = read_array(file, (2, 3), "(paths, times) or (paths, times, channels)")
        values = values.reshape(*values.shape[:2], -1)
        others = (f"channel_{number + 1}" for number in range(1, values.shape[2]))
        return PathSet(values, ("price", *others))
    with open_table(file, delimiter, decimal) as table:
        path, time = table.named(PATH_HEADERS), table.named(TIME_HEADERS)
        if path and time:
            return _long_form(table, path, time)
        if time or table.named(("price",)):
            raise InputError(
                f"{file}: has a row a time, so it needs the columns path, time and price; "
                "or else save it with a row a path"
            )
        return _wide_form(table, path)


def is_array_file(file: Path) -> bool:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    if file.suffix.lower() in (".npz", ".xlsx", ".xls", ".ods", ".pkl", ".pt", ".json"):
        raise InputError(f"{file}: must be saved as .npy, CSV or Parquet")
    return file.suffix.lower() == ".npy"


def read_array(file: Path, ranks: tuple[int, ...], shapes: str) -> NDArray[Any]:
    """Mapped, not loaded, and checked for gaps."""
    try:
        values: NDArray[Any] = np.lib.format.open_memmap(file, mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{file}: is not a whole .npy file of numbers ({error})") from error
    if values.ndim not in ranks or values.dtype.kind not in "fiu" or not values.size:
        raise InputError(
            f"{file}: holds {values.dtype} of shape {values.shape}, "
            f"and must hold numbers as {shapes}"
        )
    for rows in row_chunks(values):
        if not (finite := np.isfinite(values[rows])).all():
            row, *rest = np.argwhere(~finite)[0] + 1
            column = f", column {rest[0]}" if rest else ""
            raise InputError(f"{file}, row {rows.start + row}{column}: is not a finite number")
    return values


def row_chunks(values: NDArray[Any]) -> Iterator[slice]:
    size = max(CHUNK_NUMBERS // values[0].size, 1)
    return (slice(first, first + size) for first in range(0, len(values), size))


def is_step_count(times: NDArray[Any]) -> bool:
    """Whole numbers that rise by one are step numbers, not years."""
    return bool((np.diff(times) == 1).all() and times[0] == round(times[0]))


def _wide_form(table: Table, path: Column | None) -> PathSet:
    path = path or _unnamed_labels(table)
    columns = [column for column in table.columns if column != path]
    span = None
    try:
        times = np.array([float(column.header.replace(",", ".")) for column in columns])
    except ValueError:
        columns = _in_numbered_order(columns)
    else:
        columns = [columns[index] for index in np.argsort(times)]
        span = _span(table, np.sort(times), "the header")
    if path:
        _refuse_repeats(table, [path.sql], path, "names a path for the second time")
    values = _fetch(table, columns, "")
    return PathSet(values[..., None], ("price",), span)


def _unnamed_labels(table: Table) -> Column | None:
    """A first column of text, or one that numbers the rows."""
    first = table.columns[0]
    number = table.number(first)
    rows, numbers, distinct, low, high, whole = table.one(
        f"SELECT count(*), count({number}), count(DISTINCT {first.sql}), min({number}), "
        f"max({number}), bool_and({number} = round({number})) FROM body"
    )
    counts = whole and high - low == rows - 1
    return (
        first
        if len(table.columns) > 1 and distinct == rows > 1 and (not numbers or counts)
        else None
    )


def _in_numbered_order(columns: list[Column]) -> list[Column]:
    """Headers such as t0, t1, …, t10, or dates such as 2026-01-31, give the order of the times."""
    pieces = [
        re.fullmatch(r"(\D*)(\d+(?:\.\d+)?|\d{4}-\d\d-\d\d)", column.header) for column in columns
    ]
    if not all(pieces) or len({piece[1] for piece in pieces if piece}) > 1:
        return columns
    keys = [float(piece[2].replace("-", "")) for piece in pieces if piece]
    return [columns[index] for index in np.argsort(keys, kind="stable")]


def _long_form(table: Table, path: Column, time: Column) -> PathSet:
    columns = channel_columns(table, path, time)
    if (row := table.one(f"SELECT min(n) FROM body WHERE {path.sql} IS NULL")[0]) is not None:
        table.refuse(row, path, "")
    moment, dated = table.time(time)
    table.query(
        f"CREATE TABLE lengths AS SELECT {path.sql} AS path, count(*) AS length, min(n) AS n, "
        "max(n) AS last FROM body GROUP BY 1"
    )
    (length,) = table.one("SELECT length FROM lengths GROUP BY 1 ORDER BY count(*) DESC, 1 DESC")
    if odd := table.one(f"SELECT n, length FROM lengths WHERE length <> {length} ORDER BY n"):
        _refuse_repeats(
            table, [path.sql, moment], time, "is the second row of its path with that time"
        )
        table.refuse(odd[0], path, f"starts a path of {odd[1]} rows, and the others have {length}")
    clock = _Clock(table, path, time, moment, length, dated)
    (grouped,) = table.one("SELECT bool_and(last - n + 1 = length) FROM lengths")
    values = None
    # Sorting takes most of the time, and most files are in order already.
    with suppress(_OutOfOrderError):
        values = _fetch(table, columns, "", clock) if grouped else None
    if values is None:
        values = _fetch(table, columns, f"ORDER BY {path.sql}, {moment}", clock)
    names = tuple(column.header for column in columns)
    return PathSet(values.reshape(-1, length, len(columns)), names, clock.span)


def channel_columns(table: Table, *others: Column | None) -> list[Column]:
    """The price first and the rest by name, so that the order of the columns does not matter."""
    columns = [column for column in table.columns if column not in others]
    # Beside the price, a column with no number at all is a remark or a ticker.
    columns = [c for c in columns if c.header == "price" or table.holds_numbers(c)] or columns
    headers = [column.header for column in table.columns]
    if repeated := next((c for c in table.columns if headers.count(c.header) > 1), None):
        raise InputError(f"{table.file}, {repeated}: has the same header as another column")
    if len(columns) == 1:
        return [Column(columns[0].sql, columns[0].position, "price")]
    if not table.named(("price",)):
        raise InputError(f"{table.file}: needs a column named price; it has {', '.join(headers)}")
    return sorted(columns, key=lambda column: (column.header != "price", column.header))


class _OutOfOrderError(Exception):
    pass


class _Clock:
    """Checks the times of the sorted rows as they stream by."""

    def __init__(
        self, table: Table, path: Column, time: Column, moment: str, length: int, dated: bool
    ) -> None:
        self.table, self.path, self.time, self.moment = table, path, time, moment
        self.length, self.dated, self._last = length, dated, 0.0
        first = f"SELECT {moment} FROM body WHERE {path.sql} = (SELECT min(path) FROM lengths)"
        times = np.sort(np.ravel(table.query(first).fetchall()))
        self._step = float(np.median(np.diff(times))) if length > 1 else 0.0
        self.span = (
            None if dated or length < 2 or is_step_count(times) else float(times[-1] - times[0])
        )

    def check(self, first: int, times: NDArray[Any], rows: NDArray[Any]) -> None:
        steps = np.diff(times, prepend=self._last)
        self._last = times[-1]
        inner = (first + np.arange(len(times))) % self.length > 0
        if (inner & (steps < 0)).any():
            raise _OutOfOrderError
        if (repeated := inner & (steps == 0)).any():
            self.table.refuse(
                rows[repeated][0], self.time, "is the second row of its path with that time"
            )
        if (
            not self.dated
            and (uneven := inner & (abs(steps - self._step) > 0.4 * self._step)).any()
        ):
            fault = f"is not one step of {self._step:g} after the time before it; is a row missing?"
            self.table.refuse(rows[uneven][0], self.time, fault)


def _fetch(
    table: Table, columns: list[Column], order: str, clock: _Clock | None = None
) -> NDArray[Any]:
    """(rows, columns) in float32, a chunk at a time so that only the result is ever whole."""
    values = np.empty((table.one("SELECT count(*) FROM body")[0], len(columns)), np.float32)
    numbers = [f"coalesce(TRY_CAST({table.number(column)} AS FLOAT), 'nan')" for column in columns]
    extras = [f"{clock.moment} AS moment", "n"] if clock else []
    result = table.query(f"SELECT {', '.join(numbers + extras)} FROM body {order}")
    first = 0
    while first < len(values):
        chunk = result.fetch_df_chunk(max(CHUNK_NUMBERS // 2048 // (len(columns) + 4), 1))
        part = values[first : first + len(chunk)]
        part[:] = chunk.iloc[:, : len(columns)].to_numpy()
        if not np.isfinite(part).all():
            table.refuse_gaps(columns)
        if clock:
            clock.check(first, chunk["moment"].to_numpy(), chunk["n"].to_numpy())
        first += len(chunk)
    return values


def _refuse_repeats(table: Table, keys: list[str], column: Column, fault: str) -> None:
    group = ", ".join(keys)
    if row := table.one(f"SELECT max(n) FROM body GROUP BY {group} HAVING count(*) > 1 ORDER BY 1"):
        table.refuse(row[0], column, fault)


def _span(table: Table, times: NDArray[Any], where: str) -> float | None:
    steps = np.diff(times)
    if len(times) < 2 or is_step_count(times):
        return None
    if (uneven := abs(steps - np.median(steps)) >= 0.4 * np.median(steps)).any():
        raise InputError(
            f"{table.file}, {where}: the time {times[1:][uneven][0]:g} is not one equal step after "
            "the one before it"
        )
    return float(times[-1] - times[0])
