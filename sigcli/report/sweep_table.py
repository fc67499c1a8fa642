"""The table of any sweep: a row a cell, and the same decimals all the way down a column."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from decimal import Decimal

from sigcli.core.estimate import Estimate
from sigcli.report.captions import shared_statement
from sigcli.report.columns import Column, tabulated
from sigcli.report.formats import TextTable
from sigcli.report.labels import Labels
from sigcli.report.pooling import Cell, swept_keys
from sigcli.runs.results import Result

Printed = tuple[str, list[str]]
"""A column's title and its entries."""


def sweep_table(cells: list[Cell], labels: Labels, panels: Sequence[str] = ()) -> TextTable:
    results, keys = [cell.result for cell in cells], swept_keys(cells)
    columns = tabulated(results, labels, panels)
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    # Bounds, their interval and the values to compare them with are read side by side.
    decimals = _decimals(e for result in results for e in result.main_estimates().values())
    pooled = any(cell.seeds > 1 for cell in cells)
    figures = [
        *(_estimates(column, decimals) for column in columns if column.main),
        (labels.key("interval", "95% interval"), [_interval(r, decimals) for r in results]),
        *(_estimates(column, decimals) for column in columns if not column.main),
        *_references(results, decimals),
        (labels.key("published"), _published(results)),
        ("seconds", [f"{r.seconds['total']:.1f}" if r.seconds else "" for r in results]),
        ("seeds", [str(cell.seeds) if pooled else "" for cell in cells]),
        ("notes", [" ".join(f"({notes.index(n) + 1})" for n in r.notes) for r in results]),
        ("status", ["" if r.status == "ok" else r.status for r in results]),
    ]
    printed = [
        (labels.key(key), _even([labels.of(cell.job, key) for cell in cells])) for key in keys
    ]
    printed += [(title, entries) for title, entries in figures if any(entries)]
    caption = list(shared_statement(cells, labels).values())
    if columns:
        caption.append("Estimates are given ± one standard error.")
    rows = [list(row) for row in zip(*(entries for _, entries in printed), strict=True)]
    return TextTable(" ".join(caption), [name for name, _ in printed], [rows], len(keys), notes)


def _decimals(estimates: Iterable[Estimate]) -> int:
    """Two digits of a typical error."""
    return statistics.median_high([e.decimals for e in estimates if e.stderr] or [4])


def _estimates(column: Column, main_decimals: int) -> Printed:
    decimals = main_decimals if column.main else _decimals(filter(None, column.estimates))

    def text(estimate: Estimate) -> str:
        # An error that rounded to zero would pass for an exact value.
        error = estimate.stderr and max(estimate.stderr, 10**-decimals)
        return f"{estimate.value:z.{decimals}f} ± {error:.{decimals}f}"

    return column.title, [text(estimate) if estimate else "" for estimate in column.estimates]


def _interval(result: Result, decimals: int) -> str:
    if not result.interval:
        return ""
    # Rounding outwards keeps what it covers.
    scale = 10**decimals
    low = math.floor(result.interval["low"] * scale) / scale
    high = math.ceil(result.interval["high"] * scale) / scale
    return f"[{low:.{decimals}f}, {high:.{decimals}f}]"


def _references(results: list[Result], decimals: int) -> list[Printed]:
    """The exact values of the main estimates themselves."""
    printed: dict[str, list[str]] = {}
    for row, result in enumerate(results):
        for name in result.main_estimates():
            if name in result.references:
                title = result.quantities[name].references.get(name, "exact")
                entries = printed.setdefault(title, [""] * len(results))
                entries[row] = f"{result.references[name]:z.{decimals}f}"
    return list(printed.items())


def _published(results: list[Result]) -> list[str]:
    """A value, the ends of a range, or one of the job's estimates, which is then named."""
    even = iter(_even([f"{value:g}" for result in results for value in result.published.values()]))
    entries = []
    for result in results:
        entry, names = " to ".join(next(even) for _ in result.published), list(result.published)
        if len(names) == 1 and names[0] in result.quantities:
            entry = f"{result.quantities[names[0]].label} {entry}"
        entries.append(entry)
    return entries


def _even(texts: list[str]) -> list[str]:
    """Decimal numbers get zeros up to the length of the longest. Anything else is left alone."""
    if not all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in texts):
        return texts
    decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
    return [f"{Decimal(text):.{decimals}f}" for text in texts]
