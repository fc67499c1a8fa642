"""A sweep's tables and figure, in the paper's layout or in the general one."""

from dataclasses import replace

from sigcli.report.formats import TextTable, csv_text
from sigcli.report.labels import Labels
from sigcli.report.paper_table import COLUMNS, has_paper_layout, paper_frame, paper_table
from sigcli.report.pooling import cells_of, swept_keys
from sigcli.report.sweep_table import sweep_table
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Sweep


class SweepReport:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.cells = sweep, cells_of(sweep)
        self.labels = Labels(sweep.plan.labels, swept_keys(self.cells))
        self.paper = paper_frame(self.cells) if has_paper_layout(sweep.plan, self.cells) else None

    def table(self) -> TextTable:
        if self.paper is None:
            table = sweep_table(self.cells, self.labels, self.sweep.plan.panels)
        else:
            table = paper_table(self.paper, self.cells, self.labels)
        if mixed := self.sweep.mixed_code():
            warning = f"These results mix code versions of {', '.join(mixed)}; see results.csv."
            return replace(table, caption=f"{table.caption} {warning}")
        return table

    def write_tables(self) -> None:
        folder, table = self.sweep.folder, self.table()
        write_atomically(folder / "results.csv", csv_text(self.sweep.to_frame()))
        write_atomically(folder / "table.md", table.markdown())
        write_atomically(folder / "table.tex", table.latex())
        if self.paper is not None:
            write_atomically(folder / "table.csv", csv_text(self.paper[COLUMNS]))

    def draw(self) -> None:
        from sigcli.report.sweep_plots import draw_distances, draw_sweep

        folder = self.sweep.folder
        if self.paper is not None and self.paper.optimum.notna().any():
            draw_distances(folder / "distance", self.paper, self.labels)
        elif finished := [cell for cell in self.cells if cell.seeds]:
            draw_sweep(folder / "sweep", finished, self.labels, self.sweep.plan.panels)
