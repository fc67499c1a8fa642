"""Control sweeps in the paper's layout: a block a method, a row a depth, a column a Hurst index."""

import pandas as pd

from sigcli.report.formats import Table
from sigcli.report.pooling import Cell

METHODS = {"linear_control": "linear", "deep_control": "deep"}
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
        and not any("lower" in c.result.estimates for c in cells)
    )


def paper_frame(cells: list[Cell]) -> pd.DataFrame:
    """`table.csv`, with the columns `label` (H as typed) and `quantity` beside its own."""
    rows = []
    for cell in cells:
        values, result = cell.job.values, cell.result
        varying = cell.job.config["solver"].get("time_varying")
        row = {
            "method": "time_varying"
            if varying
            else METHODS.get(values["solver"], values["solver"]),
            "depth": values["signature.depth"],
            "hurst": float(values["model.hurst"]),
            "label": cell.job.labels["model.hurst"],
            "paper": result.published.get("value"),
        }
        for name, estimate in result.main_estimates().items():
            row |= {"quantity": name, "value": estimate.value, "stderr": estimate.stderr}
            row |= {"optimum": result.references.get(name)}
        rows.append(row)
    return pd.DataFrame(rows).astype({"paper": float, "optimum": float})


def paper_table(cells: list[Cell]) -> Table:
    frame = paper_frame(cells)
    problem = next(cell.result.problem["problem"] for cell in cells if cell.seeds)
    is_cost = (frame.quantity == "cost").any()
    digits = 4 if is_cost else 3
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
            blocks[-1].append([name, str(depth), *(entries.get(hurst, "") for hurst in labels)])
    caption = (
        f"{problem}. {'Expected cost' if is_cost else 'Percent over the benchmark'} on "
        f"{cells[0].job.config['steps']} steps"
        f"{', with the published value in brackets' * bool(frame.paper.notna().any())}. "
        f"Standard errors are at most {frame.stderr.max():.5f}."
    )
    return Table(
        caption, ["method", "N", *(f"H = {label}" for label in labels.values())], blocks, 2
    )
