"""What a job found: `result.json`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sigcli.core.estimate import Estimate, Quantity, Table, main_estimates
from sigcli.runs import migrations, tables
from sigcli.runs.files import DamagedFileError, checked, read_json, write_atomically, write_json

if TYPE_CHECKING:
    import pandas as pd

RESULT_FILE = "result.json"


@dataclass(frozen=True, repr=False)
class Result:
    """What a job found. It prints as the command's summary."""

    status: Literal["ok", "failed", "not run"]
    error: str | None = None
    problem: dict[str, str] = field(default_factory=dict)
    """The payoff, the model and the method, each in a line."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    quantities: dict[str, Quantity] = field(default_factory=dict)
    """How each estimate is shown."""
    interval: dict[str, float] | None = None
    """`low` and `high`: the 95% interval for a price."""
    method: str = ""
    references: dict[str, float] = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    """Further figures by columns, such as `chain`. `pandas.DataFrame` takes each as it is."""
    paths: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None

    def save(self, folder: Path) -> None:
        content = {key: value for key, value in asdict(self).items() if value is not None}
        content.pop("folder", None)
        for name, table in self.tables.items():
            write_atomically(folder / f"{name}.csv", tables.as_csv(table))
        write_json(folder / RESULT_FILE, content)

    @classmethod
    def load(cls, folder: str | Path) -> "Result":
        """A missing or damaged file counts as a job that has not run."""
        folder = Path(folder)
        try:
            content = read_json(folder / RESULT_FILE)
            content = migrations.result(content, int(content.pop("format")))
            result = checked(folder / RESULT_FILE, cls, content | {"folder": folder})
            if result.status == "failed" or result._is_whole():
                return result
        except (DamagedFileError, LookupError, TypeError, AttributeError):
            pass
        return cls("not run", folder=folder)

    def _is_whole(self) -> bool:
        """Whether it has all that reports rely on."""
        return bool(
            self.status == "ok"
            and self.estimates.keys() == self.quantities.keys()
            and (self.main_estimates() or (self.estimates and not self.interval))
            and all(estimate.stderr >= 0 for estimate in self.estimates.values())
            and (self.interval is None or list(self.interval) == ["low", "high"])
            and all(len({*map(len, table.values())}) == 1 for table in self.tables.values())
            and "problem" in self.problem
            and all(self.problem.values())
            and "total" in self.seconds
            and all(isinstance(version, str) for version in self.provenance["code"].values())
            and self.config
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row an estimate, with its `value`, `stderr` and exact `reference`."""
        import pandas as pd

        rows = {
            name: (estimate.value, estimate.stderr, self.references.get(name))
            for name, estimate in self.estimates.items()
        }
        return pd.DataFrame.from_dict(rows, "index", float, ["value", "stderr", "reference"])

    def __repr__(self) -> str:
        if self.status != "ok":
            return f"{self.status}: {self.error}" if self.error else self.status
        width = max(len(str(estimate)) for estimate in self.estimates.values())
        indent = max(12, *(len(name) + 2 for name in self.estimates))
        lines = [f"{label:<12}{text}" for label, text in self.problem.items()] + [""]
        lines += [
            f"{name:<{indent}}{estimate!s:<{width}}   {self._comment(name)}".rstrip()
            for name, estimate in self.estimates.items()
        ]
        for table in self.tables.values():
            lines += ["", *tables.as_lines(table)]
        lines += ["", *(f"{label:<12}{text}" for label, text in self._footer())]
        return "\n".join(lines)

    def main_estimates(self) -> dict[str, Estimate]:
        return main_estimates(self.estimates, self.quantities)

    def share(self, name: str) -> Estimate | None:
        """An estimate in percent of its `share_of`, unless that may well be zero."""
        estimate, base = self.estimates[name], self.estimates.get(self.quantities[name].share_of)
        if not base or -4 * base.stderr <= base.value <= estimate.value + 4 * base.stderr:
            return None
        return estimate.percent_of(base)

    def _comment(self, name: str) -> str:
        estimate, quantity = self.estimates[name], self.quantities[name]
        if share := self.share(name):
            return f"{share.value:.3f}% of {quantity.share_of}"
        known = [
            f"{label} {estimate.rounded(exact)}, "
            f"distance {estimate.rounded(estimate.value - exact, '+')}"
            for key, label in quantity.references.items()
            if (exact := self.references.get(key)) is not None
        ]
        return "; ".join(filter(None, [quantity.unit, *known]))

    def _footer(self) -> list[tuple[str, str]]:
        footer = []
        if self.interval:
            ends = map(next(iter(self.main_estimates().values())).rounded, self.interval.values())
            footer.append(("price", f"in [{', '.join(ends)}] at 95%"))
        if self.published:
            figures = ", ".join(f"{name} {value:g}" for name, value in self.published.items())
            footer.append(("published", figures.removeprefix("value ")))
        if self.paths:
            footer.append(("paths", ", ".join(f"{n:,} {name}" for name, n in self.paths.items())))
        footer.append(("seconds", ", ".join(f"{t:.1f} {name}" for name, t in self.seconds.items())))
        return footer + [("note", note) for note in self.notes]
