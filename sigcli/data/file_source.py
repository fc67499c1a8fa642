"""What the sources that read a user's file share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import PrivateAttr, field_validator
from torch import Tensor

from sigcli.core.errors import InputError, listed
from sigcli.core.settings import Rate, within
from sigcli.data.dataset import DataSet
from sigcli.data.seen import Seen

REBASED_START = 100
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

    def without(self, seen: Seen) -> Self:
        copy = self.model_copy()
        copy._left_out = seen
        return copy


def check_assets(file: Path, assets: int, channels: Sequence[str]) -> None:
    if assets > len(channels):
        raise InputError(f"model.assets={assets}: {file} has only the channels {listed(channels)}")
