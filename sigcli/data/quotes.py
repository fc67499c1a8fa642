"""An option chain, as its file states it. What the quotes imply is left to `calibration`."""

import re
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.clock import AMBIGUOUS_DATES
from sigcli.data.schema import Meaning, Schema
from sigcli.data.sheet import Sheet
from sigcli.data.times import read_times

TYPES = {"c": True, "call": True, "calls": True, "p": False, "put": False, "puts": False}
POSITIVE = Meaning(refused=lambda values: values <= 0, fault="must be positive")
QUOTE = Meaning(blanks=True, refused=lambda values: values < 0, fault="is negative")
QUOTES: Schema = {
    "expiry": Meaning(("expiration", "expiration date", "expiry date", "maturity")),
    "days": Meaning(),
    "strike": replace(POSITIVE, headers=("strike price",)),
    "type": Meaning(("option type", "option_type"), TYPES, fault="must be call or put, or C or P"),
    "bid": QUOTE,
    "ask": QUOTE,
    "price": QUOTE,
    "implied_volatility": replace(QUOTE, headers=("implied volatility", "implied_vol", "iv")),
    "spot": POSITIVE,
    "forward": POSITIVE,
    "rate": Meaning(
        ("zero_rate",), refused=lambda rates: abs(rates) > 1, fault="must be in [-1, 1]: 5% is 0.05"
    ),
}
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


def read_chain(sheet: Sheet, quoted: str | None, today: date | None) -> Chain:
    heading: dict[str, Any] = {}
    if {"calls", "puts"} <= {column.header for column in sheet.columns}:
        sides = [_cboe_side(sheet, header) for header in ("calls", "puts")]
        heading, in_prices, two_sided = _cboe_heading(sheet.heading), quoted != "volatility", True
    else:
        bid, ask, in_prices = _quoted(sheet, quoted)
        sides, two_sided = [{"bid": sheet.read(bid), "ask": sheet.read(ask)}], bid != ask
        if in_prices or sheet.find("type"):
            hint = "; if bid and ask are implied volatilities, set quoted=volatility"
            sides[0]["call"] = sheet.read("type", hint if two_sided else "")
    expiries, today = _expiries(sheet, today or heading.get("today"))
    shared = {"row": np.asarray(sheet.rows), "expiry": expiries, "strike": sheet.read("strike")}
    shared |= {"spot": heading["spot"]} if "spot" in heading else {}
    shared |= {name: sheet.read(name) for name in ("spot", "forward", "rate") if sheet.find(name)}
    quotes = pd.concat([pd.DataFrame(shared | side) for side in sides], ignore_index=True)
    if not in_prices:
        _check_volatilities(sheet.source, quotes)
    return Chain(sheet.source, quotes, in_prices, two_sided, today)


def _quoted(sheet: Sheet, quoted: str | None) -> tuple[str, str, bool]:
    """What serves as the bid and the ask, and whether it is a price. A named column comes first."""
    singles = {"price": "price", "implied_volatility": "volatility"}
    named = [meaning for meaning in singles if meaning in sheet.dialect.columns]
    if not named and (sheet.find("bid") or sheet.find("ask")):
        return "bid", "ask", quoted != "volatility"
    for meaning in named or singles:
        if quoted in (None, singles[meaning]) and sheet.find(meaning):
            return meaning, meaning, meaning == "price"
    raise InputError(
        f"{sheet.source}: has no column for the {quoted or 'quotes'}; name bid and ask, price or "
        f"implied_volatility, as in 'columns={{implied_volatility:NAME}}'; {sheet.listing}"
    )


def _cboe_side(sheet: Sheet, header: str) -> dict[str, Any]:
    """The first Bid and Ask after the column `Calls` are the call's, and likewise for `Puts`."""
    after = sheet.columns[sheet.columns.index(sheet.require(header)) :]
    positions = {column.header: column.position for column in reversed(after)}
    if not {"bid", "ask"} <= positions.keys():
        raise InputError(f"{sheet.source}: has no Bid and Ask after its column of {header}")
    side = sheet.naming(bid=positions["bid"], ask=positions["ask"])
    return {"bid": side.read("bid"), "ask": side.read("ask"), "call": TYPES[header]}


def _cboe_heading(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if last := re.search(r"\bLast: *(\d+(\.\d+)?)(?!\S)", text):
        found["spot"] = float(last[1])
    if written := re.search(r"\bDate: *([A-Za-z]+ \d+, \d{4})", text):
        for (day,) in filter(np.isfinite, spelling.date_readings([written[1]])):
            found["today"] = (spelling.EPOCH + day * spelling.DAY).date()
    return found


def _expiries(sheet: Sheet, today: date | None) -> tuple[NDArray[Any], date | None]:
    if sheet.find("days") and ("days" in sheet.dialect.columns or not sheet.find("expiry")):
        return sheet.read("days") / YEAR, None
    column = sheet.require("expiry", "; or name its days")
    places, clock = read_times(column)
    times = clock.readings[0][0][places]
    if not clock.dated:
        # Whole years are rare past ten, or without the first.
        longest = LONGEST_YEARS if (times % 1).any() else 10 if 1 in times else 6
        remedy = sheet.dialect.example(days=column.title or column.position)
        column.refuse_any(times > longest, f"would be years; if it counts days, set {remedy}")
        return times, None
    if len(clock.readings) > 1:
        raise InputError(f"{sheet.source}, {column}: its dates {AMBIGUOUS_DATES}")
    if today is None:
        raise InputError(
            f"{sheet.source}, {column}: holds dates; set valuation_date=YYYY-MM-DD, or name a "
            "column of years or days, as in 'columns={days:NAME}'"
        )
    # Today has no time of day, so an expiry's cannot count.
    return (np.floor(times) - spelling.days(pd.Timestamp(today))) / YEAR, today


def _check_volatilities(source: str, quotes: pd.DataFrame) -> None:
    bids = quotes.bid[quotes.bid > 0]
    if bids.median() > HIGHEST_TYPICAL_VOLATILITY or bids.max() > HIGHEST_VOLATILITY:
        raise InputError(
            f"{source}, row {quotes.row[bids.idxmax()]}: the implied volatility {bids.max():g} "
            "looks like a percentage, or a price; write 20% as 0.2"
        )
