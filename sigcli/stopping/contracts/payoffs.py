"""Rewards that the holder can claim on any of a set of dates."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
from torch import Tensor

from sigcli.core.checks import Fault, blaming, check_series
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import NonNegative, Steps, within
from sigcli.core.source import Source
from sigcli.stopping.contracts.instrument import Dates, Instrument
from sigcli.stopping.contracts.moves import END, Choice, Margins, Market, Move, State
from sigcli.stopping.contracts.rights import Rights, rights_on

MAX_RIGHTS = 500
"""Counting each once for each date in a wait."""


class StoppingPayoff(Instrument):
    """Exercise is allowed on the `exercise_dates`, from `first_exercise` on.

    A subclass defines `reward`, or `path_reward` if it needs the times or the steps between dates.
    """

    dates_only = usual_choices = uneven_steps = True

    rights: Steps = 1
    """How many times the holder may exercise, at most once a date. Of several rights, those that
    are unused lapse."""
    waiting: Annotated[float, within("[0, 1000]", "years")] = 0.0
    """The least time from one exercise to the next."""
    cancel_penalty: NonNegative | None = None
    """Makes it a game option. On any date on which the holder may exercise and does not, the writer
    may end it for the reward plus this amount."""

    def reward(self, underlying: Tensor) -> Tensor:
        """(dates + 1, assets, paths) values to the (dates + 1, paths) undiscounted rewards."""
        raise InputError(f"{type(self).__name__}: must define the method reward or path_reward")

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, assets, paths) values at `grid.times(underlying)` to the (steps + 1, paths)
        undiscounted rewards. Only the rows of the dates count."""
        schedule = self.schedule(grid)
        return self.reward(schedule.on_dates(underlying))[schedule.latest_dates(underlying)]

    def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, paths): true until the contract ends early. Nothing is paid from then on."""
        return torch.ones_like(underlying[:, 0], dtype=torch.bool)

    def rewards(self, underlying: Tensor, grid: Grid) -> Tensor:
        """(dates + 1, paths): what exercise pays, from the values on all steps."""
        rewards = self._offered(underlying, grid)
        if not self.watches_steps:
            return rewards
        return rewards.where(self.schedule(grid).on_dates(self.alive(underlying, grid)), 0)

    def choices(self, market: Market) -> list[Choice]:
        prices, grid = market.prices, market.grid
        rewards = self.rewards(prices, grid)
        choices = self._rights(grid).choices(rewards, self.may_lapse, self.cancel_penalty)
        if not self.watches_steps:
            return choices
        has_ended = ~self.alive(prices, grid)
        knock_out = Move("knocked out", self.paid_at_barrier, by="path", when=has_ended, to=END)
        return [Choice(market.times, knock_out), *choices]

    def states_on(self, grid: Grid) -> Sequence[State]:
        return self._rights(grid).states

    def margins(self, grid: Grid) -> Margins | None:
        return rights.margins() if (rights := self._rights(grid)).count > 1 else None

    def european(self, market: Market) -> Tensor | None:
        if not self.only_exercises:
            return None
        if self.memoryless and self._rewards_on_dates:
            last = self.reward(market.prices[-1:])[0]
        else:
            last = self.rewards(market.prices, market.grid)[-1]
        return last.relu() if self.may_lapse else last

    @property
    def only_exercises(self) -> bool:
        return self.usual_choices and self.cancel_penalty is None

    @property
    def paid_at_barrier(self) -> float:
        """What the holder gets when it is no longer `alive`."""
        return 0.0

    @property
    def may_lapse(self) -> bool:
        """Whether the holder never takes a reward of 0 or less, not even at the horizon."""
        return self.nonnegative or self.rights > 1

    @property
    def counts_steps(self) -> bool:
        """A wait must end on a step, wherever it starts."""
        return super().counts_steps or (self.is_american and self.rights > 1)

    @property
    def may_hide_a_jump(self) -> bool:
        return not (self._rewards_on_dates or self.continuous)

    def is_memoryless(self, model: Source, grid: Grid) -> bool:
        return super().is_memoryless(model, grid) and self.rights == 1

    def event_times(self, horizon: float) -> tuple[float, ...]:
        times = super().event_times(horizon)
        return (*times, self.waiting) if self.is_american and self.rights > 1 else times

    def timed_keys(self) -> str:
        waits = self.is_american and self.rights > 1
        return super().timed_keys() + (f", payoff.waiting={self.waiting:g}" if waits else "")

    def check(self, model: Source, grid: Grid) -> None:
        if self.rights > 1 and self.waiting > grid.horizon:
            raise InputError(
                f"payoff.waiting={self.waiting:g}: must be in [0, {grid.horizon:g}], in years like "
                "the horizon, or no second right can be used; 5/365 is five days"
            )
        if self.rights > 1 and self.is_american and not self.waiting:
            raise InputError(
                f"payoff.rights={self.rights}: with exercise at any time, all would be used at "
                "once; set payoff.waiting, or give a count or a list of dates"
            )
        self.check_dates(model, grid)
        if (states := self._rights(grid).size) > MAX_RIGHTS:
            raise InputError(
                f"payoff.rights={self.rights} and payoff.waiting={self.waiting:g}: the rights "
                f"times the dates in one wait come to {states:,}, past the limit of {MAX_RIGHTS}; "
                "use fewer rights or fewer payoff.exercise_dates"
            )
        super().check(model, grid)

    def check_methods(self, underlying: Tensor, grid: Grid) -> None:
        if self.strikes:
            return self.middle().check_methods(underlying, grid)
        with blaming(self, "reward" if self._rewards_on_dates else "path_reward"):
            if self._rewards_on_dates:
                on_dates = self.schedule(grid).on_dates(underlying)
                check_series(lambda values: [self.reward(values)], on_dates)
            else:
                check_series(lambda values: [self.path_reward(values, grid)], underlying)
            if self.nonnegative and (self.rewards(underlying, grid) < 0).any():
                raise Fault("is negative, though the class says `nonnegative`")
            if self.memoryless and self.remembers(underlying, grid):
                raise Fault("changes with earlier prices, though the class says `memoryless`")
            if self.vanilla and not self._is_vanilla(underlying, grid):
                raise Fault("is not (sign · (S − strike))⁺, though the class says `vanilla`")
        with blaming(self, "alive"):
            check_series(lambda values: [self.alive(values, grid)], underlying)
            alive = self.alive(underlying, grid)
            if alive.dtype != torch.bool or (alive[1:] & ~alive[:-1]).any():
                raise Fault("must give booleans that stay false once they are false")
        with blaming(self, "rewards"):
            latest = self.schedule(grid).latest_dates(underlying)
            check_series(lambda values: [self.rewards(values, grid)[latest]], underlying)
        with blaming(self, "dates_only"):
            if not self.watches_steps and self._sees_between_dates(underlying, grid):
                raise Fault("is True, but the contract also depends on prices between its dates")
        return super().check_methods(underlying, grid)

    def remembers(self, underlying: Tensor, grid: Grid) -> bool:
        """Whether the reward changes with the past of these paths."""
        rewards, dates = self.path_reward(underlying, grid), self.schedule(grid).steps
        for step in {dates[len(dates) // 2], dates[-1]}:
            other_past = torch.cat([underlying[:step].roll(1, dims=2), underlying[step:]])
            if not self.path_reward(other_past, grid)[step].allclose(rewards[step]):
                return True
        return False

    def as_claim(self, model: Source, grid: Grid) -> Self:
        if self.strikes:
            raise InputError("claim.strike: must be one number; sweep over several with -m")
        terms: dict[str, Any] = {
            "exercise_dates": grid.steps,
            "first_exercise": 0.0,
            "rights": 1,
            "waiting": 0.0,
        }
        terms |= {"cancel_penalty": None} | ({"rebate": 0.0} if self.paid_at_barrier else {})
        for key in terms.keys() & self.model_fields_set:
            if getattr(self, key) != terms[key]:
                raise InputError(
                    f"claim.{key}: must be left out, since a claim is fixed on every step and "
                    "paid once, at the horizon"
                )
        claim = self.model_copy(update=terms)
        claim.check(model, grid)
        return claim

    def settlement(self, underlying: Tensor, grid: Grid) -> Tensor:
        return self.rewards(underlying, grid)[-1]

    @property
    def _rewards_on_dates(self) -> bool:
        return type(self).path_reward is StoppingPayoff.path_reward

    def _offered(self, underlying: Tensor, grid: Grid) -> Tensor:
        """`rewards`, whether or not the contract is alive."""
        on_dates = self.schedule(grid).on_dates
        if self._rewards_on_dates:
            return self.reward(on_dates(underlying))
        return on_dates(self.path_reward(underlying, grid))

    def _title(self, grid: Grid) -> str:
        style = "European" if len(self.dates(grid)) == 1 else "Bermudan"
        return f"{'American' if self.is_american else style} {super()._title(grid)}"

    def _dates_in_words(self, grid: Grid) -> str:
        times = self.dates(grid)
        count = sum(time > 0 for time in times)
        start = f"from {times[0]:g}" if times[0] else "and today"
        start = f"{start} on the grid" if self.is_american else start
        return f"{count} exercise date{'' if count == 1 else 's'} {start}"

    def _is_vanilla(self, underlying: Tensor, grid: Grid) -> bool:
        terms: Any = self
        prices = self.schedule(grid).on_dates(underlying)[:, 0]
        plain = (terms.sign * (prices - terms.strike)).relu()
        return torch.allclose(self._offered(underlying, grid), plain, atol=1e-5 * terms.strike)

    def _sees_between_dates(self, underlying: Tensor, grid: Grid) -> bool:
        dates = list(self.schedule(grid).steps)
        others = underlying.roll(1, dims=2)
        others[dates] = underlying[dates]
        same = torch.allclose(self._offered(others, grid), self._offered(underlying, grid))
        return not (same and self.alive(underlying, grid).all())

    def _rights(self, grid: Grid) -> Rights:
        return rights_on(self.schedule(grid), self.rights, self.waiting)


class Identity(StoppingPayoff):
    """The reward is the process itself."""

    trusted = thread_safe = memoryless = continuous = uneven_steps = True

    exercise_dates: Dates = 100

    def reward(self, underlying: Tensor) -> Tensor:
        return underlying[:, 0]

    def check(self, model: Source, grid: Grid) -> None:
        super().check(model, grid)
        self.require_one_underlying(model)
