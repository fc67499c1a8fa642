"""What a file should hold, and what its user says of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Names = Mapping[str, str | int]


@dataclass(frozen=True)
class Meaning:
    """How a column with one meaning is headed, and what its cells may be."""

    headers: tuple[str, ...] = ()
    """Besides the meaning's own name."""
    words: Mapping[str, Any] | None = None
    """The value of each word, if the cells are words and not numbers."""
    blanks: bool = False
    """Whether a cell may be empty, and is then NaN."""
    refused: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """Which numbers are out of range."""
    fault: str = ""
    """What is said of such a number, or of an unknown word."""
    percent: bool = False
    """Whether a cell of a column with `blanks` may be written as 20%."""


Schema = Mapping[str, Meaning]
"""The meanings of one kind of file. Any other name is that of a channel of finite numbers."""

PATH = Meaning(("path_id", "path id", "id", "scenario"))
TIME = Meaning(("date", "t", "timestamp", "datetime", "step"))
PATHS: Schema = {"path": PATH, "time": TIME}
"""Of recorded paths, a history and an observed path."""


@dataclass(frozen=True)
class Dialect:
    """The keys with which a user says how to read a file."""

    columns: Names = field(default_factory=dict, hash=False)
    """The header, or the position from 1, of the column with each meaning."""
    delimiter: str | None = None
    decimal: str | None = None
    prefix: str = ""
    """What the command puts before these keys: "model.", "--" or nothing."""
    is_matrix: bool = False
    """Whether the headers are values themselves, and so may be any numbers."""

    def example(self, **columns: str | int) -> str:
        """How the user would name these columns."""
        if self.prefix == "--":
            return "--columns " + ",".join(f"{key}={name}" for key, name in columns.items())
        pairs = ",".join(f"{key}:{name}" for key, name in columns.items())
        return f"'{self.prefix}columns={{{pairs}}}'"

    @property
    def ambiguous_number(self) -> str:
        return f"could have a decimal comma or a thousands separator; set {self.prefix}decimal"
