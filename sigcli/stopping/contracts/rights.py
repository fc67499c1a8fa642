"""The states and choices of an option with any number of rights."""

from bisect import bisect_left
from functools import lru_cache

import torch
from torch import Tensor

from sigcli.stopping.contracts.moves import END, Choice, Margins, Move
from sigcli.stopping.contracts.schedule import Schedule


class Rights:
    """The state in the place `used · phases + wait` has used `used` rights, and must sit out `wait`
    dates."""

    def __init__(self, schedule: Schedule, rights: int, waiting: float) -> None:
        steps, least = schedule.times, waiting - 1e-8 * schedule.grid.horizon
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
        self.size = self.count * self.phases

    @property
    def states(self) -> list[str]:
        if self.count == 1:
            return ["live"]
        waits = ["", *(f"; {dates} to wait" for dates in range(1, self.phases))]
        return [f"{left} left{wait}" for left in range(self.count, 0, -1) for wait in waits]

    def choices(self, rewards: Tensor, may_lapse: bool, penalty: float | None) -> list[Choice]:
        """For (dates + 1, paths) rewards. Unless it may lapse, the last one must be taken. With a
        `penalty`, the issuer may cancel."""
        states, times, last = self.states, self.schedule.times, self.schedule.dates
        free = states[:: self.phases]
        waiting = [place for place in range(self.size) if place % self.phases]
        sit_out = Move(
            "wait",
            by="path",
            states=[states[place] for place in waiting],
            to=[states[place - 1] for place in waiting],
        )
        alike: dict[tuple[int, bool], list[int]] = {}
        for date in range(self.schedule.first, last + 1):
            alike.setdefault((self.waits[date], date == last and not may_lapse), []).append(date)
        choices = []
        for (wait, is_due), dates in alike.items():
            is_run = dates[-1] - dates[0] == len(dates) - 1
            cash = rewards[dates[0] : dates[-1] + 1] if is_run else rewards[dates]
            # A reward of 0 is never needed, and leaving it out tightens the upper bound. But to
            # spend one of several rights keeps the issuer from cancelling.
            is_worth_it = cash >= 0 if penalty is not None and self.count > 1 else cash > 0
            exercise = Move(
                "exercise",
                cash,
                by="path" if is_due else "holder",
                when=is_worth_it if may_lapse else True,
                states=free,
                to=[*states[self.phases + wait :: self.phases], END],
            )
            moves = [exercise, sit_out] if waiting else [exercise]
            if penalty is not None and not is_due:
                owed = (cash.relu() if may_lapse else cash) + penalty
                moves.append(Move("cancel", owed, by="issuer", states=free, to=END))
            choices.append(Choice([times[date] for date in dates], *moves))
        return choices

    def margins(self) -> Margins:
        """Each state adds one right. Decisions rest on what that right is worth, which falls to 0
        at a stroke when the dates run out."""
        places = torch.arange(self.size)
        coming = self.schedule.latest_dates(places)[:-1, None] + 1 + places % self.phases
        counts = torch.tensor(self.room)[coming] >= self.count - places // self.phases
        return Margins([*range(self.phases, self.size), *[None] * self.phases], counts)


rights_on = lru_cache(Rights)
