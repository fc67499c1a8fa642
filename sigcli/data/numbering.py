"""Numbers the distinct cells of a column from 0, as they first come, a part at a time.

pandas would build its hash table anew for each part, which is quadratic in the distinct cells.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio, whose multiples spread evenly."""


def shown(cell: Any) -> str:
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


class Numbering:
    """For cells of any type."""

    def __init__(self) -> None:
        self._known: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._known)

    def __call__(self, part: pd.Series) -> NDArray[Any]:
        places, cells = part.factorize()
        # The parser settles a column's type piece by piece, so 7 and "7 " may both be here.
        keys = map(shown, cells.tolist()) if cells.dtype.kind == "O" else _bits(cells).tolist()
        numbers = [self._known.setdefault(key, len(self._known)) for key in keys]
        return np.asarray(np.array(numbers, np.int32)[places])


class CompiledNumbering:
    """For so many numbers or dates that it pays to load numba."""

    def __init__(self) -> None:
        self._keys, self._slots, self._count = np.empty(0, np.uint64), np.empty(0, np.int32), 0

    def __len__(self) -> int:
        return self._count

    def __call__(self, part: pd.Series) -> NDArray[Any]:
        if (most := self._count + len(part)) > len(self._keys):
            known, room = self._keys[: self._count], 1 << most.bit_length()
            self._keys, self._slots = np.empty(room, np.uint64), np.full(2 * room, -1, np.int32)
            self._count = 0
            self._number(known)
        return self._number(_bits(part))

    def _number(self, keys: NDArray[Any]) -> NDArray[Any]:
        from sigcli.core.compiling import compiled_loop

        numbers, shift = np.empty(len(keys), np.int32), 65 - len(self._slots).bit_length()
        table = self._keys, self._slots, np.uint64(shift), self._count
        self._count = compiled_loop(_look_up)(keys, numbers, *table)
        return numbers


def _bits(cells: pd.Series | pd.Index) -> NDArray[Any]:
    """Equal where the numbers or dates are. Adding zero makes −0 into 0."""
    if cells.dtype.kind == "f":
        return np.asarray(cells.to_numpy(float) + 0.0).view(np.uint64)
    whole = pd.Index(cells).asi8 if cells.dtype.kind in "Mm" else cells.to_numpy()
    return np.asarray(whole).astype(np.uint64)


def _look_up(
    keys: NDArray[Any],
    numbers: NDArray[Any],
    known: NDArray[Any],
    slots: NDArray[Any],
    shift: np.uint64,
    count: int,
) -> int:
    """A hash table with linear probing. Each slot holds a place among the known keys, or −1."""
    for row, key in enumerate(keys):
        slot = np.int64((key ^ key >> np.uint64(32)) * GOLDEN >> shift)
        while slots[slot] >= 0 and known[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], known[count] = count, key
            count += 1
        numbers[row] = slots[slot]
    return count
