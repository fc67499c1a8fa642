"""A history of daily variances: as measured, or from each day's high, low and close."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data.table import Table

HEADERS = {
    "time": ("time", "date"),
    "variance": ("variance", "realised_variance", "realized_variance"),
    "volatility": ("volatility",),
    "high": ("high",),
    "low": ("low",),
    "close": ("close",),
}
TRADING_DAYS = 252.0
MOST_MISSING = 0.1


@dataclass(frozen=True)
class Variances:
    logs: NDArray[Any]
    """The logarithm of each row's variance, in any unit, from the first to the last."""
    per_year: float
    """How many rows make a year."""
    description: str


def read_variances(table: Table) -> Variances:
    order, per_year, span = _order(table)
    values, origin = _values(table, order)
    # A holiday that a vendor fills in has no range, and no variance.
    kept = values > 0
    if kept.mean() < 1 - MOST_MISSING:
        raise InputError(
            f"{table.source}: {(~kept).sum():,} of its {len(kept):,} rows have no variance in "
            f"{origin}; at most {MOST_MISSING:.0%} may be empty or zero"
        )
    dropped = f", without {(~kept).sum():,} empty or zero" * (not kept.all())
    description = f"{kept.sum():,} variances from {origin}{dropped}, {span}"
    return Variances(np.log(values[kept]), per_year * kept.mean(), description)


def _order(table: Table) -> tuple[NDArray[Any], float, str]:
    untimed = f"taken as {TRADING_DAYS:g} a year"
    if not (column := table.find_time()):
        return np.arange(len(table.rows)), TRADING_DAYS, untimed
    places, clock = table.times(column)
    table.refuse_repeats(places, column, "is there twice; keep one asset, with a row a day")
    if not clock.dated or len(places) < 2:
        return np.argsort(places), TRADING_DAYS, untimed
    days = clock.readings[0][0]
    if (gaps := np.diff(days)).max() > 15 * np.median(gaps):
        fault = f"comes {gaps.max():g} days after the date before; keep one unbroken stretch"
        table.refuse_any(places == gaps.argmax() + 1, column, fault)
    years = (days[-1] - days[0]) / YEAR
    return np.argsort(places), len(gaps) / years, f"over {years:.1f} years"


def _values(table: Table, order: NDArray[Any]) -> tuple[NDArray[Any], str]:
    named = table.names.keys() - {"time"}
    for meaning, power in (("variance", 1), ("volatility", 2)):
        if (meaning in named or not named) and (column := table.find(meaning, HEADERS[meaning])):
            values = table.numbers_or_blanks(column)
            table.refuse_any(values < 0, column, f"is negative, and so no {meaning}")
            return values[order] ** power, str(column)
    if not (table.find("high") or table.find("low")):
        raise InputError(
            f"{table.source}: has no column for the variance, and none for the high and the low; "
            f"name them, as in 'columns={{variance:NAME}}'; {table.listing}"
        )
    columns = [table.require(meaning) for meaning in ("high", "low", "close")]
    high, low, close = prices = np.array([table.numbers_or_blanks(c) for c in columns])
    table.refuse_any(
        (prices <= 0).any(0), columns[1], "has a price on its row that is not positive"
    )
    table.refuse_any(high < low, columns[0], "is below the low")
    if (outside := (close > high) | (close < low)).mean() > 0.01:
        table.refuse_any(outside, columns[2], "is outside the day's range; is only it adjusted?")
    high, low, close = np.log(prices[:, order])
    if not table.find_time() and _runs_backwards(high, low, close):
        raise InputError(
            f"{table.source}: its prices seem to run newest first; reverse the rows, or add dates"
        )
    # Garman and Klass's formula from close to close. The night then counts, and the open, which
    # many vendors copy from the last close, does not.
    before, after = close[:-1], close[1:]
    ranges = np.max([high[1:], before, after], 0) - np.min([low[1:], before, after], 0)
    variances = ranges**2 / 2 - (2 * math.log(2) - 1) * (after - before) ** 2
    return np.where(high[1:] > low[1:], variances, 0), "the highs, lows and closes"


def _runs_backwards(high: NDArray[Any], low: NDArray[Any], close: NDArray[Any]) -> bool:
    """A day's range starts near the close before it, and has no such tie to the close after it."""
    onwards = np.nansum(abs(close[:-1] - close[:-1].clip(low[1:], high[1:])))
    backwards = np.nansum(abs(close[1:] - close[1:].clip(low[:-1], high[:-1])))
    return bool(onwards > 2 * backwards)
