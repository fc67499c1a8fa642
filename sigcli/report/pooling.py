"""The cells of a sweep: its jobs, with those that differ only in `seed` pooled."""

import math
import statistics
from dataclasses import dataclass, replace

from sigcli.core.estimate import Estimate
from sigcli.runs.plan import PlannedJob, Sweep
from sigcli.runs.results import Result


@dataclass(frozen=True)
class Cell:
    job: PlannedJob
    """The first of its jobs, without the seed among its swept keys."""
    result: Result
    seeds: int
    """How many finished jobs are pooled in it."""


def cells_of(sweep: Sweep) -> list[Cell]:
    groups: dict[tuple[tuple[str, object], ...], list[tuple[PlannedJob, Result]]] = {}
    for job, result in zip(sweep.plan.jobs, sweep.results, strict=True):
        values = {key: value for key, value in job.values.items() if key != "seed"}
        job = replace(job, values=values, labels={key: job.labels[key] for key in values})
        groups.setdefault(tuple(values.items()), []).append((job, result))
    return [_pool(group) for group in groups.values()]


def _pool(group: list[tuple[PlannedJob, Result]]) -> Cell:
    job, first = group[0]
    # A seed that is listed twice gives the same numbers twice, and counts once.
    results = list({job.config["seed"]: r for job, r in group if r.status == "ok"}.values())
    if not results:
        return Cell(job, first, 0)
    estimates = {name: _mean([r.estimates[name] for r in results]) for name in results[0].estimates}
    seconds = {"total": statistics.fmean(result.seconds["total"] for result in results)}
    return Cell(job, replace(results[0], estimates=estimates, seconds=seconds), len(results))


def _mean(estimates: list[Estimate]) -> Estimate:
    """Each seed fits its own rule, so the scatter between seeds can exceed their own errors."""
    values, count = [estimate.value for estimate in estimates], len(estimates)
    within = math.hypot(*(estimate.stderr for estimate in estimates)) / count
    between = statistics.stdev(values) / math.sqrt(count) if count > 1 else 0
    return Estimate(statistics.fmean(values), max(within, between))
