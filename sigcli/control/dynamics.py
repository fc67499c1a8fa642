"""A control problem on a grid: the scheme for the state, and the cost of a control.

The control U_j sees the driver up to t_j, and all sums are left-point sums.
"""

import copy
import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigcli.control.limits import cut_back
from sigcli.control.now import Now
from sigcli.control.problem import MAX_SCHEME_ORDER, ControlSetup, moments
from sigcli.core.errors import InputError
from sigcli.core.linalg import running_sum
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words
from sigcli.solving.steered import Clip, allowed_only

Feedback = Callable[[int, Tensor], Tensor]
"""From the step and the (states, paths) state to the (controls, paths) control."""

MAX_SCHEME_WORDS = 256
BREACH = 1e-6
"""A state that passes a limit by a smaller share of its size does so by rounding."""


class Trajectory(NamedTuple):
    states: Tensor
    """(states, steps + 1, paths)"""
    controls: Tensor
    """(controls, steps, paths)"""
    cost: Tensor
    """(paths,)"""


class Dynamics:
    """Y_{j+1} = Y_j + b(Y_j, U_j) Δt + Σ_w σ_w(Y_j) ⟨w, S(X)_{t_j, t_{j+1}}⟩, the paper's (5.2).

    The sum is over words w up to the scheme's order, and σ_w is the iterated derivative of σ along
    its own columns, with the control held over the step. That is the scheme of Stratonovich's
    integral. Itô's has the words of one letter only. Both always run in float64.

    A step's `moves` are those signatures. If the problem reads `now` or has limits, the values of
    `now` at the step's start and at its end follow them.
    """

    def __init__(self, setup: ControlSetup, order: int | None = None) -> None:
        """`order` replaces that of the setup, for comparison."""
        self.payoff, self.grid, self.memory_gb = setup.payoff, setup.grid, setup.hardware.memory_gb
        self.refinement, self.drivers = setup.signature.refinement, setup.model.underlyings
        self.model, self.fine_grid, self._names = setup.model, setup.fine_grid, setup.channel_names
        self.controls = self.payoff.controls(self.drivers)
        self._moment = len(Now.OWN) + len(self._names)
        ones = torch.ones(self._moment, 1, dtype=torch.float64)
        self.states = len(self.payoff.call("initial_state", self._now(ones), ones[: self.drivers]))
        self.limited = self._limited_states()
        if not (self.payoff.reads_channels or self.limited):
            self._moment = 0
        self.drift_sees_state = self._depends("drift", self.controls)
        noise = "controlled_diffusion", self.controls, self.drivers
        self.noise_sees_state = self._depends(*noise)
        self.noise_sees_channels = bool(self._moment) and self._depends(*noise, on_channels=True)
        self.calculus = setup.layout.calculus
        self.order = order or self._scheme_order(setup.model.roughness)
        words = list(product(range(self.drivers), repeat=self.order))
        self._letters = {"cpu": torch.eye(self.drivers).double()[:, torch.tensor(words).T, None]}

    @property
    def integrable(self) -> bool:
        """Whether the state is a plain integral of the control and the driver."""
        return not (self.drift_sees_state or self.noise_sees_state or self.limited)

    def without_limits(self) -> Self:
        free = copy.copy(self)
        free.limited = []
        return free

    def drive(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """What `run` needs of a batch: X_0, and the (rows, steps, paths) moves."""
        underlying = channels[:, : self.drivers].double()
        driver = self.payoff.driver(underlying, self.model, self.fine_grid)
        if self.order == 1:
            moves = driver[:: self.refinement].diff(dim=0).transpose(0, 1)
        else:
            pieces = driver.unfold(0, self.refinement + 1, self.refinement).permute(3, 1, 0, 2)
            words = all_words(self.drivers, self.order)
            signatures = stream(
                pieces.flatten(2), words, every=self.refinement, memory_gb=self.memory_gb
            )[1]
            moves = signatures.unflatten(1, (self.grid.steps, -1))
        if self._moment:
            present = moments(self.model, channels, self.fine_grid)[:, :: self.refinement]
            moves = torch.cat([moves, present[:, :-1], present[:, 1:]])
        return driver[0], moves

    def run(
        self, start: Tensor, moves: Tensor, control: Tensor | Feedback, clip: Clip = allowed_only
    ) -> Trajectory:
        """`control` is (controls, steps, paths), or a function of the state. It is kept within its
        bounds, and the state within its limits. `clip` gets the controls on its last axis but one.
        """
        initial = self.payoff.call("initial_state", self.now(moves[:, 0]), start)
        if not isinstance(control, Tensor) or self.limited:
            # Unbinding once keeps the backward pass linear in the steps; indexing would not.
            planned = control.unbind(1) if isinstance(control, Tensor) else ()

            def choose(step: int, state: Tensor) -> Tensor:
                wanted = planned[step] if isinstance(control, Tensor) else control(step, state)
                return clip(wanted, self.allowed(state, wanted, moves[:, step]))

            states, controls = self._step_through(initial, moves, choose)
            return Trajectory(states, controls, self.cost(states, controls, moves))
        wanted, allowed = control.transpose(0, 1), self.admissible(control)
        controls = clip(wanted, wanted if allowed is control else allowed.transpose(0, 1))
        controls = controls.transpose(0, 1)
        if self.integrable:
            held = initial[:, None].expand(-1, self.grid.steps, -1)
            changes = self.drift(held, controls, moves) * self.grid.dt
            changes = changes + self.noise(held, controls, moves)
            states = initial[:, None] + running_sum(changes.transpose(0, 1)).transpose(0, 1)
        else:
            planned = controls.unbind(1)
            states, _ = self._step_through(initial, moves, lambda step, _: planned[step])
        return Trajectory(states, controls, self.cost(states, controls, moves))

    def cost(self, states: Tensor, controls: Tensor, moves: Tensor) -> Tensor:
        running = self.running_costs(states[:, :-1], controls, moves).sum(0)
        return running + self.terminal_cost(states[:, -1], moves[:, -1])

    def running_costs(
        self, states: Tensor, controls: Tensor, moves: Tensor, times: Tensor | None = None
    ) -> Tensor:
        """f Δt. Unless `times` are given, the batch is (steps, paths)."""
        times = self.grid.times(states)[:-1, None] if times is None else times
        arguments = times.expand(states.shape[1:]), states, controls
        return self.payoff.call("running_cost", self.now(moves), *arguments) * self.grid.dt

    def terminal_cost(self, state: Tensor, last_move: Tensor) -> Tensor:
        return self.payoff.call("terminal_cost", self._now(last_move[-self._moment :]), state)

    def drift(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        return self.payoff.call("drift", self.now(move), state, control)

    def step(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """The next state, for a batch of any shape."""
        drifted = state.add(self.drift(state, control, move), alpha=self.grid.dt)
        return drifted + self.noise(state, control, move)

    def now(self, move: Tensor) -> Now | None:
        """At the start of the step."""
        return self._now(move[-2 * self._moment : -self._moment]) if self._moment else None

    def limits(self, move: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest (limited states, …) at the end of the step."""
        return self.limits_at(move[-self._moment])

    def limits_at(self, time: Tensor) -> tuple[Tensor, Tensor]:
        stated, zero = self.payoff.state_limits(time, self.grid.horizon), torch.zeros_like(time)
        assert stated
        low, high = (
            torch.stack(
                [zero + (far if (end := stated[i][side]) is None else end) for i in self.limited]
            )
            for side, far in enumerate((-math.inf, math.inf))
        )
        return low, high

    def allowed(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """The control within its bounds, and cut back as far as the limits on the state need."""
        control = self.admissible(control)
        if not self.limited:
            return control

        def aim(trials: Tensor) -> Tensor:
            held, seen = (x[:, None].expand(-1, *trials.shape[1:]) for x in (state, move))
            return self._limited(held + self.drift(held, trials, seen) * self.grid.dt)

        return cut_back(control, aim, self.limits(move), self.admissible)

    def check_limits(self, course: Trajectory, moves: Tensor) -> None:
        if not self.limited:
            return
        before, after = course.states[:, :-1], self._limited(course.states[:, 1:])
        breaches = (self._limited(self.step(before, course.controls, moves)) - after).abs()
        found = (breaches > BREACH * after.abs().amax((1, 2), keepdim=True) + 1e-12).any(2)
        if found.any():
            step, state = found.T.nonzero()[0].tolist()
            raise InputError(
                f"payoff={self.payoff.label()}: no control that is allowed keeps state "
                f"{self.limited[state] + 1} within its limits at time {(step + 1) * self.grid.dt:g}"
                "; widen payoff.control_bounds, or narrow the limits earlier with `state_limits`"
            )

    def constant(self, level: float | Tensor, like: Tensor) -> Tensor:
        """A control that stays at `level` on the paths of `like`."""
        ones = like.new_ones(self.controls, 1, 1, dtype=torch.float64)
        return (ones * level).expand(-1, self.grid.steps, like.shape[-1])

    def gradient(self, start: Tensor, moves: Tensor, control: Tensor) -> Tensor:
        """Each path's derivative of its cost in its control."""
        with torch.enable_grad():
            control = control.clone().requires_grad_()
            return torch.autograd.grad(self.run(start, moves, control).cost.sum(), control)[0]

    def admissible(self, control: Tensor) -> Tensor:
        return self.payoff.admissible(control.double())

    def _now(self, values: Tensor) -> Now:
        return Now(values, self._names, self.grid)

    def _limited(self, state: Tensor) -> Tensor:
        return torch.stack([state[index] for index in self.limited])

    def _limited_states(self) -> list[int]:
        stated = self.payoff.state_limits(torch.zeros(()), self.grid.horizon) or ()
        if stated and len(stated) != self.states:
            raise InputError(
                f"payoff.state_bounds: must have [low,high] or null for each of the {self.states} "
                f"states, and has {len(stated)} entries"
            )
        return [index for index, ends in enumerate(stated) if ends]

    def _step_through(
        self, state: Tensor, moves: Tensor, choose: Feedback
    ) -> tuple[Tensor, Tensor]:
        states, controls = [state], []
        for step, move in enumerate(moves.unbind(1)):
            controls.append(choose(step, state))
            state = self.step(state, controls[-1], move)
            if self.limited:
                # Rounding must not take a state out of the domain of the problem's functions.
                rows = [*state]
                for index, low, high in zip(self.limited, *self.limits(move), strict=True):
                    rows[index] = (
                        rows[index] + (rows[index].clamp(low, high) - rows[index]).detach()
                    )
                state = torch.stack(rows)
            states.append(state)
        return torch.stack(states, dim=1), torch.stack(controls, dim=1)

    def noise(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """Σ_w σ_w(state) ⟨w, signature⟩, for a batch of any shape."""
        if self.order > 1:
            flat = (part.flatten(1) for part in (state, control, move))
            return self._taylor_terms(*flat).view(state.shape)
        arguments = state, control, move[: self.drivers]
        return self.payoff.call("controlled_diffusion", self.now(move), *arguments)

    def _taylor_terms(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """With all words of the top length along one batch axis."""
        device = state.device.type
        if device not in self._letters:
            self._letters[device] = self._letters["cpu"].to(device)
        letters, count = self._letters[device], self.drivers**self.order
        sizes = [self.drivers**length for length in range(1, self.order + 1)]
        levels, now = move[: sum(sizes)].split(sizes), self.now(move[:, None].expand(-1, count, -1))
        in_training = state.requires_grad or control.requires_grad
        held = control[:, None].expand(-1, count, -1)
        with torch.enable_grad():
            points = state[:, None].expand(-1, count, -1)
            points = points if state.requires_grad else points.clone().requires_grad_()
            field, total = points, torch.zeros_like(state)
            for length, level in enumerate(levels, start=1):
                letter = letters[:, -length].expand(-1, *points.shape[1:])
                column = self.payoff.call("controlled_diffusion", now, points, held, letter)
                field = column if length == 1 else _derivative(field, points, column)
                # The first words in alphabetical order end in every word of this length.
                total = total + (field[:, : len(level)] * level).sum(1)
        return total if in_training else total.detach()

    def _depends(self, method: str, *others: int, on_channels: bool = False) -> bool:
        """Whether changing the state, or the channels, changes the value. It is tried at sizes from
        tiny to huge."""
        generator = torch.Generator().manual_seed(0)
        sizes = torch.logspace(-6, 12, 1024, dtype=torch.float64)
        state, *other, present = (
            torch.randn(count, len(sizes), generator=generator, dtype=torch.float64)
            for count in (self.states, *others, self._moment)
        )
        present.abs_()[:1].frac_().mul_(self.grid.horizon)
        moved = torch.cat([present[: len(Now.OWN)], present[len(Now.OWN) :] * sizes])
        trials = ((state, moved), (state, present))
        if not on_channels:
            trials = ((state * sizes, present), (0 * state, present))
        first, second = (self.payoff.call(method, self._now(n), y, *other) for y, n in trials)
        if on_channels:
            # A trial state may lie outside the domain.
            first, second = first.nan_to_num(), second.nan_to_num()
        return not torch.equal(first, second)

    def _scheme_order(self, hurst: float) -> int:
        if self.noise_sees_channels and self.calculus == "stratonovich":
            raise InputError(
                f"payoff={self.payoff.label()}: its diffusion reads a channel of `now`, which "
                'Stratonovich\'s integral cannot follow; declare calculus = "ito", or keep that '
                "channel as a state"
            )
        if not (self.noise_sees_state or self.noise_sees_channels):
            return 1
        needed = math.floor(1 / hurst + 1e-9)
        cause = f"model.hurst={hurst:g}: with noise that depends on the state"
        if self.calculus == "ito":
            if hurst < 1 / 2:
                raise InputError(f"{cause}, Itô's integral needs H ≥ 1/2 to have a limit")
            return 1
        if self.drivers > 1 and hurst <= 1 / 4:
            raise InputError(f"{cause}, {self.drivers} channels need H > 1/4 to have a limit")
        if needed > MAX_SCHEME_ORDER:
            raise InputError(
                f"{cause}, must be above 1/{MAX_SCHEME_ORDER + 1}, since the scheme's order must "
                f"reach ⌊1/H⌋ and its cap is {MAX_SCHEME_ORDER}"
            )
        order = self.payoff.scheme_order or max(needed, 2)
        if order < needed or self.drivers**order > MAX_SCHEME_WORDS:
            raise InputError(
                f"payoff.scheme_order={order}: must be at least ⌊1/H⌋ = {needed} to converge, and "
                f"{self.drivers} channels to that power must not exceed {MAX_SCHEME_WORDS}"
            )
        return order


def _derivative(field: Tensor, points: Tensor, direction: Tensor) -> Tensor:
    """The derivative of each of the field's components along `direction`, point by point."""
    if not field.requires_grad:
        return torch.zeros_like(direction)
    gradients = (
        torch.autograd.grad(component.sum(), points, create_graph=True, materialize_grads=True)[0]
        for component in field
    )
    return torch.stack([(gradient * direction).sum(0) for gradient in gradients])
