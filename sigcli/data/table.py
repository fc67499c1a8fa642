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

import numpy as np

from sigcli.core.errors import InputError

HEAD_ROWS = 40
MEMORY_LIMIT = "700MB"
"""DuckDB spills to a temporary folder beyond this."""
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
# How the cells of a date column may be written. A column that fits two of them in different
# orders is ambiguous.
DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y")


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
            separator = {"sep": delimiter.replace("\\t", "\t")} if delimiter else {}
            options = {"header": False, "all_varchar": True, "null_padding": True, "skiprows": 0}
            source = connection.read_csv(name, comment="", parallel=False, **options, **separator)
            self.columns = self._lay_out_text(source)
        else:
            self.columns = self._lay_out_parquet(
                connection.read_parquet(name, file_row_number=True)
            )
        if not self.columns or not self.one("SELECT count(*) FROM body")[0]:
            raise InputError(f"{file}: holds no rows of numbers")
        self._decimal_comma = self.is_text and (decimal or self._decimal_mark()) == ","

    def query(self, sql: str) -> Any:
        return self._connection.execute(sql)

    def one(self, sql: str) -> Any:
        return self.query(sql).fetchone()

    def named(self, names: tuple[str, ...]) -> Column | None:
        """The column with the first of these headers that is present."""
        return next((c for name in names for c in self.columns if c.header == name), None)

    def number(self, column: Column) -> str:
        """SQL for the column's numbers, which is NULL where a cell holds none."""
        cell = column.sql
        if self.is_text:
            mark, thousands = (",", "[.]") if self._decimal_comma else (".", ",")
            grouped = rf"[-+]?[1-9]\d{{0,2}}({thousands}\d{{3}})+([{mark}]\d*)?"
            plain = f"regexp_replace({cell}, '{thousands}', '', 'g')"
            foreign = f"contains({cell}, '{thousands.strip('[]')}')"
            cell = (
                f"replace(CASE WHEN NOT {foreign} THEN {cell} "
                f"WHEN regexp_full_match({cell}, '{grouped}') THEN {plain} END, ',', '.')"
            )
        return f"TRY_CAST({cell} AS DOUBLE)"

    def time(self, column: Column) -> tuple[str, bool]:
        """SQL that puts the column's times in order, and whether they are dates."""
        if self._first_gap(self.number(column)) is None:
            return self.number(column), False
        text = f"CAST({column.sql} AS VARCHAR)"
        readings = [f"epoch(TRY_CAST({text} AS TIMESTAMPTZ))"] + [
            f"epoch(try_strptime({text}, ['{form}', '{form} %H:%M', '{form} %H:%M:%S']))"
            for form in DATE_FORMATS
        ]
        # A two-digit year would pass for one in the first century.
        gaps = {sql: self._first_gap(f"if({sql} > -1e10, {sql}, NULL)") for sql in readings}
        whole = [sql for sql, gap in gaps.items() if gap is None]
        if not whole:
            row = max(gap or 0 for gap in [self._first_gap(self.number(column)), *gaps.values()])
            self.refuse(row, column, "is neither a number nor a date such as 2026-01-31")
        orders = (
            {
                str(
                    self.query(f"SELECT DISTINCT {text}, {sql} FROM body ORDER BY 2")
                    .fetchdf()
                    .iloc[:, 0]
                    .tolist()
                )
                for sql in whole
            }
            if len(whole) > 1
            else {""}
        )
        if len(orders) > 1:
            raise InputError(
                f"{self.file}, {column}: the dates could be day/month or month/day; "
                "write them as 2026-01-31"
            )
        return whole[0], True

    def refuse_gaps(self, columns: list[Column]) -> NoReturn:
        """Name the first cell of these columns that is not a finite float32."""
        gaps = [(self._first_gap(f"TRY_CAST({self.number(c)} AS FLOAT)"), c) for c in columns]
        row, column = min((gap for gap in gaps if gap[0] is not None), key=lambda gap: gap[0] or 0)
        self.refuse(row or 0, column, "is not a finite number")

    def refuse(self, row: int, column: Column, fault: str) -> NoReturn:
        (cell,) = self.one(f"SELECT {column.sql} FROM body WHERE n = {row}")
        what = (
            "is empty; every path needs a value at every time"
            if cell is None
            else f"'{cell}' {fault}"
        )
        hint = "; set the delimiter if it is not the separator" * any(
            s in str(cell) for s in ";\t|"
        )
        raise InputError(f"{self.file}, row {self.line(row)}, {column}: {what}{hint}")

    def line(self, row: int) -> int:
        """The row's number as an editor shows it. DuckDB does not count blank lines."""
        if not self._skips_blank_lines:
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
        self._skips_blank_lines = False
        names = source.columns[:-1]
        source.create_view("source")
        aliases = ", ".join(f"c{position}" for position in range(1, len(names) + 1))
        self.query(f"CREATE VIEW body AS SELECT * REPLACE (n + 1 AS n) FROM source t({aliases}, n)")
        columns = [
            Column(f"c{n}", n, name.strip().lower()) for n, name in enumerate(names, start=1)
        ]
        return [column for column in columns if not column.header.startswith("__index_level_")]

    def _lay_out_text(self, source: Any) -> list[Column]:
        names = [f"c{position}" for position in range(1, len(source.columns) + 1)]
        self._skips_blank_lines = len(names) > 1
        cells = ", ".join(f"nullif(trim(#{n}), '') AS c{n}" for n in range(1, len(names) + 1))
        source.project(f"{cells}, row_number() OVER () AS n").create("source")
        self.query(f"DELETE FROM source WHERE coalesce({', '.join(names)}) IS NULL")
        head = self.query(f"SELECT * FROM source ORDER BY n LIMIT {HEAD_ROWS}").fetchall()
        header, first = _header_and_first_row(head)
        self.query(f"CREATE VIEW body AS SELECT * FROM source WHERE n >= {first}")
        filled = self.one(f"SELECT {', '.join(f'count({name})' for name in names)} FROM body")
        columns = [
            Column(name, position, (header[position - 1] or "").lower() if header else "")
            for position, name in enumerate(names, start=1)
        ]
        # Beside named columns, a first one with no name is the row labels of pandas or R.
        columns = [column for column, count in zip(columns, filled, strict=True) if count]
        return columns[1:] if header and len(columns) > 1 and not columns[0].header else columns

    def _decimal_mark(self) -> str:
        """The mark of the first number that cannot be read the other way, such as 0,5 or 1.25."""
        text = " || '|' || ".join(f"coalesce({column.sql}, '')" for column in self.columns)

        def first(pattern: str) -> Any:
            found = f"regexp_extract({text}, '(?:^|[|])([-+]?(?:{pattern}))(?:[|]|$)', 1)"
            return self.one(f"SELECT n, {found} AS cell FROM body WHERE cell <> '' LIMIT 1")

        sure = {
            mark: first(
                rf"(?:[\d{other}]*[{mark}](?:\d{{1,2}}|\d{{4,}})|(?:0|\d{{4,}}|[\d{other}]+[{other}]\d+)[{mark}]\d+)(?:[eE][-+]?\d+)?"
            )
            for mark, other in (".,", ",.")
        }
        if found := {mark: hit[0] for mark, hit in sure.items() if hit}:
            return min(found, key=lambda mark: found[mark])
        if hit := first(r"\d+,\d+"):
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
            cause = str(error).partition("Possible")[0].partition("The search space")[0]
            raise InputError(
                f"{file}: cannot be read as Parquet or as CSV in UTF-8: {' '.join(cause.split())[:300]}"
            ) from error


def _header_and_first_row(head: list[tuple[Any, ...]]) -> tuple[tuple[Any, ...] | None, int]:
    """Title rows hold no number. The header is the last of them if it is as wide as the data, or
    else a first row of numbers that counts evenly up from zero, as times and column numbers do."""

    def cells(row: tuple[Any, ...]) -> list[str]:
        return [cell for cell in row[:-1] if cell is not None]

    def is_data(row: tuple[Any, ...]) -> bool:
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells(row))
        return numbers > 0 and 2 * len(cells(row)) >= len(cells(head[-1]))

    start = next((index for index, row in enumerate(head) if is_data(row)), None)
    if start is None:
        # No number at all: the caller names the first cell that should have been one.
        return (head[0], head[0][-1] + 1) if head else (None, 1)
    row = head[start]
    if (
        _counts_evenly(cells(row))
        and start + 1 < len(head)
        and not _counts_evenly(cells(head[start + 1]))
    ):
        return row, row[-1] + 1
    above = head[start - 1] if start else None
    return (
        above
        if above and len(cells(above)) >= max(len(cells(row)) - 1, min(len(cells(row)), 2))
        else None
    ), row[-1]


def _counts_evenly(cells: list[str]) -> bool:
    try:
        numbers = np.array(
            [float(cell.replace(",", ".")) for cell in cells[not NUMBER.fullmatch(cells[0]) :]]
        )
    except ValueError:
        return False
    if len(numbers) < 3 or numbers[-1] <= numbers[0]:
        return False
    even = np.linspace(numbers[0], numbers[-1], len(numbers))
    from_origin = numbers[0] == 0 or numbers[0] == numbers[1] - numbers[0] == 1
    return bool(from_origin and np.allclose(numbers, even, rtol=0, atol=0.3 * (even[1] - even[0])))
