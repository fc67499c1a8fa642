"""A control problem with one controlled state, as the bound's dynamic programme sees it."""

import torch
from torch import Tensor

from sigcli.control.policies import Policy
from sigcli.core.batch import Batch
from sigcli.solving.duality.hindsight import Followed, NoBound
from sigcli.solving.duality.one_state import OneState, Stage

LINEAR_SHARE = 0.01
"""Below this share of its usual size, a state that is seen by its logarithm is seen as it is."""


class ControlledState(OneState):
    """The context is the time, all the states before and after the step, and the step's move."""

    def __init__(self, policy: Policy, index: int, aversion: float) -> None:
        self.policy, self.dynamics, self.index = policy, policy.dynamics, index
        payoff = self.dynamics.payoff
        degree = 2 if payoff.steers_noise else int(self.dynamics.noise_sees_state)
        self._is_wealth = payoff.steers_noise and self.dynamics.noise_sees_state
        self._unit: float | None = None
        super().__init__(self.dynamics.controls, payoff.control_ends, degree, aversion)

    def follow(self, batch: Batch) -> Followed:
        start, moves = self.dynamics.drive(batch.channels)
        states, controls, _ = self.policy.steer(self.policy.inputs(batch.channels), start, moves)
        times = self.dynamics.grid.times()[:-1, None].expand(1, *moves.shape[1:])
        context = torch.cat([times, states[:, :-1], states[:, 1:], moves])
        known = torch.cat([states[: self.index], states[self.index + 1 :]])[:, :-1].transpose(0, 1)
        if self._is_wealth and self._unit is None:
            self._unit = LINEAR_SHARE * float(states[self.index].abs().mean()) or 1.0
        return Followed(known, known[:, :0], (self._seen(states[self.index]), controls, context))

    def stage(self, context: Tensor, states: Tensor, controls: Tensor) -> Stage:
        dynamics, index = self.dynamics, self.index
        state, moves = self._state(context[1:], states), self._moves(context)
        every = held, tried, seen = _broadcast(state, controls, moves)
        known = dynamics.running_costs(held, tried, seen, context[0])
        aimed = state[index].add(self._own(dynamics.drift(*every)), alpha=dynamics.grid.dt)
        if not dynamics.payoff.steers_noise:
            # The Taylor scheme is costly, and here the same for all the choices.
            every = _broadcast(state, controls[..., :1], moves)
        following = aimed + self._own(dynamics.noise(*every))
        return Stage(known, self._seen(aimed), known.new_zeros(()), self._seen(following))

    def terminal(self, context: Tensor, states: Tensor) -> Tensor:
        state = self._state(context[1 + self.dynamics.states :], states)
        return self.dynamics.terminal_cost(*_broadcast(state, self._moves(context)))

    def allowed(self, context: Tensor, states: Tensor, controls: Tensor) -> Tensor:
        if not self.dynamics.limited:
            return controls
        state = self._state(context[1:], states)
        return self.dynamics.allowed(*_broadcast(state, controls, self._moves(context)))

    def typical_control(self, controls: Tensor) -> tuple[Tensor, Tensor]:
        sizes, room = self.policy.typical_size(controls), self.dynamics.payoff.control_range
        # A poor policy must not leave the far side of a closed range with few choices.
        return controls.mean((1, 2)), sizes.clamp(min=room / 4 if room < torch.inf else 0)

    def _own(self, changes: Tensor) -> Tensor:
        """That of the controlled state. Trial controls may have missed a rare effect on another."""
        for other, change in enumerate(changes):
            if other != self.index and (change - change[..., :1, :1]).abs_().gt_(0).any():
                raise NoBound(
                    f"the control moves both state {self.index + 1} and state {other + 1}; that "
                    "needs a problem that declares convex = True"
                )
        return changes[self.index]

    def _seen(self, states: Tensor) -> Tensor:
        """A state that the control scales, as it does a wealth, is best seen by its logarithm."""
        return (states / self._unit).asinh_() if self._unit else states

    def _moves(self, context: Tensor) -> Tensor:
        return context[1 + 2 * self.dynamics.states :]

    def _state(self, rows: Tensor, controlled: Tensor) -> Tensor:
        parts = [*rows[: self.dynamics.states]]
        parts[self.index] = self._unit * controlled.sinh() if self._unit else controlled
        return torch.stack(torch.broadcast_tensors(*parts, rows[0])[:-1])


def _broadcast(*parts: Tensor) -> list[Tensor]:
    """To one shape of the batch, with their own first axes."""
    shape = torch.broadcast_shapes(*(part.shape[1:] for part in parts))
    return [part.expand(-1, *shape) for part in parts]
