"""Options that are listed in the United States: their symbols, and when they trade and settle.

Moments are days since 1970 by New York's clocks.
"""

import re
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data import spelling
from sigcli.data.column import Column

SYMBOL = r"^(?:O:)?(?P<root>[A-Z][A-Z\d.]{0,5}) *(?P<day>\d{6})(?P<type>[CP])(?P<strike>\d{8})$"
SETTLED_AT_THE_OPEN = ("SPX", "NDX", "RUT", "DJX", "VIX", "VIXW")
OPEN, CLOSE = 9.5 / 24, 16 / 24
ZONE = "America/New_York"
STAMP = re.compile(r"\bDate: *([A-Za-z]+ \d+, \d{4})(?: at (\d+:\d\d(?:\s*[AP]M)?)\s*(\S*))?")
STANDARD_HOURS = {"E": -5, "C": -6, "M": -7, "P": -8}


def read_symbols(column: Column) -> pd.DataFrame:
    """The `root`, `expiry`, `type` and `strike` in each OCC symbol, and NaN for other text."""
    parts = column.cells().astype(str).str.strip().str.upper().str.extract(SYMBOL)
    days = spelling.days(pd.to_datetime(parts.day, format="%y%m%d", errors="coerce"))
    return parts.assign(
        expiry=days, type=parts.type == "C", strike=parts.strike.astype(float) / 1e3
    )


def download_time(source: str, heading: str) -> datetime | None:
    """From the line that Cboe puts above a table, by the clock of the user's browser."""
    if not (stamp := STAMP.search(heading)):
        return None
    day, time, zone = stamp.groups("")
    written = pd.to_datetime(" ".join(f"{day} {time}".split()), errors="coerce")
    if american := re.fullmatch(r"([ECMP])([SD])T", zone):
        offset = f"{STANDARD_HOURS[american[1]] + (american[2] == 'D'):+}"
    elif universal := re.fullmatch(r"(?:GMT|UTC)([-+]\d\d?(?::\d\d)?)?", zone):
        offset = universal[1] or "+0"
    else:
        offset = ""
    if pd.isna(written) or (time and not offset):
        raise InputError(
            f"{source}: '{stamp[0]}' is no known time; set valuation_date=YYYY-MM-DDTHH:MM to when "
            "the quotes were last live in New York"
        )
    if time:
        written = pd.Timestamp(f"{written} {offset}").tz_convert(ZONE).tz_localize(None)
    moment: datetime = written.to_pydatetime()
    return moment


def last_live(moment: float) -> float:
    """The moment itself while the exchange is open, and else its last close."""
    opens, closes = _sessions(moment - 14, moment + 1)
    return float(min(moment, closes[opens <= moment][-1]))


def settlements(days: NDArray[Any], roots: pd.Series) -> NDArray[Any]:
    """When the options of each root that expire on each day get their value."""
    _, closes = _sessions(days.min() - 14, days.max() + 1)
    ends = pd.Series(days).map(pd.Series(closes, np.floor(closes))).fillna(pd.Series(days + CLOSE))
    return np.asarray(np.where(roots.isin(SETTLED_AT_THE_OPEN), days + OPEN, ends))


def _sessions(first: float, last: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The opens and closes, with holidays and half days."""
    import exchange_calendars

    start, end = (pd.Timestamp(int(day), unit="D") for day in (first, last))
    schedule = exchange_calendars.get_calendar("XNYS", start, end).schedule
    opens, closes = (
        spelling.days(schedule[name].dt.tz_convert(ZONE).dt.tz_localize(None))
        for name in ("open", "close")
    )
    return opens, closes
