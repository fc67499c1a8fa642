"""A book's table, and its totals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sigcli.calibration.study import Findings
from sigcli.core.errors import listed
from sigcli.core.estimate import Estimate, Quantity, Table
from sigcli.data.positions import Position
from sigcli.runs.results import Result

GREEKS = ("delta", "gamma", "theta")
BOUNDS = ("lower", "upper")


@dataclass(frozen=True)
class Line:
    position: Position
    folder: str
    result: Result
    """That of its chain, which has these strikes."""
    strikes: list[float]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """As in a row of `chain.csv`."""
        result = self.result
        if len(self.strikes) > 1:
            place = self.strikes.index(self.position.strike or 0)
            return {name: column[place] for name, column in result.tables["chain"].items()}
        figures: dict[str, Any] = {
            "notes": " | ".join(result.notes) or None,
            **(result.interval or {}),
        }
        for name, estimate in result.estimates.items():
            figures |= {name: estimate.value, f"{name}_stderr": estimate.stderr}
        return figures


def book_findings(lines: list[Line], statement: dict[str, str], notes: list[str]) -> Findings:
    names = dict.fromkeys([*GREEKS, *(name for line in lines for name in _derivatives(line))])
    held = _net_quantities(lines)
    estimates = {name: _total(held, name, other) for name, other in (BOUNDS, BOUNDS[::-1])}
    quantities = {name: Quantity(f"{name} bound", main=True, panel="price") for name in BOUNDS}
    for name in names:
        lacking = [line for line, _ in held if line.figures.get(name) is None]
        if not lacking:
            estimates[name], quantities[name] = _total(held, name, name), Quantity(name)
        elif len(lacking) < len(held):
            notes = [*notes, f"there is no total {name}, since it is missing in {_rows(lacking)}"]
    if noted := [line for line in lines if line.figures.get("notes")]:
        notes = [*notes, f"book.csv has notes on {_rows(noted)}"]
    ends = ("low", "high"), ("high", "low")
    interval = {end: _total(held, end, other).value for end, other in ends}
    tables = {"book": _table(lines, [*names])}
    return Findings(statement, estimates, quantities, notes, {}, interval=interval, tables=tables)


def _derivatives(line: Line) -> list[str]:
    return [
        name
        for name in line.figures
        if name.startswith(("delta_", "d_")) and not name.endswith("_stderr")
    ]


def _net_quantities(lines: list[Line]) -> list[tuple[Line, float]]:
    """Rows of one option have the very same errors, which cancel between long and short."""
    held: dict[object, tuple[Line, float]] = {}
    for line in lines:
        option = line.folder, line.position.strike
        held[option] = line, held.get(option, (line, 0.0))[1] + line.position.quantity
    return [(line, quantity) for line, quantity in held.values() if quantity]


def _total(held: list[tuple[Line, float]], of_longs: str, of_shorts: str) -> Estimate:
    """Rows share their paths and fits. The sum of their errors covers any correlation."""
    value = error = 0.0
    for line, quantity in held:
        name = of_longs if quantity > 0 else of_shorts
        value += quantity * line.figures[name]
        error += abs(quantity) * line.figures.get(f"{name}_stderr", 0)
    return Estimate(value, error)


def _table(lines: list[Line], derivatives: list[str]) -> Table:
    terms = ("name", "type", "strike", "years", "exercise", "quantity")
    figures = ["low", "high", *(n + end for n in derivatives for end in ("", "_stderr")), "notes"]
    table: Table = {name: [getattr(line.position, name) for line in lines] for name in terms}
    table |= {name: [line.figures.get(name) for line in lines] for name in figures}
    return table | {"folder": [line.folder for line in lines]}


def _rows(lines: list[Line]) -> str:
    return f"row{'s' * (len(lines) > 1)} {listed([str(line.position.row) for line in lines])}"
