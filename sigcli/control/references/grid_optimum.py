"""The best of all non-anticipating controls, for a linear-quadratic problem on a Gaussian driver.

The driver is its mean plus a sum of columns times independent normals, so the best control is
linear in those normals, and the problem splits into one deterministic problem for each: minimise
½ uᵀ K u + gᵀ u over the steps after the normal is revealed. With K = R Rᵀ and R upper triangular,
one factorisation serves all of them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigcli.control.dynamics import Dynamics
from sigcli.control.problem import ControlSetup, has_exact_optimum
from sigcli.control.quadratic import Quadratic

COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class GridOptimum:
    """Without bounds on the control or the state."""

    cost: float
    benchmark_cost: float | None
    control: Tensor | None
    """(controls, steps, paths): the optimal control on the paths of the given normals."""


def grid_optimum(setup: ControlSetup, normals: Tensor | None) -> GridOptimum | None:
    """`normals` are those of a few paths, as (simulated steps, drivers, paths)."""
    if not has_exact_optimum(setup) or (law := setup.gaussian_law()) is None:
        return None
    dynamics = Dynamics(setup).without_limits()
    dynamics.payoff = payoff = setup.payoff.model_copy(update={"control_bounds": None})
    steps, fine_steps = setup.grid.steps, setup.fine_grid.steps
    size = steps * dynamics.controls
    # Reversing time turns the upper triangular factor into Cholesky's lower one.
    factor, failed = torch.linalg.cholesky_ex(Quadratic(dynamics).hessian(law.mean).flip(0, 1))
    if failed:
        return None
    benchmark = payoff.benchmark(setup.grid.horizon)
    mean = law.mean[:, None, None].expand(-1, dynamics.drivers, 1)

    def costs(channels: Tensor) -> Tensor:
        """The costs of doing nothing and, if there is one, of the benchmark."""
        driver = dynamics.drive(channels)
        controls = (dynamics.constant(u, channels) for u in (0.0, benchmark) if u is not None)
        return torch.stack([dynamics.run(*driver, u).cost for u in controls])

    def slopes(channels: Tensor) -> Tensor:
        gradient = dynamics.gradient(*dynamics.drive(channels), dynamics.constant(0.0, channels))
        whitened: Tensor = torch.linalg.solve_triangular(
            factor, gradient.transpose(0, 1).flatten(0, 1).flip(0), upper=False
        )
        return whitened

    mean_costs, mean_slope = costs(mean), slopes(mean)
    expected, gain, pull = mean_costs[:, 0], mean_slope.square().sum() / 2, mean_slope
    control_step = (torch.arange(size) // dynamics.controls).flip(0)[:, None]
    for driver in range(dynamics.drivers):
        for columns in torch.arange(fine_steps).split(COLUMNS_AT_ONCE):
            shifts = mean.new_zeros(fine_steps + 1, dynamics.drivers, len(columns))
            shifts[:, driver] = law.factor[:, columns]
            # A quadratic's mean over a standard normal is its mean over ±1.
            spread = (costs(mean + shifts) + costs(mean - shifts)) / 2 - mean_costs
            revealed = control_step > columns // dynamics.refinement
            usable = (slopes(mean + shifts) - mean_slope) * revealed
            expected, gain = expected + spread.sum(1), gain + usable.square().sum() / 2
            if normals is not None:
                pull = pull + usable @ normals[columns, driver]
    control = -torch.linalg.solve_triangular(factor.T, pull, upper=True).flip(0)
    return GridOptimum(
        cost=float(expected[0] - gain),
        benchmark_cost=None if benchmark is None else float(expected[1]),
        control=None if normals is None else control.unflatten(0, (steps, -1)).transpose(0, 1),
    )
