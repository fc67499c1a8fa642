"""A run folder's report: which tables and plots it gets, and its summary on the console.

pandas and matplotlib are slow to import, and a single run without plots needs neither.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from sigcli.report import console
from sigcli.report.pooling import Cell, cells_of
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Sweep

if TYPE_CHECKING:
    from sigcli.report.formats import Table


def write_report(sweep: Sweep, force_plots: bool = False) -> None:
    if sweep.plan.is_sweep:
        _write_sweep(sweep)
    for job, result in zip(sweep.plan.jobs, sweep.results, strict=True):
        if result.status == "ok" and (force_plots or job.config["plots"]):
            from sigcli.report.job_plots import draw_job

            draw_job(sweep.folder / job.folder, result)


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


def _write_sweep(sweep: Sweep) -> None:
    from sigcli.report.formats import csv_text
    from sigcli.report.paper_table import COLUMNS, paper_frame
    from sigcli.report.sweep_plots import draw_distances, draw_sweep

    folder, cells = sweep.folder, cells_of(sweep)
    table = _table(sweep, cells)
    write_atomically(folder / "results.csv", csv_text(sweep.to_frame()))
    write_atomically(folder / "table.md", table.markdown())
    write_atomically(folder / "table.tex", table.latex())
    if _like_the_paper(sweep, cells):
        frame = paper_frame(cells)
        write_atomically(folder / "table.csv", csv_text(frame[COLUMNS]))
        if frame.optimum.notna().any():
            return draw_distances(folder / "distance", frame)
    if any(cell.seeds for cell in cells):
        draw_sweep(folder / "sweep", cells)
    return None


def _like_the_paper(sweep: Sweep, cells: list[Cell]) -> bool:
    from sigcli.report.paper_table import has_paper_layout

    return sweep.plan.layout == "paper" and has_paper_layout(cells)


def _table(sweep: Sweep, cells: list[Cell]) -> "Table":
    from sigcli.report.paper_table import paper_table
    from sigcli.report.sweep_table import sweep_table

    table = paper_table(cells) if _like_the_paper(sweep, cells) else sweep_table(cells)
    if mixed := sweep.mixed_code():
        warning = f"These results mix code versions of {', '.join(mixed)}; see results.csv."
        return replace(table, caption=f"{table.caption} {warning}")
    return table
