"""CSV and Parquet files, DataFrames and Series, each as a `Sheet`."""

import csv
import glob
import gzip
import json
import operator
import os
import pickle
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import pandas as pd

from sigcli.core.cores import granted_cores
from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.column import Column
from sigcli.data.layout import Layout, layout_of
from sigcli.data.schema import Dialect, Schema
from sigcli.data.sheet import Sheet

HEAD_ROWS = 40
PART_ROWS = 2**18
WIDE_COLUMNS = 16
"""A wider table is little more than its paths, which are held in memory in any case."""
HELD_BYTES = 2**24
"""What is parsed of a narrower text file beyond this waits in a temporary file."""
SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|mean|average|avg|median|std|stdev|min|max|count|summe|gesamt|somme"
)

Part = Callable[[], pd.Series]


@contextmanager
def open_sheet(
    data: Path | pd.DataFrame | pd.Series, schema: Schema, dialect: Dialect
) -> Iterator[Sheet]:
    if not isinstance(data, Path):
        yield _from_pandas(data, schema, dialect)
    elif data.suffix.lower() in (".parquet", ".pq"):
        with _duckdb(data) as connection:
            yield _from_parquet(connection, data, schema, dialect)
    else:
        with SpooledTemporaryFile(HELD_BYTES) as store:
            with _parsing(data):
                sheet = _from_text(data, store, schema, dialect)
            yield sheet


def _from_pandas(data: pd.DataFrame | pd.Series, schema: Schema, dialect: Dialect) -> Sheet:
    """The index comes first, as it does in a saved file."""
    source, frame = f"the {type(data).__name__}", pd.DataFrame(data)
    if repeated := [name for name in frame.index.names if name is not None and name in frame]:
        frame = frame.reset_index(repeated, drop=True)
    # Of several levels, such as yfinance's prices and tickers, the most varied names the columns.
    levels = (frame.columns.get_level_values(level) for level in range(frame.columns.nlevels))
    titles = [*frame.index.names, *max(levels, key=lambda level: level.nunique())]
    titles = ["" if title is None else str(title).strip() for title in titles]
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    frame = frame.rename_axis(list(range(-frame.index.nlevels, 0))).reset_index()
    dialect = replace(dialect, decimal=dialect.decimal or _decimal_mark(frame))
    rows = range(1, len(frame) + 1)
    columns = [
        Column(source, n + 1, title, rows, dialect, partial(iter, [frame.iloc[:, n]]))
        for n, title in enumerate(titles)
    ]
    return Sheet(source, _tidied(columns, frame), schema, dialect)


def _from_text(file: Path, store: IO[bytes], schema: Schema, dialect: Dialect) -> Sheet:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding="utf-8-sig") as text:
        layout = layout_of(str(file), list(islice(text, HEAD_ROWS)), dialect)
        # Unless told, pandas miscounts the empty lines above a table if a return alone ends them.
        terminator = "\r" if text.newlines == "\r" else None
    mark = layout.decimal
    parts: list[list[Part]] = [[] for _ in range(layout.width)]
    indexes = []
    for frame in _frames(file, layout, terminator):
        if not mark and (mark := _decimal_mark(frame)) == ",":
            # The numbers so far were parsed with a decimal point.
            settled = replace(dialect, delimiter=layout.separator, decimal=mark)
            return _from_text(file, store, schema, settled)
        indexes.append(frame.index)
        for n, kept in enumerate(parts):
            is_held = layout.width > WIDE_COLUMNS
            kept.append(partial(frame.get, n) if is_held else _park(frame[n], store))
    if not indexes:
        raise InputError(f"{file}: holds no rows of numbers")
    dialect, rows = replace(dialect, decimal=mark), indexes[0].append(indexes[1:])
    titles = layout.titles or []
    padded = [*titles, *["" if titles else None] * (layout.width - len(titles))]
    columns = [
        Column(str(file), n + 1, title, rows, dialect, partial(map, operator.call, parts[n]))
        for n, title in enumerate(padded)
    ]
    # Semicolons come from the locales in which 1.234 is over a thousand.
    if layout.separator == ";" and not mark:
        for row in layout.data:
            for cell in row.filled:
                if "." in cell and spelling.marks_of(cell):
                    fault = dialect.ambiguous_number
                    raise InputError(f"{file}, row {row.number}: '{cell}' {fault}")
    return Sheet(str(file), _tidied(columns, frame), schema, dialect, layout.heading, layout.start)


def _frames(file: Path, layout: Layout, terminator: str | None) -> Iterator[pd.DataFrame]:
    """The rows that are not empty, by their numbers in the file."""
    is_wide = layout.width > WIDE_COLUMNS
    parsed = pd.read_csv(
        file,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal or ".",
        lineterminator=terminator,
        header=None,
        names=range(layout.width),
        skiprows=layout.start - 1,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        compression="gzip" if file.suffix.lower() == ".gz" else None,
        # pandas parses on several threads only if it is asked for the whole.
        chunksize=None if is_wide else PART_ROWS,
    )
    with nullcontext([parsed]) if is_wide else parsed as frames:
        for frame in frames:
            frame.index += layout.start
            empty = frame[frame[0].isna()].isna().all(axis=1)
            if empty.sum() < len(frame):
                yield frame.drop(empty.index[empty]) if empty.any() else frame


def _park(cells: pd.Series, store: IO[bytes]) -> Part:
    """Writes the cells to a file that only this process has, and gives the way back to them."""
    place = store.seek(0, os.SEEK_END)
    pickle.dump(cells, store, pickle.HIGHEST_PROTOCOL)

    def load() -> pd.Series:
        store.seek(place)
        return pickle.load(store)

    return load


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


def _decimal_mark(frame: pd.DataFrame) -> str | None:
    """That of the cells which are text."""
    texts = (frame[name].unique() for name, dtype in frame.dtypes.items() if dtype.kind == "O")
    return spelling.decimal_mark(cell for cells in texts for cell in cells)


def _tidied(columns: list[Column], end: pd.DataFrame) -> list[Column]:
    """Without the empty columns. `end` ends in the last row."""
    columns = [column for column in columns if column.title or len(column.sample)]
    headed = [column.position for column in columns if column.title]
    last_row = end[-1:].to_numpy(object).ravel()
    for column in columns if len(end) else ():
        if headed and column.position > headed[-1] and column.holds_numbers:
            filled = pd.concat(part.notna() for part in column.parts())
            column.refuse_any(filled, "has no header above it")
        last, rows = last_row[column.position - 1], len(column.rows)
        is_summary = SUMMARY.fullmatch(str(last).strip(" :").lower())
        if is_summary and rows > 1 and sum((part == last).sum() for part in column.parts()) == 1:
            column.refuse(rows - 1, "heads a summary of the rows above; remove it")
    return columns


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
            # It would give moments in the machine's zone, and so other dates on another machine.
            connection.execute("SET TimeZone = 'UTC'")
            yield connection
    except (RuntimeError, duckdb.Error) as error:
        # DuckDB turns Ctrl-C into an error of its own.
        if "interrupted" in str(error).lower():
            raise KeyboardInterrupt from None
        raise InputError(f"{file}: cannot be read as Parquet: {str(error)[:300]}") from error


def _from_parquet(connection: Any, file: Path, schema: Schema, dialect: Dialect) -> Sheet:
    # DuckDB would expand wildcards in the name, and make a column of a folder such as vol=0.2.
    name = glob.escape(str(file.resolve()))

    def select(cells: str, rest: str = "") -> Any:
        source = "read_parquet(?, hive_partitioning = false)"
        return connection.execute(f"SELECT {cells} FROM {source} {rest}", [name])

    def stream(cells: str, zone: str | None = None) -> Iterator[pd.Series]:
        result = select(cells)
        while len(part := result.fetch_df_chunk(PART_ROWS // 2048)):
            yield part.iloc[:, 0].dt.tz_convert(zone) if zone else part.iloc[:, 0]

    head, (count,) = select("*", f"LIMIT {HEAD_ROWS}").df(), select("count(*)").fetchone()
    dialect = replace(dialect, decimal=dialect.decimal or _decimal_mark(head))
    rows, columns, zones = range(1, count + 1), [], _zones(connection, name)
    for n, (title, dtype) in enumerate(head.dtypes.items(), start=1):
        cells = partial(stream, f"#{n}", zones.get(title))
        hashes = partial(stream, f"if(#{n} IS NULL, NULL, hash(#{n}))")
        column = Column(str(file), n, title.strip(), rows, dialect, cells)
        columns.append(replace(column, hashes=hashes) if dtype.kind == "O" else column)
    return Sheet(str(file), columns, schema, dialect)


def _zones(connection: Any, name: str) -> dict[str, str | None]:
    """Parquet holds moments in UTC. pandas notes each column's own zone beside them."""
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    notes = connection.execute(query, [name]).fetchall()
    columns = [column for (note,) in notes for column in json.loads(note)["columns"]]
    return {column["field_name"]: (column["metadata"] or {}).get("timezone") for column in columns}
