"""The base of every contract that is priced between two bounds."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ValidatorFunctionWrapHandler, field_serializer, field_validator
from torch import Tensor

from sigcli.core.checks import blaming, check_series
from sigcli.core.curve import checked
from sigcli.core.dates import Time, rising
from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT, Grid
from sigcli.core.settings import Steps
from sigcli.core.source import Source
from sigcli.core.traits import trait
from sigcli.data.dataset import DataSet
from sigcli.solving.payoff import Payoff
from sigcli.stopping.contracts.moves import Choice, Jump, Margins, Market, State
from sigcli.stopping.contracts.schedule import ExerciseDates, Schedule

Dates = Annotated[
    Steps | tuple[Time, ...] | Literal["american"],
    checked("must be a count in [1, 100000], a list of rising times or dates, or american"),
]
CASH = ("choices", "reward", "path_reward", "rewards", "level", "price")
"""The methods that say what a contract pays."""
MAX_STATES, MAX_VALUES = 5000, 2_000_000


class Instrument(Payoff):
    """A contract that is stated as states and choices. A subclass defines `choices`.

    Its attributes of states and times may also be properties, which can read its keys.
    """

    references = "sigcli.stopping.references"
    states: ClassVar[Any] = ("live",)
    """The names or whole numbers of the states that it can be in."""
    first_state: ClassVar[Any] = None
    """Its state before today's moves. Left out, the first of `states`."""
    final_states: ClassVar[Any] = None
    """Those that it may be in after the last move, unless it has ended. Left out, all."""
    further_times: ClassVar[Any] = ()
    """Times of its choices that are not among its `exercise_dates`. They too then fall on steps."""
    many_assets: ClassVar[bool] = False
    """Whether it may be written on several assets."""
    nonnegative: ClassVar[bool] = False
    """Whether it never pays less than nothing."""
    continuous: ClassVar[bool] = trait(False, *CASH)
    """Whether its cash is a continuous function of the prices."""
    follows_price: ClassVar[bool] = trait(False, *CASH)
    """Whether its cash is one option on `price`, a weighted sum or the highest of the assets."""
    vanilla: ClassVar[bool] = trait(False, *CASH, "alive")
    """Whether exercise pays (sign · (S − strike))⁺ on one asset."""
    dates_only: ClassVar[bool] = trait(False, "choices", "path_reward", "rewards", "alive")
    """Whether it looks at the prices only on its dates."""
    usual_choices: ClassVar[bool] = trait(False, "choices")
    """Whether its moves are those of an option with its keys."""
    date_order: ClassVar[tuple[float, float] | None] = trait(None, *CASH)
    """For `american`: what a finite number of dates costs falls like a power of the step, within
    this range. Left out, it follows from the other traits."""
    level_name: ClassVar[str] = "underlying"
    """What plots call the `level`."""
    state_name: ClassVar[str] = "state"
    """What `apply` and plots call its state."""

    exercise_dates: Dates = 50
    """The number of equally spaced dates up to the horizon, beside today. Or a list of times, whose
    last is the horizon, and which counts today only if it has 0. Or `american`, for any time."""
    first_exercise: Time = 0.0
    """There is no exercise before this time."""

    @field_validator("exercise_dates")
    @classmethod
    def _rise(cls, dates: ExerciseDates) -> ExerciseDates:
        if isinstance(dates, tuple) and not (rising(dates) and dates[-1]):
            raise ValueError("must be rising times, of which the last is after today")
        return dates

    @field_validator("strike", mode="wrap", check_fields=False)
    @classmethod
    def _a_list_is_a_chain(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        """A chain is priced through copies with one strike, so no other method meets the list."""
        if not isinstance(value, list | tuple):
            return parse(value)
        strikes = tuple(map(parse, value))
        if not strikes or not rising(strikes):
            raise ValueError("must be a number, or a list that rises from each strike to the next")
        return strikes

    @field_serializer("strike", check_fields=False)
    def _with_its_list(self, value: Any) -> Any:
        return value

    @abstractmethod
    def choices(self, market: Market) -> list[Choice]:
        """Its terms on some paths. Only a move's `cash` and `when` may depend on the paths."""

    def dates(self, grid: Grid) -> list[float]:
        """Today, unless a list leaves it out, and its other dates, from `first_exercise` on."""
        schedule = self.schedule(grid)
        return schedule.times[schedule.first :]

    def states_on(self, grid: Grid) -> Sequence[State]:
        """In place of `states`, where they depend on the dates."""
        states: Sequence[State] = self.states
        return states

    def jumps(self, grid: Grid) -> list[Jump]:
        """Where its value jumps, as at a barrier."""
        return []

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """The value bends within a few steps' moves of a jump."""
        levels = dict.fromkeys(jump.level for jump in self.jumps(grid) if jump.level)
        return [(self.price(underlying) / level - 1).abs_().add_(1e-3).log_() for level in levels]

    def margins(self, grid: Grid) -> Margins | None:
        """How its states build on each other, if that helps a network to learn their values."""
        return None

    def european(self, market: Market) -> Tensor | None:
        """(paths,): what its European twin pays at the horizon, if it has one."""
        return None

    def price(self, underlying: Tensor) -> Tensor:
        """(times, paths): the price that it is written on."""
        return underlying[:, 0]

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        """A feature beside a view of many assets."""
        return self.price(underlying)

    def level(self, underlying: Tensor) -> Tensor:
        """(dates + 1, paths): the quantity that plots show the exercise region in."""
        return self.price(underlying)

    pooled_features: ClassVar[Any] = trait(None, "shape_features")
    """A method that stands in for `shape_features` where a rule sees many assets through a view."""
    scales_with_strike: ClassVar[Any] = trait(False, *CASH, "alive", "state", "shape_features")
    """Whether scaling the prices and the strike scales its cash and changes none of its features.
    One fit then serves a whole chain."""

    @property
    def strikes(self) -> tuple[float, ...]:
        """Those of a chain, or none."""
        strike = getattr(self, "strike", None)
        return strike if isinstance(strike, tuple) else ()

    @property
    def unit_spread(self) -> float:
        """How far the logarithms of a chain's strikes reach from that of the `fitted` one."""
        return math.log(self.strikes[-1] / self.strikes[0]) / 2 if self.strikes else 0.0

    def at_strike(self, strike: float) -> Self:
        return self.model_copy(update={"strike": strike})

    def middle(self) -> Self:
        """The contract that stands for a chain where there is room for one figure only."""
        return self.at_strike(self.strikes[len(self.strikes) // 2]) if self.strikes else self

    def fitted(self) -> Self:
        """The contract whose rule can serve the whole chain."""
        strikes = self.strikes
        return self.at_strike(strikes[0] * math.exp(self.unit_spread)) if strikes else self

    @property
    def watches_steps(self) -> bool:
        """Whether the steps between dates are part of the contract."""
        return not self.dates_only

    @property
    def counts_steps(self) -> bool:
        """An American has a date on each step, so a mean of its prices would favour the short."""
        return self.watches_steps or (self.is_american and not self.memoryless)

    @property
    def only_exercises(self) -> bool:
        """Whether it is an option that the holder alone ends, and may exercise from the start."""
        return False

    @property
    def may_hide_a_jump(self) -> bool:
        """Whether its value may jump in today's prices, though none of its moves shows that."""
        return False

    def is_memoryless(self, model: Source, grid: Grid) -> bool:
        """Whether there is one reward, of the present values alone."""
        return self.memoryless and not self.watches_steps

    @property
    def trial_steps(self) -> int:
        dates = self.exercise_dates
        return dates * (2 if dates <= 100 else 1) if isinstance(dates, int) else super().trial_steps

    @property
    def is_american(self) -> bool:
        return self.exercise_dates == "american"

    @property
    def horizon(self) -> float | None:
        return self.exercise_dates[-1] if isinstance(self.exercise_dates, tuple) else None

    def event_times(self, horizon: float) -> tuple[float, ...]:
        return (*self._date_times(horizon), *self.further_times)

    def _date_times(self, horizon: float) -> tuple[float, ...]:
        dates = self.exercise_dates
        if isinstance(dates, str):
            return (self.first_exercise,)
        if isinstance(dates, int):
            return tuple(horizon * date / dates for date in range(1, dates))
        if not math.isclose(dates[-1], horizon, rel_tol=EXACT):
            raise InputError(
                f"payoff.exercise_dates: end at {dates[-1]:.12g}, and the last must be "
                f"horizon={horizon:.12g}; add that date, or leave the horizon out"
            )
        return dates

    def timed_keys(self) -> str:
        if self.is_american:
            return f"payoff.first_exercise={self.first_exercise:g}"
        return "payoff.exercise_dates" + " and further_times" * bool(self.further_times)

    @property
    def window_steps(self) -> int:
        dates = self.exercise_dates
        return dates if isinstance(dates, int) else super().window_steps

    def schedule(self, grid: Grid) -> Schedule:
        """The steps of its dates."""
        return Schedule.of(grid, self.exercise_dates, self.first_exercise)

    def require_dates(self) -> None:
        if self.is_american:
            raise InputError(
                f"payoff.exercise_dates=american: the terms of payoff={self.label()} are for each "
                "date, so give a count or a list of dates"
            )

    def require_prices(self, model: Source) -> None:
        if not model.traded:
            raise InputError(
                f"payoff={self.label()}: needs a traded model, and model={model.label()} is not "
                "one; it goes with payoff=identity"
            )
        if not self.many_assets:
            self.require_one_underlying(model)
        model.check_prices(self.many_assets)

    def check(self, model: Source, grid: Grid) -> None:
        self.check_dates(model, grid)
        if (states := len(self.states_on(grid))) > MAX_STATES or states * grid.steps > MAX_VALUES:
            raise InputError(
                f"payoff={self.label()}: has {states:,} states on {grid.steps:,} steps, past the "
                f"limit of {MAX_STATES:,} states or {MAX_VALUES:,} in all; use fewer dates, or "
                "volumes with a larger common divisor"
            )

    def check_dates(self, model: Source, grid: Grid) -> None:
        if isinstance(self.exercise_dates, int) and not grid.ends:
            _check_divides(self.exercise_dates, model, grid)
        grid.check_meets(self.event_times(grid.horizon), self.timed_keys())
        if self.is_american and model.roughness < 0.5:
            raise InputError(
                "payoff.exercise_dates=american: on paths that are rougher than Brownian motion, "
                "each further date adds so much that no grid shows the limit; give a count of dates"
            )
        if (schedule := self.schedule(grid)).first > schedule.dates:
            raise InputError(
                f"payoff.first_exercise={self.first_exercise:g}: must be in [0, {grid.horizon:g}], "
                "not after the horizon"
            )

    def check_methods(self, underlying: Tensor, grid: Grid) -> None:
        with blaming(self, "state"):
            check_series(lambda values: self.state(values, grid), underlying)
        with blaming(self, "shape_features"):
            check_series(lambda values: self.shape_features(values, grid), underlying)

    def describe(self, grid: Grid) -> str:
        parts = [
            self._title(grid),
            self.summary("exercise_dates", "first_exercise", *self._unused_keys()),
            f"horizon {grid.horizon:g}",
            self._dates_in_words(grid),
        ]
        if self.watches_steps and not self.is_american:
            parts.append(f"watched on {grid.steps} steps")
        return ", ".join(filter(None, parts))

    def _title(self, grid: Grid) -> str:
        return self.label().replace("_", " ")

    def _dates_in_words(self, grid: Grid) -> str:
        dates = self.schedule(grid).dates
        count = f"{dates} date{'' if dates == 1 else 's'} after today"
        count = f"any time, on {grid.steps} steps" if self.is_american else count
        return count + (f", first_exercise {self.first_exercise:g}" if self.first_exercise else "")

    def _unused_keys(self) -> list[str]:
        """A description names these only where they are set."""
        fields = type(self).model_fields
        rare = fields.keys() & {"rights", "waiting", "with_today", "past_fixings", "rebate"}
        return [key for key in rare if getattr(self, key) == fields[key].default]


def _check_divides(dates: int, model: Source, grid: Grid) -> None:
    if grid.steps % dates and isinstance(model, DataSet):
        counts = [count for count in range(1, model.steps + 1) if model.steps % count == 0]
        nearest = sorted(sorted(counts, key=lambda count: abs(count - dates))[:2])
        if dates not in counts:
            raise InputError(
                f"payoff.exercise_dates={dates}: must divide the file's {model.steps} steps, "
                f"as {' and '.join(f'payoff.exercise_dates={n}' for n in nearest)} would"
            )
    elif grid.steps % dates:
        raise InputError(
            f"steps={grid.steps}: must be a multiple of payoff.exercise_dates={dates}, "
            f"such as {math.ceil(grid.steps / dates) * dates}; or set payoff.exercise_dates"
        )
