"""Runs the jobs of a plan, here or through one of Hydra's launchers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from sigcli.cli.composer import literal
from sigcli.cli.planning import Run
from sigcli.core.errors import cause_of
from sigcli.report import console
from sigcli.report.folder import write_report
from sigcli.report.plot_worker import PlotWorker
from sigcli.report.progress import ProgressDisplay, log
from sigcli.runs.files import write_atomically
from sigcli.runs.imports import make_importable
from sigcli.runs.plan import Plan, PlannedJob, Sweep
from sigcli.runs.results import RESULT_FILE, Result
from sigcli.runs.tensors import is_finished

LOG_FILE = "run.log"
QUEUES = {"submitit_slurm": "slurm", "submitit_local": "local"}


def execute(run: Run, quiet: bool = False, plots: PlotWorker | None = None) -> Sweep:
    """Run each job that has no good result, and write the report even if that is interrupted."""
    pending = [n for n, job in enumerate(run.plan.jobs) if not is_finished(run.folder / job.folder)]
    worker = _Worker(run.folder.resolve(), run.composer.catalogue.config_dir, quiet)
    launcher = run.config.hydra.runtime.choices["hydra/launcher"]
    try:
        if not run.plan.is_sweep or launcher == "basic":
            for number in pending:
                worker.run(run.plan, number)
        elif pending:
            _hand_over(launcher, run, worker, pending)
    except KeyboardInterrupt:
        write_report(Sweep.load(run.folder))
        console.status(f"Finished jobs are kept. To go on: {console.resume_hint(run.folder)}")
        raise
    sweep = Sweep.load(run.folder)
    write_report(sweep, worker=plots)
    return sweep


def _hand_over(launcher: str, run: Run, worker: "_Worker", pending: list[int]) -> None:
    """Workers read their jobs from the stored plan, so a launcher passes on only a number."""
    run.config.hydra.sweep.dir = literal(str(worker.folder))
    if not worker.quiet:
        console.status(
            f"{len(pending)} jobs go to {launcher}; their results arrive in {worker.folder}"
        )
    try:
        if launcher in QUEUES:
            _through_submitit(QUEUES[launcher], run, worker, pending)
        else:
            _through_hydra(run, worker, pending)
    except Exception as error:
        # A dead worker must not cost the tables of the jobs that did finish.
        console.errors([f"hydra/launcher={launcher}: {cause_of(error)}"])


def _through_submitit(cluster: str, run: Run, worker: "_Worker", pending: list[int]) -> None:
    from sigcli.cli.queues import run_queued
    from sigcli.core.hardware import Hardware

    settings: Any = OmegaConf.to_container(run.config.hydra.launcher, resolve=True)
    jobs = {number: Hardware(**run.plan.jobs[number].config["hardware"]) for number in pending}
    folders = {number: worker.folder / run.plan.jobs[number].folder for number in pending}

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
            console.errors([f"{_title(run.plan, number)}: {cause}"])
        elif not worker.quiet:
            console.job_done(_title(run.plan, number), result)


def _through_hydra(run: Run, worker: "_Worker", pending: list[int]) -> None:
    config = run.config
    on_gpu = any(job.config["hardware"]["device"] == "cuda" for job in run.plan.jobs)
    if on_gpu and config.hydra.launcher.get("n_jobs") == -1:
        # joblib would start a job on each core, and each would take half of the same GPU's memory.
        config.hydra.launcher.n_jobs = 1
    # Hydra makes a folder for each job. The jobs have their own, so point it at one that exists.
    no_folders = "sweep.dir=.", "sweep.subdir=.", "output_subdir=null"
    config.hydra.overrides.hydra = [f"hydra.{override}" for override in no_folders]
    context = HydraContext(run.composer.hydra.config_loader, Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(context, worker, config)
    for outcome in launcher.launch([[f"+number={n}"] for n in pending], initial_job_idx=0):
        # Reading this raises the error of a worker that had one.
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
        """In a launcher's process, which shares the terminal and so shows no progress."""
        make_importable(self.config_dir)
        self.run(Plan.load(self.folder), number, shows_progress=False)

    def run(self, plan: Plan, number: int, shows_progress: bool = True) -> None:
        folder, title = self.folder / plan.jobs[number].folder, _title(plan, number)
        folder.mkdir(parents=True, exist_ok=True)
        # Another resume, or a worker that outlived its parent, may be on this job right now.
        with FileLock(folder / ".lock"):
            if is_finished(folder):
                return
            display = ProgressDisplay(title, shown=shows_progress and not self.quiet)
            with _logging_to(folder / LOG_FILE), display as progress:
                result = self._attempt(plan.jobs[number], folder, progress)
        if plan.is_sweep and not self.quiet:
            console.job_done(title, result)

    def _attempt(self, planned: PlannedJob, folder: Path, progress: ProgressDisplay) -> Result:
        """A job records its own failure."""
        from sigcli.runs import jobs

        try:
            _write_yaml(folder / ".hydra/overrides.yaml", planned.overrides)
            _write_yaml(folder / ".hydra/config.yaml", planned.config)
            log.info("started: %s", " ".join(planned.overrides) or "the defaults")
            result = jobs.run(planned, folder, self.config_dir, progress)
        except Exception as error:
            log.exception("failed")
            result = Result("failed", cause_of(error), config=planned.config)
            result.save(folder)
            return result
        # Some defaults are settled only as the job runs.
        if result.config != planned.config:
            _write_yaml(folder / ".hydra/config.yaml", result.config)
        log.info("finished:\n%s", result)
        return result


def _write_yaml(file: Path, content: object) -> None:
    write_atomically(file, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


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
