"""The states and choices of an option with any number of rights."""

from bisect import bisect_left
from functools import lru_cache

import torch
from torch import Tensor

from sigcli.stopping.contracts.moves import END, Choice, Margins, Move
from sigcli.stopping.contracts.schedule import Schedule


class Rights:
    """The state `used · phases + wait` has used `used` rights, and must sit out `wait` dates."""

    def __init__(self, schedule: Schedule, rights: int, waiting: float) -> None:
        steps, least = schedule.steps, waiting / schedule.grid.dt - 1e-6
        free = [max(bisect_left(steps, step + least), date + 1) for date, step in enumerate(steps)]
        self.schedule = schedule
        self.room = [0] * (2 * len(steps) + 1)
        """How many rights can be used from each date on."""
        for date in reversed(range(len(steps))):
            is_open = date >= schedule.first
            self.room[date] = 1 + self.room[free[date]] if is_open else self.room[date + 1]
        self.count = min(rights, self.room[0])
        self.waits = [free[date] - date - 1 if self.count > 1 else 0 for date in range(len(steps))]
        """How many dates are sat out after exercise on each date."""
        self.phases = max(self.waits) + 1
        self.states = self.count * self.phases

    def choices(self, rewards: Tensor, may_lapse: bool) -> list[Choice]:
        """For (dates + 1, paths) rewards. Unless it may lapse, the last one must be taken."""
        steps, last = self.schedule.steps, self.schedule.dates
        free = range(0, self.states, self.phases)
        waiting = [state for state in range(self.states) if state % self.phases]
        sit_out = [Move("wait", 0.0, [state - 1 for state in waiting], waiting, by="path")]
        alike: dict[tuple[int, bool], list[int]] = {}
        for date in range(self.schedule.first, last + 1):
            alike.setdefault((self.waits[date], date == last and not may_lapse), []).append(date)
        choices = []
        for (wait, is_due), dates in alike.items():
            is_run = dates[-1] - dates[0] == len(dates) - 1
            cash = rewards[dates[0] : dates[-1] + 1] if is_run else rewards[dates]
            exercise = Move(
                "exercise",
                cash,
                to=[*(state + wait for state in free[1:]), END],
                states=free,
                # A reward of 0 is never needed, and leaving it out tightens the upper bound.
                when=cash > 0 if may_lapse else True,
                by="path" if is_due else "holder",
            )
            moves = [exercise, *sit_out] if waiting else [exercise]
            choices.append(Choice([steps[date] for date in dates], *moves))
        return choices

    def margins(self) -> Margins:
        """Each state adds one right. Decisions rest on what that right is worth, which falls to 0
        at a stroke when the dates run out."""
        states = torch.arange(self.states)
        coming = self.schedule.latest_dates(states)[:-1, None] + 1 + states % self.phases
        counts = torch.tensor(self.room)[coming] >= self.count - states // self.phases
        return Margins([*range(self.phases, self.states), *[END] * self.phases], counts)


rights_on = lru_cache(Rights)
