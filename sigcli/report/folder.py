"""A run folder's report: which tables and plots it gets, and its summary on the console.

pandas and matplotlib are slow to import, and a single run without plots needs neither.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sigcli.core.errors import cause_of
from sigcli.report import console
from sigcli.report.plot_worker import PlotWorker
from sigcli.runs.plan import Sweep
from sigcli.runs.results import Result


def write_report(sweep: Sweep, force_plots: bool = False, worker: PlotWorker | None = None) -> bool:
    """Whether every figure could be drawn. One that cannot is reported, and costs nothing else."""
    drawn = []
    if sweep.plan.is_sweep:
        from sigcli.report.sweep import SweepReport

        report, worker = SweepReport(sweep), None
        report.write_tables()
        drawn.append(_attempt(sweep.folder, report.draw))
    for job, result in zip(sweep.plan.jobs, sweep.results, strict=True):
        if result.status == "ok" and (force_plots or job.config["plots"]):
            folder = sweep.folder / job.folder
            if worker is None or not worker.draw(folder, result):
                drawn.append(_attempt(folder, partial(_draw_job, folder, result)))
    return all(drawn)


def show(sweep: Sweep) -> None:
    if sweep.plan.is_sweep:
        from sigcli.report.sweep import SweepReport

        console.output(SweepReport(sweep).table().text() + "\n")
    elif sweep[0].status == "ok":
        console.output(repr(sweep[0]))
    console.output(f"{'folder':<12}{sweep.folder}")
    console.errors(
        f"job {job.folder} ({job.title}): {result.error}" if sweep.plan.is_sweep else result.error
        for job, result in zip(sweep.plan.jobs, sweep.results, strict=True)
        if result.error
    )
    if waiting := sum(result.status == "not run" for result in sweep.results):
        console.status(
            f"{waiting} of {len(sweep)} jobs have no result: {console.resume_hint(sweep.folder)}"
        )


def _draw_job(folder: Path, result: Result) -> None:
    from sigcli.report.job_plots import draw_job

    draw_job(folder, result)


def _attempt(folder: Path, draw: Callable[[], None]) -> bool:
    try:
        _import_matplotlib()
        draw()
    except Exception as error:
        cause = cause_of(error)
        console.warning(f"{folder}: a figure could not be drawn ({cause}); the results are whole")
        return False
    return True


def _import_matplotlib() -> None:
    """Its import fails if MPLBACKEND names a back end that only the caller's notebook has."""
    if "matplotlib" in sys.modules or not (backend := os.environ.pop("MPLBACKEND", None)):
        return
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    # Our figures use no back end, but the caller's own may.
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend
