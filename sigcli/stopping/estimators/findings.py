"""What an estimator gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sigcli.core.estimate import Estimate, Quantity, Table
from sigcli.core.figures import Figures


class Note(NamedTuple):
    """What a user must know, and what to do about it."""

    finding: str
    remedy: str = ""
    topic: str = ""
    """What notes share that differ only in their figures."""

    def __str__(self) -> str:
        return "; ".join(filter(None, [self.finding, self.remedy]))


@dataclass(frozen=True)
class Findings:
    estimates: dict[str, Estimate] = field(default_factory=dict)
    quantities: dict[str, Quantity] = field(default_factory=dict)
    """How each estimate is shown."""
    notes: list[Note] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            self.estimates | other.estimates,
            self.quantities | other.quantities,
            list(dict.fromkeys(self.notes + other.notes)),
            self.tables | other.tables,
            self.figures | other.figures,
        )
