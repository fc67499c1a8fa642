"""An option chain, as its file states it. What the quotes imply is left to `calibration`."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.clock import AMBIGUOUS_DATES
from sigcli.data.table import Column, Table

HEADERS = {
    "expiry": ("expiry", "expiration", "expiration date", "expiry date", "maturity"),
    "days": ("days",),
    "strike": ("strike", "strike price"),
    "type": ("type", "option type", "option_type"),
    "bid": ("bid",),
    "ask": ("ask",),
    "price": ("price",),
    "implied_volatility": ("implied_volatility", "implied volatility", "implied_vol", "iv"),
    "spot": ("spot",),
    "forward": ("forward",),
    "rate": ("rate", "zero_rate"),
}
TYPES = {"c": True, "call": True, "calls": True, "p": False, "put": False, "puts": False}
LONGEST_YEARS = 30
HIGHEST_VOLATILITY, HIGHEST_TYPICAL_VOLATILITY = 10, 3


@dataclass(frozen=True)
class Chain:
    source: str
    quotes: pd.DataFrame
    """A row an option: `row` in the file, `expiry` in years, `strike`, `bid` and `ask`, which are
    equal where the file has one number; and what it has of `call`, `spot`, `forward` and `rate`."""
    in_prices: bool
    """If not, in implied volatilities."""
    two_sided: bool
    today: date | None
    """The day from which expiries that are dates were counted."""


def read_chain(table: Table, quoted: str | None, today: date | None) -> Chain:
    heading: dict[str, Any] = {}
    if {"calls", "puts"} <= {column.header for column in table.columns}:
        sides, in_prices, two_sided = _side_by_side(table), quoted != "volatility", True
        heading = _cboe_heading(table.heading)
    else:
        bid, ask, in_prices = _quote_columns(table, quoted)
        sides, two_sided = [_sides(table, bid, ask)], bid != ask
        if in_prices or _find(table, "type"):
            hint = "; if bid and ask are implied volatilities, set quoted=volatility" * two_sided
            sides[0]["call"] = _calls(table, table.require("type", HEADERS["type"], hint))
    expiries, today = _expiries(table, today or heading.pop("today", None))
    shared = {"row": np.asarray(table.rows), "expiry": expiries}
    shared |= {"spot": heading["spot"]} if "spot" in heading else {}
    shared["strike"] = table.positive(table.require("strike", HEADERS["strike"]))
    for meaning in ("spot", "forward"):
        if column := _find(table, meaning):
            shared[meaning] = table.positive(column)
    if column := _find(table, "rate"):
        shared["rate"] = table.numbers(column)
        table.refuse_any(abs(shared["rate"]) > 1, column, "must be in [-1, 1]: 5% is 0.05")
    quotes = pd.concat([pd.DataFrame(shared | side) for side in sides], ignore_index=True)
    if not in_prices:
        _check_volatilities(table.source, quotes)
    return Chain(table.source, quotes, in_prices, two_sided, today)


def _find(table: Table, meaning: str) -> Column | None:
    return table.find(meaning, HEADERS[meaning])


def _quote_columns(table: Table, quoted: str | None) -> tuple[Column, Column, bool]:
    """The bid, the ask, and whether they are prices. What the user names comes first."""
    singles = {"price": "price", "implied_volatility": "volatility"}
    named = [meaning for meaning in singles if meaning in table.names]
    if not named and (_find(table, "bid") or _find(table, "ask")):
        return table.require("bid"), table.require("ask"), quoted != "volatility"
    for meaning in named or singles:
        if quoted in (None, singles[meaning]) and (column := _find(table, meaning)):
            return column, column, meaning == "price"
    raise InputError(
        f"{table.source}: has no column for the {quoted or 'quotes'}; name bid and ask, price or "
        f"implied_volatility, as in 'columns={{implied_volatility:NAME}}'; {table.listing}"
    )


def _side_by_side(table: Table) -> list[dict[str, Any]]:
    """Cboe's layout: the columns after `Calls` are the call's, and those after `Puts` the put's."""
    sides = []
    for header in ("calls", "puts"):
        after = table.columns[table.columns.index(table.require(header)) :]
        found = [next((c for c in after if c.header == side), None) for side in ("bid", "ask")]
        if found[0] is None or found[1] is None:
            raise InputError(f"{table.source}: has no Bid and Ask after its column of {header}")
        sides.append(_sides(table, found[0], found[1]) | {"call": TYPES[header]})
    return sides


def _cboe_heading(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if last := re.search(r"\bLast: *(\d+(\.\d+)?)(?!\S)", text):
        found["spot"] = float(last[1])
    if written := re.search(r"\bDate: *([A-Za-z]+ \d+, \d{4})", text):
        for (day,) in filter(np.isfinite, spelling.date_readings([written[1]])):
            found["today"] = (spelling.EPOCH + day * spelling.DAY).date()
    return found


def _sides(table: Table, bid: Column, ask: Column) -> dict[str, Any]:
    sides = {"bid": table.numbers_or_blanks(bid), "ask": table.numbers_or_blanks(ask)}
    for column, values in zip((bid, ask), sides.values(), strict=True):
        table.refuse_any(values < 0, column, "is negative")
    return sides


def _calls(table: Table, column: Column) -> NDArray[Any]:
    calls = pd.concat(table.parts(column)).astype(str).str.strip().str.lower().map(TYPES)
    table.refuse_any(calls.isna().to_numpy(), column, "must be call or put, or C or P")
    return np.asarray(calls, bool)


def _expiries(table: Table, today: date | None) -> tuple[NDArray[Any], date | None]:
    if (days := _find(table, "days")) and ("days" in table.names or not _find(table, "expiry")):
        return table.numbers(days) / YEAR, None
    column = table.require("expiry", HEADERS["expiry"], "; or name its days")
    places, clock = table.times(column)
    times = clock.readings[0][0][places]
    if not clock.dated:
        # Whole years are rare past ten, or without the first.
        longest = LONGEST_YEARS if (times % 1).any() else 10 if 1 in times else 6
        counted = times > longest
        remedy = f"'columns={{days:{column.title or column.position}}}'"
        table.refuse_any(counted, column, f"would be years; if it counts days, set {remedy}")
        return times, None
    if len(clock.readings) > 1:
        raise InputError(f"{table.source}, {column}: {AMBIGUOUS_DATES}")
    if today is None:
        raise InputError(
            f"{table.source}, {column}: holds dates; set valuation_date=YYYY-MM-DD, or name a "
            "column of years or days, as in 'columns={days:NAME}'"
        )
    return (times - spelling.days(pd.Timestamp(today))) / YEAR, today


def _check_volatilities(source: str, quotes: pd.DataFrame) -> None:
    bids = quotes.bid[quotes.bid > 0]
    if bids.median() > HIGHEST_TYPICAL_VOLATILITY or bids.max() > HIGHEST_VOLATILITY:
        raise InputError(
            f"{source}, row {quotes.row[bids.idxmax()]}: the implied volatility {bids.max():g} "
            "looks like a percentage, or a price; write 20% as 0.2"
        )
