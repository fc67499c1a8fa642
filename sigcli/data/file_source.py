"""What the sources that read a user's file share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import PrivateAttr, field_validator
from torch import Tensor

from sigcli.core.errors import InputError, listed
from sigcli.core.settings import Rate, within
from sigcli.data.dataset import DataSet
from sigcli.data.seen import Seen

REBASED_START = 100
NUMBERS_AT_ONCE = 2**20
Rebase = Literal["none", "ratio", "difference"]


class FileSource(DataSet):
    traded = True

    rate: Rate = 0.05
    """The interest rate that discounts payoffs and gains."""
    file: Path | str
    """A .npy, CSV or Parquet file of paths."""
    columns: dict[str, str | int] | None = None
    """The header or number of each column, as in {path:sim,time:day,price:close}. Left out, the
    headers must be path, time and price, or the times of a file with a row a path."""
    assets: Annotated[int, within("[1, 1000]")] | None = None
    """How many of the first channels are prices. Left out, one is."""
    rebase: Rebase = "none"
    """Whether each path's prices are scaled to start at 100, or shifted to start at 0."""
    delimiter: str | None = None
    """What separates the cells of a CSV file. Left out, its first lines tell."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Left out, the first number that can be read only one way tells."""

    _left_out: Seen | None = PrivateAttr(None)

    @field_validator("file", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if value is None:
            raise ValueError("must name a .npy, CSV or Parquet file")
        return Path(str(value)).expanduser().absolute()

    @property
    def underlyings(self) -> int:
        return self.assets or 1

    @property
    def discount_rate(self) -> float:
        return self.rate

    @property
    def stamp(self) -> object:
        """Changes when the file does."""
        status = file.stat() if (file := Path(self.file)).exists() else None
        return status and (status.st_mtime_ns, status.st_ctime_ns, status.st_size)

    def rebased(self, channels: Tensor) -> Tensor:
        if self.rebase == "none":
            return channels
        prices, others = channels.tensor_split([self.underlyings], 1)
        if self.rebase == "difference":
            return torch.cat([prices - prices[0], others], 1)
        return torch.cat([prices / prices[0] * REBASED_START, others], 1)

    def check_units(self, keys: Mapping[str, Any], compared: Callable[[Tensor], Tensor]) -> None:
        """A strike that no path reaches leaves nothing to learn. A barrier or a past mean may lie
        beyond them all, unless it is nearer to the prices that the file itself has."""
        levels = [(key, level) for key, value in keys.items() for level in np.ravel(value)]
        levels = [(key, level) for key, level in levels if isinstance(level, float)]
        if self.rebase != "ratio" or not levels:
            return
        low, high = self._price_range(compared)
        for key, level in levels:
            if (distance := max(low - level, level - high)) <= 0:
                continue
            own_low, own_high = self.model_copy(update={"rebase": "none"})._price_range(compared)
            if key.endswith(".strike") or max(own_low - level, level - own_high) < distance:
                raise InputError(
                    f"{key}={level:g}: each path of {self.file} is rebased to start at "
                    f"{REBASED_START}, and its prices stay in [{low:.4g}, {high:.4g}]; give it in "
                    "percent of the spot"
                )

    def _price_range(self, compared: Callable[[Tensor], Tensor]) -> tuple[float, float]:
        count = max(NUMBERS_AT_ONCE // (self.steps * self.underlyings), 1)
        parts = (self.read(first, count) for first in range(0, self.size, count))
        ends = np.array([compared(part[:, : self.underlyings]).aminmax() for part in parts])
        return float(ends.min()), float(ends.max())

    def without(self, seen: Seen) -> Self:
        copy = self.model_copy()
        copy._left_out = seen
        return copy


def check_assets(file: Path, assets: int, channels: Sequence[str]) -> None:
    if assets > len(channels):
        raise InputError(f"model.assets={assets}: {file} has only the channels {listed(channels)}")
