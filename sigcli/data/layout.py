"""How a text table is laid out: its separator, its header, and where its data start."""

import csv
import re
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.clock import ROUNDED_TIME, Clock
from sigcli.data.schema import PATH, PATHS, TIME, Dialect
from sigcli.data.spelling import LIKE_A_DATE, MISSING

KNOWN_HEADERS = {*PATHS, *PATH.headers, *TIME.headers, "price", "bid", "ask"}
SEPARATORS = ("\t", ";", "|", ",", " ")


class Row(NamedTuple):
    number: int
    """From 1, as an editor shows it."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def titles(self) -> list[str]:
        """Without the # that `numpy.savetxt` puts before the first."""
        return [cell.lstrip("# ") for cell in self.cells]

    @property
    def has_number(self) -> bool:
        """Or the mark of a missing one."""
        return any(spelling.marks_of(cell) or MISSING.fullmatch(cell) for cell in self.filled)

    @property
    def has_known_header(self) -> bool:
        return any(title.lower() in KNOWN_HEADERS for title in self.titles)

    @property
    def starts_as_data(self) -> bool:
        return any(character.isdigit() for character in self.filled[0])

    def is_dated_like(self, other: "Row") -> bool:
        return any(
            all(LIKE_A_DATE.search(cell) and not spelling.marks_of(cell) for cell in pair)
            for pair in zip(self.cells, other.cells, strict=False)
        )


class Layout(NamedTuple):
    separator: str
    decimal: str | None
    """The decimal mark, if it is given or the first lines show it."""
    heading: str
    """The text above the header, with a line for each cell."""
    titles: list[str] | None
    width: int
    start: int
    """The number of the first row of data."""
    data: list[Row]
    """The first of those rows."""


def layout_of(source: str, lines: list[str], dialect: Dialect) -> Layout:
    """From the first lines of a file."""
    separator = (dialect.delimiter or _separator(lines, dialect.decimal)).replace("\\t", "\t")
    if len(separator) != 1:
        raise InputError(f"{dialect.prefix}delimiter='{separator}': must be one character")
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [Row(n, [cell.strip() for cell in cells]) for n, cells in enumerate(records, start=1)]
    if not (head := [row for row in rows if row.filled]):
        raise InputError(f"{source}: holds no rows of numbers")
    titles, start = _header_and_start(head, dialect.is_matrix)
    data = rows[start - 1 :]
    width = max(len(cells) for cells in (titles or (), *(row.cells for row in data)))
    cells = [*(cell for row in data for cell in row.filled), *(titles or ())]
    mark = dialect.decimal or spelling.decimal_mark(cells)
    heading = "\n".join(cell for row in head if row.number < start - 1 for cell in row.filled)
    return Layout(separator, mark, heading, titles, width, start, data)


def _separator(lines: list[str], decimal: str | None) -> str:
    """The first of SEPARATORS on the last lines, which hold data and not a title."""
    lines = [line.strip(" \r\n") for line in lines if line.strip()] or [""]
    if re.fullmatch(r"[^\d,;|\t]+", lines[0]) and all(map(spelling.marks_of, lines[1:])):
        # Under a header of one name, a comma or a space is part of the number.
        return ";"

    def first_on(line: str) -> str:
        unquoted = re.sub(r'"[^"]*"', "", line)
        possible = (mark for mark in SEPARATORS if mark != decimal or '"' in line)
        return next((mark for mark in possible if mark in unquoted), ";")

    return Counter(map(first_on, lines[:-4:-1])).most_common(1)[0][0]


def _header_and_start(head: list[Row], is_matrix: bool) -> tuple[list[str] | None, int]:
    """From the first rows that are not empty: the header, and the number of the first data row.

    Only text above the header counts as a title, so that no row of data is ever dropped.
    """
    width = max((len(row.filled) for row in head[-3:]), default=0)
    # A header may leave out one name, that of the row labels.
    wide = [row for row in head if len(row.filled) >= max(width - 1, min(width, 2))]
    if width == 2:
        wide = [row for row in head if row in wide or _skips_labels(row, head[-1])]
    first = next((row for row in wide if row.has_number), None)
    # A dated row whose numbers are spoilt is data all the same.
    for row in reversed(head[: head.index(first)] if first else []):
        if not first or not row.is_dated_like(first):
            break
        first = row
    above = [row for row in wide if first is None or row.number < first.number]
    below = [row for row in wide if first and row.number > first.number]
    # Above a known header, a row such as "Strike,100" is no data.
    texts = [
        row for row in takewhile(lambda row: not row.starts_as_data, wide) if not row.has_number
    ]
    if named := [row for row in above + texts if row.has_known_header]:
        header = named[0]
    elif first and below and ((is_matrix and not above) or _heads(first, below[0])):
        header = first
    elif above:
        header = above[-1]
    else:
        starts = (row for row in head if row is first or spelling.marks_of(row.filled[0]))
        return None, next((row.number for row in starts), 1)
    return _completed(header, [row for row in head if row.number > header.number])


def _completed(header: Row, below: list[Row]) -> tuple[list[str], int]:
    """pandas and R put the name of the row labels elsewhere, or leave it out."""
    titles = header.titles
    is_data = (row.has_number or row.is_dated_like(below[-1]) for row in below)
    data = next((index for index, found in enumerate(is_data) if found), 0)
    # Under a header of several rows, as yfinance's, that name has a row of its own.
    if data and len(titles) > 1 and below[data - 1].filled == below[data - 1].cells[:1]:
        return [below[data - 1].titles[0], *titles[1:]], below[data].number
    if below and all(
        len(row.filled) == len(titles) + 1 and row.cells[0] == str(count)
        for count, row in enumerate(below, start=1)
    ):
        titles = ["", *titles]
    return titles, header.number + 1


def _heads(row: Row, next_row: Row) -> bool:
    """Whether a row with numbers is a header all the same."""
    return _skips_labels(row, next_row) or (_holds_times(row) and not _holds_times(next_row))


def _skips_labels(row: Row, later: Row) -> bool:
    """pandas leaves the corner above the row labels empty."""
    return row.cells[0] == "" and later.cells[0] != ""


def _holds_times(row: Row) -> bool:
    """Whether the row has dates, or counts evenly from zero or one step, in either direction."""
    cells = row.filled if spelling.marks_of(row.filled[0]) else row.filled[1:]
    cells = cells if not cells or spelling.marks_of(cells[-1]) else cells[:-1]
    numbers = np.array([spelling.number(cell, "," if "," in cell else ".") for cell in cells])
    if len(numbers) < 3 or abs(np.sign(np.diff(numbers)).sum()) != len(numbers) - 1:
        return False
    numbers.sort()
    dates = spelling.compact_dates(numbers), spelling.serial_dates(numbers)
    if whole := [days for days in dates if days is not None and not (days % 1).any()]:
        return not Clock((whole[0][None],), dated=True).uneven_at()
    even, step = np.linspace(numbers[0], numbers[-1], len(numbers), retstep=True)
    from_origin = numbers[0] == 0 or abs(numbers[0] - step) < 0.01 * step
    return bool(from_origin and np.allclose(numbers, even, rtol=0, atol=ROUNDED_TIME * step))
