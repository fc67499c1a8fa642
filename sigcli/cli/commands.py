"""What each command does. Each returns whether all its jobs succeeded.

Imports that bring in torch or pandas wait until they are needed, to keep `list` and errors quick.
"""

import os
from argparse import Namespace
from pathlib import Path

from sigcli.cli.catalogue import Catalogue
from sigcli.cli.composer import Composer, one_line, quoted
from sigcli.cli.launch import execute
from sigcli.cli.listing import listing
from sigcli.cli.planning import Run, plan_run
from sigcli.core.errors import MOST_LISTED, InputError
from sigcli.report import console
from sigcli.report.folder import show, write_report
from sigcli.report.plot_worker import plot_worker
from sigcli.runs.imports import check_allowed
from sigcli.runs.plan import PLAN_FILE, Sweep
from sigcli.runs.tensors import is_finished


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
    file, command = options.file, options.command
    if "=" in str(file) and not file.exists():
        raise InputError(f"{file}: the file comes first: sigcli {command} FILE key=value")
    options.overrides.insert(0, f"file={quoted(str(file))}")
    return _run(Composer(options.config_dir, config_name=command), options)


estimate_command = book_command = calibrate_command


def list_command(options: Namespace) -> bool:
    console.output(listing(Catalogue(options.config_dir), options.name))
    return True


def resume_command(options: Namespace) -> bool:
    from sigcli.runs.jobs import ready
    from sigcli.runs.provenance import code_versions

    composer, folder = Composer(options.config_dir), options.folder
    for override in options.overrides:
        if not override.lstrip("+").startswith(("hydra/launcher", "hydra.launcher.")):
            raise InputError(
                f"{override}: jobs keep their stored configs; only the launcher can be set"
            )
    config, sweep = composer.compose(options.overrides), Sweep.load(folder)
    pending = [job for job in sweep.plan.jobs if not is_finished(folder / job.folder)]
    for job in pending:
        check_allowed(folder / PLAN_FILE, job.config, options.config_dir)
    changed = sweep.mixed_code(*(code_versions(ready(job)) for job in pending))
    if pending and changed and not options.mix_versions:
        raise InputError(
            f"{folder}: its results come from another version of {', '.join(changed)}; "
            "run it anew, or pass --mix-versions to finish it all the same"
        )
    return _summarise(execute(Run(folder, sweep.plan, composer, config)))


def report_command(options: Namespace) -> bool:
    sweep = Sweep.load(options.folder)
    drawn = write_report(sweep, force_plots=not sweep.plan.is_sweep)
    show(sweep)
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


def _run(composer: Composer, options: Namespace, rule: Path | None = None) -> bool:
    if options.shell_completion or options.cfg or options.info:
        with one_line():
            _ask_hydra(composer, options)
        return True
    with plot_worker(not options.multirun and "plots=false" not in options.overrides) as worker:
        run = plan_run(composer, options.overrides, options.multirun, rule)
        if worker and run.plan.is_sweep:
            worker.stop()
        return _summarise(execute(run, plots=worker))


def _ask_hydra(composer: Composer, options: Namespace) -> None:
    hydra, name = composer.hydra, composer.config_name
    if options.shell_completion:
        # Hydra would take the command for an override, and knows no keys of a group left out.
        if "COMP_LINE" in os.environ:
            program, _, words = os.environ["COMP_LINE"].replace(" run ", " ", 1).partition(" ")
            *earlier, last = words.split(" ")
            named = [word for word in earlier if "=" in word and "," not in word]
            os.environ["COMP_LINE"] = " ".join([program, *composer.complete(named), last])
        hydra.shell_completion(name, options.overrides)
        return
    accepted = composer.compose(options.overrides).hydra.overrides
    overrides = [*accepted.hydra, *accepted.task]
    if options.cfg:
        hydra.show_cfg(name, overrides, options.cfg, options.package, options.resolve)
    else:
        hydra.show_info(options.info, name, overrides)


def _summarise(sweep: Sweep) -> bool:
    show(sweep)
    return all(result.status == "ok" for result in sweep.results)
