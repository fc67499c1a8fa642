"""The holder's rights: the exercise recursion, and both bounds along a path.

A claim is a state of the holder: so many rights used, and so many dates still to be sat out. Each
has its own continuation value and martingale. The upper bound is the best use of all rights in
hindsight, less the martingale of whichever claim is held, as in Schoenmakers (2012) and Bender,
Schoenmakers and Zhang (2015). Any martingales keep it valid.
"""

from bisect import bisect_left

import torch
from torch import Tensor, nn

from sigcli.core.linalg import running_sum
from sigcli.stopping.exercise import OPTION, Rewards, first_true
from sigcli.stopping.schedule import Schedule


class Rights(nn.Module):
    """Claim `used · phases + wait` must sit out `wait` dates. The European may follow as the last.

    Its tables are buffers, so that a loss which reads them copies nothing from the host.
    """

    waits: Tensor
    """How many dates are sat out after exercise on each date."""
    row_waits: Tensor
    date_rows: Tensor
    is_date: Tensor
    following: Tensor
    """What each claim becomes on a date without exercise."""
    usable: Tensor
    """On each row, whether the dates left have room for all of each claim's rights."""
    paid: Tensor
    """Whether each claim may exercise at the horizon."""

    def __init__(self, schedule: Schedule, rights: int, waiting: float, european: bool) -> None:
        """The schedule's steps are the rows."""
        super().__init__()
        steps, least = schedule.steps, waiting / schedule.grid.dt - 1e-6
        free = [max(bisect_left(steps, step + least), date + 1) for date, step in enumerate(steps)]
        room = [0] * (2 * len(steps) + 1)
        for date in reversed(range(len(steps))):
            room[date] = 1 + room[free[date]] if date >= schedule.first else room[date + 1]
        self.count = min(rights, room[0])
        waits = (torch.tensor(free) - torch.arange(len(free)) - 1) * (self.count > 1)
        self.phases = int(waits.max()) + 1
        self.options = self.count * self.phases
        self.claims = self.options + european
        self.free = slice(0, self.options, self.phases)
        claims = torch.arange(self.claims)
        coming = schedule.latest_dates(claims)[:-1, None] + 1 + claims % self.phases
        tables = {
            "usable": (torch.tensor(room)[coming] >= self.count - claims // self.phases)[..., None],
            "waits": waits,
            "row_waits": schedule.spread(waits),
            "date_rows": torch.tensor(steps),
            "is_date": schedule.spread(torch.ones_like(waits, dtype=torch.bool))[:, None, None],
            "following": claims - (claims % self.phases > 0).long(),
            "paid": (claims % self.phases == 0)[:, None],
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def at_horizon(self, rewards: Rewards) -> Tensor:
        """(claims, paths)"""
        return rewards.values[-1] * self.paid

    def summed(self, parts: Tensor) -> Tensor:
        """(rows, claims, paths): from what each claim's last right adds, to what all of them do.
        Decisions rest on those differences, which fall to 0 at a stroke when the dates run out."""
        if self.count == 1:
            return parts
        options, european = (parts * self.usable).tensor_split([self.options], dim=1)
        sums = options.unflatten(1, (self.count, -1)).flip(1).cumsum(1).flip(1)
        return torch.cat([sums.flatten(1, 2), european], dim=1)

    def forgone(self, continuation: Tensor, waits: Tensor | None = None) -> Tensor:
        """(rows, count, paths): what exercise gives up, by the rights used before. The rows are
        the dates but the last, unless they come with their `waits`."""
        waits = self.waits[:-1] if waits is None else waits
        return continuation[:, self.free] - self._after(continuation, waits)

    def choose(
        self, rewards: Rewards, continuation: Tensor, held: Tensor, rows: slice = slice(-1)
    ) -> tuple[Tensor, Tensor]:
        """The exercise recursion, on (rows, claims, paths): each claim's value, which is any reward
        plus what `held` gives for the claim that it becomes, and where that is another claim."""
        waits, changes = self.row_waits[rows], torch.zeros_like(held, dtype=torch.bool)
        stops = rewards.stops(self.forgone(continuation, waits), rows)
        if self.phases == 1:
            values = held.clone()
        else:
            values = torch.where(self.is_date[rows], held[:, self.following], held)
            changes |= self.is_date[rows] & ~self.paid
        values[:, OPTION] += rewards.carry[rows]
        exercised = rewards.values[rows, None] + self._after(held, waits)
        values[:, self.free] = torch.where(stops, exercised, values[:, self.free])
        changes[:, self.free] = stops
        return values, changes

    def bounds(
        self, rewards: Rewards, increments: Tensor, stops: Tensor, first: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Each path's rewards less the martingales' increments: where it `stops`, and at best,
        both from the date `first` on. All have a row a date."""
        by_rights = increments[:, : self.options].unflatten(1, (self.count, self.phases)).unbind(1)
        dates = torch.arange(len(stops), device=stops.device)
        ends, barred = dates + self.waits, ~rewards.allowed
        # What exercise on each date leads to: its reward, and all that the later rights earn.
        lower = upper = rewards.values
        for used in reversed(range(1, self.count)):
            earned = running_sum(-by_rights[used][:, 0])
            chosen = dates[:, None].where(stops[:, used], len(dates) - 1).flip(0).cummin(0).values
            best = (upper + earned).masked_fill(barred, -torch.inf).flip(0).cummax(0).values
            until_free = rewards.values
            for wait in range(1, self.phases):
                passed = by_rights[used][:, wait][(ends - wait).clamp(min=0)]
                until_free = until_free - passed * (wait <= self.waits)[:, None]
            lower, upper = (
                until_free + _padded(later[1:] - earned[:-1])[ends]
                for later in ((lower + earned).gather(0, chosen.flip(0)), best.flip(0))
            )
        earned = running_sum(rewards.carry[:-1] - by_rights[0][:, 0])
        best = (upper + earned).masked_fill(barred, -torch.inf)[first:].amax(0)
        return (lower + earned)[first:].gather(0, first_true(stops[first:, 0]))[0], best

    def follow(self, stops: Tensor) -> tuple[Tensor, Tensor]:
        """(dates + 1, paths): where a holder who follows the rule from today exercises, and where
        that holder is free to."""
        dates = torch.arange(len(stops), device=stops.device)[:, None]
        exercised, free = torch.zeros_like(stops[:, 0]), torch.zeros_like(stops[:, 0])
        start = torch.zeros_like(dates[:1])
        for stop in stops.unbind(1):
            date = first_true(stop & (dates >= start))
            exercised |= dates == date
            free |= (start <= dates) & (dates <= date)
            start = date + 1 + self.waits[date.clamp(max=len(dates) - 1)]
        return exercised, free

    def _after(self, values: Tensor, waits: Tensor) -> Tensor:
        """(rows, count, paths): the values of the claims that exercise leads to."""
        later = values[:, self.phases : self.options]
        if self.phases > 1:
            later = later.unflatten(1, (-1, self.phases))
            later = later.take_along_dim(waits[:, None, None, None], 2)[:, :, 0]
        return _padded(later)


def _padded(series: Tensor) -> Tensor:
    return nn.functional.pad(series, (0, 0, 0, 1))
