"""The columns of a file, found by their meanings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.column import Column
from sigcli.data.schema import Dialect, Meaning, Schema

SHOWN_HEADERS = 12


@dataclass(frozen=True)
class Sheet:
    source: str
    columns: list[Column]
    schema: Schema
    dialect: Dialect
    heading: str = ""
    """The text above the header, with a line for each cell."""
    start: int = 1
    """The number of the row at which the data start, be it empty or not."""

    def __post_init__(self) -> None:
        if not self.columns or not len(self.rows):
            raise InputError(f"{self.source}: holds no rows of numbers")
        for meaning in self.dialect.columns:
            self.find(meaning)

    @property
    def rows(self) -> Sequence[int]:
        return self.columns[0].rows

    @property
    def named(self) -> list[Column]:
        """The columns that the user gave a meaning."""
        return [self.require(meaning) for meaning in self.dialect.columns]

    @property
    def listing(self) -> str:
        """The columns, for a message."""
        if self.columns[0].title is None:
            return "it has no header"
        titles = [column.title for column in self.columns if column.title]
        if len(titles) > SHOWN_HEADERS:
            titles[SHOWN_HEADERS:] = ["…"]
        return f"its columns are {', '.join(titles)}"

    def naming(self, **columns: str | int) -> Self:
        """As if the user had named these columns too."""
        names = {**self.dialect.columns, **columns}
        return replace(self, dialect=replace(self.dialect, columns=names))

    def column(self, name: str | int) -> Column | None:
        """The column with this header, or else with this position."""
        numbered = (column for column in self.columns if str(column.position) == str(name))
        return self._headed(str(name)) or next(numbered, None)

    def find(self, meaning: str) -> Column | None:
        """The column that the user gave this meaning, or else the first with a usual header."""
        if (name := self.dialect.columns.get(meaning)) is None:
            usual = map(self._headed, (meaning, *self._meaning(meaning).headers))
            return next((column for column in usual if column and column not in self.named), None)
        if column := self.column(name):
            return column
        raise InputError(f"{self.source}: has no column '{name}' for the {meaning}; {self.listing}")

    def require(self, meaning: str, hint: str = "") -> Column:
        if column := self.find(meaning):
            return column
        raise InputError(
            f"{self.source}: has no column for the {meaning}; name it, as in "
            f"{self.dialect.example(**{meaning: 'NAME'})}{hint}; {self.listing}"
        )

    def read(self, meaning: str, hint: str = "") -> NDArray[Any]:
        """The values with this meaning, as the schema allows them."""
        return self.require(meaning, hint).read(self._meaning(meaning))

    def besides(self, *taken: Column | None) -> list[Column]:
        """The other columns, but for an index that pandas or R has saved."""
        return [c for c in self.columns if c not in taken and not c.labels_rows]

    def _meaning(self, name: str) -> Meaning:
        return self.schema.get(name, Meaning())

    def _headed(self, header: str) -> Column | None:
        header = header.strip().lower()
        found = [column for column in self.columns if column.header == header]
        if len(found) > 1:
            raise InputError(
                f"{self.source}, {found[1]}: has the same header as column {found[0].position}; "
                f"name the one that you mean by its number in {self.dialect.prefix}columns"
            )
        return found[0] if found else None
