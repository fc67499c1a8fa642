"""CSV and Parquet files, DataFrames and Series, each as a `Table`."""

import csv
import glob
import gzip
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pandas as pd

from sigcli.core.cores import granted_cores
from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.layout import Row, header_and_start, separator_of
from sigcli.data.shelf import Shelf
from sigcli.data.table import AMBIGUOUS_NUMBER, Column, Table

HEAD_ROWS = 40
PART_ROWS = 2**18
WIDE_COLUMNS = 16
"""A wider table is little more than its paths, which are held in memory in any case."""
HELD_BYTES = 2**26
"""What is parsed of a text file beyond this goes to a temporary file."""
SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|min|max|count|summe|gesamt|somme"
)

Names = Mapping[str, str | int]


@contextmanager
def open_table(
    data: Path | pd.DataFrame | pd.Series,
    names: Names | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> Iterator[Table]:
    """`names` gives the header, or the position, of the column with each meaning."""
    if not isinstance(data, Path):
        yield _from_pandas(data, names or {}, decimal)
    elif data.suffix.lower() in (".parquet", ".pq"):
        with _duckdb(data) as connection:
            yield _from_parquet(connection, data, names or {}, decimal)
    else:
        with SpooledTemporaryFile(HELD_BYTES) as store:
            with _parsing(data):
                table = _from_text(data, store, names or {}, delimiter, decimal)
            yield table


@contextmanager
def _parsing(file: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            yield
    except (UnicodeError, csv.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{file}: cannot be read; save it as CSV in UTF-8 ({error})") from error
    except pd.errors.ParserError as error:
        # All that pandas leaves of a Ctrl-C that comes while it asks for more text.
        if "on source failed" in str(error):
            raise KeyboardInterrupt from None
        cause = str(error).rpartition("error: ")[2].strip().replace("line", "row")
        raise InputError(f"{file}: is not a table of equal rows ({cause})") from error


def _from_pandas(data: pd.DataFrame | pd.Series, names: Names, decimal: str | None) -> Table:
    """The index comes first, as it does in a saved file."""
    source, frame = f"the {type(data).__name__}", pd.DataFrame(data)
    if repeated := [name for name in frame.index.names if name is not None and name in frame]:
        frame = frame.reset_index(repeated, drop=True)
    # Of several levels, such as yfinance's prices and tickers, the most varied names the columns.
    levels = (frame.columns.get_level_values(level) for level in range(frame.columns.nlevels))
    titles = [*frame.index.names, *max(levels, key=lambda level: level.nunique())]
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    cells = cells.rename_axis(list(range(-frame.index.nlevels, 0))).reset_index()
    cells.index += 1
    headers = ["" if title is None else str(title).strip() for title in titles]

    def parts(column: Column) -> Iterator[pd.Series]:
        whole = cells.iloc[:, column.position - 1]
        return (whole.iloc[first : first + PART_ROWS] for first in range(0, len(whole), PART_ROWS))

    mark = decimal or _mark_of_text(column for _, column in cells.items())
    return _tidied(Table(source, _columns(headers, cells), cells.index, parts, mark, names), cells)


def _from_text(
    file: Path, store: IO[bytes], names: Names, delimiter: str | None, decimal: str | None
) -> Table:
    packed = file.suffix.lower() == ".gz"
    opener: Any = gzip.open if packed else open
    with opener(file, "rt", encoding="utf-8-sig") as text:
        lines = list(islice(text, HEAD_ROWS))
    separator = (delimiter or separator_of(lines, decimal)).replace("\\t", "\t")
    if len(separator) != 1:
        raise InputError(f"delimiter '{separator}': must be one character")
    records = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    rows = (Row(n, [cell.strip() for cell in cells]) for n, cells in enumerate(records, start=1))
    head = [row for row in rows if row.filled]
    if not head:
        raise InputError(f"{file}: holds no rows of numbers")
    titles, start = header_and_start(head)
    width = max(len(titles or ()), *(len(cells) for cells in records[start - 1 :] or [[]]))

    is_wide = width > WIDE_COLUMNS

    def frames(mark: str | None) -> Iterator[pd.DataFrame]:
        parsed = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            decimal=mark or ".",
            header=None,
            names=range(width),
            skiprows=start - 1,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            compression="gzip" if packed else None,
            # pandas parses on several threads only if it is asked for the whole.
            chunksize=None if is_wide else PART_ROWS,
        )
        with nullcontext([parsed]) if is_wide else parsed as reader:
            for frame in reader:
                frame.index += start
                unfilled = frame[frame[0].isna()].isna().all(axis=1)
                yield frame.drop(unfilled.index[unfilled]) if unfilled.any() else frame

    cells = [(row.number, cell) for row in head if row.number >= start for cell in row.filled]
    mark = decimal or spelling.decimal_mark([*(cell for _, cell in cells), *(titles or ())])
    shelf = Shelf(frames(mark), None if is_wide else store)
    texts = (shelf.parts(n) for n, kind in enumerate(shelf.ends.dtypes) if kind.kind == "O")
    if not mark and (mark := _mark_of_text(chain.from_iterable(texts))) == ",":
        shelf = Shelf(frames(mark), None if is_wide else store)
    # Semicolons come from the locales in which 1.234 is over a thousand.
    for number, cell in cells if separator == ";" and not mark else ():
        if "." in cell and spelling.marks_of(cell):
            raise InputError(f"{file}, row {number}: '{cell}' {AMBIGUOUS_NUMBER}")
    heading = "\n".join(cell for row in head if row.number < start - 1 for cell in row.filled)

    def parts(column: Column) -> Iterator[pd.Series]:
        return shelf.parts(column.position - 1)

    columns = _columns(titles, shelf.ends)
    table = Table(str(file), columns, shelf.rows, parts, mark, names, heading=heading)
    return _tidied(table, shelf.ends)


def _mark_of_text(parts: Iterable[pd.Series]) -> str | None:
    texts = (cells.unique() for cells in parts if cells.dtype.kind == "O")
    return spelling.decimal_mark(cell for cells in texts for cell in cells if isinstance(cell, str))


def _columns(titles: list[str] | None, frame: pd.DataFrame) -> list[Column]:
    padded = [*(titles or ()), *[None if titles is None else ""] * frame.shape[1]]
    return [Column(n, title) for n, title in enumerate(padded[: frame.shape[1]], start=1)]


def _tidied(table: Table, end: pd.DataFrame) -> Table:
    """Without its empty columns. `end` ends in its last row."""
    columns = [c for c in table.columns if c.title or any(p.notna().any() for p in table.parts(c))]
    headed = [column.position for column in columns if column.title]
    for column in columns:
        if headed and column.position > headed[-1] and table.holds_numbers(column):
            filled = pd.concat(part.notna() for part in table.parts(column))
            table.refuse_any(filled, column, "has no header above it")
        last, rows = end.iloc[-1, column.position - 1], len(table.rows)
        is_summary = SUMMARY.fullmatch(str(last).strip(" :").lower())
        if is_summary and sum((part == last).sum() for part in table.parts(column)) == 1 < rows:
            table.refuse(rows - 1, column, "heads a summary of the rows above; remove it")
    return replace(table, columns=columns)


@contextmanager
def _duckdb(file: Path) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError as error:
        raise InputError(f"{file}: reading Parquet needs DuckDB: pip install duckdb") from error
    try:
        config: Any = {"autoinstall_known_extensions": False, "threads": granted_cores()}
        with duckdb.connect(config=config) as connection:
            # With the default megabyte, its threads and ours keep waking each other.
            connection.execute("SET streaming_buffer_size = '32MB'")
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except (RuntimeError, duckdb.Error) as error:
        # DuckDB turns Ctrl-C into an error of its own.
        if "interrupted" in str(error).lower():
            raise KeyboardInterrupt from None
        raise InputError(f"{file}: cannot be read as Parquet: {str(error)[:300]}") from error


def _from_parquet(connection: Any, file: Path, names: Names, decimal: str | None) -> Table:
    # DuckDB would expand wildcards in the name, and make a column of a folder such as vol=0.2.
    name = glob.escape(str(file.resolve()))

    def select(cells: str, rest: str = "") -> Any:
        source = "read_parquet(?, hive_partitioning = false)"
        return connection.execute(f"SELECT {cells} FROM {source} {rest}", [name])

    def stream(cells: str) -> Iterator[pd.Series]:
        result = select(cells)
        while len(part := result.fetch_df_chunk(PART_ROWS // 2048)):
            yield part.iloc[:, 0]

    def parts(column: Column) -> Iterator[pd.Series]:
        return stream(f"#{column.position}")

    def keys(column: Column) -> Iterator[pd.Series]:
        if head.dtypes.iloc[column.position - 1].kind != "O":
            return parts(column)
        return stream(f"if(#{column.position} IS NULL, NULL, hash(#{column.position}))")

    head, (count,) = select("*", f"LIMIT {HEAD_ROWS}").df(), select("count(*)").fetchone()
    columns = [Column(n, title.strip()) for n, title in enumerate(head.columns, start=1)]
    mark = decimal or _mark_of_text(cells for _, cells in head.items())
    return Table(str(file), columns, range(1, count + 1), parts, mark, names, keys)
