"""The general control problem."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, get_args

import torch
from torch import Tensor

from sigcli.core.checks import blaming, expect
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import within
from sigcli.core.traits import trait
from sigcli.solving.objectives import Objective
from sigcli.solving.setup import Setup
from sigcli.solving.steered import Steered

MAX_SCHEME_ORDER = 6

Calculus = Literal["ito", "stratonovich"]


class ControlProblem(Steered):
    """Minimise E[∫ f(t, Y, U) dt + g(Y_T)], where dY = b(Y, U) dt + σ(Y, U) dX.

    X is the model's underlying channels. States, controls and moves of X have their components
    along the first axis. The other axes are a batch of any shape, so `a, b = state` unpacks.
    """

    references = "sigcli.control.references"

    linear_quadratic: ClassVar[bool] = trait(
        False, "drift", "diffusion", "controlled_diffusion", "running_cost", "terminal_cost"
    )
    """Declares that b is affine, σ constant, and f and g quadratic and the same at all times."""
    default_steps: ClassVar[int] = 100
    calculus: ClassVar[Calculus | None] = None
    """The meaning of ∫ σ(Y, U) dX. Left out, it is Itô's on a traded model, where Stratonovich's
    would let a position see its own move, and otherwise Stratonovich's, as in the paper."""

    scheme_order: Annotated[int, within(f"[1, {MAX_SCHEME_ORDER}]")] | None = None
    """The order of the Taylor scheme for Stratonovich's σ(Y) dX. Left out, it suits the driver."""

    def controls(self, drivers: int) -> int:
        """The dimension of the control."""
        return 1

    @abstractmethod
    def initial_state(self, driver: Tensor) -> Tensor:
        """Y_0, from X_0."""

    @abstractmethod
    def drift(self, state: Tensor, control: Tensor) -> Tensor:
        """b(Y, U), shaped like the state."""

    def diffusion(self, state: Tensor, move: Tensor) -> Tensor:
        """σ(Y) times a move of X, shaped like the state."""
        raise InputError(f"{type(self).__name__}: must define diffusion or controlled_diffusion")

    def controlled_diffusion(self, state: Tensor, control: Tensor, move: Tensor) -> Tensor:
        """σ(Y, U) times a move of X. Define it in place of `diffusion` where the control scales
        the noise, as a position does. The control is the one chosen before the move."""
        return self.diffusion(state, move)

    @property
    def steers_noise(self) -> bool:
        return type(self).controlled_diffusion is not ControlProblem.controlled_diffusion

    @abstractmethod
    def running_cost(self, time: Tensor, state: Tensor, control: Tensor) -> Tensor:
        """f(t, Y, U), shaped like the batch."""

    def terminal_cost(self, state: Tensor) -> Tensor:
        """g(Y_T), shaped like the batch."""
        return state.new_zeros(state.shape[1:])

    def benchmark(self, horizon: float) -> float | None:
        """A constant control to report the `improvement` over."""
        return None

    def check_methods(self, underlying: Tensor, grid: Grid) -> None:
        if self.calculus not in (None, *get_args(Calculus)):
            raise InputError(f'{type(self).__name__}.calculus: must be "ito" or "stratonovich"')
        driver = underlying[:5].double().transpose(0, 1)
        drivers, *batch = driver.shape
        with blaming(self, "initial_state"):
            start = self.initial_state(driver[:, 0])
            states = len(start) if isinstance(start, Tensor) and start.ndim == 2 else 1
            expect(start, (states, batch[1]), "(states, paths)", torch.float64)
        # The functions get a batch with two axes, as they do when the dynamics are vectorised.
        state = start[:, None].expand(-1, batch[0], -1)
        control = state.new_zeros(self.controls(drivers), *batch)
        control = self.admissible(control)
        for method, arguments, shape, wanted in (
            ("drift", (state, control), state.shape, "the state's shape"),
            ("controlled_diffusion", (state, control, driver), state.shape, "the state's shape")
            if self.steers_noise
            else ("diffusion", (state, driver), state.shape, "the state's shape"),
            (
                "running_cost",
                (state.new_zeros(batch), state, control),
                batch,
                "the shape of state[0]",
            ),
            ("terminal_cost", (state,), batch, "the shape of state[0]"),
        ):
            with blaming(self, method):
                expect(getattr(self, method)(*arguments), tuple(shape), wanted)

    def describe(self, grid: Grid) -> str:
        name, benchmark = self.label().replace("_", " ").capitalize(), self.benchmark(grid.horizon)
        against = "" if benchmark is None else f"benchmark {self.benchmark_name}"
        return ", ".join(filter(None, [name, self.summary(), f"horizon {grid.horizon:g}", against]))


@dataclass(frozen=True)
class ControlLayout:
    calculus: Calculus
    """A policy keeps the integral that it was fitted with, wherever it is scored or applied."""


ControlSetup = Setup[ControlProblem, ControlLayout]


def risk_measure(setup: ControlSetup) -> Objective | None:
    """The objective, unless it is the mean."""
    return setup.objective if setup.objective and not setup.objective.is_mean else None
