"""Exact and published values: for reports and tests, never for a solver."""

from sigcli.solving.job import Solver
from sigcli.solving.rule import References
from sigcli.stopping.chain import strikes_of
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.references.european import european_price
from sigcli.stopping.references.published import published


def compare(setup: StoppingSetup, solver: Solver) -> References:
    payoff = setup.payoff
    if strikes := strikes_of(setup):
        payoff = payoff.model_copy(update={"strike": strikes[len(strikes) // 2]})
    price = european_price(setup.model, payoff, setup.grid.horizon)
    return References({} if price is None else {"european": price}, published(setup))
