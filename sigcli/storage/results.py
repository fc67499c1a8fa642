"""What a job found: `result.json`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sigcli.core.estimate import Estimate, main_estimates
from sigcli.storage.files import DamagedFileError, read_json, write_json

if TYPE_CHECKING:
    import pandas as pd

RESULT_FILE = "result.json"


@dataclass(frozen=True, repr=False)
class Result:
    status: Literal["ok", "failed", "not run"]
    error: str | None = None
    problem: dict[str, str] = field(default_factory=dict)
    """The payoff, the model and the method, each in a line."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    paths: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None

    def save(self, folder: Path) -> None:
        content = {key: value for key, value in asdict(self).items() if value is not None}
        content.pop("folder", None)
        write_json(folder / RESULT_FILE, content)

    @classmethod
    def load(cls, folder: Path) -> "Result":
        """A missing or damaged file counts as a job that has not run."""
        try:
            content = read_json(folder / RESULT_FILE)
            estimates = {name: Estimate(**pair) for name, pair in content.pop("estimates").items()}
            return cls(**content, estimates=estimates, folder=folder)
        except (DamagedFileError, KeyError, TypeError):
            return cls("not run", folder=folder)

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
        lines = [f"{label:<12}{text}" for label, text in self.problem.items()] + [""]
        lines += [
            f"{name:<12}{estimate!s:<{width}}   {self._comment(name)}".rstrip()
            for name, estimate in self.estimates.items()
        ]
        lines += ["", *(f"{label:<12}{text}" for label, text in self._footer())]
        return "\n".join(lines)

    def main_estimates(self) -> dict[str, Estimate]:
        return main_estimates(self.estimates)

    def gap_percent(self) -> Estimate | None:
        """The gap in percent of the upper bound, unless the price may well be zero."""
        lower, upper = self.estimates.get("lower"), self.estimates.get("upper")
        if (
            not lower
            or not upper
            or lower.value - 4 * lower.stderr <= 0 <= upper.value + 4 * upper.stderr
        ):
            return None
        return self.estimates["gap"].percent_of(upper)

    def _comment(self, name: str) -> str:
        if name == "gap" and (gap := self.gap_percent()):
            return f"{gap.value:.3f}% of upper"
        estimate = self.estimates[name]
        unit = "percent over the benchmark; " if name == "improvement" else ""
        for key, label in ((name, "optimum"), (f"unconstrained_{name}", "optimum without bounds")):
            if (exact := self.references.get(key)) is not None:
                label = "exact" if name == "european" else label
                distance = estimate.rounded(estimate.value - exact, "+")
                return f"{unit}{label} {estimate.rounded(exact)}, distance {distance}"
        return unit.removesuffix("; ")

    def _footer(self) -> list[tuple[str, str]]:
        footer = []
        if "upper" in self.estimates:
            lower, upper = self.estimates["lower"], self.estimates["upper"]
            low, high = lower.value - 1.96 * lower.stderr, upper.value + 1.96 * upper.stderr
            footer.append(("price", f"in [{lower.rounded(low)}, {upper.rounded(high)}] at 95%"))
        if "continuous_cost" in self.references:
            footer.append(("continuous", f"optimum {self.references['continuous_cost']:.5g}"))
        if self.published:
            figures = ", ".join(f"{name} {value:g}" for name, value in self.published.items())
            footer.append(("published", figures.removeprefix("value ")))
        footer.append(("paths", ", ".join(f"{n:,} {name}" for name, n in self.paths.items())))
        footer.append(("seconds", ", ".join(f"{t:.1f} {name}" for name, t in self.seconds.items())))
        return footer + [("note", note) for note in self.notes]
