""".npy files, and large arrays a piece at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError

CHUNK_NUMBERS = 2**21
OTHER_FORMATS = (
    *(".npz", ".pkl", ".pt", ".json", ".h5", ".feather", ".mat"),
    *(".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst"),
)


def is_array_file(file: Path) -> bool:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    if file.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"{file}: must be saved as .npy, .csv, .csv.gz or .parquet")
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
