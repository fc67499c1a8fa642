"""Runs the jobs of a plan, here or through one of Hydra's launchers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from filelock import FileLock
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from sigcli.cli.catalogue import Catalogue
from sigcli.cli.composer import Composer
from sigcli.core.errors import InputError, NumericalError
from sigcli.report import console
from sigcli.report.progress import ProgressDisplay
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Plan, PlannedJob
from sigcli.runs.results import Result
from sigcli.runs.tensors import holds_rule

LOG_FILE = "run.log"

log = logging.getLogger("sigcli")


def is_finished(folder: Path) -> bool:
    return Result.load(folder).status == "ok" and holds_rule(folder)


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
    """Workers read their jobs from the stored plan, so Hydra passes on only a number."""
    config.hydra.sweep.dir = str(worker.folder)
    # Hydra makes a folder for each job. The jobs have their own, so point it at one that exists.
    config.hydra.overrides.hydra = [
        "hydra.sweep.dir=.",
        "hydra.sweep.subdir=.",
        "hydra.output_subdir=null",
    ]
    on_gpu = any(job.config["hardware"]["device"] == "cuda" for job in plan.jobs)
    settings = config.hydra.launcher
    if on_gpu and settings.get("gpus_per_node", 0) is None and not settings.get("gres"):
        settings.gpus_per_node = 1
    context = HydraContext(composer.hydra.config_loader, Callbacks(config))
    name = config.hydra.runtime.choices["hydra/launcher"]
    if not worker.quiet:
        console.status(f"{len(pending)} jobs go to {name}; their results arrive in {worker.folder}")
    try:
        launcher = Plugins.instance().instantiate_launcher(context, worker, config)
        for outcome in launcher.launch([[f"+number={n}"] for n in pending], initial_job_idx=0):
            _ = outcome.return_value
    except Exception as error:
        # A dead worker must not cost the tables of the jobs that did finish.
        console.errors([f"hydra/launcher={name}: {type(error).__name__}: {error}"])


@dataclass(frozen=True)
class _Worker:
    folder: Path
    config_dir: Path | None
    quiet: bool

    def __call__(self, config: DictConfig) -> None:
        """In a launcher's process."""
        Catalogue(self.config_dir)
        self.run(Plan.load(self.folder), config.number, shares_terminal=True)

    def run(self, plan: Plan, number: int, shares_terminal: bool = False) -> None:
        planned = plan.jobs[number]
        folder = self.folder / planned.folder
        title = f"[{number + 1}/{len(plan.jobs)}] {planned.title}" if plan.is_sweep else ""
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
    from sigcli.runs.fitted import load
    from sigcli.runs.runner import solve

    try:
        for name, content in (("config", planned.config), ("overrides", planned.overrides)):
            write_atomically(
                folder / ".hydra" / f"{name}.yaml",
                yaml.safe_dump(content, sort_keys=False, allow_unicode=True),
            )
        log.info("started: %s", " ".join(planned.overrides) or "the defaults")
        rule = load(planned.rule, config_dir) if planned.rule else None
        result, _ = solve(job_from(planned.config), folder, rule, progress)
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
