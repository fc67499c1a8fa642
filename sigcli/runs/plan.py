"""The jobs of a run folder, with their whole configs: `plan.json`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sigcli.core.errors import InputError
from sigcli.runs.files import DamagedFileError, read_json, write_json
from sigcli.runs.results import RESULT_FILE, Result

if TYPE_CHECKING:
    import pandas as pd

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class PlannedJob:
    folder: str
    """Relative to the run folder. A single run's job has "."."""
    labels: dict[str, str]
    """The swept keys, with their values as they were typed."""
    values: dict[str, Any]
    """The same keys, with numbers as numbers."""
    overrides: list[str]
    config: dict[str, Any]
    rule: str | None = None
    """The folder of a stored rule to score, in place of fitting one."""

    @property
    def title(self) -> str:
        return " ".join(f"{key}={label}" for key, label in self.labels.items())


@dataclass(frozen=True)
class Plan:
    jobs: list[PlannedJob]
    layout: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """What its tables and figures call keys, values and estimates."""
    panels: list[str] = field(default_factory=list)
    """What its figure shows, if not the usual."""

    @property
    def is_sweep(self) -> bool:
        return self.jobs[0].folder != "."

    def save(self, folder: Path) -> None:
        write_json(folder / PLAN_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Plan":
        path = folder / PLAN_FILE
        if not path.exists():
            if (folder / RESULT_FILE).exists():
                result = Result.load(folder)
                job = PlannedJob(".", {}, {}, [], result.config)
                return cls([job])
            raise InputError(f"{folder}: is not the folder of a run, since it has no {PLAN_FILE}")
        try:
            content = read_json(path)
            jobs = [PlannedJob(**job) for job in content["jobs"]]
            return cls(
                jobs, content["layout"], content.get("labels", {}), content.get("panels", [])
            )
        except (KeyError, TypeError) as error:
            raise DamagedFileError(f"{path}: is damaged ({error!r})") from error


@dataclass(frozen=True, repr=False)
class Sweep:
    """A run folder's plan and results. It is a sequence of the results."""

    folder: Path
    plan: Plan
    results: list[Result]

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        plan = Plan.load(folder)
        return cls(folder, plan, [Result.load(folder / job.folder) for job in plan.jobs])

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, index: int) -> Result:
        return self.results[index]

    def __repr__(self) -> str:
        return str(self.to_frame().to_string(index=False))

    def mixed_code(self, *others: dict[str, str]) -> list[str]:
        """The modules of which the finished jobs, and `others`, have more than one version."""
        versions = [result.provenance["code"] for result in self.results if result.status == "ok"]
        names = [
            name for name, _ in {pair for code in (*versions, *others) for pair in code.items()}
        ]
        return sorted({name for name in names if names.count(name) > 1})

    def to_frame(self) -> "pd.DataFrame":
        """A row a job: the swept keys, its status, and each estimate with its standard error."""
        import pandas as pd

        rows, mixed = [], self.mixed_code()
        for job, result in zip(self.plan.jobs, self.results, strict=True):
            row: dict[str, Any] = job.values | {"status": result.status}
            for name, estimate in result.estimates.items():
                row |= {name: estimate.value, f"{name}_stderr": estimate.stderr}
            row |= result.interval or {}
            row |= {f"{name}_reference": value for name, value in result.references.items()}
            row |= {f"published_{name}": value for name, value in result.published.items()}
            row |= {"seconds": result.seconds.get("total"), "folder": job.folder}
            row |= {"notes": " | ".join(result.notes)}
            row |= {"error": result.error} if result.error else {}
            code = result.provenance.get("code", {})
            rows.append(row | {f"code_{name}": code.get(name) for name in mixed})
        keys = list(dict.fromkeys(key for job in self.plan.jobs for key in job.values))
        frame = pd.DataFrame(rows)
        return frame[keys + [column for column in frame if column not in keys]]
