"""From a command's overrides to a checked plan. Nothing is written until all its jobs are good."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sigcli.cli.catalogue import CHOSEN
from sigcli.cli.composer import Composer, job_config, one_line
from sigcli.cli.sweeps import Axes, axes_of, expand, experiment_sweeps, label_of, presentation
from sigcli.core.errors import InputError, Problems
from sigcli.core.numbers import number_or_text
from sigcli.runs.plan import PLAN_FILE, Plan, PlannedJob
from sigcli.runs.results import RESULT_FILE


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Plan
    composer: Composer
    config: DictConfig
    """For its `hydra` node, which has the launcher."""


def plan_run(
    composer: Composer, overrides: Sequence[str], multirun: bool, rule: Path | None = None
) -> Run:
    """Stores the plan. With `rule`, the jobs score the rule that is stored in that folder."""
    command = axes_of(composer, overrides)
    shared = composer.compose([f"{key}={command[key][0]}" for key in _shared_keys(command)])
    sweeps, shown = experiment_sweeps(composer, shared), presentation(shared)
    is_sweep = multirun or bool(sweeps) or shared.hydra.mode == RunMode.MULTIRUN
    several = [key for key, values in command.items() if len(values) > 1]
    for key in several:
        if not is_sweep or key.startswith("hydra"):
            remedy = "Hydra's own keys cannot be swept" if is_sweep else "add -m to sweep over them"
            raise InputError(f"{key}={','.join(command[key][:5])}: has several values; {remedy}")
    for name in command.get("experiment", [])[1:]:
        if sweeps or experiment_sweeps(composer, composer.compose([f"experiment={name}"])):
            raise InputError("experiment: one that is a sweep cannot be part of another sweep")
    swept = [key for sweep in sweeps for key in sweep] + several

    jobs, problems = [], Problems()
    source = str(rule.resolve()) if rule else None
    for number, setting in enumerate(expand(sweeps, command)):
        texts = [f"{key}={value}" for key, value in setting.items()]
        with problems.collected(), one_line():
            config = composer.compose(texts)
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            subfolder = str(config.hydra.sweep.subdir) if is_sweep else "."
            # Dates that are listed, or left to the payoff, take the place of the default horizon.
            dates = OmegaConf.select(config, "payoff.exercise_dates", default=0)
            gives_horizon = dates is None or OmegaConf.is_list(dates)
            if "horizon" not in setting and gives_horizon and config.horizon == 1:
                config.horizon = None
            labels = {key.lstrip("+"): label_of(setting[key]) for key in swept if key in setting}
            numbers = {key: number_or_text(label) for key, label in labels.items()}
            jobs.append(PlannedJob(subfolder, labels, numbers, texts, job_config(config), source))
    if not jobs:
        problems.check()

    # Only now is torch imported, so that a misspelt name is answered at once.
    from sigcli.runs.fitted import load
    from sigcli.runs.jobs import settled

    fitted = load(rule) if rule else None
    remote = is_sweep and shared.hydra.runtime.choices["hydra/launcher"] == "submitit_slurm"
    for number, job in enumerate(jobs):
        with problems.collected():
            job = _with_payoffs(job, composer) if composer.config_name == "book" else job
            jobs[number] = settled(job, fitted, plots=not is_sweep, runs_here=not remote)
    problems.check()
    folder = _new_folder(shared if is_sweep else config, is_sweep, jobs)
    run = Run(folder, Plan(jobs, **shown), composer, shared)
    run.plan.save(folder)
    return run


def _with_payoffs(job: PlannedJob, composer: Composer) -> PlannedJob:
    """A book's job, with the config of each payoff that its file names."""
    from sigcli.runs.studies import study_from

    book: Any = study_from(job.config)
    of_runs = Composer(composer.catalogue.config_dir)
    payoffs = {
        name: job_config(of_runs.compose([f"payoff={name}"]))["payoff"]
        for name in sorted(book.types(composer.catalogue.files["payoff"]))
    }
    return replace(job, config=job.config | {"payoffs": payoffs})


def _shared_keys(command: Axes) -> list[str]:
    """Those of the whole run. A group that is not swept joins them, to spare a composition."""
    return [
        key
        for key, values in command.items()
        if key.lstrip("+").startswith(("hydra", "experiment", "labels", "panels"))
        or (key in CHOSEN and len(values) == 1)
    ]


def _new_folder(config: DictConfig, is_sweep: bool, jobs: list[PlannedJob]) -> Path:
    key = "sweep" if is_sweep else "run"
    with one_line():
        folder = Path(str(config.hydra[key].dir)).expanduser()
    for place in (folder, *(folder / job.folder for job in jobs)):
        if any((place / name).exists() for name in (PLAN_FILE, RESULT_FILE)):
            raise InputError(
                f"hydra.{key}.dir={folder}: {'' if place == folder else f'{place} '}already holds "
                "a run; choose another folder, or finish that run with `sigcli resume`"
            )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"hydra.{key}.dir={folder}: is a file, and must be a folder")
    places = {(folder / job.folder).resolve() for job in jobs}
    if is_sweep and (len(places) < len(jobs) or folder.resolve() in places):
        raise InputError("hydra.sweep.subdir: must give each job a folder of its own")
    return folder
