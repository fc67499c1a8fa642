"""A result's further tables, as CSV and as lines of its summary. Neither needs pandas."""

import csv
import io

from sigcli.core.estimate import Estimate, Table

MOST_ROWS, SAMPLED_ROWS = 40, 10
"""Of a longer table, a summary shows evenly spaced rows."""
ONLY_IN_FILES = ("notes", "folder")


def as_csv(table: Table) -> str:
    rows, text = [list(table), *zip(*table.values(), strict=True)], io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(defused, row) for row in rows)
    return text.getvalue()


def defused(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if risky else cell


def as_lines(table: Table) -> list[str]:
    """An error stands in brackets, in units of the last digit: 0.57(24) is 0.57 ± 0.24."""
    rows = len(next(iter(table.values())))
    if rows > MOST_ROWS:
        shown = [round(part * (rows - 1) / SAMPLED_ROWS) for part in range(SAMPLED_ROWS + 1)]
        table = {name: [values[row] for row in shown] for name, values in table.items()}
    columns = []
    for name, values in table.items():
        is_empty = all(value in (None, "") for value in values)
        if not (name.endswith("_stderr") or name in ONLY_IN_FILES or is_empty):
            errors = table.get(f"{name}_stderr", [None] * len(values))
            cells = [name, *map(_shown, values, errors)]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _shown(value: float | str | None, stderr: float | None) -> str:
    if value is None or isinstance(value, str):
        return "".join(filter(str.isprintable, value or ""))
    if stderr is None:
        return f"{value:.6g}"
    estimate = Estimate(value, stderr)
    return f"{estimate.rounded(value)}({stderr * 10**estimate.decimals:.0f})"
