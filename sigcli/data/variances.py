"""A history of daily variances: as measured, or from each day's high, low and close."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data.schema import TIME, Meaning, Schema
from sigcli.data.sheet import Sheet
from sigcli.data.times import Timeline, find_time, timeline_of

SIZE = Meaning(blanks=True, refused=lambda values: values < 0, fault="is negative")
PRICE = Meaning(blanks=True, refused=lambda values: values <= 0, fault="is not a positive price")
VARIANCES: Schema = {
    "time": TIME,
    "variance": replace(SIZE, headers=("realised_variance", "realized_variance")),
    "volatility": SIZE,
    "high": PRICE,
    "low": PRICE,
    "close": PRICE,
}
TRADING_DAYS = 252.0
MOST_MISSING = 0.1
LONGEST_GAP = 15
"""In usual distances between rows."""


@dataclass(frozen=True)
class Variances:
    logs: NDArray[Any]
    """The logarithm of each row's variance, in any unit, from the first to the last."""
    per_year: float
    """How many rows make a year."""
    description: str


def read_variances(sheet: Sheet) -> Variances:
    meanings = _measured(sheet)
    columns = [sheet.require(meaning) for meaning in meanings]
    timeline = timeline_of(sheet, find_time(sheet), columns)
    per_year, span = _pace(timeline)
    if len(meanings) == 1:
        values, origin = sheet.read(meanings[0])[timeline.order], str(columns[0])
        values = values**2 if meanings == ["volatility"] else values
    else:
        values, origin = _from_ranges(sheet, timeline), "the highs, lows and closes"
    # A holiday that a vendor fills in has no range, and no variance.
    kept = values > 0
    if kept.mean() < 1 - MOST_MISSING:
        raise InputError(
            f"{sheet.source}: {(~kept).sum():,} of its {len(kept):,} rows have no variance in "
            f"{origin}; at most {MOST_MISSING:.0%} may be empty or zero"
        )
    dropped = "" if kept.all() else f", without {(~kept).sum():,} empty or zero"
    description = f"{kept.sum():,} variances from {origin}{dropped}, {span}"
    return Variances(np.log(values[kept]), per_year * kept.mean(), description)


def _measured(sheet: Sheet) -> list[str]:
    """The meanings of the columns that give the variance. What the user names comes first."""
    named = sheet.dialect.columns.keys() - {"time"}
    for meaning in ("variance", "volatility"):
        if (meaning in named or not named) and sheet.find(meaning):
            return [meaning]
    if sheet.find("high") or sheet.find("low"):
        return ["high", "low", "close"]
    raise InputError(
        f"{sheet.source}: has no column for the variance, and none for the high and the low; name "
        f"them, as in {sheet.dialect.example(variance='NAME')}; {sheet.listing}"
    )


def _pace(timeline: Timeline) -> tuple[float, str]:
    """How many rows make a year, and why."""
    if not (timeline.clock and timeline.clock.dated and len(timeline.order) > 1):
        return TRADING_DAYS, f"taken as {TRADING_DAYS:g} a year"
    gaps = np.diff(timeline.clock.readings[0][0])
    if gaps.max() > LONGEST_GAP * np.median(gaps):
        fault = f"comes {gaps.max():g} days after the date before; keep one unbroken stretch"
        timeline.refuse(int(gaps.argmax()) + 1, fault)
    years = gaps.sum() / YEAR
    return len(gaps) / years, f"over {years:.1f} years"


def _from_ranges(sheet: Sheet, timeline: Timeline) -> NDArray[Any]:
    high, low, close = prices = np.array([sheet.read(name) for name in ("high", "low", "close")])
    sheet.require("high").refuse_any(high < low, "is below the low")
    if (outside := (close > high) | (close < low)).mean() > 0.01:
        fault = "is outside the day's range; is only it adjusted?"
        sheet.require("close").refuse_any(outside, fault)
    high, low, close = np.log(prices[:, timeline.order])
    if not timeline.clock and _runs_backwards(high, low, close):
        raise InputError(
            f"{sheet.source}: its prices seem to run newest first; reverse the rows, or add dates"
        )
    # Garman and Klass's formula from close to close. The night then counts, and the open, which
    # many vendors copy from the last close, does not.
    before, after = close[:-1], close[1:]
    ranges = np.max([high[1:], before, after], 0) - np.min([low[1:], before, after], 0)
    variances = ranges**2 / 2 - (2 * math.log(2) - 1) * (after - before) ** 2
    return np.where(high[1:] > low[1:], variances, 0)


def _runs_backwards(high: NDArray[Any], low: NDArray[Any], close: NDArray[Any]) -> bool:
    """A day's range starts near the close before it, and has no such tie to the close after it."""
    onwards = np.nansum(abs(close[:-1] - close[:-1].clip(low[1:], high[1:])))
    backwards = np.nansum(abs(close[1:] - close[1:].clip(low[:-1], high[:-1])))
    return bool(onwards > 2 * backwards)
