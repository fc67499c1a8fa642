"""From a command's overrides to a checked plan. Nothing is written until all its jobs are good."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sigcli.cli.composer import CONFIG_NAME, Composer, job_config, one_line
from sigcli.cli.presentation import presentation
from sigcli.cli.sweeps import axes_of, expand, experiment_sweeps, label_of
from sigcli.core.errors import InputError
from sigcli.core.numbers import number_or_text
from sigcli.runs.plan import PLAN_FILE, Plan, PlannedJob
from sigcli.runs.results import RESULT_FILE


@dataclass(frozen=True)
class PlannedRun:
    folder: Path
    plan: Plan
    config: DictConfig
    """For its `hydra` node, which has the launcher."""


def plan_run(
    composer: Composer, overrides: Sequence[str], multirun: bool, rule: Path | None = None
) -> PlannedRun:
    """With `rule`, the jobs score the rule that is stored in that folder."""
    command = axes_of(composer, overrides)
    whole = ("hydra", "experiment", "labels", "panels")
    of_the_run = [key for key in command if key.lstrip("+").startswith(whole)]
    shared = [f"{key}={command[key][0]}" for key in of_the_run]
    master = composer.compose(shared)
    sweeps, shown = experiment_sweeps(composer, master), presentation(master)
    is_sweep = multirun or bool(sweeps) or master.hydra.mode == RunMode.MULTIRUN
    for key, values in command.items():
        if len(values) > 1 and (not is_sweep or key.startswith("hydra")):
            remedy = "Hydra's own keys cannot be swept" if is_sweep else "add -m to sweep over them"
            raise InputError(f"{key}={','.join(values[:5])}: has several values; {remedy}")
    for name in command.get("experiment", [])[1:]:
        if sweeps or experiment_sweeps(composer, composer.compose([f"experiment={name}"])):
            raise InputError("experiment: one that is a sweep cannot be part of another sweep")
    swept = [key for sweep in sweeps for key in sweep]
    swept += [key for key, values in command.items() if len(values) > 1]

    jobs: list[PlannedJob] = []
    problems: list[str] = []
    for number, setting in enumerate(expand(sweeps, command)):
        texts = [f"{key}={value}" for key, value in setting.items()]
        try:
            config = deepcopy(master) if texts == shared else composer.compose(texts)
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            with one_line():
                subfolder = str(config.hydra.sweep.subdir) if is_sweep else "."
            if "horizon" not in setting and _lists_its_dates(config):
                config.horizon = None
            labels = {key.lstrip("+"): label_of(setting[key]) for key in swept if key in setting}
            numbers = {key: number_or_text(label) for key, label in labels.items()}
            jobs.append(PlannedJob(subfolder, labels, numbers, texts, job_config(config)))
        except InputError as error:
            problems += error.problems
    if not jobs:
        raise InputError(*problems)
    # Only now is torch imported, so that a misspelt name is answered at once.
    if composer.config_name == CONFIG_NAME:
        jobs = _settle(jobs, problems, master, is_sweep, rule)
    else:
        jobs = _settle_studies(jobs, problems, is_sweep)
    folder = _new_folder(master, is_sweep, jobs)
    return PlannedRun(folder, Plan(jobs, **shown), master)


def _lists_its_dates(config: DictConfig) -> bool:
    """Whether a list of exercise dates can take the place of the default horizon."""
    with one_line():
        dates = OmegaConf.select(config, "payoff.exercise_dates")
        return bool(OmegaConf.is_list(dates) and config.horizon == 1)


def _settle(
    jobs: list[PlannedJob],
    problems: list[str],
    master: DictConfig,
    is_sweep: bool,
    rule: Path | None,
) -> list[PlannedJob]:
    """The jobs with every default filled in."""
    from sigcli.runs.config import config_of, job_from
    from sigcli.runs.fitted import fingerprint_of, load
    from sigcli.runs.runner import settle

    fitted = load(rule) if rule else None
    remote = is_sweep and master.hydra.runtime.choices["hydra/launcher"] == "submitit_slurm"
    settled = []
    for planned in jobs:
        try:
            job = job_from(planned.config).with_defaults(plots=not is_sweep)
            if not remote:
                job.hardware.check_available()
            with job.hardware.activate():
                job, setup = settle(fitted.adapt(job) if fitted else job)
                if fitted:
                    fitted.check_serves(job, setup)
            settled.append((job, fingerprint_of(job)))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    source = str(rule.resolve()) if rule else None
    return [
        replace(planned, config=config_of(job), rule=source, data=data)
        for planned, (job, data) in zip(jobs, settled, strict=True)
    ]


def _settle_studies(
    jobs: list[PlannedJob], problems: list[str], is_sweep: bool
) -> list[PlannedJob]:
    from sigcli.runs.studies import study_config, study_from

    settled = []
    for planned in jobs:
        try:
            study = study_from(planned.config).with_defaults(plots=not is_sweep)
            with study.hardware.activate():
                study.check()
            settled.append(replace(planned, config=study_config(study), data=study.fingerprint()))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return settled


def _new_folder(master: DictConfig, is_sweep: bool, jobs: list[PlannedJob]) -> Path:
    key = "sweep" if is_sweep else "run"
    with one_line():
        folder = Path(str(master.hydra[key].dir)).expanduser()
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
