"""What each command does. Each returns whether all its jobs succeeded.

Imports that bring in torch or pandas wait until they are needed, to keep `list` and errors quick.
"""

import os
from argparse import Namespace
from pathlib import Path

from omegaconf import DictConfig

from sigcli.cli.catalogue import Catalogue
from sigcli.cli.composer import Composer, one_line, quoted
from sigcli.cli.launch import is_finished, launch
from sigcli.cli.listing import listing
from sigcli.cli.planning import plan_run
from sigcli.core.errors import MOST_LISTED, InputError
from sigcli.report import console
from sigcli.report.painter import Painter, hired
from sigcli.runs.imports import check_allowed
from sigcli.runs.plan import PLAN_FILE, Plan, PlannedJob, Sweep


def run_command(options: Namespace) -> bool:
    return _run(Composer(options.config_dir), options)


def evaluate_command(options: Namespace) -> bool:
    from sigcli.runs.config import config_of
    from sigcli.runs.fitted import load

    stored = config_of(load(options.folder, options.config_dir).job)
    composer = Composer(options.config_dir, stored)
    if any(override.key_or_group == "experiment" for override in composer.parse(options.overrides)):
        raise InputError("experiment: a stored rule keeps its own config; override single keys")
    return _run(composer, options, options.folder)


def calibrate_command(options: Namespace) -> bool:
    return _study("calibrate", options)


def estimate_command(options: Namespace) -> bool:
    return _study("estimate", options)


def list_command(options: Namespace) -> bool:
    console.output(listing(Catalogue(options.config_dir), options.name))
    return True


def resume_command(options: Namespace) -> bool:
    composer, plan = Composer(options.config_dir), Plan.load(options.folder)
    for override in options.overrides:
        if not override.lstrip("+").startswith(("hydra/launcher", "hydra.launcher.")):
            raise InputError(
                f"{override}: jobs keep their stored configs; only the launcher can be set"
            )
    config = composer.compose(options.overrides)
    pending = [job for job in plan.jobs if not is_finished(options.folder / job.folder)]
    for job in pending:
        check_allowed(options.folder / PLAN_FILE, job.config, options.config_dir)
    versions = [_checked_versions(job) for job in pending]
    sweep = Sweep.load(options.folder)
    if pending and not options.mix_versions and (changed := sweep.mixed_code(*versions)):
        raise InputError(
            f"{options.folder}: its results come from another version of {', '.join(changed)}; "
            "run it anew, or pass --mix-versions to finish it all the same"
        )
    return _summarise(execute(composer, config, options.folder, plan))


def report_command(options: Namespace) -> bool:
    from sigcli.report.folder import write_report

    sweep = Sweep.load(options.folder)
    drawn = write_report(sweep, force_plots=not sweep.plan.is_sweep)
    _summarise(sweep)
    return drawn


def apply_command(options: Namespace) -> bool:
    from sigcli.runs.fitted import load

    rule = load(options.folder, options.config_dir)
    table = rule(
        options.file, options.columns, delimiter=options.delimiter, decimal=options.decimal
    )
    channels = rule.rule.setup.channel_names
    console.frame(table, minor=channels if len(channels) > MOST_LISTED else ())
    return True


def execute(
    composer: Composer,
    config: DictConfig,
    folder: Path,
    plan: Plan,
    quiet: bool = False,
    painter: Painter | None = None,
) -> Sweep:
    """Run what is left of a stored plan, and write its report even if that is interrupted."""
    from sigcli.report.folder import write_report

    try:
        launch(composer, config, folder, plan, quiet)
    except KeyboardInterrupt:
        write_report(Sweep.load(folder))
        console.status(f"Finished jobs are kept. To go on: {console.resume_hint(folder)}")
        raise
    sweep = Sweep.load(folder)
    write_report(sweep, painter=painter)
    return sweep


def _checked_versions(planned: PlannedJob) -> dict[str, str]:
    """The versions of the code that would run a job, if its data are as they were."""
    from sigcli.runs.config import job_from
    from sigcli.runs.fitted import fingerprint_of
    from sigcli.runs.provenance import code_versions

    if planned.is_study:
        from sigcli.runs.studies import study_from

        planned.check_data((study := study_from(planned.config)).fingerprint())
        return code_versions(study)
    planned.check_data(fingerprint_of(job := job_from(planned.config)))
    return code_versions(job)


def _study(command: str, options: Namespace) -> bool:
    if "=" in str(options.file) and not options.file.exists():
        raise InputError(f"{options.file}: the file comes first: sigcli {command} FILE key=value")
    options.overrides.insert(0, f"file={quoted(str(options.file))}")
    return _run(Composer(options.config_dir, config_name=command), options)


def _run(composer: Composer, options: Namespace, rule: Path | None = None) -> bool:
    if options.shell_completion or options.cfg or options.info:
        _ask_hydra(composer, options)
        return True
    with hired(not options.multirun and "plots=false" not in options.overrides) as painter:
        run = plan_run(composer, options.overrides, options.multirun, rule)
        run.plan.save(run.folder)
        if painter and run.plan.is_sweep:
            painter.dismiss()
        return _summarise(execute(composer, run.config, run.folder, run.plan, painter=painter))


def _ask_hydra(composer: Composer, options: Namespace) -> None:
    if options.shell_completion:
        # Hydra would take the command for an override, and knows no keys of a group left out.
        if "COMP_LINE" in os.environ:
            program, _, words = os.environ["COMP_LINE"].replace(" run ", " ", 1).partition(" ")
            named = [word for word in words.split(" ")[:-1] if "=" in word and "," not in word]
            os.environ["COMP_LINE"] = " ".join(
                [program, *composer.complete(named), words.split(" ")[-1]]
            )
        with one_line():
            composer.hydra.shell_completion(composer.config_name, options.overrides)
        return
    typed = composer.compose(options.overrides).hydra.overrides
    overrides = [*typed.hydra, *typed.task]
    with one_line():
        if options.cfg:
            composer.hydra.show_cfg(
                composer.config_name, overrides, options.cfg, options.package, options.resolve
            )
        else:
            composer.hydra.show_info(options.info, composer.config_name, overrides)


def _summarise(sweep: Sweep) -> bool:
    from sigcli.report.folder import show

    show(sweep)
    return all(result.status == "ok" for result in sweep.results)
