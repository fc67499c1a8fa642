"""The user's own paths, read from a file."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import field_validator
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Rate
from sigcli.data.dataset import DataSet
from sigcli.data.paths import PathSet, read_paths, row_chunks

MIN_PATHS = 20


class Recorded(DataSet):
    """Simulated or historical paths, on equal steps over the horizon.

    The paths are put in the order of a hash of their values, and then dealt out: training paths
    first, then validation, then test. The split is thus as good as random, and the same for every
    seed, file format and order of rows.
    """

    traded = True

    rate: Rate = 0.05
    file: Path
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("file", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if value is None:
            raise ValueError("must name a .npy, CSV or Parquet file of paths")
        return Path(str(value)).expanduser().absolute()

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self._content()[0].channels

    @property
    def discount_rate(self) -> float:
        return self.rate

    @property
    def steps(self) -> int:
        return int(self._content()[0].values.shape[1]) - 1

    @property
    def size(self) -> int:
        return len(self._content()[1])

    def check(self, grid: Grid) -> None:
        span = self._content()[0].span
        if grid.steps != self.steps:
            raise InputError(
                f"steps={grid.steps}: with signature.refinement, must make up the "
                f"{self.steps} steps of {self.file}"
            )
        if span is not None and abs(span - grid.horizon) > 0.3 * span / grid.steps:
            raise InputError(
                f"horizon={grid.horizon:g}: the times in {self.file} span {span:g} years; set "
                f"horizon={span:g}, or number the steps 0, 1, 2, … if they are not years"
            )

    def read(self, first: int, paths: int) -> Tensor:
        content, order = self._content()
        # Every format is read at single precision, so that all of them give the same numbers.
        chosen = torch.from_numpy(
            np.asarray(content.values[order[first : first + paths]], np.float32)
        )
        return chosen.flatten(1).T.contiguous().view(*chosen.shape[1:], -1)

    def fingerprint(self) -> str:
        paths, order = self._content()
        sample = np.asarray(paths.values[order[:MIN_PATHS]], np.float32)
        return hashlib.sha256(sample.tobytes()).hexdigest()

    def _content(self) -> tuple[PathSet, NDArray[Any]]:
        stamp = self.file.stat().st_mtime_ns if self.file.exists() else 0
        return _load(self.file, stamp, self.delimiter, self.decimal)


@lru_cache(maxsize=1)
def _load(
    file: Path, stamp: int, delimiter: str | None, decimal: str | None
) -> tuple[PathSet, NDArray[Any]]:
    paths = read_paths(file, delimiter, decimal)
    count, times, _ = paths.values.shape
    if count < MIN_PATHS or times < 2:
        raise InputError(
            f"{file}: holds {count} paths of {times} times, and must hold at least {MIN_PATHS} "
            "paths of 2 times, with a row a path or the columns path, time and price"
        )
    first_row, first_column = paths.values[0, :, 0], paths.values[:MIN_PATHS, 0, 0]
    if times >= MIN_PATHS and np.ptp(first_row) == 0 and np.ptp(first_column) > 0:
        raise InputError(
            f"{file}: its first row is constant, as if each column were a path; "
            "transpose it, so that each row is a path"
        )
    multipliers = np.random.PCG64(0).random_raw(paths.values[0].size) | np.uint64(1)
    hashes = np.empty(count, np.uint64)
    for rows in row_chunks(paths.values):
        values = np.ascontiguousarray(paths.values[rows], np.float32) + np.float32(0)
        hashes[rows] = values.reshape(len(values), -1).view(np.uint32) @ multipliers
    return paths, np.argsort(hashes, kind="stable")
