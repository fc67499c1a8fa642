"""Which quotes are bad, and whether so many are that the cause must lie elsewhere."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.quotes import Chain

ARBITRAGE, OUTLIER = "against no-arbitrage", "far from neighbours"
MOST_BAD = 0.25
STALENESS = 0.005
"""Deep in the money, real quotes lie below their intrinsic value by up to this share of it all."""
LEAST_SLOPE = 0.01
"""A price's slope in the strike is a chance of exercise. Near the money it is far above this."""
NEIGHBOURS, LEAST_NEIGHBOURS = 6, 4
REWEIGHTINGS = 20
FAR = 7.5
"""In median distances. For normal noise that is five standard deviations."""
NEAR = 0.005
"""A quote within this share of its neighbours' volatility is no outlier, however exact they are."""

Vector = NDArray[Any]


def median_line(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The slope and intercept of Siegel's repeated medians along the last axis. No minority of the
    points can move that line."""
    runs, rises = (v[..., None] - v[..., None, :] for v in (x, y))
    # A point has no slope to itself, nor to another at its place.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        slopes = np.nanmedian(rises / np.where(runs, runs, np.nan), -1)
        slope = np.nan_to_num(np.nanmedian(slopes, -1))
    return slope, np.median(y - slope[..., None] * x, -1)


def unpulled(residuals: Vector, slopes: Vector, weights: Vector) -> Vector:
    """To first order, the residuals of least absolute deviations. Least squares bend towards a bad
    quote, and would hide it among its neighbours."""
    found = residuals
    for _ in range(REWEIGHTINGS):
        roots = weights / np.sqrt(abs(weights * found) + 1e-7)
        step = np.linalg.lstsq(roots[:, None] * slopes, roots * residuals, rcond=1e-6)[0]
        found = residuals - slopes @ step
    return found


def outliers(quotes: pd.DataFrame, residuals: Vector) -> Vector:
    """Whether each residual is far from the line through those of the nearest strikes: beyond its
    bid or ask, their own scatter, and what the model usually misses by.

    A model that misses a smile misses it smoothly, so a poor fit makes no outliers.
    """
    sizes = quotes.groupby("expiry").expiry.transform("size")
    distances, scatter = np.zeros((2, len(quotes)))
    places = quotes.deviations.to_numpy()
    # Expiries of few strikes serve each other as neighbours.
    for rows in quotes.groupby(quotes.expiry.where(sizes > LEAST_NEIGHBOURS, 0)).indices.values():
        if (count := min(NEIGHBOURS, len(rows) - 1)) < LEAST_NEIGHBOURS:
            continue
        own = np.arange(len(rows))[:, None]
        window = (own - count // 2).clip(0, len(rows) - count - 1) + np.arange(count)
        others = rows[window + (window >= own)]
        x, y = places[others] - places[rows, None], residuals[others]
        slope, level = median_line(x, y)
        misses = abs(y - level[:, None] - slope[:, None] * x)
        distances[rows] = abs(residuals[rows] - level)
        # Some points lie on the line by its making, and a line says less far from its points.
        reach = 1 + (abs(x).min(1) / np.maximum(np.ptp(x, axis=1) / count, 1e-9)) ** 2 / 4
        scatter[rows] = np.sort(misses)[:, count // 2] * np.where(np.ptp(np.sign(x), 1), 1, reach)
    weights = quotes.weight.to_numpy()
    usual = max(np.median(weights * distances), np.median(weights * abs(residuals)))
    scatter = np.maximum(scatter, usual / weights)
    allowed = np.maximum((quotes.ask - quotes.bid) / 2, NEAR * quotes.implied_volatility)
    return np.asarray(distances > np.maximum(FAR * scatter, allowed))


def breaks_bounds(quotes: pd.DataFrame) -> pd.Series:
    """Of European prices."""
    gains = (quotes.forward - quotes.strike) * np.where(quotes.call, 1, -1)
    least = quotes.discount * gains.clip(lower=0) - STALENESS * quotes.forward
    most = quotes.discount * quotes.forward.where(quotes.call, quotes.strike)
    return (quotes.ask < least) | (quotes.bid > most)


def check_few_are_bad(chain: Chain, bad: pd.DataFrame, count: int) -> None:
    if len(bad) > MOST_BAD * count:
        raise InputError(
            f"{chain.source}: {len(bad):,} of {count:,} quotes break no-arbitrage, the first in "
            f"row {bad.row.min()}; check the spot, the dividends, `exercise`, and the units, which "
            f"a key such as {chain.scaling(0.01)} converts"
        )


def check_units(chain: Chain, quotes: pd.DataFrame, spot: float | None) -> None:
    """Strikes lie around the spot. A call's price falls with the strike, and a put's rises."""
    source, low, high = chain.source, quotes.strike.min(), quotes.strike.max()
    if spot is None and (known := quotes.filter(["spot", "forward"])).size:
        spot = float(known.iloc[:, 0].median())
    if spot and not low / 2 <= spot <= 2 * high:
        factor = 10 ** np.round(np.log10(spot / quotes.strike.median()))
        raise InputError(
            f"{source}: the strikes, from {low:g} to {high:g}, are far from the spot {spot:g}; "
            f"they must be in the same units, as with 'scale={{strike:{factor:g}}}'"
        )
    if not chain.in_prices:
        return
    ordered = quotes.groupby(["strike", "expiry", "call"]).ask.mean().reset_index()
    steps = ordered.groupby(["expiry", "call"])[["strike", "ask"]].diff()
    slopes = (steps.ask / steps.strike * np.where(ordered.call, -1, 1)).dropna()
    if (slopes < 0).sum() > max(MOST_BAD * len(slopes), 2):
        raise InputError(
            f"{source}: the prices of calls must fall with the strike, and those of puts rise; are "
            "the types swapped, or are these implied volatilities (quoted=volatility)?"
        )
    # A few bad quotes must not decide this.
    steepest = slopes.quantile(0.9, interpolation="lower") if len(slopes) > 2 else 1
    too_flat = 0 < steepest < LEAST_SLOPE and (not spot or low <= spot <= high)
    if too_flat or steepest > 2:
        factor = 10 ** np.ceil(np.log10(steepest / 1.5))
        if spot and too_flat:
            remedy = f"if the prices are in units of the underlying, set {chain.scaling(spot)}"
        elif too_flat:
            remedy = f"scale the prices, or the strikes as in 'scale={{strike:{factor:g}}}'"
        else:
            remedy = f"scale the strikes, or the prices as in {chain.scaling(1 / factor)}"
        raise InputError(
            f"{source}: the prices move by about {steepest:.2g} for each unit of the strike, so "
            f"their units differ; {remedy}"
        )
