"""`sigcli run` as a function."""

from pathlib import Path

from sigcli.cli.commands import execute
from sigcli.cli.composer import Composer
from sigcli.cli.planning import plan_run
from sigcli.runs.plan import Sweep
from sigcli.runs.results import Result


def run(
    *overrides: str, config_dir: str | Path | None = None, quiet: bool = True
) -> Result | Sweep:
    """Run a job or, with "-m" or an experiment that is one, a sweep, just as the command does.

    Bad input raises `InputError`. A single job that fails raises `RuntimeError`; the failed jobs of
    a sweep are among its results.
    """
    composer = Composer(None if config_dir is None else Path(config_dir))
    settings = [text for text in overrides if text not in ("-m", "--multirun")]
    planned = plan_run(composer, settings, multirun=len(settings) < len(overrides))
    planned.plan.save(planned.folder)
    sweep = execute(composer, planned.config, planned.folder, planned.plan, quiet)
    if sweep.plan.is_sweep:
        return sweep
    if sweep[0].status != "ok":
        raise RuntimeError(f"{sweep[0].error} (see {planned.folder})")
    return sweep[0]
