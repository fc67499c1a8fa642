"""Where a text table's header is, and where its data start."""

import re
from typing import NamedTuple

import numpy as np

PATH_HEADERS = ("path", "path_id", "path id", "id", "scenario")
TIME_HEADERS = ("time", "date", "t", "timestamp", "datetime", "step")
NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    number: int
    cells: tuple[str | None, ...]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell is not None]

    @property
    def headers(self) -> list[str]:
        """In lower case, and without the # that `numpy.savetxt` puts before the first."""
        return [(cell or "").lstrip("# ").lower() for cell in self.cells]

    @property
    def has_number(self) -> bool:
        return any(map(NUMBER.fullmatch, self.filled))


def header_and_start(head: list[Row]) -> tuple[Row | None, int]:
    """From the first rows that are not empty: the header, and the number of the first data row.

    Only text above the header counts as a title, so that no row of data is ever dropped.
    """
    width = max((len(row.filled) for row in head[-3:]), default=0)
    # A header may leave out one name, that of the row labels.
    wide = [row for row in head if len(row.filled) >= max(width - 1, min(width, 2))]
    first = next((row for row in wide if row.has_number), None)
    above = [row for row in wide if first is None or row.number < first.number]
    known = [row for row in above if {*row.headers} & {*PATH_HEADERS, *TIME_HEADERS, "price"}]
    if known:
        return known[0], known[0].number + 1
    if [_counts_evenly(row) for row in wide[len(above) :][:2]] == [True, False] and first:
        return first, first.number + 1
    if above:
        return above[-1], above[-1].number + 1
    starts = (row for row in head if row is first or NUMBER.fullmatch(row.filled[0]))
    return None, next((row.number for row in starts), 1)


def _counts_evenly(row: Row) -> bool:
    """Whether the row rises evenly from zero or counts from one, as times and column numbers do."""
    cells = row.filled if NUMBER.fullmatch(row.filled[0]) else row.filled[1:]
    try:
        numbers = np.array([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return False
    if len(numbers) < 3 or numbers[-1] <= numbers[0]:
        return False
    even, step = np.linspace(numbers[0], numbers[-1], len(numbers), retstep=True)
    from_origin = numbers[0] == 0 or numbers[0] == step == 1
    return bool(from_origin and np.allclose(numbers, even, rtol=0, atol=0.3 * step))
