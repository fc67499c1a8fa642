"""The inner problem where each path's cost is convex in its controls, in any dimension.

The quantities are the cost to come, and its derivatives in the controlled states and the controls,
along the policy. The penalty is their surprises times a control's departure from the policy, and
times the departure of the states that follows to the first order. It is linear in the controls, so
the inner problem stays convex, and any tangent to it gives a value that no control is below.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.control.linearised import jacobians
from sigcli.control.policies import Policy
from sigcli.control.recursion import linear_recursion
from sigcli.control.tangents import Limits, lowest_value
from sigcli.core.batch import Batch
from sigcli.solving.approximators.training import Sample
from sigcli.solving.duality.hindsight import Followed, Forecast, Hindsight


class Course(NamedTuple):
    """The policy's trajectory, and each step's derivatives there: in the controlled states and
    then in the controls, along the last axis but one."""

    start: Tensor
    moves: Tensor
    states: Tensor
    controls: Tensor
    cost: Tensor
    spent: Tensor
    """(steps, paths): the running cost up to each step's end."""
    slopes: Tensor
    """(steps, ·, paths): of the running cost."""
    final_slopes: Tensor
    """(controlled states, paths)"""
    effects: Tensor
    """(steps, controlled states, ·, paths): of the next state."""
    cuts: Tensor
    """(steps, controls, controlled states or 0, paths): of a control that limits cut back."""


class Convex(Hindsight):
    def __init__(self, policy: Policy, controlled: list[int], aversion: float) -> None:
        self.policy, self.controlled, self.aversion = policy, controlled, aversion
        self.dynamics = policy.dynamics.without_limits()
        """The inner problem keeps to limits by multipliers, since to cut back is not convex."""
        self.size = 1 + len(controlled) + self.dynamics.controls
        if not self.dynamics.payoff.linear_quadratic:
            self.remedy = "split any control with a kink in its cost, as into buying and selling"
        self.footprint = 16 + 2 * self.size**2

    def follow(self, batch: Batch) -> Followed:
        policy, dynamics, rows = self.policy, self.dynamics, self.controlled
        start, moves = dynamics.drive(batch.channels)
        states, controls, cost = policy.steer(policy.inputs(batch.channels), start, moves)
        with torch.enable_grad():
            both = torch.cat([states[:, :-1], controls]).transpose(0, 1).requires_grad_()
            last = states[:, -1].clone().requires_grad_()
            held, tried = both.transpose(0, 1).split([dynamics.states, dynamics.controls])
            running = dynamics.running_costs(held, tried, moves)
            total = (
                running.sum() + dynamics.terminal_cost(last, moves[:, -1]).sum() + 0 * both.sum()
            )
            slopes, final = torch.autograd.grad(total, [both, last], materialize_grads=True)
            effects = jacobians(dynamics.step(held, tried, moves)[rows].transpose(0, 1), both)
            cuts = controls.new_zeros(len(both), len(controls), 0, len(cost))
            if policy.dynamics.limited:
                wanted = policy.controls(policy.inputs(batch.channels), states.transpose(0, 1)[:-1])
                allowed = policy.dynamics.allowed(held, wanted.transpose(0, 1), moves)
                cuts = jacobians(allowed.transpose(0, 1), both)[:, :, rows]
        spent, columns = running.detach().cumsum(0), [*rows, *range(dynamics.states, both.shape[1])]
        derivatives = slopes[:, columns].nan_to_num_(0, 0, 0), final[rows], effects[:, :, columns]
        known = torch.cat([both.detach(), spent[:, None]][: 2 if self.aversion else 1], 1)
        course = Course(start, moves, states, controls, cost, spent, *derivatives, cuts)
        return Followed(known, known[:, :0], course)

    def prepare(self, course: Sample) -> None:
        course = Course(*course)
        self.shift = float(course.cost.mean()) if self.aversion else 0.0
        self.scale = self.policy.typical_size(course.controls)[:, None, None]

    def misses(self, course: Sample, forecast: Forecast) -> Tensor:
        course, count = Course(*course), len(self.controlled)
        level, charges = forecast.surprises[0], forecast.surprises[1:].transpose(0, 1)
        weight = self.unit(course.cost - self.shift)
        growth, pushes = course.effects[:, :, :count], weight * course.slopes - charges
        pulls = pushes[:, :count]
        if course.cuts.numel():
            growth = growth + torch.einsum(
                "tsup,tuvp->tsvp", course.effects[:, :, count:], course.cuts
            )
            pulls = pulls + (course.cuts * pushes[:, count:, None]).sum(1)
        # The adjoint state at each step's end, by a recursion that runs backwards.
        sources = torch.cat([(weight * course.final_slopes)[None], pulls[1:].flip(0)])
        adjoints = linear_recursion(growth.flip(0).roll(1, 0).transpose(1, 2), sources)[1:].flip(0)
        slopes = (course.effects * adjoints[:, :, None]).sum(1).transpose(0, 1)
        later = level.sum(0) - level.cumsum(0)
        value = self.valued(course.cost) - later - (0 if self.aversion else course.spent)
        return torch.cat([value[None], slopes]) - forecast.means - forecast.surprises

    def values(self, course: Sample, forecast: Forecast) -> tuple[Tensor, Tensor]:
        course, count, dynamics = Course(*course), len(self.controlled), self.dynamics
        level, charges = forecast.surprises[0].sum(0), forecast.surprises[1:].transpose(0, 1)
        growth, levers = course.effects.split([count, dynamics.controls], 2)

        def departures(controls: Tensor) -> Tensor:
            changes = (controls - course.controls).transpose(0, 1)
            return linear_recursion(growth, (levers * changes[:, None]).sum(2))

        def affine_states(controls: Tensor) -> Tensor:
            rows = torch.tensor(self.controlled, dtype=torch.long)
            return course.states.index_add(0, rows, departures(controls).transpose(0, 1))

        def true_states(controls: Tensor) -> Tensor:
            return dynamics.run(course.start, course.moves, controls).states

        with torch.enable_grad():
            controls = course.controls.clone().requires_grad_()
            charged = (charges[:, :count] * departures(controls)[:-1]).sum()
            prices = torch.autograd.grad(charged, controls)[0] + charges[:, count:].transpose(0, 1)

        def value(states: Tensor, controls: Tensor) -> Tensor:
            penalty = level + (prices * (controls - course.controls)).sum((0, 1))
            return self.valued(dynamics.cost(states, controls, course.moves)) - penalty

        ours, limits = self.valued(course.cost) - level, None
        if limited := self.policy.dynamics.limited:
            limits = Limits(limited, *self.policy.dynamics.limits(course.moves))
        problem = value, course.controls, self.scale, dynamics.payoff, limits
        # A loop over the steps is slow, and affine dynamics need none.
        trial = dynamics.admissible(course.controls + self.scale * course.moves[:1].sign())
        if not dynamics.integrable and _agree(affine_states(trial), true_states(trial)):
            least, controls = lowest_value(affine_states, *problem)
            if _agree(affine_states(controls), true_states(controls)):
                return ours, least
        return ours, lowest_value(true_states, *problem)[0]


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool(((first - second).abs() <= 1e-9 * second.abs().amax((1, 2), keepdim=True)).all())
