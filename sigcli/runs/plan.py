"""The jobs of a run folder, with their whole configs: `plan.json`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sigcli.core.errors import InputError
from sigcli.core.numbers import number_or_text
from sigcli.runs import migrations
from sigcli.runs.files import FORMAT, DamagedFileError, checked, read_json, write_json
from sigcli.runs.results import RESULT_FILE, Result

if TYPE_CHECKING:
    import pandas as pd

PLAN_FILE = "plan.json"
CONFIG_KINDS: dict[str, Any] = {
    **dict.fromkeys(["model", "payoff", "solver", "signature"], dict),
    "seed": int,
    "steps": int | None,
    "plots": bool | None,
}
"""What reports read of a job's config. The rest is checked before the job runs."""
STUDY_KINDS: dict[str, Any] = {"command": str, "seed": int, "plots": bool | None}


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
    data: str | None = None
    """The fingerprint of its data set, when it was planned. Empty if that is not known."""

    def check_owns(self, result: Result) -> None:
        """A result that was put in this job's folder, or that outlived an edit, is not adopted."""
        found = flattened(result.config)
        for key, planned in flattened(self.config).items():
            if result.status == "ok" and not self._may_become(key, planned, found.get(key)):
                raise InputError(
                    f"{result.folder}: holds the result of another job, with {key}="
                    f"{found.get(key)} where {PLAN_FILE} has {planned}; move that folder away"
                )

    def _may_become(self, key: str, planned: Any, found: Any) -> bool:
        """A job fills in what is null, spells out a switch, and may refine for a target."""
        if planned is True:
            return bool(found)
        targets = {"paths.test": ["tolerance"], "signature.refinement": ["accuracy", "target_gap"]}
        grows = any(self.config.get(target) for target in targets.get(key, []))
        return planned is None or found == planned or grows

    @property
    def is_study(self) -> bool:
        """Whether it is a job of `calibrate`, `estimate` or `book`, which has no rule."""
        return "command" in self.config

    @property
    def title(self) -> str:
        return " ".join(f"{key}={label}" for key, label in self.labels.items())

    @property
    def has_fixed_paths(self) -> bool:
        """Whether every seed has the same test paths."""
        return self.data is not None

    def check_data(self, fingerprint: str | None) -> None:
        if self.data and fingerprint != self.data:
            file = (self.config if self.is_study else self.config["model"])["file"]
            raise InputError(
                f"{file}: has changed since this run was planned, and its "
                "results must all come from the same data; restore the file, or run anew"
            )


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
        if path.exists():
            content = read_json(path)
            version = int(content.pop("format"))
        elif config := Result.load(folder).config:
            version = FORMAT
            job = {"folder": ".", "labels": {}, "values": {}, "overrides": [], "config": config}
            path, content = folder / RESULT_FILE, {"jobs": [job]}
        else:
            raise InputError(
                f"{folder}: is not the folder of a run, since it has no {PLAN_FILE} and no whole "
                f"{RESULT_FILE}"
            )
        plan = checked(path, cls, content)
        if fault := next(plan._faults(), None):
            raise DamagedFileError(f"{path}: is damaged, since {fault}")
        return replace(plan, jobs=[migrations.planned_job(job, version) for job in plan.jobs])

    def _faults(self) -> Iterator[str]:
        if not 0 < len({job.folder for job in self.jobs}) == len(self.jobs):
            yield "it must have jobs, each with a folder of its own"
        for job in self.jobs:
            if job.values != {key: number_or_text(label) for key, label in job.labels.items()}:
                yield f"the values of job {job.folder} are not those of its labels"
            for key, kind in (STUDY_KINDS if job.is_study else CONFIG_KINDS).items():
                if not isinstance(job.config.get(key, ...), kind):
                    yield f"the {key} of job {job.folder} is missing or of the wrong kind"


@dataclass(frozen=True, repr=False)
class Sweep:
    """A run folder's plan and results. It is a sequence of the results."""

    folder: Path
    plan: Plan
    results: list[Result]

    @classmethod
    def load(cls, folder: str | Path) -> "Sweep":
        """From the folder of a run, finished or not."""
        plan = Plan.load(folder := Path(folder))
        results = [Result.load(folder / job.folder) for job in plan.jobs]
        for job, result in zip(plan.jobs, results, strict=True):
            job.check_owns(result)
        return cls(folder, plan, results)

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
        distinct = {pair for code in (*versions, *others) for pair in code.items()}
        counts = Counter(name for name, _ in distinct)
        return sorted(name for name, count in counts.items() if count > 1)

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


def flattened(config: dict[str, Any]) -> dict[str, Any]:
    """By keys such as `model.spot`."""
    flat: dict[str, Any] = {}
    for name, part in config.items():
        if isinstance(part, dict):
            flat |= {f"{name}.{key}": value for key, value in part.items()}
        else:
            flat[name] = part
    return flat
