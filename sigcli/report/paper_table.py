"""Control sweeps in the paper's layout: a block a method, a row a depth, a column a Hurst index."""

import pandas as pd

from sigcli.report.formats import Table
from sigcli.report.pooling import Cell

AXES = {"solver", "solver.time_varying", "model.hurst", "signature.depth"}
COLUMNS = ["method", "depth", "hurst", "value", "stderr", "paper", "optimum"]


def has_paper_layout(cells: list[Cell]) -> bool:
    """Not if the user sweeps a further key, which would put several values in a cell."""
    on_axes = all(
        {"solver", "model.hurst", "signature.depth"} <= set(c.job.values) <= AXES for c in cells
    )
    return (
        on_axes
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


def paper_table(cells: list[Cell]) -> Table:
    frame = paper_frame(cells)
    problem = next(cell.result.problem["problem"] for cell in cells if cell.seeds)
    digits = 3 if frame.unit[0] else 4
    labels = dict(sorted(zip(frame.hurst, frame.label, strict=True)))

    def entry(value: float, paper: float = float("nan")) -> str:
        ours = "n/a" if pd.isna(value) else f"{value:z.{digits}f}"
        return ours if pd.isna(paper) else f"{ours} ({paper:.{digits - 1}f})"

    optima = frame.groupby("hurst").optimum.first()
    blocks = [[["optimum", "", *map(entry, optima)]]] if optima.notna().any() else []
    for method, block in frame.groupby("method", sort=False):
        blocks.append([])
        for depth, row in block.groupby("depth"):
            entries = dict(zip(row.hurst, map(entry, row.value, row.paper), strict=True))
            name = "" if blocks[-1] else method.replace("_", " ")
            blocks[-1].append([name, str(depth), *(entries.get(hurst, "n/a") for hurst in labels)])
    caption = (
        f"{problem}. {(frame.unit[0] or frame.quantity[0]).capitalize()} on "
        f"{cells[0].job.config['steps']} steps"
        f"{', with the published value in brackets' * bool(frame.paper.notna().any())}. "
        f"Standard errors are at most {frame.stderr.max():.5f}."
    )
    return Table(
        caption, ["method", "N", *(f"H = {label}" for label in labels.values())], blocks, 2
    )
