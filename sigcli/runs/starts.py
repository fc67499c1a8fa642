"""Which of several stored rules a job should start from."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from sigcli.core.errors import InputError
from sigcli.data.dataset import DataSet
from sigcli.runs.config import config_of
from sigcli.runs.fitted import FittedRule, load
from sigcli.runs.plan import flattened
from sigcli.runs.results import Result
from sigcli.runs.tensors import RULE_FILE
from sigcli.solving.job import Job

Name = TypeVar("Name")
Config = dict[str, Any]

PROBLEM = ("model.", "payoff.", "horizon")
OTHER_KIND = 100.0
"""Another class is further away than any other number."""


def start_of(job: Job) -> tuple[Path, FittedRule]:
    assert job.start is not None
    folder = nearest(problem_of(config_of(job)), stored_jobs(job.start))
    rule = load(folder)
    if rule.seen and isinstance(job.model, DataSet):
        raise InputError(
            f"start={folder}: was fitted on recorded paths, which may be among this job's test "
            "paths; leave start out"
        )
    return folder, rule


def stored_jobs(folder: Path) -> dict[Path, Config]:
    """The finished jobs of a run, a sweep or a book, with their configs."""
    own = folder / RULE_FILE
    files = [own] if own.exists() else sorted(folder.rglob(RULE_FILE))
    results = (Result.load(file.parent) for file in files)
    found = {r.folder: problem_of(r.config) for r in results if r.status == "ok" and r.folder}
    if not found:
        raise InputError(
            f"start={folder}: holds no finished job; name the folder of an earlier run"
        )
    return found


def problem_of(config: Config) -> Config:
    return {key: value for key, value in flattened(config).items() if key.startswith(PROBLEM)}


def nearest(problem: Config, others: Mapping[Name, Config]) -> Name:
    return min(others, key=lambda name: distance(problem, others[name]))


def distance(first: Config, second: Config) -> float:
    """The sum of the keys' relative differences."""
    return sum(
        _apart(value, other) * (OTHER_KIND if key.endswith("_target_") else 1)
        for key, value in first.items()
        if value != (other := second.get(key))
    )


def _apart(first: Any, second: Any) -> float:
    first, second = map(_typical, (first, second))
    if not (isinstance(first, int | float) and isinstance(second, int | float)):
        return 1.0
    return abs(math.log(first / second)) if first * second > 0 else float(first != second)


def _typical(value: Any) -> Any:
    """A chain's middle strike, or a value from the middle of a curve."""
    return _typical(value[len(value) // 2]) if isinstance(value, list) and value else value
