"""What all payoffs share."""

from abc import abstractmethod
from typing import ClassVar, Self

from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.source import Source
from sigcli.core.traits import Component, trait


class Payoff(Component):
    """What is being optimised. Each family of problems has its own subclass."""

    references: ClassVar[str | None] = None
    """A module whose `compare(setup, solver)` gives the known values. It is named here, and
    imported only once a rule is scored, so that no solver can read one."""
    takes: ClassVar[tuple[str, ...]] = ()
    """Which of a job's `claim` and `objective` have a meaning for it."""
    price_keys: ClassVar[tuple[str, ...]] = ("strike",)
    """The keys that hold prices, if it has them. They must be in the units of rebased paths."""
    stand_ins: ClassVar[dict[str, str]] = {}
    """Names of solvers, each with the `module.Class` that solves this payoff in its place."""
    memoryless: ClassVar[bool] = trait(False, "reward", "path_reward", "rewards", "level", "price")
    """Whether its reward is a function of the present prices alone."""
    uneven_steps: ClassVar[bool] = trait(
        False,
        *("choices", "path_reward", "rewards", "alive", "european", "dates", "schedule"),
        *("state", "shape_features", "pooled_features", "expected_level", "states_on", "jumps"),
        *("margins", "check", "describe"),
    )
    """Whether its methods take a grid whose steps differ, and so never read `grid.dt`."""

    @property
    def counts_steps(self) -> bool:
        """Whether its terms would mean something else on steps that differ."""
        return False

    @property
    def trial_steps(self) -> int:
        """The steps of the paths that `check_methods` gets."""
        return 32

    @property
    def horizon(self) -> float | None:
        """The final time, if the payoff's own keys give it."""
        return None

    def settled(self, spots: tuple[float, ...], horizon: float) -> Self:
        """With any keys that were left out, and that today's values or the horizon give. They then
        stay as they are when the spot is moved."""
        return self

    def event_times(self, horizon: float) -> tuple[float, ...]:
        """Times that must be steps of the grid."""
        return ()

    def timed_keys(self) -> str:
        """The keys that give the `event_times`, for a message."""
        return "the payoff's times"

    @property
    def window_steps(self) -> int:
        """The steps of a history's windows, unless the user sets them."""
        return 20

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """What the payoff remembers of the values so far, each (steps + 1, paths)."""
        return []

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """Features like `state` that add no information, but make the value easier to fit."""
        return []

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, paths): what could be claimed at each step, in a family that has rewards."""
        raise NotImplementedError

    def check(self, model: Source, grid: Grid) -> None:
        """Raise an `InputError` if the payoff has no meaning with this model and grid."""

    def compared_prices(self, underlying: Tensor) -> Tensor:
        """What `price_keys` are compared with, from (steps + 1, underlyings, paths) values."""
        return underlying

    def check_methods(self, underlying: Tensor, grid: Grid) -> None:
        """Try a user's methods on (steps + 1, underlyings, paths) values, before any work."""

    def check_on(self, model: Source, channels: Tensor, grid: Grid) -> None:
        """`check_methods`, for a family whose methods see more than the underlying channels."""
        self.check_methods(channels[:, : model.underlyings], grid)

    @property
    def reads_channels(self) -> bool:
        """Whether it needs all the model's channels."""
        return False

    def as_claim(self, model: Source, grid: Grid) -> Self:
        """The same contract for a hedge: fixed on every step, and paid at the horizon."""
        raise InputError(f"claim={self.label()}: is not an option; try claim=call")

    def check_start(self, underlying: Tensor) -> None:
        """Raise an `InputError` if the contract has no meaning on paths that start like these."""

    def settlement(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(paths,): what such a claim pays, from the (steps + 1, underlyings, paths) values."""
        raise NotImplementedError

    @abstractmethod
    def describe(self, grid: Grid) -> str:
        """The contract or problem, in one line."""

    def require_one_underlying(self, model: Source) -> None:
        if model.underlyings > 1:
            raise InputError(
                f"payoff={self.label()}: needs one underlying, and model={model.label()} has "
                f"{model.underlyings}; `sigcli list` says which payoffs take several"
            )


def even_steps_for(model: Source, payoff: Payoff) -> str | None:
    """The part of a job that needs equal steps, if any does."""
    if not model.uneven_steps:
        return f"model={model.label()}"
    return f"payoff={payoff.label()}" if payoff.counts_steps or not payoff.uneven_steps else None


def event_times(model: Source, payoff: Payoff, horizon: float) -> tuple[float, ...]:
    return (*payoff.event_times(horizon), *model.event_times(horizon))
