"""One column of cells, wherever they come from. Each fault names its row and column."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.arrays import renumber
from sigcli.data.schema import Dialect, Meaning

ROW_LABELS = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__|level_\d+")
SAMPLED_ROWS = 1000

Parts = Callable[[], Iterator[pd.Series]]


@dataclass(frozen=True, eq=False)
class Column:
    source: str
    position: int
    """From 1, as in the file."""
    title: str | None
    """None if the file has no header."""
    rows: Sequence[int]
    """The number of each row of data, as an editor shows it."""
    dialect: Dialect
    """With the decimal mark, if the file shows it."""
    parts: Parts
    """The cells a piece at a time, so that a large file is never whole in memory."""
    hashes: Parts | None = None
    """Quicker than `parts` for text that is only compared."""

    def __str__(self) -> str:
        return f"column {self.position}" + (f" ({self.title})" if self.title else "")

    @property
    def header(self) -> str:
        return (self.title or "").lower()

    @property
    def labels_rows(self) -> bool:
        """Whether it is headed as pandas and R head an index, once saved or twice."""
        return self.title is not None and bool(ROW_LABELS.fullmatch(self.header))

    @cached_property
    def sample(self) -> pd.Index:
        """The distinct cells near the top."""
        filled = (part.dropna() for part in self.parts())
        return pd.Index(next((part[:SAMPLED_ROWS].unique() for part in filled if len(part)), []))

    @property
    def holds_numbers(self) -> bool:
        return any(map(spelling.marks_of, self.sample))

    @cached_property
    def counts_rows(self) -> bool:
        """Whether it numbers the rows, in any order."""
        if not all(map(float.is_integer, spelling.numbers(self.sample, self.dialect.decimal))):
            return False
        numbers = self.numbers_or_nans()
        return bool(np.ptp(numbers) + 1 == len(numbers) == len(pd.unique(numbers)) > 1)

    def read(self, meaning: Meaning, factor: float = 1) -> NDArray[Any]:
        """Each row's value times `factor`. A cell that does not suit the meaning is refused."""
        if meaning.words:
            words = self.cells().astype(str).str.strip().str.lower()
            self.refuse_any(~words.isin(meaning.words), meaning.fault)
            return np.array([meaning.words[word] for word in words])
        values = self._numbers_or_blanks(meaning.percent) if meaning.blanks else self.numbers()
        values = values if factor == 1 else factor * values
        if meaning.refused:
            self.refuse_any(meaning.refused(values), meaning.fault)
        return values

    def numbers(self, dtype: Any = float) -> NDArray[Any]:
        return np.concatenate([values for _, values in self.number_parts(dtype)])

    def number_parts(self, dtype: Any) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Finite numbers a piece at a time, each after its rows."""
        first = 0
        for part in self.parts():
            with np.errstate(over="ignore"):
                values = spelling.numbers(part, self.dialect.decimal).astype(dtype)
            if not (finite := np.isfinite(values)).all():
                self._refuse_number(first + int(finite.argmin()), "is not a finite number")
            yield slice(first, first + len(part)), values
            first += len(part)

    def numbers_or_nans(self) -> NDArray[Any]:
        return spelling.numbers(self.cells(), self.dialect.decimal)

    def groups(self) -> tuple[NDArray[Any], int]:
        """A number from 0 for each row, which equal cells share, and the count of those numbers."""
        codes, used, first = np.empty(len(self.rows), np.int32), np.zeros(len(self.rows), bool), 0
        # Most paths are named by small whole numbers, which need no hash table.
        for part in self.parts():
            if part.dtype not in (np.int32, np.int64) or not 0 <= part.min() <= part.max() < len(
                used
            ):
                codes, cells = self.factorize(self.hashes)
                return codes, len(cells)
            codes[first : first + len(part)], used[part] = part, True
            first += len(part)
        renumber(codes, used[: codes.max() + 1].cumsum() - 1)
        return codes, int(used.sum())

    def factorize(self, parts: Parts | None = None) -> tuple[NDArray[Any], pd.Index]:
        """The distinct cells, after the place of each row's cell among them."""
        codes, first, cells, waiting = np.empty(len(self.rows), np.int32), 0, pd.Index([]), []
        for part in (parts or self.parts)():
            cells = cells if first else pd.Index(part[:0])
            codes[first : first + len(part)] = places = cells.get_indexer(part)
            unknown = np.flatnonzero(places < 0)
            waiting.append(part.iloc[unknown].set_axis(first + unknown))
            first += len(part)
            # pandas hashes all of an index anew when it grows, so new cells join it in bulk.
            if sum(map(len, waiting)) > len(cells) or first == len(codes):
                new, waiting = pd.concat(waiting), []
                places, distinct = new.factorize()
                if (places < 0).any():
                    self.refuse(new.index[places.argmin()], "")
                codes[new.index] = len(cells) + places
                cells = cells.append(distinct)
        if cells.dtype.kind == "O":
            # The parser settles a column's type piece by piece, so 7 and "7 " may both be here.
            places, cells = cells.map(spelling.shown).factorize()
            renumber(codes, places)
        return codes, cells

    def refuse_repeats(self, keys: NDArray[Any], fault: str) -> None:
        self.refuse_any(pd.Series(keys).duplicated(), fault)

    def refuse_any(self, rows: Any, fault: str) -> None:
        if rows.any():
            self.refuse(int(rows.argmax()), fault)

    def refuse(self, row: int, fault: str) -> NoReturn:
        """`row` counts the rows of data from 0."""
        if pd.isna(cell := self._cell(row)):
            fault = "is empty, and gaps are not allowed"
        else:
            fault = f"'{spelling.shown(cell)}' {fault}"
        if any(separator in str(cell) for separator in ";\t|"):
            fault += "; does the file have another delimiter?"
        raise InputError(f"{self.source}, row {self.rows[row]}, {self}: {fault}")

    def _numbers_or_blanks(self, percent: bool) -> NDArray[Any]:
        values, cells = self.numbers_or_nans(), self.cells()
        if percent and cells.dtype.kind == "O":
            shares = cells.astype(str).str.extract(r"^(.*)%\s*$")[0]
            mark = self.dialect.decimal or spelling.decimal_mark(shares)
            values = np.where(shares.isna(), values, spelling.numbers(shares, mark) / 100)
        for row in np.flatnonzero(~np.isfinite(values) & cells.notna().to_numpy()).tolist():
            if not spelling.BLANK.fullmatch(str(cells.iloc[row]).strip()):
                self._refuse_number(row, "is not a plain number")
        return values

    def _refuse_number(self, row: int, fault: str) -> NoReturn:
        if not self.dialect.decimal and spelling.is_ambiguous(self._cell(row)):
            fault = self.dialect.ambiguous_number
        self.refuse(row, fault)

    def cells(self) -> pd.Series:
        return pd.concat(self.parts(), ignore_index=True)

    def _cell(self, row: int) -> Any:
        for part in self.parts():
            if row < len(part):
                break
            row -= len(part)
        return part.iloc[row]
