"""The general control problem."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

import torch
from pydantic import ValidatorFunctionWrapHandler, field_validator
from torch import Tensor

from sigcli.control.now import Now
from sigcli.core.checks import blaming, check_series, expect
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import within
from sigcli.core.source import Source
from sigcli.core.traits import trait
from sigcli.models.base import Model
from sigcli.solving.objectives import Objective
from sigcli.solving.setup import Setup
from sigcli.solving.steered import Bounds, Steered

if TYPE_CHECKING:
    from sigcli.control.policies import Policy
    from sigcli.solving.duality.hindsight import Hindsight

MAX_SCHEME_ORDER = 6
MAX_EXACT_ENTRIES = 5000**2
"""Of the matrix from normals to controls. Past it, the exact optimum is not computed."""
STATEMENT = (
    *("initial_state", "drift", "diffusion", "controlled_diffusion"),
    *("running_cost", "terminal_cost"),
)
"""The methods that state a problem."""

Calculus = Literal["ito", "stratonovich"]


class ControlProblem(Steered):
    """Minimise E[∫ f(t, Y, U) dt + g(Y_T)], where dY = b(Y, U) dt + σ(Y, U) dX.

    X is the model's underlying channels. States, controls and moves of X have their components
    along the first axis. The other axes are a batch of any shape, so `a, b = state` unpacks.
    Each method for Y_0, b, σ, f and g may take a further parameter `now`, which is a `Now`.
    """

    references = "sigcli.control.references"

    linear_quadratic: ClassVar[bool] = trait(False, "driver", *STATEMENT[1:])
    """Declares that b is affine, σ constant, and f and g quadratic and the same at all times."""
    convex: ClassVar[bool] = trait(False, *STATEMENT[1:])
    """Declares that each path's cost is a convex function of all its controls, as it is if the
    dynamics are affine in (Y, U), and f and g are convex. It gives a bound in any dimension."""
    memoryless: ClassVar[bool] = trait(False, "driver", *STATEMENT)
    """Declares that the best control depends on the past only through the model's present state."""
    certainty_equivalent: ClassVar[Callable[..., Tensor] | None] = None
    """Where the cost is minus a utility: a method from a cost to the sure amount with that cost."""
    default_steps: ClassVar[int] = 100
    calculus: ClassVar[Calculus | None] = None
    """The meaning of ∫ σ(Y, U) dX. Left out, it is Itô's on a traded model, where Stratonovich's
    would let a position see its own move, and otherwise Stratonovich's, as in the paper."""

    scheme_order: Annotated[int, within(f"[1, {MAX_SCHEME_ORDER}]")] | None = None
    """The order of the Taylor scheme for Stratonovich's σ(Y) dX. Left out, it suits the driver."""

    state_bounds: tuple[Bounds, ...] | None = None
    """[[low, high], …], with an entry or null for each state. A control that would take a state
    beyond them is cut back."""

    @field_validator("state_bounds", mode="wrap")
    @classmethod
    def _are_intervals(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        allowed = "must have [low,high] or null for each state, as in [[0,1],null]"
        try:
            bounds = parse(value)
        except ValueError:
            raise ValueError(allowed) from None
        if any(None not in ends and ends[0] > ends[1] for ends in filter(None, bounds or ())):
            raise ValueError(allowed)
        return bounds

    def state_limits(self, time: Tensor, horizon: float) -> Sequence[Any] | None:
        """Define it in place of `state_bounds` for limits that change. An end may be a tensor like
        `time`."""
        return self.state_bounds

    def driver(self, underlying: Tensor, model: Source, grid: Grid) -> Tensor:
        """X, from the (steps + 1, underlyings, paths) values so far, and in their shape."""
        return underlying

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

    def call(self, method: str, now: Now | None, *arguments: Tensor) -> Tensor:
        """One of the methods that state the problem, with `now` if it asks for that."""
        if method == "controlled_diffusion" and not self.steers_noise:
            method, arguments = "diffusion", arguments[::2]
        keywords = {"now": now} if method in _reading_now(type(self)) else {}
        found: Tensor = getattr(self, method)(*arguments, **keywords)
        return found

    @property
    def reads_channels(self) -> bool:
        return bool(_reading_now(type(self)))

    @property
    def has_limits(self) -> bool:
        return any(self.state_limits(torch.zeros(()), 1.0) or ())

    def doubts(self, states: Tensor) -> list[str]:
        """Notes for the summary, from the (states, steps + 1, paths) of some test paths."""
        return []

    def hindsight(self, setup: "ControlSetup", policy: "Policy") -> "Hindsight | str | None":
        """A problem's own way to its least cost on a known path, or the reason why it has none."""
        return None

    def benchmark(self, horizon: float) -> float | None:
        """A constant control to report the `improvement` over."""
        return None

    def check_on(self, model: Source, channels: Tensor, grid: Grid) -> None:
        if self.calculus not in (None, *get_args(Calculus)):
            raise InputError(f'{type(self).__name__}.calculus: must be "ito" or "stratonovich"')
        with blaming(self, "driver"):
            underlying = channels[:, : model.underlyings].double()
            check_series(lambda part: [*self.driver(part, model, grid).unbind(1)], underlying)
            driver = self.driver(underlying, model, grid)[:5].transpose(0, 1)
        present = moments(model, channels, grid)[:, :5]
        now, first = (Now(part, model.channel_names, grid) for part in (present, present[:, 0]))
        drivers, *batch = driver.shape
        with blaming(self, "initial_state"):
            start = self.call("initial_state", first, driver[:, 0])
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
                expect(self.call(method, now, *arguments), tuple(shape), wanted)

    def describe(self, grid: Grid) -> str:
        name, benchmark = self.label().replace("_", " ").capitalize(), self.benchmark(grid.horizon)
        against = "" if benchmark is None else f"benchmark {self.benchmark_name}"
        return ", ".join(filter(None, [name, self.summary(), f"horizon {grid.horizon:g}", against]))


@cache
def _reading_now(problem: type[ControlProblem]) -> frozenset[str]:
    return frozenset(m for m in STATEMENT if "now" in signature(getattr(problem, m)).parameters)


def moments(model: Source, channels: Tensor, grid: Grid) -> Tensor:
    """The (values, steps + 1, paths) of a `Now`, from (steps + 1, channels, paths)."""
    channels = channels.double()
    own = grid.times(channels)[:, None], model.discounts_along(channels, grid)
    return torch.stack(torch.broadcast_tensors(*own, *channels.unbind(1)))


@dataclass(frozen=True)
class ControlLayout:
    calculus: Calculus
    """A policy keeps the integral that it was fitted with, wherever it is scored or applied."""


ControlSetup = Setup[ControlProblem, ControlLayout]


def risk_measure(setup: ControlSetup) -> Objective | None:
    """The objective, unless it is the mean."""
    return setup.objective if setup.objective and not setup.objective.is_mean else None


def has_exact_optimum(setup: ControlSetup) -> bool:
    """Whether the problem has one once its bounds and limits are taken away."""
    model, size = setup.model, setup.grid.steps * setup.payoff.controls(setup.model.underlyings)
    return bool(
        setup.payoff.linear_quadratic
        and isinstance(model, Model)
        and model.gaussian_law
        and not risk_measure(setup)
        and size * max(size, setup.fine_grid.steps) <= MAX_EXACT_ENTRIES
    )
