"""What `calibrate`, `estimate` and `book` share: a file, and findings that describe themselves."""

import hashlib
from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import pandas as pd
from pydantic import field_validator

from sigcli.core.errors import suggest
from sigcli.core.estimate import Estimate, Quantity, Table
from sigcli.core.figures import Figures
from sigcli.core.hardware import Hardware
from sigcli.core.progress import Progress
from sigcli.core.settings import Settings, within
from sigcli.data.formats import open_sheet
from sigcli.data.schema import Dialect, Schema
from sigcli.data.sheet import Sheet
from sigcli.models.base import TradedModel


@dataclass(frozen=True)
class Findings:
    statement: dict[str, str]
    estimates: dict[str, Estimate]
    quantities: dict[str, Quantity]
    notes: list[str]
    figures: Figures
    model: TradedModel | None = None
    residuals: pd.DataFrame | None = None
    interval: dict[str, float] | None = None
    tables: dict[str, Table] = field(default_factory=dict)


class Study(Settings):
    """A job on one file of market data or of options."""

    meanings: ClassVar[Schema]

    file: Path
    """A CSV or Parquet file. It is the command's first argument."""
    columns: dict[str, str | int] | None = None
    """The header, or the number, of the column with each meaning, as in {strike:K}."""
    delimiter: str | None = None
    """Of a CSV file, where it is ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where it is ambiguous."""
    seed: Annotated[int, within("[0, 1e18]")] = 0
    """Of the paths, where a model is simulated."""
    plots: bool | None = None
    """Whether the job draws its plots. Left out, a single run does and a sweep's jobs do not."""
    hardware: Hardware = Hardware()
    """Only its `threads` matter: a fit runs on the processor."""

    @field_validator("file")
    @classmethod
    def _is_a_file(cls, file: Path) -> Path:
        if not file.expanduser().is_file():
            raise ValueError("no such file")
        return file.expanduser().resolve()

    @field_validator("columns")
    @classmethod
    def _are_meanings(cls, columns: dict[str, Any] | None) -> dict[str, Any] | None:
        for meaning in (columns or {}).keys() - cls.meanings:
            raise ValueError(
                f"'{meaning}' is no column's meaning; {suggest(meaning, cls.meanings)}"
            )
        if len({str(name).lower() for name in (columns or {}).values()}) < len(columns or {}):
            raise ValueError("gives one column two meanings")
        return columns

    @abstractmethod
    def check(self) -> None:
        """Read the file, and raise an `InputError` if it cannot be fitted."""

    @abstractmethod
    def run(self, progress: Progress, folder: Path = Path()) -> Findings:
        """It may keep finished parts in the job's folder."""

    def fingerprint(self) -> str:
        with self.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _sheet(self, is_matrix: bool = False) -> AbstractContextManager[Sheet]:
        dialect = Dialect(self.columns or {}, self.delimiter, self.decimal, is_matrix=is_matrix)
        return open_sheet(self.file, self.meanings, dialect)
