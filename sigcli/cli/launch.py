"""Runs the jobs of a plan, here or through one of Hydra's launchers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from sigcli.cli.catalogue import Catalogue
from sigcli.cli.composer import Composer, literal
from sigcli.core.errors import InputError, NumericalError
from sigcli.report import console
from sigcli.report.progress import ProgressDisplay
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Plan, PlannedJob
from sigcli.runs.results import RESULT_FILE, Result
from sigcli.runs.tensors import holds_arrays

LOG_FILE = "run.log"
QUEUES = {"submitit_slurm": "slurm", "submitit_local": "local"}

log = logging.getLogger("sigcli")


def is_finished(folder: Path) -> bool:
    result = Result.load(folder)
    return result.status == "ok" and holds_arrays(folder, with_rule="command" not in result.config)


def launch(composer: Composer, config: DictConfig, folder: Path, plan: Plan, quiet: bool) -> None:
    """Run each job that has no good result. A job records its own failure."""
    pending = [n for n, job in enumerate(plan.jobs) if not is_finished(folder / job.folder)]
    worker = _Worker(folder.resolve(), composer.catalogue.config_dir, quiet)
    if not plan.is_sweep or config.hydra.runtime.choices["hydra/launcher"] == "basic":
        for number in pending:
            worker.run(plan, number)
    elif pending:
        _hand_over(composer, config, worker, pending, plan)


def _hand_over(
    composer: Composer, config: DictConfig, worker: "_Worker", pending: list[int], plan: Plan
) -> None:
    """Workers read their jobs from the stored plan, so a launcher passes on only a number."""
    config.hydra.sweep.dir = literal(str(worker.folder))
    name = config.hydra.runtime.choices["hydra/launcher"]
    if not worker.quiet:
        console.status(f"{len(pending)} jobs go to {name}; their results arrive in {worker.folder}")
    try:
        if name in QUEUES:
            _through_submitit(QUEUES[name], config, worker, pending, plan)
        else:
            _through_hydra(composer, config, worker, pending, plan)
    except Exception as error:
        # A dead worker must not cost the tables of the jobs that did finish.
        console.errors([f"hydra/launcher={name}: {type(error).__name__}: {error}"])


def _through_submitit(
    cluster: str, config: DictConfig, worker: "_Worker", pending: list[int], plan: Plan
) -> None:
    from sigcli.cli.queues import run_queued
    from sigcli.core.hardware import Hardware

    settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    jobs = {number: Hardware(**plan.jobs[number].config["hardware"]) for number in pending}
    folders = {number: worker.folder / plan.jobs[number].folder for number in pending}

    def has_failed(number: int) -> bool:
        return Result.load(folders[number]).status == "failed"

    def has_result(number: int) -> bool:
        return has_failed(number) or is_finished(folders[number])

    # An earlier failure would be taken for the outcome of this attempt.
    for number in filter(has_failed, pending):
        (folders[number] / RESULT_FILE).unlink(missing_ok=True)
    for number, job in run_queued(cluster, settings, worker.run_apart, has_result, jobs):
        result = Result.load(folders[number])
        if result.status == "not run":
            cause = f"ended without a result, perhaps out of memory or time; see {job.paths.stderr}"
            console.errors([f"{_title(plan, number)}: {cause}"])
        elif not worker.quiet:
            console.job_done(_title(plan, number), result)


def _through_hydra(
    composer: Composer, config: DictConfig, worker: "_Worker", pending: list[int], plan: Plan
) -> None:
    on_gpu = any(job.config["hardware"]["device"] == "cuda" for job in plan.jobs)
    if on_gpu and config.hydra.launcher.get("n_jobs") == -1:
        # joblib would start a job on each core, and each would take half of the same GPU's memory.
        config.hydra.launcher.n_jobs = 1
    # Hydra makes a folder for each job. The jobs have their own, so point it at one that exists.
    config.hydra.overrides.hydra = [
        "hydra.sweep.dir=.",
        "hydra.sweep.subdir=.",
        "hydra.output_subdir=null",
    ]
    context = HydraContext(composer.hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, worker, config)
    for outcome in launcher.launch([[f"+number={n}"] for n in pending], initial_job_idx=0):
        _ = outcome.return_value


def _title(plan: Plan, number: int) -> str:
    return f"[{number + 1}/{len(plan.jobs)}] {plan.jobs[number].title}" if plan.is_sweep else ""


@dataclass(frozen=True)
class _Worker:
    folder: Path
    config_dir: Path | None
    quiet: bool

    def __call__(self, config: DictConfig) -> None:
        self.run_apart(config.number)

    def run_apart(self, number: int) -> None:
        """In a launcher's process."""
        Catalogue(self.config_dir)
        self.run(Plan.load(self.folder), number, shares_terminal=True)

    def run(self, plan: Plan, number: int, shares_terminal: bool = False) -> None:
        planned = plan.jobs[number]
        folder = self.folder / planned.folder
        title = _title(plan, number)
        folder.mkdir(parents=True, exist_ok=True)
        # Another resume, or a worker that outlived its parent, may be on this job right now.
        with FileLock(folder / ".lock"):
            if is_finished(folder):
                return
            with (
                _logging_to(folder / LOG_FILE),
                ProgressDisplay(title, self.quiet, shares_terminal) as progress,
            ):
                result = _attempt(planned, folder, self.config_dir, progress)
        if plan.is_sweep and not self.quiet:
            console.job_done(title, result)


def _attempt(
    planned: PlannedJob, folder: Path, config_dir: Path | None, progress: ProgressDisplay
) -> Result:
    from sigcli.runs.config import job_from
    from sigcli.runs.fitted import fingerprint_of, load
    from sigcli.runs.runner import solve

    try:
        for name, content in (("config", planned.config), ("overrides", planned.overrides)):
            write_atomically(
                folder / ".hydra" / f"{name}.yaml",
                yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
            )
        log.info("started: %s", " ".join(planned.overrides) or "the defaults")
        if planned.is_study:
            from sigcli.runs.studies import conduct, study_from

            planned.check_data((study := study_from(planned.config)).fingerprint())
            result = conduct(study, folder, progress)
        else:
            rule = load(planned.rule, config_dir) if planned.rule else None
            job = job_from(planned.config)
            planned.check_data(fingerprint_of(job))
            result, _ = solve(job, folder, rule, progress)
        log.info("finished:\n%s", result)
    except Exception as error:
        log.exception("failed")
        expected = isinstance(error, InputError | NumericalError)
        cause = str(error) if expected else f"{type(error).__name__}: {error}"
        result = Result("failed", " ".join(cause.split()), config=planned.config)
        result.save(folder)
    return replace(result, folder=folder)


@contextmanager
def _logging_to(file: Path) -> Iterator[None]:
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
