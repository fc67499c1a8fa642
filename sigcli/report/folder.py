"""A run folder's report: which tables and plots it gets, and its summary on the console.

pandas and matplotlib are slow to import, and a single run without plots needs neither.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sigcli.core.errors import InputError
from sigcli.report import console
from sigcli.report.labels import Labels
from sigcli.report.painter import Painter
from sigcli.report.pooling import Cell, cells_of, swept_keys
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Sweep
from sigcli.runs.results import Result

if TYPE_CHECKING:
    from sigcli.report.formats import Table


def write_report(sweep: Sweep, force_plots: bool = False, painter: Painter | None = None) -> bool:
    """Whether every figure could be drawn. One that cannot is reported, and costs nothing else."""
    drawings: list[tuple[Path, Callable[[], None]]] = []
    if sweep.plan.is_sweep:
        cells = cells_of(sweep)
        _write_tables(sweep, cells)
        if any(cell.seeds for cell in cells):
            drawings.append((sweep.folder, partial(_draw_sweep, sweep, cells)))
    for job, result in zip(sweep.plan.jobs, sweep.results, strict=True):
        if result.status == "ok" and (force_plots or job.config["plots"]):
            folder = sweep.folder / job.folder
            if sweep.plan.is_sweep or not (painter and painter.draw(folder, result)):
                drawings.append((folder, partial(_draw_job, folder, result)))
    drawn = [_attempt(folder, draw) for folder, draw in drawings]
    return all(drawn)


def show(sweep: Sweep) -> None:
    if sweep.plan.is_sweep:
        console.output(_table(sweep, cells_of(sweep)).text() + "\n")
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


def _write_tables(sweep: Sweep, cells: list[Cell]) -> None:
    from sigcli.report.formats import csv_text
    from sigcli.report.paper_table import COLUMNS, has_paper_layout, paper_frame

    table = _table(sweep, cells)
    write_atomically(sweep.folder / "results.csv", csv_text(sweep.to_frame()))
    write_atomically(sweep.folder / "table.md", table.markdown())
    write_atomically(sweep.folder / "table.tex", table.latex())
    if has_paper_layout(sweep.plan, cells):
        write_atomically(sweep.folder / "table.csv", csv_text(paper_frame(cells)[COLUMNS]))


def _table(sweep: Sweep, cells: list[Cell]) -> "Table":
    from sigcli.report.paper_table import has_paper_layout, paper_table
    from sigcli.report.sweep_table import sweep_table

    labels = Labels(sweep.plan.labels, swept_keys(cells))
    if has_paper_layout(sweep.plan, cells):
        table = paper_table(cells, labels)
    else:
        table = sweep_table(cells, labels, sweep.plan.panels)
    if mixed := sweep.mixed_code():
        warning = f"These results mix code versions of {', '.join(mixed)}; see results.csv."
        return replace(table, caption=f"{table.caption} {warning}")
    return table


def _draw_sweep(sweep: Sweep, cells: list[Cell]) -> None:
    from sigcli.report.paper_plot import draw_distances
    from sigcli.report.paper_table import has_paper_layout, paper_frame
    from sigcli.report.sweep_plots import draw_sweep

    labels = Labels(sweep.plan.labels, swept_keys(cells))
    if has_paper_layout(sweep.plan, cells) and (frame := paper_frame(cells)).optimum.notna().any():
        draw_distances(sweep.folder / "distance", frame, labels)
    else:
        draw_sweep(sweep.folder / "sweep", cells, labels, sweep.plan.panels)


def _draw_job(folder: Path, result: Result) -> None:
    from sigcli.report.job_plots import draw_job

    draw_job(folder, result)


def _attempt(folder: Path, draw: Callable[[], None]) -> bool:
    try:
        _import_matplotlib()
        draw()
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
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
