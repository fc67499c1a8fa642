"""Exact optima and published figures: for reports and tests, never for a solver."""

import torch

from sigcli.control.display import SHOWN_PATHS
from sigcli.control.problem import ControlSetup, risk_measure
from sigcli.control.references.continuous_tracking import tracking_optimum
from sigcli.control.references.grid_optimum import grid_optimum
from sigcli.control.references.published import published
from sigcli.control.tracking import Tracking
from sigcli.core.noise import Stream
from sigcli.core.traits import behaves_as
from sigcli.models.fbm import FBM
from sigcli.solving.job import Solver
from sigcli.solving.rule import References


def compare(setup: ControlSetup, solver: Solver) -> References:
    """With control bounds the optimum is only a bound, and is named `unconstrained_…`."""
    if risk_measure(setup):
        return References({}, {})
    model, payoff = setup.model, setup.payoff
    shown = setup.sampler.sample(Stream.TEST, min(SHOWN_PATHS, setup.paths.count(Stream.TEST)))
    optimum = grid_optimum(setup, None if shown.normals is None else shown.normals.cpu().double())
    prefix = "unconstrained_" if payoff.control_bounds or payoff.has_limits else ""
    exact, optimal = {}, None
    if optimum:
        exact[f"{prefix}cost"] = optimum.cost
        level = torch.tensor(payoff.benchmark(setup.grid.horizon) or 0.0, dtype=torch.float64)
        if (
            (plain := optimum.benchmark_cost)
            and payoff.admissible(level) == level
            and not payoff.has_limits
        ):
            exact[f"{prefix}improvement"] = 100 * (plain - optimum.cost) / abs(plain)
            exact["benchmark_cost"] = plain
        if optimum.control is not None and not prefix:
            optimal = optimum.control[0].numpy()
    if behaves_as(model, FBM) and behaves_as(payoff, Tracking):
        terms = payoff.control_penalty, setup.grid.horizon, payoff.y0, model.scale
        if (cost := tracking_optimum(model.hurst, *terms)) is not None:
            exact[f"{prefix}continuous_cost"] = model.dimension * cost
    return References(exact, published(setup, solver), optimal)
