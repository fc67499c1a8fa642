"""The general control problem."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import torch
from pydantic import ValidatorFunctionWrapHandler, field_validator
from torch import Tensor

from sigcli.core.checks import blaming, expect
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Real, within
from sigcli.solving.payoff import Payoff

MAX_SCHEME_ORDER = 6


def _interval(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    allowed = "must be [low,high] with low < high, where null leaves an end open"
    try:
        low, high = parse(value) or (None, None)
    except ValueError:
        raise ValueError(allowed) from None
    if low is not None and high is not None and low >= high:
        raise ValueError(allowed)
    return None if low is None and high is None else (low, high)


Bounds = tuple[Real | None, Real | None] | None


class Bounded(Payoff):
    """A problem whose control may be limited."""

    takes: ClassVar[tuple[str, ...]] = ("objective",)

    control_bounds: Bounds = None
    """Each component of the control stays in [low, high]. None leaves an end open."""

    _is_an_interval = field_validator("control_bounds", mode="wrap")(_interval)


class ControlProblem(Bounded):
    """Minimise E[∫ f(t, Y, U) dt + g(Y_T)], where dY = b(Y, U) dt + σ(Y, U) dX.

    X is the model's underlying channels. States, controls and moves of X have their components
    along the first axis. The other axes are a batch of any shape, so `a, b = state` unpacks.
    """

    references = "sigcli.control.references"

    linear_quadratic: ClassVar[bool] = False
    """Declares that b is affine, σ constant, and f and g quadratic and the same at all times."""
    default_steps: ClassVar[int] = 100
    benchmark_name: ClassVar[str] = "a constant control"

    scheme_order: Annotated[int, within(f"[1, {MAX_SCHEME_ORDER}]")] | None = None
    """The order of the Taylor scheme for σ(Y) dX. Left out, it suits the driver."""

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
        driver = underlying[:5].double().transpose(0, 1)
        drivers, *batch = driver.shape
        with blaming(self, "initial_state"):
            start = self.initial_state(driver[:, 0])
            states = len(start) if isinstance(start, Tensor) and start.ndim == 2 else 1
            expect(start, (states, batch[1]), "(states, paths)", torch.float64)
        # The functions get a batch with two axes, as they do when the dynamics are vectorised.
        state = start[:, None].expand(-1, batch[0], -1)
        control = state.new_zeros(self.controls(drivers), *batch)
        control = control.clamp(*self.control_bounds) if self.control_bounds else control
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
