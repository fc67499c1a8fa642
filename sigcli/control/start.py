"""Where descent starts, and on what scale, so that one learning rate suits any units."""

import math

import torch
from torch import Tensor

from sigcli.control.policies import Policy
from sigcli.control.problem import ControlSetup, risk_measure
from sigcli.solving.steered import best_size

PATHS = 256
SEARCHED = 2**14
"""The path-steps that a search for a mean's best step is tried on."""
NO_STEP = ROUNDING = 1e-9


@torch.no_grad()
def set_start(setup: ControlSetup, policy: Policy) -> float:
    """Sets the policy's offset and scales. Gives the size of the cost of a control on that scale.

    The offset is a good constant control. The scale is the size of the best step from there along
    each path's own gradient. That step sees the future, but only its size is kept.
    """
    dynamics, objective = policy.dynamics, risk_measure(setup)
    steers_noise = setup.payoff.steers_noise
    start, moves = dynamics.drive(setup.sampler.scaling_sample(64).channels[..., :PATHS])

    def step_size(control: Tensor, direction: Tensor) -> float:
        """The multiple of `direction` that lowers the cost most."""

        def costs(sizes: Tensor) -> Tensor:
            trials = control[..., None] + direction[..., None] * sizes.to(control)
            starts, paths = (part.repeat_interleave(len(sizes), -1) for part in (start, moves))
            cost = dynamics.run(starts, paths, trials.flatten(2)).cost.view(-1, len(sizes))
            risk = torch.stack([*map(objective.of, cost.T)]) if objective else cost.mean(0)
            # A variance ignores a sure cost, and a huge one would round the variance away.
            risk = risk + ROUNDING * cost.abs().mean(0)
            return risk.nan_to_num(math.inf, math.inf, math.inf)

        return best_size(costs)

    control = dynamics.admissible(dynamics.constant(0.0, start))
    mean_slope = dynamics.gradient(start, moves, control).mean((1, 2), keepdim=True)
    if not (objective or steers_noise):
        paths = max(SEARCHED // setup.grid.steps, 16)
        start, moves, control = (part[..., :paths] for part in (start, moves, control))
    downhill = _unit(-mean_slope) if mean_slope.any() else torch.ones_like(mean_slope)
    # A better control may also lie uphill, beyond a ridge.
    for direction in (downhill.expand_as(control), -downhill.expand_as(control)):
        control = dynamics.admissible(control + step_size(control, direction) * direction)
    gradient = dynamics.gradient(start, moves, control)
    # Most of a gradient can lie along constants, where a terminal penalty allows only tiny steps.
    varying = gradient - gradient.mean(1, keepdim=True) if dynamics.grid.steps > 1 else gradient
    # Whoever steers the noise and sees the next move gains without limit, so that step has no size.
    step = 0.0 if steers_noise else step_size(control, _unit(-varying))
    room = setup.payoff.control_range / 2
    # Where no step gains, as at a bound, a scale of nothing would hold the policy at its start.
    sizes = step, float(control.abs().mean()), room if room < math.inf else 1.0
    scale = min(next((size for size in sizes if size > NO_STEP), room), room)
    policy.offset.copy_(control[:, 0, :1])
    policy.scale.fill_(scale)
    # A start at a bound may leave a state at rest. Other controls show the range that it can take.
    shifts = torch.linspace(-2, 2, control.shape[2]).to(control)
    states = dynamics.run(start, moves, control + scale * shifts).states.transpose(0, 1)
    policy.state_scaler.fit(states[..., states.isfinite().flatten(0, 1).all(0)])
    return float(dynamics.run(start, moves, control + scale).cost.abs().mean().nan_to_num(0, 0, 0))


def _unit(direction: Tensor) -> Tensor:
    return (direction / direction.square().mean().sqrt()).nan_to_num(0, 0, 0)
