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


def swept_keys(cells: list[Cell]) -> list[str]:
    return list(dict.fromkeys(key for cell in cells for key in cell.job.labels))


def _pool(group: list[tuple[PlannedJob, Result]]) -> Cell:
    job, first = group[0]
    # A seed that is listed twice gives the same numbers twice, and counts once.
    results = list({job.config["seed"]: r for job, r in group if r.status == "ok"}.values())
    if not results:
        return Cell(job, first, 0)
    # A job may leave out an estimate that it does not trust.
    quantities = {name: r.quantities[name] for r in results for name in r.estimates}
    estimates = {
        name: _mean(
            [r.estimates[name] for r in results if name in r.estimates], job.has_fixed_paths
        )
        for name in quantities
    }
    pooled = replace(
        results[0],
        estimates=estimates,
        quantities=quantities,
        interval=_mean_interval([result.interval for result in results if result.interval]),
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
        seconds={"total": statistics.fmean(result.seconds["total"] for result in results)},
    )
    return Cell(job, pooled, len(results))


def _mean_interval(intervals: list[dict[str, float]]) -> dict[str, float] | None:
    """It does not narrow with the seeds, since they may share their paths and do share a grid."""
    if not intervals:
        return None
    return {end: statistics.fmean(ends[end] for ends in intervals) for end in ("low", "high")}


def _mean(estimates: list[Estimate], same_paths: bool) -> Estimate:
    """Each seed fits its own rule, so the scatter between seeds can exceed their own errors."""
    values, count = [estimate.value for estimate in estimates], len(estimates)
    errors = [estimate.sampling for estimate in estimates]
    # On the same test paths, the seeds share one sampling error.
    within = statistics.fmean(errors) if same_paths else math.hypot(*errors) / count
    between = statistics.stdev(values) / math.sqrt(count) if count > 1 else 0
    # The seeds share their bias too, so its allowance does not shrink.
    allowance = statistics.fmean(estimate.allowance for estimate in estimates)
    return Estimate(statistics.fmean(values), max(within, between)).allowing(allowance)
