"""Any option on one price, by backward induction on an even grid of log-prices.

Each step's law is applied exactly, as its characteristic function. What errs is the grid's view of
kinks and barriers, with the square of its spacing. An American is the limit of ever more dates.

Values have the axes (dates to sit out, rights left − 1, memory, price). With a knock-in, one more
row of the rights is the option that still waits for it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from benchmarks.oracles.terms import (
    Array,
    Process,
    Range,
    Terms,
    Truth,
    evenly,
    extrapolated,
    integral,
    knots,
)

TAIL = 20.0
"""The grid misses a share exp(−TAIL) of the law."""
LEAST_POINTS = 1.7
"""In the deviation of one step. With fewer, its kernel would ring."""
TIE = 1e-6
AMERICAN = {
    None: (240, 6, (1,)),
    "mean": (24, 4, (1, 1.5)),
    "highest": (24, 2, (0.5, 1)),
    "lowest": (24, 2, (0.5, 1)),
}
"""By memory: the fewest dates, the points in the deviation of a step, and the powers of the step
with which dates err."""


def value(process: Process, terms: Terms, today: bool = True) -> Truth:
    """Without `today`, the holder must wait for a later date."""
    if terms.is_american:
        dates, points, orders = AMERICAN[terms.memory]
        if terms.rights > 1 and not terms.memory:
            dates, points = 48, 16
        if not terms.is_plain or (process.forwards and any(terms.barriers)):
            # What is missed between two dates, at a barrier or a strike, is a root of the step.
            dates, orders = min(dates, 120), (0.5, 1)
        if any(terms.barriers) and (jumps := process.jump_intensity * terms.horizon) > 1:
            # Jumps and diffusion take turns, which is fair only while a step has few jumps. Until
            # a step's move is far smaller than a jump, the error falls with the root of the step.
            dates, orders = min(dates, 120), (0.5, 1)
            dates *= math.ceil(2 * jumps / dates)
        counts = [dates * 2**level for level in range(len(orders) + 2)]
        runs = [_induct(process, terms, count, points * math.sqrt(count)) for count in counts]
    elif terms.memory in ("highest", "lowest"):
        # An extreme's kinks lie on the grid's points, so that their error is regular.
        runs, orders = [_induct(process, terms, 0, 12, finer) for finer in (1, 2, 4)], (2,)
    else:
        points = 30 if terms.memory else 400
        runs, orders = [_induct(process, terms, 0, points, finer) for finer in (1, 2)], ()
    coarse, fine = extrapolated(runs, orders)
    held, exercised, cancelled = fine[:, 0]
    # In the limit, to hold an American for a moment costs nothing.
    tie = TIE * process.spot if terms.is_american and exercised > 0 else 0
    choice = 1 if today and exercised > held - tie else 0
    if terms.cancel_penalty is not None and today and exercised >= 0 and cancelled < held:
        choice = 1 if exercised > cancelled else 2
    return Truth(fine[choice], coarse[choice])


def _induct(process: Process, terms: Terms, count: int, points: float, finer: int = 1) -> Array:
    """The price, delta and gamma of holding today, of exercising and of being cancelled. An
    American gets `count` dates, and the grid has `points` in the horizon's deviation."""
    horizon, waits = terms.horizon, any(terms.knock_in)
    dates = evenly(count) if count else terms.date_shares()
    steps = evenly(terms.steps) if terms.steps and not count else sorted({Fraction(0), *dates})
    fixed_on = steps if terms.fixes_on_steps else sorted({Fraction(0), *dates})
    fixings = {share: n for n, share in enumerate(fixed_on)} if terms.memory else {}
    by_images = count and any(terms.barriers) and terms.is_plain and not process.forwards
    watched = set(steps) if (any(terms.barriers) or waits) and not by_images else set()
    drops, first = process.drops(horizon), terms.share(terms.first_exercise)
    if count:
        curves = process.rate, process.dividend, process.forwards
        changes = (terms.share(knot) for curve in curves for knot in knots(curve))
        dates = sorted({*dates, *drops, first, *(share for share in changes if share < 1)})
    dates = [share for share in dates if share >= first]
    wait = terms.share(terms.waiting) if terms.rights > 1 else 0
    pauses = {t: max(bisect_left(dates, t + wait) - n - 1, 0) for n, t in enumerate(dates)}
    times = sorted({Fraction(0), *dates, *fixings, *watched, *drops})

    spacing = spacing_for(process, horizon, evenly(count) if count else times, points)
    grid = Grid(process, horizon, terms.growth, spacing / finer)
    memory = terms.memory and MEMORIES[terms.memory](grid)
    levels = memory.levels if memory else np.zeros((1, 1))
    values = np.zeros((1, terms.rights + waits, len(levels), len(grid.x)))
    values[:, terms.rights :] = terms.rebate
    for share, earlier in zip(times[::-1], [*times[-2::-1], None], strict=True):
        time, remembered = float(share * horizon), levels
        if share in drops:
            values = grid.before_drop(values, *drops[share])
            if by_images:
                inside = grid.inside(terms.barriers, x=grid.dropped(*drops[share]))
                values = terms.rebate + (values - terms.rebate) * inside
        if share in fixings:
            values, remembered = memory.before_fixing(values, fixings[share])
        held = values[0]
        exercised = cancelled = np.full_like(held, -1.0)
        if share in pauses:
            exercised[:] = terms.reward(time, grid.prices_at(time), remembered)
            left = held
            if terms.cancel_penalty is not None:
                cancelled = exercised + terms.cancel_penalty
                left = np.minimum(held, cancelled)
            exercised[1:] += values[min(pauses[share], len(values) - 1), :-1]
            free = np.maximum(left, exercised)
            free[terms.rights :], exercised[terms.rights :] = held[terms.rights :], -1.0
            values = np.concatenate([free[None], values[: max(pauses.values())]])
        if earlier is None:
            break
        if share in watched:
            if waits:
                missed = grid.inside(terms.knock_in, time)
                values[:, -1] = missed * values[:, -1] + (1 - missed) * values[:, -2]
            values = terms.rebate + (values - terms.rebate) * grid.inside(terms.barriers, time)
        start = max(float(earlier * horizon), process.elapsed)
        if by_images:
            values = grid.step_back_watched(values, start, time, terms, levels, earlier >= first)
        else:
            values = grid.step_back(values, start, time)
    return np.array([grid.at_the_spot(each[-1, 0]) for each in (held, exercised, cancelled)])


def spacing_for(
    process: Process, horizon: float, times: Sequence[Fraction], points: float
) -> float:
    """For `points` in the horizon's deviation, or as many more as the shortest step needs."""
    shortest = horizon * min(end - start for start, end in pairwise(times))
    return min(
        math.sqrt(process.variance(0, horizon)) / points,
        math.sqrt(process.variance(0, shortest)) / LEAST_POINTS,
    )


class Grid:
    """`x` is the logarithm of the price over the spot, but for the season."""

    def __init__(self, process: Process, horizon: float, growth: float, spacing: float) -> None:
        self.process, self.horizon, self.growth, self.spacing = process, horizon, growth, spacing
        ends = [self._reach(0, horizon * part / 8) for part in range(1, 9)]
        low, high = min(low for low, _ in ends), max(high for _, high in ends)
        if process.level is not None:
            pull = math.log(process.level / process.spot)
            low, high = low + min(pull, 0), high + max(pull, 0)
        drops = process.drops(horizon).values()
        low += sum(math.log1p(-part) for _, part in drops)
        # Dividends may take all of a low price, and the lowest point then stands in for 0.
        cash = sum(amount for amount, _ in drops)
        low = math.log(max(math.exp(low) - cash / process.spot, math.exp(low - 4)))
        self.centre = math.ceil(-low / spacing) + 3
        self.x = spacing * np.arange(-self.centre, math.ceil(high / spacing) + 4)
        self.prices = process.spot * np.exp(self.x)

    def prices_at(self, time: float) -> Array:
        return self.prices * math.exp(self.process.season(time))

    def inside(self, ends: Range, time: float = 0.0, x: Array | None = None) -> Array:
        """The share of each point's cell whose prices lie between the `ends`."""
        x = (self.x if x is None else x) + self.process.season(time)
        shares = np.ones_like(x)
        for side, barrier in self._sides(ends):
            shares *= np.clip(side * (x - barrier) / self.spacing + 0.5, 0, 1)
        return shares

    def dropped(self, amount: float, part: float) -> Array:
        """Where a cash and a proportional dividend take each point."""
        prices = np.maximum((self.prices - amount) * (1 - part), self.prices[0])
        return np.log(prices / self.process.spot)

    def before_drop(self, values: Array, amount: float, part: float) -> Array:
        return self._at(values, self.dropped(amount, part))

    def step_back(self, values: Array, start: float, end: float, jumps: bool = True) -> Array:
        process = self.process

        def exponent(power: Array) -> Array:
            diffusion = process.diffusion(power, start, end) - integral(process.rate, start, end)
            return diffusion + process.jumps(power, start, end) if jumps else diffusion

        values = self._expected(values, exponent, self._reach(start, end))
        if process.level is None:
            return values
        pull = math.log(process.level / process.spot) - self.x
        return self._at(values, self.x - pull * math.expm1(-process.speed * (end - start)))

    def step_back_watched(
        self,
        values: Array,
        start: float,
        end: float,
        terms: Terms,
        remembered: Array,
        may_exercise: bool,
    ) -> Array:
        """With barriers that are watched at all times, by the method of images. A holder who is
        free exercises just before the price diffuses across one, but cannot foresee a jump."""
        process, inside = self.process, self.inside(terms.barriers)
        if process.jump_intensity:
            alive, reach = terms.rebate + (values - terms.rebate) * inside, self._reach(start, end)
            jumped = self._expected(alive, lambda power: process.jumps(power, start, end), reach)
            values = jumped + math.exp(-process.jump_intensity * (end - start)) * (values - alive)
        # Far images matter to nothing inside, and may grow otherwise than the values do.
        near = 10 * math.sqrt(process.variance(start, end))
        imaged, within = values.copy(), np.flatnonzero(inside > 0.5)
        for side, barrier in self._sides(terms.barriers):
            beyond = side * (barrier - self.x)
            mirrored = (beyond > 0) & (beyond < near)
            opposite = 2 * barrier - self.x[mirrored]
            images = 2 * terms.rebate - self._at(values, opposite, within[0], within[-1])
            if may_exercise:
                price = process.spot * np.exp([barrier])
                images[0] += 2 * np.maximum(terms.reward(end, price, remembered) - terms.rebate, 0)
            imaged[..., beyond > 0] = 0
            imaged[..., mirrored] = images
        return self.step_back(imaged, start, end, jumps=False)

    def at_the_spot(self, values: Array) -> list[float]:
        far_down, down, here, up, far_up = values[self.centre - 2 : self.centre + 3]
        slope = (8 * (up - down) - far_up + far_down) / (12 * self.spacing)
        bend = (16 * (up + down) - 30 * here - far_up - far_down) / (12 * self.spacing**2)
        return [here, slope / self.process.spot, (bend - slope) / self.process.spot**2]

    def _sides(self, ends: Range) -> list[tuple[int, float]]:
        sides = zip((1, -1), ends, strict=True)
        return [(side, math.log(at / self.process.spot)) for side, at in sides if at]

    def _at(self, values: Array, x: Array, first: int = 0, last: int | None = None) -> Array:
        """Interpolated from the points `first` to `last`."""
        neighbours = _cubic(x / self.spacing + self.centre, first, last or len(self.x) - 1)
        return sum(weight * values[..., index] for index, weight in neighbours)

    def _expected(
        self, values: Array, exponent: Callable[[Array], Array], reach: tuple[float, float]
    ) -> Array:
        """After a move with this cumulant function. The values are first divided by their growth,
        or the rounding of the largest would swamp the rest."""
        below, above = (math.ceil(abs(end) / self.spacing) for end in reach)
        size = next_fast_len(below + len(self.x) + above, real=True)
        padding = [(0, 0)] * (values.ndim - 1) + [(below, size - below - len(self.x))]
        growth = np.exp(self.growth * self.x)
        spectrum = rfft(np.pad(values / growth, padding, mode="edge"))
        spectrum *= np.exp(exponent(self.growth + 2j * np.pi * rfftfreq(size, self.spacing)))
        return growth * irfft(spectrum, size)[..., below : below + len(self.x)]

    def _reach(self, start: float, end: float) -> tuple[float, float]:
        """Chernoff's bounds on a move of the log-price, of which the upper holds in shares."""
        process = self.process
        powers = np.geomspace(0.01, 7, 40) / math.sqrt(process.variance(start, end))

        def cumulant(power: Array) -> Array:
            with np.errstate(over="ignore"):
                return process.diffusion(power, start, end) + process.jumps(power, start, end)

        low = -np.min((cumulant(-powers) + TAIL) / powers)
        high = np.min((cumulant(1 + powers) - cumulant(np.ones(1)) + TAIL) / powers)
        return min(low, 0), max(high, 0)


class _Mean:
    """The levels of the mean of the fixings, which are densest near the spot."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.scale = grid, math.sqrt(grid.process.variance(0, grid.horizon)) / 2
        ends = np.arcsinh(grid.x[[0, -1]] / self.scale)
        self.places = np.linspace(*ends, round(8 * self.scale / grid.spacing))
        self.levels = grid.process.spot * np.exp(self.scale * np.sinh(self.places))[:, None]

    def before_fixing(self, values: Array, earlier_fixings: int) -> tuple[Array, Array]:
        """The values before a fixing, and the level that it leads to."""
        means = self.levels + (self.grid.prices - self.levels) / (earlier_fixings + 1)
        places = np.arcsinh(np.log(means / self.grid.process.spot) / self.scale)
        rows = (places - self.places[0]) / (self.places[1] - self.places[0])
        columns, neighbours = np.arange(len(self.grid.x)), _cubic(rows, 0, len(self.places) - 1)
        return sum(weight * values[..., row, columns] for row, weight in neighbours), means


class _Extreme:
    """The levels of the highest or lowest fixing, which are points of the grid."""

    def __init__(self, grid: Grid, side: int) -> None:
        self.grid, self.side = grid, side
        # Delta and gamma need two points on the spot's other side.
        self.beyond = side * (np.arange(len(grid.x)) - grid.centre) + 2
        self.levels = grid.prices[self.beyond >= 0][::side, None]

    def before_fixing(self, values: Array, earlier_fixings: int) -> tuple[Array, Array]:
        kept = np.arange(len(self.levels))[:, None] if earlier_fixings else np.zeros((1, 1), int)
        rows = np.maximum(kept, self.beyond)
        return values[..., rows, np.arange(len(self.grid.x))], self.levels[rows, 0]


MEMORIES = {
    "mean": _Mean,
    "highest": partial(_Extreme, side=1),
    "lowest": partial(_Extreme, side=-1),
}


def _cubic(places: Array, first: int, last: int) -> list[tuple[Array, Array]]:
    """The indices and Lagrange's weights of the four points around each place."""
    places = places.clip(first - 1, last + 1)
    cells = places.astype(int).clip(first + 1, last - 2)
    t = places - cells
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    weights = outer * (2 - t), inner * (t - 1), -inner * t, outer * (t + 1)
    return [(cells + offset, weight) for offset, weight in enumerate(weights, -1)]
