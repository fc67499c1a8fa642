"""Exact and published values: for reports and tests, never for a solver."""

from sigcli.solving.job import Solver
from sigcli.solving.rule import References
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.references.european import european_price
from sigcli.stopping.references.published import published


def compare(setup: StoppingSetup, solver: Solver) -> References:
    price = european_price(setup.model, setup.payoff.middle(), setup.grid.horizon)
    return References({} if price is None else {"european": price}, published(setup))
