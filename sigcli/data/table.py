"""Named columns of cells, wherever they come from. Each fault names its row and column."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.arrays import row_chunks
from sigcli.data.clock import AMBIGUOUS_DATES, Clock
from sigcli.data.layout import MISSING, TIME_HEADERS
from sigcli.data.numbering import CompiledNumbering, Numbering, shown

ROW_LABELS = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__|level_\d+")
AMBIGUOUS_NUMBER = (
    "could have a decimal comma or a thousands separator; set the decimal mark "
    "(model.decimal, or --decimal)"
)
SHOWN_HEADERS = 12
MANY_ROWS = 2**21


@dataclass(frozen=True)
class Column:
    position: int
    """From 1, as in the file."""
    title: str | None
    """None if the table has no header."""

    @property
    def header(self) -> str:
        return (self.title or "").lower()

    @property
    def labels_rows(self) -> bool:
        """Whether it is headed as pandas and R head an index, once saved or twice."""
        return self.title is not None and bool(ROW_LABELS.fullmatch(self.header))

    def __str__(self) -> str:
        return f"column {self.position}" + (f" ({self.title})" if self.title else "")


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    rows: Sequence[int]
    """The number of each row of data, as an editor shows it."""
    parts: Callable[[Column], Iterator[pd.Series]]
    """A column's cells a piece at a time, so that a large file is never whole in float64."""
    mark: str | None
    """The decimal mark of numbers that are text, if it is known."""
    names: Mapping[str, str | int]
    """What the user says: the header, or the position, of the column with each meaning."""
    keys: Callable[[Column], Iterator[pd.Series]] | None = None
    """Quicker than `parts` for text that is only compared: numbers, equal where the cells are."""
    heading: str = ""
    """The text above the header, with a line for each cell."""

    def __post_init__(self) -> None:
        if not self.columns or not len(self.rows):
            raise InputError(f"{self.source}: holds no rows of numbers")

    @property
    def listing(self) -> str:
        """The columns, for a message."""
        if self.columns[0].title is None:
            return "it has no header"
        titles = [column.title for column in self.columns if column.title]
        listed = ", ".join(titles[:SHOWN_HEADERS]) + ", …" * (len(titles) > SHOWN_HEADERS)
        return f"its columns are {listed}"

    def find(self, meaning: str, usual: Sequence[str] = ()) -> Column | None:
        """The column that the user gave this meaning, or else the first with a usual header."""
        if (name := self.names.get(meaning)) is None:
            taken = [self.find(other) for other in self.names]
            found = (self._headed(header) for header in usual or [meaning])
            return next((column for column in found if column and column not in taken), None)
        numbered = (column for column in self.columns if str(column.position) == str(name))
        if column := self._headed(str(name)) or next(numbered, None):
            return column
        raise InputError(f"{self.source}: has no column '{name}' for the {meaning}; {self.listing}")

    def require(self, meaning: str, usual: Sequence[str] = (), hint: str = "") -> Column:
        if column := self.find(meaning, usual):
            return column
        raise InputError(
            f"{self.source}: has no column for the {meaning}; name it, as in "
            f"'columns={{{meaning}:NAME}}'{hint}; {self.listing}"
        )

    def find_time(self) -> Column | None:
        """The column that is named as the time, or else the only one of dates."""
        if named := self.find("time", TIME_HEADERS):
            return named
        dated = [column for column in self.columns if self._holds_dates(column)]
        if len(dated) > 1:
            raise InputError(
                f"{self.source}: {dated[0]} and {dated[1]} both hold dates; name the one that is "
                "the time (model.columns, or --columns)"
            )
        return dated[0] if dated else None

    def sample(self, column: Column) -> pd.Index:
        """The distinct cells near the top of a column."""
        return pd.Index(next(self.parts(column)).dropna()[:1000].unique())

    def holds_numbers(self, column: Column) -> bool:
        return any(map(spelling.marks_of, self.sample(column)))

    def counts_rows(self, column: Column) -> bool:
        """Whether it numbers the rows, in any order."""
        if not (self._numbers(self.sample(column)) % 1 == 0).all():
            return False
        numbers = self.numbers(column, gaps=True)
        return bool(np.ptp(numbers) + 1 == len(numbers) == len(pd.unique(numbers)) > 1)

    def numbers(self, column: Column, dtype: Any = float, gaps: bool = False) -> NDArray[Any]:
        """With `gaps`, a cell that holds no number is NaN. Without, it is refused."""
        return np.concatenate([part for _, part in self.number_parts(column, dtype, gaps)])

    def numbers_or_blanks(self, column: Column) -> NDArray[Any]:
        """NaN where a cell is empty, or says that it is. Any other text is refused."""
        values, cells = self.numbers(column, gaps=True), pd.concat(self.parts(column))
        for row in np.flatnonzero(~np.isfinite(values) & cells.notna().to_numpy()).tolist():
            if (text := str(cells.iloc[row])).strip("-–— ") and not MISSING.fullmatch(text.strip()):
                ambiguous = _is_ambiguous(text) and not self.mark
                self.refuse(row, column, AMBIGUOUS_NUMBER if ambiguous else "is not a plain number")
        return values

    def positive(self, column: Column) -> NDArray[Any]:
        self.refuse_any((values := self.numbers(column)) <= 0, column, "must be positive")
        return values

    def number_parts(
        self, column: Column, dtype: Any, gaps: bool = False
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """As `numbers`, a piece at a time, each after its rows."""
        first = 0
        for part in self.parts(column):
            with np.errstate(over="ignore"):
                values = self._numbers(part).astype(dtype)
            if not gaps and not (finite := np.isfinite(values)).all():
                row = int(finite.argmin())
                ambiguous = _is_ambiguous(part.iloc[row]) and not self.mark
                fault = AMBIGUOUS_NUMBER if ambiguous else "is not a finite number"
                self.refuse(first + row, column, fault)
            yield slice(first, first + len(part)), values
            first += len(part)

    def groups(self, column: Column) -> tuple[NDArray[Any], int]:
        """A number from 0 for each row, which equal cells share, and the count of those numbers."""
        codes, cells = self._codes(column, (self.keys or self.parts)(column))
        return codes, len(cells)

    def times(self, column: Column) -> tuple[NDArray[Any], Clock]:
        """The column's distinct times in order, after the place of each row's time among them."""
        codes, cells = self._codes(column, self.parts(column))

        def refuse(cell: int, fault: str) -> NoReturn:
            self.refuse(int((codes == cell).argmax()), column, fault)

        ranks, clock = self.read_times(cells, column.header, refuse)
        for rows in row_chunks(codes):
            codes[rows] = ranks.take(codes[rows])
        return codes, clock

    def read_times(
        self, cells: pd.Index, header: str, refuse: Callable[[int, str], NoReturn]
    ) -> tuple[NDArray[Any], Clock]:
        """As `times`, for cells that may be a header's. `refuse` takes the place of a bad one."""
        readings, dated = self._readings(cells)
        whole = [times for times in readings if np.isfinite(times).all()]
        if not whole:
            worst = max(int(np.isfinite(times).argmin()) for times in readings)
            fault = "is neither a number nor a date such as 2026-01-31"
            refuse(worst, AMBIGUOUS_NUMBER if _is_ambiguous(cells[worst]) else fault)
        if not dated and (serial := spelling.serial_dates(whole[0])) is not None:
            if not re.search("date|stamp|expir|matur", header):
                refuse(0, "could be a date or a count; write 2026-01-31, or count the steps from 0")
            whole, dated = [serial], True
        ordered = [np.unique(times, return_inverse=True) for times in np.unique(whole, axis=0)]
        if any((ranks != ordered[0][1]).any() for _, ranks in ordered):
            raise InputError(f"{self.source}: {AMBIGUOUS_DATES}")
        return ordered[0][1], Clock(tuple(times[None] for times, _ in ordered), dated)

    def refuse_empty_rows(self) -> None:
        """Where the rows are the only clock, an empty one would shift all later times."""
        if self.rows[-1] - self.rows[0] >= len(self.rows):
            raise InputError(
                f"{self.source}: has an empty row between row {self.rows[0]} and row "
                f"{self.rows[-1]}; fill it in, or remove it if it is not a missing value"
            )

    def refuse_repeats(self, keys: NDArray[Any], column: Column, fault: str) -> None:
        self.refuse_any(pd.Series(keys).duplicated().to_numpy(), column, fault)

    def refuse_any(self, rows: Any, column: Column, fault: str) -> None:
        if rows.any():
            self.refuse(int(rows.argmax()), column, fault)

    def refuse(self, row: int, column: Column, fault: str) -> NoReturn:
        """`row` counts the rows of data from 0."""
        cell = self.cell(row, column)
        what = "is empty, and gaps are not allowed" if pd.isna(cell) else f"'{shown(cell)}' {fault}"
        unsplit = any(separator in str(cell) for separator in ";\t|")
        hint = "; does the file have another delimiter?" if unsplit else ""
        raise InputError(f"{self.source}, row {self.rows[row]}, {column}: {what}{hint}")

    def cell(self, row: int, column: Column) -> Any:
        for part in self.parts(column):
            if row < len(part):
                break
            row -= len(part)
        return part.iloc[row]

    def _codes(self, column: Column, parts: Iterator[pd.Series]) -> tuple[NDArray[Any], pd.Index]:
        """The distinct cells, after the place of each row's cell among them."""
        codes, first, distinct = np.empty(len(self.rows), np.int32), 0, []
        plain, compiled = Numbering(), CompiledNumbering()
        for part in parts:
            if (empty := part.isna().to_numpy()).any():
                self.refuse(first + int(empty.argmax()), column, "")
            numbering = compiled if len(codes) > MANY_ROWS and part.dtype.kind != "O" else plain
            before = len(numbering)
            codes[first : first + len(part)] = numbers = numbering(part)
            if len(numbering) > before:
                new, rows = (
                    np.flatnonzero(numbers >= before),
                    np.empty(len(numbering) - before, int),
                )
                rows[numbers[new] - before] = new
                distinct.append(part.iloc[rows])
            first += len(part)
        cells = pd.Index(pd.concat(distinct))
        return codes, cells.map(shown) if cells.dtype.kind == "O" else cells

    def _headed(self, header: str) -> Column | None:
        found = [column for column in self.columns if column.header == header.strip().lower()]
        if len(found) > 1:
            raise InputError(
                f"{self.source}, {found[1]}: has the same header as column {found[0].position}; "
                "name the one that you mean by its number (model.columns, or --columns)"
            )
        return found[0] if found else None

    def _numbers(self, cells: pd.Series | pd.Index) -> NDArray[Any]:
        if cells.dtype.kind in "fiu":
            return np.asarray(cells.to_numpy(float, na_value=np.nan))
        codes, distinct = cells.factorize()
        # An empty cell has the code −1.
        numbers = np.array([*(spelling.number(cell, self.mark) for cell in distinct), np.nan])
        return np.asarray(numbers[codes])

    def _readings(self, cells: pd.Index) -> tuple[list[NDArray[Any]], bool]:
        """Each way to read the cells as times, and whether they are dates."""
        if cells.dtype.kind in "Mm":
            return [
                spelling.days(cells if cells.dtype.kind == "M" else spelling.EPOCH + cells)
            ], True
        numbers = self._numbers(cells)
        if not np.isfinite(numbers).all():
            return [numbers, *spelling.date_readings(cells)], True
        dates = spelling.compact_dates(numbers)
        return ([numbers], False) if dates is None else ([dates], True)

    def _holds_dates(self, column: Column) -> bool:
        """A date that never changes, such as an expiry, is no clock."""
        cells = self.sample(column)
        if len(cells) < 2 or (cells.dtype.kind == "O" and self.holds_numbers(column)):
            return False
        readings, dated = self._readings(cells)
        return dated and any(np.isfinite(times).mean() >= 0.5 for times in readings)


def _is_ambiguous(cell: Any) -> bool:
    return "," in str(cell) and len(spelling.marks_of(cell)) == 2
