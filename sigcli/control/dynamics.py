"""A control problem on a grid: the scheme for the state, and the cost of a control.

The control U_j sees the driver up to t_j, and all sums are left-point sums.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.control.problem import MAX_SCHEME_ORDER, ControlSetup
from sigcli.core.errors import InputError
from sigcli.core.linalg import running_sum
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words

Feedback = Callable[[int, Tensor], Tensor]
"""From the step and the (states, paths) state to the (controls, paths) control."""

MAX_SCHEME_WORDS = 256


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
    """

    def __init__(self, setup: ControlSetup, order: int | None = None) -> None:
        """`order` replaces that of the setup, for comparison."""
        self.payoff, self.grid, self.memory_gb = setup.payoff, setup.grid, setup.hardware.memory_gb
        self.refinement, self.drivers = setup.signature.refinement, setup.model.underlyings
        self.controls = self.payoff.controls(self.drivers)
        self.states = len(self.payoff.initial_state(torch.ones(self.drivers, 1).double()))
        self.drift_sees_state = self._sees_state(self.payoff.drift, self.controls)
        self.noise_sees_state = self._sees_state(
            self.payoff.controlled_diffusion, self.controls, self.drivers
        )
        self.calculus = setup.layout.calculus
        self.order = order or self._scheme_order(setup.model.roughness)
        words = list(product(range(self.drivers), repeat=self.order))
        self._letters = {"cpu": torch.eye(self.drivers).double()[:, torch.tensor(words).T, None]}

    @property
    def integrable(self) -> bool:
        """Whether the state is a plain integral of the control and the driver."""
        return not (self.drift_sees_state or self.noise_sees_state)

    def drive(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """What `run` needs of a batch: X_0, and (words, steps, paths) signatures of each step."""
        driver = channels[:, : self.drivers].double()
        if self.order == 1:
            return driver[0], driver[:: self.refinement].diff(dim=0).transpose(0, 1)
        pieces = driver.unfold(0, self.refinement + 1, self.refinement).permute(3, 1, 0, 2)
        words = all_words(self.drivers, self.order)
        signatures = stream(
            pieces.flatten(2), words, every=self.refinement, memory_gb=self.memory_gb
        )[1]
        return driver[0], signatures.unflatten(1, (self.grid.steps, -1))

    def run(self, start: Tensor, moves: Tensor, control: Tensor | Feedback) -> Trajectory:
        """`control` is (controls, steps, paths), or a function of the state. Bounds are applied."""
        initial = self.payoff.initial_state(start)
        if isinstance(control, Tensor) and self.integrable:
            controls = self.admissible(control)
            held = initial[:, None].expand(-1, self.grid.steps, -1)
            changes = self.payoff.drift(held, controls) * self.grid.dt
            changes = changes + self.payoff.controlled_diffusion(held, controls, moves)
            states = initial[:, None] + running_sum(changes.transpose(0, 1)).transpose(0, 1)
        else:
            states, controls = self._step_through(initial, moves, control)
        return Trajectory(states, controls, self.cost(states, controls))

    def cost(self, states: Tensor, controls: Tensor) -> Tensor:
        times = self.grid.times(states)[:-1, None].expand(states.shape[1] - 1, states.shape[2])
        running = self.payoff.running_cost(times, states[:, :-1], controls).sum(0) * self.grid.dt
        return running + self.payoff.terminal_cost(states[:, -1])

    def step(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """The next (states, paths) state."""
        drifted = state.add(self.payoff.drift(state, control), alpha=self.grid.dt)
        return drifted + self._noise_term(state, control, move)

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

    def _step_through(
        self, state: Tensor, moves: Tensor, control: Tensor | Feedback
    ) -> tuple[Tensor, Tensor]:
        # Unbinding once keeps the backward pass linear in the steps; indexing would not.
        planned = self.admissible(control).unbind(1) if isinstance(control, Tensor) else ()
        states, controls = [state], []
        for step, move in enumerate(moves.unbind(1)):
            if isinstance(control, Tensor):
                controls.append(planned[step])
            else:
                controls.append(self.admissible(control(step, state)))
            states.append(state := self.step(state, controls[-1], move))
        return torch.stack(states, dim=1), torch.stack(controls, dim=1)

    def _noise_term(self, state: Tensor, control: Tensor, signature: Tensor) -> Tensor:
        """Σ_w σ_w(state) ⟨w, signature⟩, with all words of the top length along one batch axis."""
        if self.order == 1:
            return self.payoff.controlled_diffusion(state, control, signature)
        device = state.device.type
        if device not in self._letters:
            self._letters[device] = self._letters["cpu"].to(device)
        letters, count = self._letters[device], self.drivers**self.order
        levels = signature.split([self.drivers**length for length in range(1, self.order + 1)])
        in_training = state.requires_grad or control.requires_grad
        held = control[:, None].expand(-1, count, -1)
        with torch.enable_grad():
            points = state[:, None].expand(-1, count, -1)
            points = points if state.requires_grad else points.clone().requires_grad_()
            field, total = points, torch.zeros_like(state)
            for length, level in enumerate(levels, start=1):
                column = self.payoff.controlled_diffusion(
                    points, held, letters[:, -length].expand(-1, *points.shape[1:])
                )
                field = column if length == 1 else _derivative(field, points, column)
                # The first words in alphabetical order end in every word of this length.
                total = total + (field[:, : len(level)] * level).sum(1)
        return total if in_training else total.detach()

    def _sees_state(self, function: Callable[..., Tensor], *others: int) -> bool:
        """Whether changing the state changes the value, tried at sizes from tiny to huge."""
        generator = torch.Generator().manual_seed(0)
        sizes = torch.logspace(-6, 12, 1024, dtype=torch.float64)
        state, *other = (
            torch.randn(count, len(sizes), generator=generator, dtype=torch.float64)
            for count in (self.states, *others)
        )
        return not torch.equal(function(state * sizes, *other), function(0 * state, *other))

    def _scheme_order(self, hurst: float) -> int:
        if not self.noise_sees_state:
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
