"""Settles and runs the jobs of a plan, be they jobs of `run` and `evaluate` or studies.

Studies are imported only when there is one, since they bring in pandas.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sigcli.core.progress import Progress
from sigcli.runs.config import config_of, job_from
from sigcli.runs.fitted import FittedRule, fingerprint_of, load
from sigcli.runs.plan import PlannedJob
from sigcli.runs.results import Result
from sigcli.runs.runner import settle, solve
from sigcli.runs.starts import start_of
from sigcli.solving.job import Job

if TYPE_CHECKING:
    from sigcli.calibration.study import Study


def settled(
    planned: PlannedJob, rule: FittedRule | None, plots: bool, runs_here: bool
) -> PlannedJob:
    """With the defaults that are known before it runs. Bad input is refused here."""
    job = _parsed(planned).with_defaults(plots=plots)
    if not isinstance(job, Job):
        from sigcli.runs.studies import study_config

        with job.hardware.activate():
            job.check()
        return replace(planned, config=study_config(job), data=job.fingerprint())
    if runs_here:
        job.hardware.check_available()
    with job.hardware.activate():
        job, setup = settle(rule.adapt(job) if rule else job)
        if rule:
            rule.check_serves(job, setup)
        elif job.start:
            start_of(job)
    return replace(planned, config=config_of(job), data=fingerprint_of(job))


def ready(planned: PlannedJob) -> "Job | Study":
    """The job, if its data are as they were when it was planned."""
    job = _parsed(planned)
    planned.check_data(fingerprint_of(job) if isinstance(job, Job) else job.fingerprint())
    return job


def run(planned: PlannedJob, folder: Path, config_dir: Path | None, progress: Progress) -> Result:
    job = ready(planned)
    if not isinstance(job, Job):
        from sigcli.runs.studies import conduct

        return conduct(job, folder, progress)
    rule = load(planned.rule, config_dir) if planned.rule else None
    return solve(job, folder, rule, progress)[0]


def _parsed(planned: PlannedJob) -> "Job | Study":
    if not planned.is_study:
        return job_from(planned.config)
    from sigcli.runs.studies import study_from

    return study_from(planned.config)
