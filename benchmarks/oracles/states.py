"""Contracts with cash flows and volumes on one price, by backward induction over their states.

Values have the axes (state, price). Every unit of a volume is a state, and one from which the terms
cannot be met is worth NaN.
"""

from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from benchmarks.oracles.lattice import Grid, spacing_for
from benchmarks.oracles.terms import (
    Array,
    Keys,
    Process,
    Terms,
    Truth,
    date_shares,
    evenly,
    integral,
    share_of,
)

NOMINAL = 100.0


class Contract(NamedTuple):
    moves: Callable[[Fraction, Grid, Array], Array]
    """From the values after the moves at a share of the horizon, to those before them."""
    times: Collection[Fraction]
    """When it has moves."""
    last: Array
    """What each state is worth after the last move."""
    first: int = 0
    """Its state before today's moves."""
    growth: float = 0.5
    """As for `Terms`."""
    points: int = 40
    """In the horizon's deviation, on the coarser grid."""


def value(process: Process, contract: Contract, horizon: float) -> Truth:
    runs = (_induct(process, contract, horizon, finer) for finer in (2, 1))
    return Truth(*(np.array(grid.at_the_spot(values[contract.first])) for grid, values in runs))


def storage(keys: Keys, horizon: float, steps: int | None) -> Contract:
    def cash(units: int, prices: Array) -> Array:
        return -units * prices - abs(units) * keys["cost"]

    sizes = range(-keys["withdrawal"], keys["injection"] + 1)
    dates = _dates(keys, horizon) | (set() if keys.get("first_exercise") else {Fraction(0)})
    contract = _volume(cash, sizes, dates, keys["capacity"], keys["final_stock"])
    return contract._replace(first=keys["initial_stock"])


def take_or_pay(keys: Keys, horizon: float, steps: int | None) -> Contract:
    def cash(units: int, prices: Array) -> Array:
        return units * (prices - keys["strike"])

    (low, high), dates = keys["volume"], _dates(keys, horizon) - {0}
    most = min(keys["total"][1], high * len(dates))
    return _volume(cash, range(low, high + 1), dates, most, keys["total"])


def note(keys: Keys, horizon: float, steps: int | None) -> Contract:
    """Its second state is knocked in. A barrier that is left out is at 0."""
    percent, knock_in = max(keys["initial_prices"]) / 100, keys.get("knock_in") or 0
    dates, calls = set(date_shares(keys["exercise_dates"], horizon)) - {0}, _dates(keys, horizon)

    def moves(share: Fraction, grid: Grid, values: Array) -> Array:
        time = float(share * horizon)

        def at_least(level: float | None, then: Array | float, otherwise: Array | float) -> Array:
            above = grid.inside((percent * (level or 0), None), time)
            return above * then + (1 - above) * otherwise

        if share == 1:
            worst = np.minimum(grid.prices_at(time) / percent, NOMINAL)
            protected = at_least(max(keys.get("final_barrier") or 0, knock_in), NOMINAL, worst)
            values = np.array([protected, worst])
        else:
            if share and share in calls and keys.get("issuer_call"):
                values = np.minimum(values, NOMINAL)
            if share and share in calls and keys.get("autocall_barrier"):
                values = at_least(keys["autocall_barrier"], NOMINAL, values)
            values = np.array([at_least(knock_in, *values), values[1]])
        if share in dates:
            values += at_least(keys.get("coupon_barrier"), keys["coupon"], 0)
        return values

    return Contract(moves, {*dates, *evenly(steps or 1)}, np.zeros(2), growth=0, points=200)


CONTRACTS: Mapping[str, Callable[[Keys, float, int | None], Contract]] = {
    "storage": storage,
    "take_or_pay": take_or_pay,
    "note": note,
}


def exposure(process: Process, terms: Terms, steps: int) -> Array:
    """The first row is the option, and each further one the part that is paid after a step."""
    shares = evenly(steps)

    def moves(share: Fraction, grid: Grid, values: Array) -> Array:
        time = float(share * terms.horizon)
        reward = terms.reward(time, grid.prices_at(time), np.zeros(1))
        counts = np.array([True, *(step < share for step in shares)])[:, None]
        return np.where((reward > 0) & (reward > values[0]), counts * reward, values)

    dates = {share for share in terms.date_shares() if share >= terms.share(terms.first_exercise)}
    contract = Contract(moves, dates, np.zeros(steps + 2), growth=terms.growth, points=400)
    grid, values = _induct(process, contract, terms.horizon, 1)
    interest = [integral(process.rate, 0, float(share * terms.horizon)) for share in shares]
    return values[1:, grid.centre] * np.exp(interest)


def _induct(process: Process, contract: Contract, horizon: float, finer: int) -> tuple[Grid, Array]:
    drops = process.drops(horizon)
    times = sorted({Fraction(0), *contract.times, *drops})
    spacing = spacing_for(process, horizon, times, contract.points) / finer
    grid = Grid(process, horizon, contract.growth, spacing)
    values = contract.last[:, None] + np.zeros_like(grid.x)
    for share, later in zip(times[::-1], [None, *times[:0:-1]], strict=True):
        if later:
            start = max(float(share * horizon), process.elapsed)
            values = grid.step_back(values, start, float(later * horizon))
        if share in drops:
            values = grid.before_drop(values, *drops[share])
        if share in contract.times:
            values = contract.moves(share, grid, values)
    return grid, values


def _volume(
    cash: Callable[[int, Array], Array],
    sizes: range,
    dates: Collection[Fraction],
    most: int,
    ends: tuple[int, int],
) -> Contract:
    """On each date, the holder adds one of the `sizes` to a volume that stays in [0, `most`]."""
    volumes = np.arange(most + 1)

    def moves(share: Fraction, grid: Grid, values: Array) -> Array:
        prices, best = grid.prices_at(float(share * grid.horizon)), np.full_like(values, np.nan)
        for units in sizes:
            able = volumes[(volumes + units >= 0) & (volumes + units <= most)]
            best[able] = np.fmax(best[able], values[able + units] + cash(units, prices))
        return best

    return Contract(moves, dates, np.where((ends[0] <= volumes) & (volumes <= ends[1]), 0, np.nan))


def _dates(keys: Keys, horizon: float) -> set[Fraction]:
    first = share_of(keys.get("first_exercise", 0.0), horizon)
    return {share for share in date_shares(keys["exercise_dates"], horizon) if share >= first}
