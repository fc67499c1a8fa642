"""The exact values that are known for a problem, under the names of its estimates."""

from sigcli.models.fbm import FBM
from sigcli.payoffs.control import ControlProblem
from sigcli.payoffs.tracking import Tracking
from sigcli.problem import Problem
from sigcli.references.continuous_tracking import tracking_optimum
from sigcli.references.european import european_price
from sigcli.references.grid_optimum import GridOptimum
from sigcli.stopping.contract import StoppingProblem


def stopping_references(problem: StoppingProblem) -> dict[str, float]:
    price = european_price(problem.model, problem.payoff, problem.grid.horizon)
    return {} if price is None else {"european": price}


def control_references(
    problem: Problem[ControlProblem], optimum: GridOptimum | None
) -> dict[str, float]:
    """With control bounds the optimum is only a bound, and is named `unconstrained_…`."""
    model, payoff = problem.model, problem.payoff
    prefix = "unconstrained_" if payoff.control_bounds else ""
    references = {}
    if optimum:
        references[f"{prefix}cost"] = optimum.cost
        if plain := optimum.benchmark_cost:
            references[f"{prefix}improvement"] = 100 * (plain - optimum.cost) / abs(plain)
            references["benchmark_cost"] = plain
    if type(model) is FBM and type(payoff) is Tracking:
        terms = payoff.control_penalty, problem.grid.horizon, payoff.y0, model.scale
        if (cost := tracking_optimum(model.hurst, *terms)) is not None:
            references[f"{prefix}continuous_cost"] = model.dimension * cost
    return references
