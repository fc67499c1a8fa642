"""Where the steps of a contract fall: evenly if that meets its times cheaply, else on its times."""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

from sigcli.core.curve import is_pieces
from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT, Grid, fewest_steps
from sigcli.core.source import Source
from sigcli.models.base import Model
from sigcli.solving.job import MAX_DEFAULT_STEPS, Job
from sigcli.solving.payoff import even_steps_for, event_times
from sigcli.stopping.contracts.instrument import Instrument

AMERICAN_STEPS = 100
"""These dates stand in for exercise at any time, and more beyond two years."""
MOST_AMERICAN_STEPS, LEAST_AMERICAN_STEPS = 400, 24
USUAL_ACCURACY = 0.0012
"""What the usual dates are enough for. A job that asks less starts with fewer in proportion."""
STEPS_PER_DIVIDEND = 8
LEAST_AFTER_DIVIDEND = 3
"""Steps up to the next time: to exercise at once, soon, or not yet."""
WASTE = 2
"""Equal steps are kept while they are at most this many times as many as uneven ones."""
LAST_DENSITY = 3
"""With no dividend left to wait for, a put is exercised far more often than before."""


def planned_grid(job: Job, least: int) -> Grid:
    """The user's or the file's, or one with enough steps for both the model and the solver."""
    model, contract, horizon = job.model, job.payoff_as(Instrument), job.horizon
    if job.step_times or not isinstance(model, Model):
        return job.stated_grid() or Grid(horizon, job.steps_for(least))
    needed, knots, days = [*event_times(model, contract, horizon)], [], []
    least = even_least = max(least, job.model_steps)
    if contract.is_american:
        even_least = max(least, _american_steps(job, contract))
        knots = [time for time, _ in carry_changes(model, horizon)]
        # `apply` answers on each day only if each has a step.
        days = [1 / YEAR] if job.valuation_date else []
    cheap = WASTE * max(even_least, Grid.through(needed + knots, horizon).steps)
    times, multiple = needed, 1
    most_days = cheap if job.accuracy else MOST_AMERICAN_STEPS
    for wanted, most in ((knots, MAX_DEFAULT_STEPS), (days, most_days)):
        if wanted and (unit := fewest_steps(times + wanted, horizon)) and unit <= most:
            times, multiple = times + wanted, unit
    if job.steps:
        # Equal dates call for a multiple of their count, which the refusal names.
        is_even = not Grid.through(needed, horizon).ends
        is_even = is_even or all(map(Grid(horizon, job.steps).meets, needed))
    else:
        unit = fewest_steps(needed + knots + days * bool(job.accuracy), horizon)
        is_even = (unit or math.inf) <= cheap or any(day in times for day in days)
    dividends = model.event_times(horizon) if contract.is_american else ()
    if is_even or even_steps_for(model, contract):
        # However little is asked, the step after a dividend must be short.
        short = min(round(horizon * YEAR), _usual_steps(horizon)) if dividends else 0
        return Grid(horizon, job.steps_for(max(even_least, short), multiple))
    if dividends:
        # Steps that crowd after the dividends need to grow with their number, not with the horizon.
        dates = max(min(even_least, AMERICAN_STEPS), STEPS_PER_DIVIDEND * (len(dividends) + 1))
        return _uneven_grid(job, max(least, dates), needed, knots, dividends)
    return _uneven_grid(job, even_least, needed, knots, ())


def carry_changes(model: Source, horizon: float) -> list[tuple[float, float]]:
    """When a rate, a yield or a forward changes, and by how much. Exercise may be best then."""
    return [
        (until, abs(later - value) / (value if key == "forwards" else 1))
        for key, curve in model.curves
        if key in ("rate", "dividend", "forwards") and isinstance(curve, tuple) and is_pieces(curve)
        for (until, value), (_, later) in pairwise(curve)
        if 0 < until < horizon and later != value
    ]


def halved(grid: Grid) -> Grid:
    """With each step in two. Uneven steps from one day to another are cut at a day, for `apply`."""
    if not grid.ends:
        return grid.refined(2)
    middles = (
        start + days // 2 / YEAR if (days := _days(start, end)) > 1 else (start + end) / 2
        for start, end in pairwise((0, *grid.ends))
    )
    return Grid.through([*grid.ends, *middles], grid.horizon)


def _usual_steps(horizon: float) -> int:
    return max(AMERICAN_STEPS, min(round(AMERICAN_STEPS / 2 * horizon), MOST_AMERICAN_STEPS))


def _american_steps(job: Job, contract: Instrument) -> int:
    usual = _usual_steps(job.horizon)
    # Other contracts converge too slowly, or too irregularly, to be judged from few dates.
    is_smooth = contract.continuous and contract.only_exercises and not contract.counts_steps
    if not (job.accuracy and is_smooth):
        return usual
    return min(
        max(2 * round(usual * USUAL_ACCURACY / job.accuracy / 2), LEAST_AMERICAN_STEPS), usual
    )


class _Piece(NamedTuple):
    """From one time that must fall on a step to the next. Its steps are equal in the `power` of the
    time since the `origin`."""

    start: float
    end: float
    origin: float = 0.0
    power: float = 1.0
    density: float = 1.0

    @property
    def reach(self) -> tuple[float, float]:
        first, last = (max(time - self.origin, 0) ** self.power for time in (self.start, self.end))
        return first, last

    @property
    def follows_dividend(self) -> bool:
        """Its first step is then as short as can be. If a deep put had to wait long for the price
        without the dividend, it would be exercised before it on every grid, and none would tell."""
        return self.power < 1 and math.isclose(self.start, self.origin)

    def priority(self, steps: int, days: int) -> tuple[bool, float]:
        """The lower, the more a further step helps: a step's error grows with its square. A piece
        with no room left for a step of these `days` comes last."""
        first, last = self.reach
        gain = (self.density * (last - first)) ** 2 / (steps * (steps + 1))
        gain = math.inf if steps < LEAST_AFTER_DIVIDEND and self.follows_dividend else gain
        return 0 < _days(self.start, self.end) < (steps + 1) * days, -gain

    def ends(self, steps: int, days: int) -> list[float]:
        """Steps are multiples of these `days`, but for the last, if the piece has room for that."""
        first, last = self.reach
        places = (first + (last - first) * step / steps for step in range(1, steps))
        times = [self.origin + place ** (1 / self.power) for place in places]
        if times and self.follows_dividend:
            times[0] = min(times[0], self.start + days / YEAR)
        if _days(self.start, self.end) >= steps * days:
            counts = (math.floor((time - self.start) * YEAR / days + 1e-6) for time in times)
            times = [self.start + max(n, step + 1) * days / YEAR for step, n in enumerate(counts)]
        return [*times, self.end]


def _uneven_grid(
    job: Job, least: int, needed: list[float], knots: list[float], dividends: tuple[float, ...]
) -> Grid:
    """Halved from a coarser one where there is room, which then measures what the steps cost."""
    is_american, horizon = job.payoff_as(Instrument).is_american, job.horizon
    base = Grid.through(needed + knots, horizon)
    if base.steps > (job.steps or MAX_DEFAULT_STEPS / 2):
        base = Grid.through(needed, horizon)
    if job.steps and job.steps < base.steps:
        raise InputError(
            f"steps={job.steps}: must be at least {base.steps}, for each time of "
            f"{job.payoff.timed_keys()} and each dated dividend to fall on a step"
        )
    least = max(least, 2 * base.steps * is_american)
    steps = job.steps or (4 * math.ceil(least / 4) if least > base.steps else base.steps)
    # A network starts on a quarter of the steps, if those still follow each piece well.
    parts = next(
        n for n, room in ((4, 16), (2, 2), (1, 1)) if steps % n == 0 and steps >= room * base.steps
    )
    pieces = [
        _piece(base.time_at(n), base.time_at(n + 1), dividends, horizon) for n in range(base.steps)
    ]
    counts = [1] * base.steps
    queue = sorted((piece.priority(1, parts), place) for place, piece in enumerate(pieces))
    for _ in range(steps // parts - base.steps):
        counts[place := queue[0][1]] += 1
        heapq.heapreplace(queue, (pieces[place].priority(counts[place], parts), place))
    ends = (
        end for piece, count in zip(pieces, counts, strict=True) for end in piece.ends(count, parts)
    )
    grid = Grid.through(ends, horizon)
    while grid.steps < steps:
        grid = halved(grid)
    return grid


def _piece(start: float, end: float, dividends: tuple[float, ...], horizon: float) -> _Piece:
    """A put is exercised right after a dividend, and ever more rarely towards the next. A call is
    exercised only at a dividend, which has a step in any case."""
    middle = (start + end) / 2
    if (origin := max((time for time in dividends if time < middle), default=None)) is None:
        return _Piece(start, end)
    following = min((time for time in dividends if time > middle), default=horizon)
    density = math.sqrt(following - origin) * (LAST_DENSITY if following == horizon else 1)
    return _Piece(start, end, origin, 0.5, density)


def _days(start: float, end: float) -> int:
    """Between two times, or 0 unless both are whole days."""
    are_whole = all(abs(time - round(time * YEAR) / YEAR) <= EXACT * end for time in (start, end))
    return round((end - start) * YEAR) * are_whole
