"""A finite set of paths, from a user's file."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

import numpy as np
import torch
from pydantic import PrivateAttr, field_validator
from torch import Tensor

from sigcli.core.errors import InputError, listed
from sigcli.core.noise import Stream
from sigcli.core.settings import Rate, within
from sigcli.core.source import Source
from sigcli.data.clock import AMBIGUOUS_DATES, Clock
from sigcli.data.schema import Dialect
from sigcli.data.training_record import TrainingRecord

REBASED_START = 100
REBASED = {"none": "", "ratio": f", rebased to {REBASED_START}", "difference": ", rebased to 0"}
NUMBERS_AT_ONCE = 2**18
Rebase = Literal["none", "ratio", "difference"]
Compared = Callable[[Tensor], Tensor]
Content = TypeVar("Content")


class DataSet(Source):
    """Its keys, `underlyings`, `state` and `rebased` must do without the file: a stored rule has
    only them."""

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

    _left_out: TrainingRecord | None = PrivateAttr(None)

    @field_validator("file", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if value is None:
            raise ValueError("must name a .npy, CSV or Parquet file")
        return Path(str(value)).expanduser().absolute()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def underlyings(self) -> int:
        return self.assets or 1

    @property
    def discount_rate(self) -> float:
        return self.rate

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of paths."""

    @property
    @abstractmethod
    def horizon(self) -> float | None:
        """The years that a path spans, if the data say so."""

    @property
    def overlap(self) -> int:
        """If the paths are the windows of one series, a step apart, their steps; otherwise 0."""
        return 0

    def cut(self, steps: int) -> Self:
        """With paths of this many steps, if the data leave that open."""
        return self

    def deal(self, counts: Sequence[int], stream: Stream, first: int, paths: int) -> Tensor:
        """Some paths of one stream, where the three streams have these `counts`."""
        return self.read(sum(counts[:stream]) + first, paths)

    def periods(self, counts: Sequence[int]) -> dict[str, str]:
        """A line on each stream, if they follow each other in time."""
        return {}

    @abstractmethod
    def read(self, first: int, paths: int) -> Tensor:
        """(steps + 1, channels, paths). Training paths come first, then validation, then test."""

    @abstractmethod
    def describe(self) -> str:
        """What was read, in one line."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Tells the same data under another name from new data."""

    @abstractmethod
    def seen(self, paths: int) -> TrainingRecord:
        """What a rule keeps of the first `paths`, on which it was fitted."""

    def without(self, seen: TrainingRecord) -> Self:
        """With only the paths that are new to such a rule."""
        copy = self.model_copy()
        copy._left_out = seen
        return copy

    def rebased(self, channels: Tensor) -> Tensor:
        """An observed path, changed as `read` changes the data's own."""
        if self.rebase == "none":
            return channels
        prices, others = channels.tensor_split([self.underlyings], 1)
        if self.rebase == "difference":
            return torch.cat([prices - prices[0], others], 1)
        return torch.cat([prices / prices[0] * REBASED_START, others], 1)

    def check_prices(self, many_assets: bool) -> None:
        names = self.signature_channels
        if many_assets and self.assets is None and self.underlyings == 1 and len(names) > 1:
            raise InputError(
                f"model.assets: must say how many of the channels {listed(names)} in {self.file} "
                "are prices, counting from the first"
            )

    def check_units(self, keys: Mapping[str, Any], compared: Compared) -> None:
        """Raise an `InputError` if the prices that these keys hold are not in the paths' units.
        They are `compared` with this function of the underlying channels.

        A strike that no path reaches leaves nothing to learn. A barrier or a past mean may lie
        beyond them all, unless it is nearer to the prices that the file itself has.
        """
        if self.rebase != "ratio":
            return
        for key, value in keys.items():
            for level in (level for level in np.ravel(value) if isinstance(level, float)):
                low, high = self._prices_around(level, compared)
                if (distance := max(low - level, level - high)) <= 0:
                    continue
                as_saved = self.model_copy(update={"rebase": "none"})
                own_low, own_high = as_saved._prices_around(level, compared)
                if key.endswith(".strike") or max(own_low - level, level - own_high) < distance:
                    raise InputError(
                        f"{key}={level:g}: each path of {self.file} is rebased to start at "
                        f"{REBASED_START}, and its prices stay in [{low:.4g}, {high:.4g}]; give it "
                        "in percent of the spot"
                    )

    def _prices_around(self, level: float, compared: Compared) -> tuple[float, float]:
        """The range of the prices, of as many paths as it takes to hold the level."""
        count = max(NUMBERS_AT_ONCE // (self.steps * self.underlyings), 1)
        low, high = np.inf, -np.inf
        for first in range(0, self.size, count):
            prices = compared(self.read(first, count)[:, : self.underlyings])
            low, high = min(low, float(prices.min())), max(high, float(prices.max()))
            if low <= level <= high:
                break
        return low, high

    def _span(self, clock: Clock | None, remedy: str = "") -> float | None:
        """The years from the first time to the last, if the file's times say so."""
        if not (clock and clock.in_years):
            return None
        if len(clock.spans) > 1:
            raise InputError(f"{self.file}: its dates {AMBIGUOUS_DATES}{remedy}")
        return clock.spans[0]

    def _loaded(self, read: Callable[[Path, Dialect, int], Content]) -> Content:
        """What `read` makes of the file. It is kept until the file changes, or another is read."""
        status = file.stat() if (file := Path(self.file)).exists() else None
        stamp = status and (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
        # Two plain dicts are equal in any order, and the order is that of the channels.
        dialect = Dialect(OrderedDict(self.columns or {}), self.delimiter, self.decimal, "model.")
        return cast(Content, _kept(read, file, dialect, self.underlyings, stamp))


@lru_cache(maxsize=1)
def _kept(read: Any, file: Path, dialect: Dialect, assets: int, stamp: object) -> Any:
    content = read(file, dialect, assets)
    if assets > len(content.channels):
        names = listed(content.channels)
        raise InputError(f"model.assets={assets}: {file} has only the channels {names}")
    return content
