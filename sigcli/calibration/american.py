"""What early exercise and cash dividends add to an option, by explicit finite differences.

An option's premium is its value over that of a European one on a share with the same forward and no
cash dividends. Both are found on one lattice, whose error then mostly cancels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from sigcli.calibration.european import forwards_and_discounts, values_at
from sigcli.core.black import implied_volatility
from sigcli.core.compiling import compiled_loop
from sigcli.models.base import TradedModel
from sigcli.models.heston import Heston

LEAST_STEPS = 256
NODES_A_DEVIATION, NODES = 11, 55
"""Of the price, on each side of the forward."""
LEAST_VOLATILITY = 0.01
VARIANCES = 16
HIGHEST_VOLATILITY = 5
"""On the lattice, in units of the mean one. The steps grow with its square."""
MOST_STRIKES = 12
"""Heston's lattice is dear, so what it adds is interpolated between this many."""

Vector = NDArray[Any]


class Variances(NamedTuple):
    """The levels of a variance in units of its mean, and how it moves over the whole horizon."""

    levels: Vector = np.ones(1)
    up: Vector = np.zeros(1)
    down: Vector = np.zeros(1)
    """The mean numbers of moves to the next levels."""
    leverage: Vector = np.zeros(1)
    """The covariance with the log-price, in its deviations, over the span of those two levels."""
    today: Vector = np.ones(1)
    """The weights that interpolate at today's variance."""


def premiums(
    market: TradedModel, quotes: pd.DataFrame, volatilities: Vector, american: bool
) -> Vector:
    """Under Black and Scholes, with a volatility for each option."""
    found, volatilities = np.empty(len(quotes)), volatilities.clip(min=LEAST_VOLATILITY)
    for rows in quotes.groupby("expiry").indices.values():
        found[rows] = _premiums(
            market, quotes.iloc[rows], volatilities[rows], Variances(), american
        )
    return found


def smile_premiums(model: Heston, quotes: pd.DataFrame, american: bool) -> Vector:
    """What Heston's model adds to `premiums` at its own implied volatilities."""
    found = np.empty(len(quotes))
    for (horizon, _), rows in quotes.groupby(["expiry", "call"]).indices.items():
        (forward,), _ = forwards_and_discounts(model, np.array([horizon]))
        mean, variances = _heston_variances(model, horizon)
        strikes, firsts = np.unique(quotes.strike.to_numpy()[rows], return_index=True)
        if len(strikes) > MOST_STRIKES:
            # They crowd near the money, where parity is read.
            places = np.arcsinh(np.log(strikes / forward) / (mean * horizon) ** 0.5)
            aims = np.linspace(places[0], places[-1], MOST_STRIKES)
            firsts = firsts[np.unique(abs(places - aims[:, None]).argmin(1))]
        some = quotes.iloc[rows[firsts]]
        relative = some.strike.to_numpy() / forward
        values, _ = values_at(0, model, relative, some.expiry.to_numpy(), 0)
        own = implied_volatility(values, 1, relative, horizon, call=relative >= 1)
        added = _premiums(model, some, np.full(len(some), mean**0.5), variances, american)
        added -= premiums(model, some, np.nan_to_num(own), american)
        found[rows] = np.interp(quotes.strike.to_numpy()[rows], some.strike, added)
    return found


def _heston_variances(model: Heston, horizon: float) -> tuple[float, Variances]:
    """The mean variance, and levels with evenly spaced roots that move as the variance does."""
    memory = -math.expm1(-model.kappa * horizon) / model.kappa if model.kappa else horizon
    mean = max(model.theta + (model.v0 - model.theta) * memory / horizon, LEAST_VOLATILITY**2)
    ends = np.sqrt([model.v0, model.v0 + (model.theta - model.v0) * model.kappa * memory])
    reach = 2 * model.vol_of_vol * memory**0.5 + 0.1 * mean**0.5
    top = max(min(ends.max() + reach, HIGHEST_VOLATILITY * mean**0.5), 1.1 * ends.max())
    levels = np.linspace(max(ends.min() - reach, 0), top, VARIANCES) ** 2
    below, above = np.diff(levels, prepend=-np.inf), np.diff(levels, append=np.inf)
    drift, spread = model.kappa * (model.theta - levels), model.vol_of_vol**2 * levels
    # Where no chances give both moments, the drift is kept.
    with np.errstate(invalid="ignore"):
        down = np.fmax((spread - drift * above) / (below * (below + above)), -drift / below)
        down = down.clip(min=0)
        up = ((drift + np.nan_to_num(down * below)) / above).clip(min=0)
    leverage = model.rho * model.vol_of_vol * levels * (horizon / mean) ** 0.5 / (below + above)
    today = make_interp_spline(levels, np.eye(VARIANCES))(model.v0)
    return mean, Variances(levels / mean, up * horizon, down * horizon, leverage, today)


def _premiums(
    market: TradedModel,
    options: pd.DataFrame,
    volatilities: Vector,
    variances: Variances,
    american: bool,
) -> Vector:
    """Of one expiry."""
    horizon = options.expiry.iloc[0]
    moves = NODES_A_DEVIATION**2 * variances.levels
    # The scheme is stable while a step makes less than one move.
    steps = max(LEAST_STEPS, math.ceil(1.1 * (moves + variances.up + variances.down).max()))
    even, events = np.linspace(0, horizon, steps + 1), np.array(market.event_times(horizon))
    # A node that rounding puts just after a dividend would still be taken to have it.
    times = np.union1d(even[(abs(even[:, None] - events) > 1e-5 * horizon).all(1)], events)
    forwards, discounts = forwards_and_discounts(market, times)
    cash = np.zeros(len(times))
    for time, amount in market.payments(horizon):
        cash[times == time] = amount
    found = compiled_loop(_lattices)(
        np.array([forwards, discounts, forwards / (forwards - cash), times / horizon]),
        np.array([moves, variances.up, variances.down, variances.leverage * NODES_A_DEVIATION / 2]),
        volatilities * horizon**0.5 / NODES_A_DEVIATION,
        options.strike.to_numpy(float, copy=True),
        np.where(options.call, 1.0, -1.0),
        american,
    )
    return np.asarray(found @ variances.today)


def _lattices(
    course: Vector, rates: Vector, gaps: Vector, strikes: Vector, signs: Vector, american: bool
) -> Vector:
    """(options, variances). The price over its forward moves to neighbouring nodes, and a cash
    dividend stretches its distance from 1. Values are discounted."""
    forwards, discounts, stretches, times = course[0], course[1], course[2], course[3]
    count, top = rates.shape[1], 2 * NODES
    found = np.empty((len(gaps), count))
    for n in range(len(gaps)):
        nodes = np.exp(gaps[n] * np.arange(-NODES, NODES + 1))
        # The mean over a node's cell keeps the error from depending on where the strike falls.
        gains, cell = signs[n] * (forwards[-1] * nodes - strikes[n]), gaps[n] * strikes[n]
        rounded = np.maximum(cell / 2 - np.abs(gains), 0) ** 2 / (2 * cell)
        # The plain option and the real one.
        values = np.zeros((2, count, top + 1)) + discounts[-1] * (np.maximum(gains, 0) + rounded)
        later, rising = values.copy(), 1 / (1 + np.exp(gaps[n]))
        for step in range(len(times) - 2, -1, -1):
            values, later, span = later, values, times[step + 1] - times[step]
            for level in range(count):
                move, up = span * rates[0, level], span * rates[1, level]
                down, cross = span * rates[2, level], span * rates[3, level]
                rise, fall, stay = move * rising, move * (1 - rising), 1 - move - up - down
                for kind in range(2):
                    row, own = values[kind, level], later[kind, level]
                    low, high = (
                        later[kind, max(level - 1, 0)],
                        later[kind, min(level + 1, count - 1)],
                    )
                    row[0], row[top] = own[0], own[top]
                    for i in range(top - 1):
                        row[i + 1] = (
                            (stay * own[i + 1] + rise * own[i + 2] + fall * own[i])
                            + (up * high[i + 1] + down * low[i + 1])
                            + cross * (high[i + 2] - high[i] - low[i + 2] + low[i])
                        )
                real = values[1, level]
                if stretches[step] > 1:
                    after = np.maximum(1 + (nodes - 1) * stretches[step], 0)
                    mid = np.searchsorted(nodes, after).clip(1, top - 1)
                    slopes = (real[1:] - real[:-1]) / (nodes[1:] - nodes[:-1])
                    bends = (slopes[mid] - slopes[mid - 1]) / (nodes[mid + 1] - nodes[mid - 1])
                    slopes = slopes[mid] + bends * (after - nodes[mid + 1]) * (after > nodes[0])
                    real[:] = real[mid] + (after - nodes[mid]) * slopes
                if american:
                    scale, forward, strike = discounts[step] * signs[n], forwards[step], strikes[n]
                    for i in range(top + 1):
                        real[i] = max(real[i], scale * (forward * nodes[i] - strike))
        found[n] = values[1, :, NODES] - values[0, :, NODES]
    return found
