"""The years from when a chain's quotes were last live to when each option settles."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed
from sigcli.data import exchange, spelling
from sigcli.data.clock import AMBIGUOUS_DATES
from sigcli.data.sheet import Sheet
from sigcli.data.times import parse_times

LONGEST_YEARS = 30
TENORS = {"D": 1 / YEAR, "W": 7 / YEAR, "M": 1 / 12, "Y": 1.0}
MINUTES = 24 * 60


@dataclass(frozen=True)
class Expiries:
    times: NDArray[Any]
    """One for each option: in years, or in days since 1970 if `dated`."""
    dated: bool


@dataclass(frozen=True)
class Terms:
    years: NDArray[Any]
    clock: str = ""
    """The moments that were taken, in words."""


def parse_expiries(
    sheet: Sheet, cells: pd.Index, refuse: Callable[[int, str], NoReturn], remedy: str
) -> Expiries:
    """From dates, years, or tenors such as 3M. The `remedy` is for numbers that count days."""
    tenors = cells.astype(str).str.strip().str.upper().str.extract(r"^(\d+) ?([DWMY])$")
    if tenors.notna().all(axis=None):
        return Expiries((tenors[0].astype(float) * tenors[1].map(TENORS)).to_numpy(), False)
    if (is_tenor := tenors[0].notna()).any():
        refuse(int(is_tenor.argmax()), "is a tenor, and other expiries are not; use one kind")
    places, clock = parse_times(cells, "expiry", sheet.dialect, refuse)
    times = clock.readings[0][0][places]
    if len(clock.readings) > 1:
        refuse(0, f"and the other dates {AMBIGUOUS_DATES}")
    if clock.dated and (is_month := spelling.lacks_day(cells)).any():
        refuse(int(is_month.argmax()), "has no day of the month; write it as 2027-02-19")
    # Whole years are rare past ten, or without the first.
    longest = LONGEST_YEARS if (times % 1).any() else 10 if 1 in times else 6
    if not clock.dated and times.max() > longest:
        refuse(int(np.argmax(times > longest)), f"would be years; if it counts days, {remedy}")
    return Expiries(times, clock.dated)


def terms_of(
    sheet: Sheet, expiries: Expiries, roots: pd.Series | None, today: date | None
) -> Terms:
    """Times of day count only if both today and the expiry have one. A root gives the expiry's,
    by New York's clocks, whatever the zone of the file."""
    if not expiries.dated:
        return Terms(expiries.times)
    now, timed, origin = _now(sheet, today)
    ends = np.round(expiries.times * MINUTES) / MINUTES
    if timed and roots is not None:
        ends = exchange.settlements(np.floor(ends), roots)
    counts = timed & (ends % 1 > 0)
    days = np.where(counts, np.round((ends - now) * MINUTES) / MINUTES, ends // 1 - now // 1)
    if not counts.any():
        return Terms(days / YEAR, f"whole days from {_moment(now):%Y-%m-%d}{origin}")
    hours = listed(sorted({f"{_moment(end):%H:%M}" for end in np.unique(ends[counts])}))
    zone = ", by one clock" if roots is None else " in New York"
    rest = "" if counts.all() else ", or whole days where it has no time"
    clock = f"from {_moment(now):%Y-%m-%d %H:%M}{origin} to each expiry at {hours}{zone}{rest}"
    return Terms(days / YEAR, clock)


def _now(sheet: Sheet, today: date | None) -> tuple[float, bool, str]:
    """The moment, whether its time of day is known, and a remark on where it comes from."""
    if today is not None:
        return float(spelling.days(pd.Timestamp(today))), isinstance(today, datetime), ""
    if (stamp := exchange.download_time(sheet.source, sheet.heading)) is None:
        raise InputError(
            f"{sheet.source}: the expiries are dates; set valuation_date=YYYY-MM-DD, or name a "
            "column of years or days, as in 'columns={days:NAME}'"
        )
    moment = float(spelling.days(stamp))
    timed = bool(moment % 1)
    live = exchange.last_live(moment if timed else moment + exchange.CLOSE)
    return live, timed, " (the last close before the download)" if live < moment else ""


def _moment(days: float) -> pd.Timestamp:
    return pd.Timestamp(round(days * MINUTES), unit="m")
