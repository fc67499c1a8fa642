"""A finite set of paths."""

from abc import abstractmethod
from typing import Self

from torch import Tensor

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
