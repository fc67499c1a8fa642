""".npy files, and large arrays a piece at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.schema import Dialect

CHUNK_NUMBERS = 2**21
OTHER_FORMATS = (
    *(".npz", ".pkl", ".pt", ".json", ".h5", ".feather", ".mat"),
    *(".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst"),
)


def is_array_file(file: Path, dialect: Dialect) -> bool:
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    if file.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"{file}: must be saved as .npy, .csv, .csv.gz or .parquet")
    is_array = file.suffix.lower() == ".npy"
    if is_array and dialect.columns:
        raise InputError(f"{dialect.prefix}columns: {file} is an array, and has no columns to name")
    return is_array


def channel_names(count: int, assets: int) -> tuple[str, ...]:
    """Those of an array, whose first channels are prices."""
    prices = ["price"] if assets == 1 else [f"price_{n + 1}" for n in range(assets)]
    return (*prices, *(f"channel_{n + 1}" for n in range(assets, count)))[:count]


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
    refuse_gaps(str(file), values)
    return values


def refuse_gaps(source: str, values: NDArray[Any]) -> None:
    for rows in row_chunks(values):
        if not (finite := np.isfinite(values[rows])).all():
            row, *rest = np.argwhere(~finite)[0] + 1
            column = f", column {rest[0]}" if rest else ""
            raise InputError(f"{source}, row {rows.start + row}{column}: is not a finite number")


def renumber(codes: NDArray[Any], numbers: NDArray[Any]) -> None:
    """Puts each code's number in its place."""
    for rows in row_chunks(codes):
        codes[rows] = numbers.take(codes[rows])


def row_chunks(values: NDArray[Any]) -> Iterator[slice]:
    size = max(CHUNK_NUMBERS // values[0].size, 1)
    return (slice(first, first + size) for first in range(0, len(values), size))
