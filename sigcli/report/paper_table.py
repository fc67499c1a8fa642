"""Control sweeps in the paper's layout: a block a method, a row a depth, a column a Hurst index."""

import math
from collections.abc import Iterator

import pandas as pd

from sigcli.report.captions import shared_statement
from sigcli.report.formats import TextTable
from sigcli.report.labels import Labels, sentence
from sigcli.report.pooling import Cell
from sigcli.runs.plan import Plan

AXES = {"solver", "solver.time_varying", "model.hurst", "signature.depth", "signature.fading"}
COLUMNS = ["method", "depth", "hurst", "value", "stderr", "paper", "optimum"]


def has_paper_layout(plan: Plan, cells: list[Cell]) -> bool:
    """Not if the user sweeps a further key, which would put several values in a cell."""
    on_axes = all(
        {"solver", "model.hurst", "signature.depth"} <= set(c.job.values) <= AXES for c in cells
    )
    return (
        plan.layout == "paper"
        and on_axes
        and len({c.job.labels.get("signature.fading") for c in cells} - {None, "false"}) < 2
        and any(c.seeds for c in cells)
        and all(len(c.result.main_estimates()) < 2 for c in cells)
    )


def paper_frame(cells: list[Cell]) -> pd.DataFrame:
    """`table.csv`, with the columns `label` (H as typed), `quantity` and `unit` beside its own."""
    rows = []
    for cell in (cell for cell in cells if cell.seeds):
        values, result = cell.job.values, cell.result
        row = {
            "method": result.method,
            "depth": values["signature.depth"],
            "hurst": float(values["model.hurst"]),
            "label": cell.job.labels["model.hurst"],
            "paper": result.published.get("value"),
        }
        for name, estimate in result.main_estimates().items():
            row |= {"value": estimate.value, "stderr": estimate.stderr}
            row |= {"optimum": result.references.get(name)}
            row |= {"quantity": result.quantities[name].label, "unit": result.quantities[name].unit}
        rows.append(row)
    return pd.DataFrame(rows).astype({"paper": float, "optimum": float})


def paper_table(frame: pd.DataFrame, cells: list[Cell], labels: Labels) -> TextTable:
    digits = 3 if frame.unit[0] else 4
    hursts = dict(sorted(zip(frame.hurst, frame.label, strict=True)))

    def entry(value: float, paper: float = float("nan")) -> str:
        ours = "n/a" if pd.isna(value) else f"{value:z.{digits}f}"
        return ours if pd.isna(paper) else f"{ours} ({paper:.{digits - 1}f})"

    optima = frame.groupby("hurst").optimum.first()
    blocks = [[["optimum", "", *map(entry, optima)]]] if optima.notna().any() else []
    for method, block in frame.groupby("method", sort=False):
        blocks.append([])
        for depth, row in block.groupby("depth"):
            entries = dict(zip(row.hurst, map(entry, row.value, row.paper), strict=True))
            name = "" if blocks[-1] else labels.value("method", method)
            blocks[-1].append([name, str(depth), *(entries.get(hurst, "n/a") for hurst in hursts)])
    brackets = ", with the published value in brackets" if frame.paper.notna().any() else ""
    counts = sorted({cell.result.config["steps"] for cell in cells if cell.seeds})
    steps = " or ".join(map(str, counts))
    error = math.ceil(frame.stderr.max() * 1e5) / 1e5
    caption = [
        shared_statement(cells, labels).get("problem", ""),
        sentence(f"{frame.unit[0] or frame.quantity[0]} on {steps} steps{brackets}"),
        f"Standard errors are at most {error:.5f}.",
    ]
    header = ["method", labels.key("signature.depth")]
    header += [labels.setting("model.hurst", text) for text in hursts.values()]
    return TextTable(" ".join(caption), header, blocks, 2, _notes(cells, labels))


def _notes(cells: list[Cell], labels: Labels) -> list[str]:
    """Each note once, after the cells that have it."""
    columns: dict[str, list[Cell]] = {}
    for cell in cells:
        hurst = labels.setting("model.hurst", cell.job.labels["model.hurst"])
        columns.setdefault(hurst, []).append(cell)

    def place(cell: Cell) -> str:
        depth = labels.setting("signature.depth", cell.job.labels["signature.depth"])
        return f"{labels.value('method', cell.result.method)}, {depth}"

    def places(note: str) -> Iterator[str]:
        for hurst, column in columns.items():
            noted = [f"{place(cell)}, {hurst}" for cell in column if note in cell.result.notes]
            yield from [hurst] if len(noted) == len(column) > 1 else noted

    notes = dict.fromkeys(note for cell in cells for note in cell.result.notes)
    everywhere = {note for note in notes if all(note in cell.result.notes for cell in cells)}
    return [
        f"{'every cell' if note in everywhere else '; '.join(places(note))}: {note}"
        for note in notes
    ]
