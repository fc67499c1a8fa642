"""The table of any sweep: a row a cell, and the same decimals all the way down a column."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from decimal import Decimal

from sigcli.core.estimate import Estimate
from sigcli.report.captions import shared_statement
from sigcli.report.formats import Table
from sigcli.report.labels import Labels
from sigcli.report.pooling import Cell, swept_keys
from sigcli.report.readings import Reading, tabulated
from sigcli.runs.results import Result

Column = tuple[str, list[str]]


def sweep_table(cells: list[Cell], labels: Labels, panels: Sequence[str] = ()) -> Table:
    results, keys = [cell.result for cell in cells], swept_keys(cells)
    readings = tabulated(results, labels, panels)
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    # Bounds, their interval and the values to compare them with are read side by side.
    decimals = _decimals(e for result in results for e in result.main_estimates().values())
    pooled = any(cell.seeds > 1 for cell in cells)
    figures = [
        *(_estimates(reading, decimals) for reading in readings if reading.main),
        (labels.key("interval", "95% interval"), [_interval(r, decimals) for r in results]),
        *(_estimates(reading, decimals) for reading in readings if not reading.main),
        *_references(results, decimals),
        (labels.key("published"), _published(results)),
        ("seconds", [f"{r.seconds['total']:.1f}" if r.seconds else "" for r in results]),
        ("seeds", [str(cell.seeds) * pooled for cell in cells]),
        ("notes", [" ".join(f"({notes.index(n) + 1})" for n in r.notes) for r in results]),
        ("status", [result.status * (result.status != "ok") for result in results]),
    ]
    columns = [
        (labels.key(key), _even([labels.of(cell.job, key) for cell in cells])) for key in keys
    ]
    columns += [column for column in figures if any(column[1])]
    caption = list(shared_statement(cells, labels).values())
    caption += ["Estimates are given ± one standard error."] * bool(readings)
    rows = [list(row) for row in zip(*(entries for _, entries in columns), strict=True)]
    return Table(" ".join(caption), [name for name, _ in columns], [rows], len(keys), notes)


def _decimals(estimates: Iterable[Estimate]) -> int:
    """Two digits of a typical error."""
    return statistics.median_high([e.decimals for e in estimates if e.stderr] or [4])


def _estimates(reading: Reading, main_decimals: int) -> Column:
    decimals = main_decimals if reading.main else _decimals(filter(None, reading.estimates))

    def text(estimate: Estimate) -> str:
        # An error that rounded to zero would pass for an exact value.
        error = estimate.stderr and max(estimate.stderr, 10**-decimals)
        return f"{estimate.value:z.{decimals}f} ± {error:.{decimals}f}"

    return reading.title, [text(estimate) if estimate else "" for estimate in reading.estimates]


def _interval(result: Result, decimals: int) -> str:
    if not result.interval:
        return ""
    # Rounding outwards keeps what it covers.
    scale = 10**decimals
    low, high = (
        math.floor(result.interval["low"] * scale),
        math.ceil(result.interval["high"] * scale),
    )
    return f"[{low / scale:.{decimals}f}, {high / scale:.{decimals}f}]"


def _references(results: list[Result], decimals: int) -> list[Column]:
    """The exact values of the main estimates themselves."""
    columns: dict[str, list[str]] = {}
    for row, result in enumerate(results):
        for name in result.main_estimates():
            if name in result.references:
                title = result.quantities[name].references.get(name, "exact")
                column = columns.setdefault(title, [""] * len(results))
                column[row] = f"{result.references[name]:z.{decimals}f}"
    return list(columns.items())


def _published(results: list[Result]) -> list[str]:
    texts = [[f"{value:g}" for value in result.published.values()] for result in results]
    even = iter(_even([text for ends in texts for text in ends]))
    return [
        "at least " * (list(result.published) == ["lower"])
        + " to ".join(next(even) for _ in result.published)
        for result in results
    ]


def _even(texts: list[str]) -> list[str]:
    """Decimal numbers get zeros up to the length of the longest. Anything else is left alone."""
    if not all(re.fullmatch(r"-?\d+(\.\d+)?", text) for text in texts):
        return texts
    decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
    return [f"{Decimal(text):.{decimals}f}" for text in texts]
