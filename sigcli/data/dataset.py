"""A finite set of paths."""

from abc import abstractmethod

from torch import Tensor

from sigcli.core.source import Source


class DataSet(Source):
    """Its keys, `underlyings` and `state` must do without the file: a stored rule has only them."""

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of paths."""

    @abstractmethod
    def read(self, first: int, paths: int) -> Tensor:
        """(steps + 1, channels, paths). Training paths come first, then validation, then test."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Tells the same data under another name from new data."""
