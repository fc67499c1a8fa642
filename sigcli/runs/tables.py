"""A result's further tables, as CSV and as lines of its summary. Neither needs pandas."""

from sigcli.core.estimate import Estimate, Table

MOST_ROWS, SAMPLED_ROWS = 40, 10
"""Of a longer table, a summary shows evenly spaced rows."""


def as_csv(table: Table) -> str:
    rows = [list(table), *zip(*table.values(), strict=True)]
    return "".join(
        ",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows
    )


def as_lines(table: Table) -> list[str]:
    """An error stands in brackets, in units of the last digit: 0.57(24) is 0.57 ± 0.24."""
    rows = len(next(iter(table.values())))
    if rows > MOST_ROWS:
        shown = [round(part * (rows - 1) / SAMPLED_ROWS) for part in range(SAMPLED_ROWS + 1)]
        table = {name: [values[row] for row in shown] for name, values in table.items()}
    columns = []
    for name, values in table.items():
        if not name.endswith("_stderr"):
            errors = table.get(f"{name}_stderr", [None] * len(values))
            cells = [name, *map(_shown, values, errors)]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _shown(value: float | None, stderr: float | None) -> str:
    if value is None:
        return ""
    if stderr is None:
        return f"{value:.6g}"
    estimate = Estimate(value, stderr)
    return f"{estimate.rounded(value)}({stderr * 10**estimate.decimals:.0f})"
