"""A trajectory and its derivatives for all steps at once, from a nearby one.

A loop over the steps spends its time on the overhead of small operations, and more so with
autograd. One step of Newton's method needs no such loop. From the true states, it gives the exact
cost and gradient. From those of a slightly older policy, the cost errs in the second order.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.control.recursion import linear_recursion
from sigcli.solving.steered import Clip

MOST_STATES = 4
"""Each state and control takes a backward pass. With more, the loop is no slower."""


def suits(dynamics: Dynamics) -> bool:
    return max(dynamics.states, dynamics.controls) <= MOST_STATES


def costs_near(policy: Policy, inputs: Tensor, moves: Tensor, guess: Tensor, clip: Clip) -> Tensor:
    """Each path's cost. `guess` holds (states, steps + 1, paths) that start where the paths do.
    `clip` is as in `Policy.steer`."""
    dynamics, states = policy.dynamics, guess.transpose(0, 1)
    seen, moved = (states[:-1].detach().requires_grad_() for _ in range(2))
    wanted = policy.controls(inputs, seen)
    allowed = _on_all_steps(dynamics.allowed, seen, wanted, moves)
    gains = jacobians(allowed, seen) if policy.closed_loop or dynamics.limited else None
    controls = clip(
        wanted, allowed if dynamics.limited or dynamics.payoff.control_bounds else wanted
    )

    def responding(changes: Tensor) -> Tensor:
        return controls if gains is None else controls + (gains * changes[:, None]).sum(2)

    # This change is zero. It lets derivatives in the state reach the control, and not the network.
    following = _on_all_steps(dynamics.step, moved, responding(moved - states[:-1]), moves)
    changes = linear_recursion(jacobians(following, moved), following - states[1:])

    def costs(changes: Tensor) -> Tensor:
        corrected = dynamics.admissible(responding(changes[:-1]).transpose(0, 1))
        return dynamics.cost((states + changes).transpose(0, 1), corrected, moves)

    # A correction can leave the domain of the cost. Such a path stays where it was.
    with torch.no_grad():
        withheld = torch.where(costs(changes).isfinite(), 0, changes)
    return costs(changes - withheld)


def _on_all_steps(
    function: Callable[..., Tensor], states: Tensor, controls: Tensor, moves: Tensor
) -> Tensor:
    return function(states.transpose(0, 1), controls.transpose(0, 1), moves).transpose(0, 1)


def jacobians(outputs: Tensor, inputs: Tensor) -> Tensor:
    """(steps, outputs, inputs, paths), where each step and path is a function of its own inputs."""
    rows = (
        torch.autograd.grad(row.sum(), inputs, retain_graph=True, materialize_grads=True)
        for row in outputs.unbind(1)
    )
    # A start may lie where there is no derivative, as at the root of zero. It never changes.
    return torch.stack([row for (row,) in rows], 1).nan_to_num_(0, 0, 0)
