"""A finite set of paths."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.core.source import Source
from sigcli.data.seen import Seen


class DataSet(Source):
    """Its keys, `underlyings`, `state` and `rebased` must do without the file: a stored rule has
    only them."""

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of paths."""

    @property
    def horizon(self) -> float | None:
        """The years that a path spans, if the data say so."""
        return None

    @property
    def overlap(self) -> int:
        """If the paths are the windows of one series, a step apart, their steps; otherwise 0."""
        return 0

    def cut(self, steps: int) -> Self:
        """With paths of so many steps, if the data leave that open."""
        return self

    def check_units(self, keys: Mapping[str, Any], compared: Callable[[Tensor], Tensor]) -> None:
        """Raise an `InputError` if the prices that these keys hold are clearly not in the units of
        the paths. They are `compared` with this function of the underlying channels."""

    def deal(self, counts: Sequence[int], stream: Stream, first: int, paths: int) -> Tensor:
        """Some paths of one stream, where the three streams have these `counts`."""
        return self.read(sum(counts[:stream]) + first, paths)

    def periods(self, counts: Sequence[int]) -> dict[str, str]:
        """A line on each stream, if they follow each other in time."""
        return {}

    @abstractmethod
    def read(self, first: int, paths: int) -> Tensor:
        """(steps + 1, channels, paths). Training paths come first, then validation, then test."""

    def rebased(self, channels: Tensor) -> Tensor:
        """An observed path, changed as `read` changes the data's own."""
        return channels

    @abstractmethod
    def describe(self) -> str:
        """What was read, in one line."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Tells the same data under another name from new data."""

    @abstractmethod
    def seen(self, paths: int) -> Seen:
        """What a rule keeps of the first so many paths, on which it was fitted."""

    @abstractmethod
    def without(self, seen: Seen) -> Self:
        """With only the paths that are new to such a rule."""
