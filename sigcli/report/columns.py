"""Which estimates a sweep shows, each as a column of numbers in one unit."""

from collections.abc import Sequence
from dataclasses import dataclass

from sigcli.core.estimate import Estimate, Quantity
from sigcli.report import console
from sigcli.report.labels import Labels
from sigcli.runs.results import Result

SECONDS = "seconds"


@dataclass(frozen=True)
class Column:
    title: str
    estimates: list[Estimate | None]
    """One for each result, or None where that has none."""
    main: bool = False
    positive: bool = False
    """Whether it is a size, such as a time, which an axis shows from zero or by its logarithm."""


def tabulated(results: list[Result], labels: Labels, panels: Sequence[str]) -> list[Column]:
    return [
        _column(name, quantity, results, labels)
        for name, quantity in _quantities(results).items()
        if quantity.main or quantity.panel or name in panels
    ]


def plotted(
    results: list[Result], labels: Labels, panels: Sequence[str]
) -> dict[str, list[Column]]:
    """Each panel's title and columns. Unless `panels` names some, the quantities choose."""
    quantities = _quantities(results)
    homes = {name: q.panel or name for name, q in quantities.items() if q.panel or q.main}
    usual = list(dict.fromkeys(homes.values()))
    known = list(dict.fromkeys([*usual, *quantities, SECONDS]))
    for unknown in (panel for panel in panels if panel not in known):
        console.warning(f"panels: no job has '{unknown}'; they have {', '.join(known)}")
    found = {}
    for panel in [panel for panel in panels if panel in known] or usual or quantities:
        columns = [
            _column(name, quantity, results, labels)
            for name, quantity in quantities.items()
            if panel in (name, homes.get(name))
        ]
        if panel == SECONDS:
            times: list[Estimate | None] = [Estimate(r.seconds["total"], 0) for r in results]
            columns = [Column(labels.key(SECONDS, "time (s)"), times, positive=True)]
        found[labels.key(panel) if len(columns) > 1 else columns[0].title] = columns
    return found


def _quantities(results: list[Result]) -> dict[str, Quantity]:
    return {name: result.quantities[name] for result in results for name in result.estimates}


def _column(name: str, quantity: Quantity, results: list[Result], labels: Labels) -> Column:
    """In percent of its `share_of` only if every result can give that."""
    estimates = [result.estimates.get(name) for result in results]
    shares = [result.share(name) if name in result.estimates else None for result in results]
    relative = shares.count(None) == estimates.count(None)
    unit = "%" if relative else quantity.unit.replace("percent", "%")
    title = labels.key(name, quantity.label) + (f" ({unit})" if unit else "")
    return Column(title, shares if relative else estimates, quantity.main, bool(quantity.share_of))
