"""A CSV or Parquet file as named columns of numbers. DuckDB does the parsing."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.layout import Row, header_and_start

HEAD_ROWS = 40
MEMORY_LIMIT = "700MB"
"""DuckDB spills to a temporary folder beyond this."""
SEPARATORS = ("\t", ";", "|", ",", " ")


@dataclass(frozen=True)
class Column:
    sql: str
    position: int
    """From 1, as in the file."""
    header: str
    """In lower case, and empty if there is none."""

    def __str__(self) -> str:
        return f"column {self.position}" + (f" ({self.header})" if self.header else "")


class Table:
    """The view `body` holds the data rows, each with its number `n`. Empty rows and columns, and
    any title above the header, are left out."""

    def __init__(
        self, connection: Any, file: Path, delimiter: str | None, decimal: str | None
    ) -> None:
        self.file, self._connection = file, connection
        self.is_text = file.suffix.lower() not in (".parquet", ".pq")
        # DuckDB would expand wildcards in the name.
        name = glob.escape(str(file.resolve()))
        if self.is_text:
            separator, width = _dialect(file, delimiter, decimal)
            # Lenient mode takes mixed line ends, but cuts long rows: a spare column shows those.
            columns = {f"c{position}": "VARCHAR" for position in range(1, width + 2)}
            source = connection.read_csv(
                name,
                sep=separator,
                columns=columns,
                auto_detect=False,
                header=False,
                null_padding=True,
                strict_mode=False,
                parallel=False,
            )
            self.columns = self._lay_out_text(source)
        else:
            self.columns = self._lay_out_parquet(
                connection.read_parquet(name, file_row_number=True)
            )
        if not self.columns or not self.one("SELECT count(*) FROM body")[0]:
            raise InputError(f"{file}: holds no rows of numbers")
        self._mark = (decimal or self._decimal_mark()) if self.is_text else None

    def query(self, sql: str) -> Any:
        return self._connection.execute(sql)

    def one(self, sql: str) -> Any:
        return self.query(sql).fetchone()

    def named(self, names: tuple[str, ...]) -> Column | None:
        """The column with the first of these headers that is present."""
        return next((c for name in names for c in self.columns if c.header == name), None)

    def number(self, column: Column) -> str:
        """SQL for the column's numbers, which is NULL where a cell holds none."""
        if self._mark:
            return spelling.number(column.sql, self._mark)
        return f"TRY_CAST({column.sql} AS DOUBLE)"

    def holds_numbers(self, column: Column) -> bool:
        return bool(self.one(f"SELECT 1 FROM body WHERE {self.number(column)} IS NOT NULL LIMIT 1"))

    def refuse_empty_rows(self) -> None:
        """Where the rows are the only clock, an empty one would shift all later times."""
        first, last, count = self.one("SELECT min(n), max(n), count(*) FROM body")
        if self.line(last) - self.line(first) >= count:
            raise InputError(
                f"{self.file}: has an empty row between row {self.line(first)} and row "
                f"{self.line(last)}; fill it in, or remove it if it is not a missing value"
            )

    def time(self, column: Column) -> tuple[str, bool]:
        """SQL that puts the column's times in order, and whether they are dates."""
        if (first_text := self._first_gap(self.number(column))) is None:
            return self.number(column), False
        gaps = {sql: self._first_gap(sql) for sql in spelling.date_readings(column.sql)}
        readings = [sql for sql, gap in gaps.items() if gap is None]
        if not readings:
            row = max(first_text, *(gap or 0 for gap in gaps.values()))
            self.refuse(row, column, "is neither a number nor a date such as 2026-01-31")
        for other in readings[1:]:
            ranks = [f"dense_rank() OVER (ORDER BY {sql})" for sql in (readings[0], other)]
            if self.one(f"SELECT n FROM body QUALIFY {' <> '.join(ranks)}"):
                raise InputError(
                    f"{self.file}, {column}: the dates could be day/month or month/day; "
                    "write them as 2026-01-31"
                )
        return readings[0], True

    def refuse_gaps(self, columns: list[Column]) -> NoReturn:
        """Name the first cell of these columns that is not a finite float32."""
        gaps = [(self._first_gap(f"TRY_CAST({self.number(c)} AS FLOAT)"), c) for c in columns]
        row, column = min((gap for gap in gaps if gap[0] is not None), key=lambda gap: gap[0] or 0)
        self.refuse(row or 0, column, "is not a finite number")

    def refuse(self, row: int, column: Column, fault: str) -> NoReturn:
        (cell,) = self.one(f"SELECT {column.sql} FROM body WHERE n = {row}")
        what = "is empty, and gaps are not allowed" if cell is None else f"'{cell}' {fault}"
        unsplit = any(separator in str(cell) for separator in ";\t|")
        hint = "; does the file have another delimiter?" if unsplit else ""
        raise InputError(f"{self.file}, row {self.line(row)}, {column}: {what}{hint}")

    def line(self, row: int) -> int:
        """The row's number as an editor shows it. DuckDB does not count blank lines."""
        if not self.is_text:
            return row
        with self.file.open("rb") as lines:
            filled = (number for number, text in enumerate(lines, start=1) if text.strip(b"\r\n"))
            return next(islice(filled, row - 1, None), row)

    def _first_gap(self, sql: str) -> int | None:
        row: int | None = self.one(
            f"SELECT min(n) FROM body WHERE NOT coalesce(isfinite({sql}), false)"
        )[0]
        return row

    def _lay_out_parquet(self, source: Any) -> list[Column]:
        names = source.columns[:-1]
        source.create_view("source")
        aliases = ", ".join(f"c{position}" for position in range(1, len(names) + 1))
        self.query(f"CREATE VIEW body AS SELECT * REPLACE (n + 1 AS n) FROM source t({aliases}, n)")
        columns = [
            Column(f"c{n}", n, name.strip().lower()) for n, name in enumerate(names, start=1)
        ]
        return [column for column in columns if not column.header.startswith("__index_level_")]

    def _lay_out_text(self, source: Any) -> list[Column]:
        names = source.columns
        cells = ", ".join(f"{spelling.trimmed(name)} AS {name}" for name in names)
        source.project(f"{cells}, row_number() OVER () AS n").create("source")
        filled_rows = f"SELECT * FROM source WHERE coalesce({', '.join(names)}) IS NOT NULL"
        head = self.query(f"{filled_rows} ORDER BY n LIMIT {HEAD_ROWS}").fetchall()
        header, start = header_and_start([Row(row[-1], row[:-1]) for row in head])
        self.query(f"CREATE VIEW body AS {filled_rows} AND n >= {start}")
        filled = self.one(f"SELECT {', '.join(f'count({name})' for name in names)} FROM body")
        columns = [
            Column(name, position, header.headers[position - 1] if header else "")
            for position, name in enumerate(names, start=1)
        ]
        columns = [
            column for column, count in zip(columns, filled, strict=True) if count or column.header
        ]
        # Beside named columns, a first one with no name is the row labels of pandas or R.
        return columns[1:] if header and len(columns) > 1 and not columns[0].header else columns

    def _decimal_mark(self) -> str:
        """The mark of the first number that cannot be read the other way, such as 0,5 or 1.25."""
        text = " || '|' || ".join(f"coalesce({column.sql}, '')" for column in self.columns)

        def first(pattern: str) -> Any:
            found = f"regexp_extract({text}, '(?:^|[|])([-+]?(?:{pattern}))(?:[|]|$)', 1)"
            return self.one(f"SELECT n, {found} AS cell FROM body WHERE cell <> '' LIMIT 1")

        sure = {mark: first(spelling.telling_number(mark)) for mark in ".,"}
        if found := {mark: hit[0] for mark, hit in sure.items() if hit}:
            return min(found, key=lambda mark: found[mark])
        if hit := first(spelling.EITHER_WAY):
            raise InputError(
                f"{self.file}, row {self.line(hit[0])}: '{hit[1]}' could have a decimal comma or a "
                "thousands separator; set the decimal mark (model.decimal, or --decimal)"
            )
        return "."


@contextmanager
def open_table(file: Path, delimiter: str | None, decimal: str | None) -> Iterator[Table]:
    try:
        import duckdb
    except ImportError as error:
        raise InputError(
            f"{file}: reading CSV and Parquet needs DuckDB: pip install duckdb"
        ) from error
    with TemporaryDirectory() as scratch:
        settings: Any = {
            "autoinstall_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": scratch,
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield Table(connection, file, delimiter, decimal)
        except duckdb.Error as error:
            cause = str(error).partition("Possible")[0]
            raise InputError(
                f"{file}: cannot be read as Parquet, or as CSV in UTF-8: {cause[:300]}"
            ) from error


def _dialect(file: Path, delimiter: str | None, decimal: str | None) -> tuple[str, int]:
    """The separator, which is the first of SEPARATORS on a line of data, and the number of columns.

    DuckDB's own guess splits at decimal commas, and skips a short first row as if it were a title.
    """
    with file.open(encoding="latin-1") as lines:
        head = [line.rstrip("\n") for line in islice(lines, HEAD_ROWS) if line.strip()] or [""]
    unquoted = re.sub(r'"[^"]*"', "", head[-1]).strip(" ")
    possible = (mark for mark in SEPARATORS if mark != decimal or '"' in head[-1])
    separator = delimiter or next((mark for mark in possible if mark in unquoted), ";")
    separator = separator.replace("\\t", "\t")
    return separator, 1 + max(line.count(separator) for line in head)
