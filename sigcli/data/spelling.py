"""Numbers and dates as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MISSING = re.compile(r"#?n/?a|nan|null|\.|#.*[!?]", re.IGNORECASE)
BLANK = re.compile(rf"[-–— ]*|{MISSING.pattern}", re.IGNORECASE)
OTHER_MARK = {".": ",", ",": "."}
CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺]|USD|EUR|GBP|JPY|CHF)?"
NUMBER = re.compile(
    rf"(?P<before>[-+(]?)\s*{CURRENCY}\s*(?P<inside>[-+(]?)"
    r"(?P<digits>[.,]?\d[\d.,]*(?:['’\s]\d{3}(?!\d)[\d.,]*)*)(?P<exponent>[eE][-+]?\d+)?"
    rf"\s*{CURRENCY}(?P<after>[-)]?)"
)
SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
GROUPED = {
    # India groups in twos, up to the last three digits.
    mark: re.compile(
        rf"[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{2,3}})*[{other}'’\s]\d{{3}}(?:[{mark}]\d*)?"
    )
    for mark, other in OTHER_MARK.items()
}

# For dates whose separators have become spaces, and whose month names have three letters.
DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m", "%m %Y"),
    *("%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y"),
)
LIKE_A_DATE = re.compile(r"\d\D+\d")
WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
TIME_OF_DAY = r"^(.*?)(?:[\sT,]+(\d{1,2}:\d\d.*))?$"
WITHOUT_ZONE = r"^([\d:.,]*(?:\s*[aApP]\.?[mM])?)"
EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
DAY = pd.Timedelta(days=1)


def number(cell: Any, mark: str | None) -> float:
    """NaN if the cell holds no number. Without a decimal mark, only a point is understood."""
    if not isinstance(cell, str):
        is_number = hasattr(cell, "__float__") and not isinstance(cell, bool | np.bool_)
        return float(cell) if is_number else math.nan
    found = NUMBER.fullmatch(cell.strip().replace("−", "-"))
    sign = found and SIGNS.get(found["before"] + found["inside"] + found["after"])
    if not found or sign is None or (mark is None and "," in cell):
        return math.nan
    mark, digits = mark or ".", found["digits"]
    if GROUPED[mark].fullmatch(digits):
        digits = re.sub(rf"[^\d{mark}]", "", digits)
    if not digits.replace(mark, "", 1).isdecimal():
        return math.nan
    return float(sign + digits.replace(",", ".") + (found["exponent"] or ""))


def numbers(cells: pd.Series | pd.Index, mark: str | None) -> NDArray[Any]:
    if cells.dtype.kind in "fiu":
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    codes, distinct = cells.factorize()
    # An empty cell has the code −1.
    values = np.array([*(number(cell, mark) for cell in distinct), np.nan])
    return np.asarray(values[codes])


def shown(cell: Any) -> str:
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def marks_of(cell: Any) -> list[str]:
    """The decimal marks with which the cell is a number: both for 12 and 1,234, one for 0,5."""
    return [mark for mark in OTHER_MARK if not math.isnan(number(cell, mark))]


def is_ambiguous(cell: Any) -> bool:
    return "," in str(cell) and len(marks_of(cell)) == 2


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark of the first number that cannot be read the other way."""
    marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    return next((marks[0] for marks in map(marks_of, marked) if len(marks) == 1), None)


def time_readings(cells: pd.Index, mark: str | None) -> tuple[list[NDArray[Any]], bool]:
    """Each way to read the cells as times, and whether they are dates, which come in days."""
    if cells.dtype.kind == "m":
        return [days(EPOCH + cells)], True
    if cells.dtype.kind == "M":
        moments = pd.DatetimeIndex(cells)
        return [_local(days(moments.tz_localize(None)), days(moments))], True
    values = numbers(cells, mark)
    if not np.isfinite(values).all():
        return [values, *date_readings(cells)], True
    dates = compact_dates(values)
    return ([values], False) if dates is None else ([dates], True)


def days(moments: Any) -> NDArray[Any]:
    """Since 1970. A time without a zone is taken as written, whatever the machine's zone."""
    return np.asarray((pd.to_datetime(moments, utc=True) - EPOCH) / DAY, float)


def date_readings(cells: Iterable[Any]) -> list[NDArray[Any]]:
    """The cells in days for each way to write a date, with NaN where a cell is not so written."""
    text = pd.Series([str(cell) for cell in cells], dtype=object).str.strip()
    date, time = (part for _, part in text.str.extract(TIME_OF_DAY).fillna("").items())
    written, universal = (
        days(pd.to_datetime("1970-01-01 " + part, format="mixed", errors="coerce", utc=True))
        for part in (time.str.extract(WITHOUT_ZONE)[0], time)
    )
    date = date.str.lower().str.replace(WEEKDAY, "", regex=True)
    date = date.str.replace(r"([a-z]{3})[a-z]*", r" \1 ", regex=True)
    date = date.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    date = date.str.replace(r"[-/.,\s年月日]+", " ", regex=True).str.strip()
    readings = (days(pd.to_datetime(date, format=form, errors="coerce")) for form in DATE_FORMATS)
    return [_local(dates + written, dates + universal) for dates in readings]


def lacks_day(dates: pd.Index) -> NDArray[Any]:
    """Which of these dates name only a month, and so are read as its first day."""
    pattern = r"\d{6}(\.0)?|\d{1,4}\W\d{1,4}|[A-Za-z]{3,9}\W*\d{2,4}"
    return np.asarray(dates.astype(str).str.strip().str.fullmatch(pattern))


def _local(written: NDArray[Any], universal: NDArray[Any]) -> NDArray[Any]:
    """A close belongs to its local date and hour. Rows within a day keep the time that passed
    between them when the clocks change, so they stay in the zone of the first."""
    if np.isnan(universal).any():
        return universal
    moments, firsts = np.unique(universal, return_index=True)
    if len(moments) == len(np.unique(written)) and (np.diff(moments) > 0.5).all():
        return written
    return np.asarray(universal + (written - universal)[firsts[0]])


def compact_dates(numbers: NDArray[Any]) -> NDArray[Any] | None:
    """In days, if the numbers are all dates such as 20261130, or all months such as 202611."""
    for form, scale in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        if ((numbers >= 1900 * scale) & (numbers < 2200 * scale) & (numbers % 1 == 0)).all():
            dates = pd.to_datetime(numbers.astype(int).astype(str), format=form, errors="coerce")
            return None if dates.hasnans else days(dates)
    return None


def serial_dates(numbers: NDArray[Any]) -> NDArray[Any] | None:
    """In days, if the numbers could be a spreadsheet's days or Unix times, from 1975 to 2100."""
    for origin, unit in ((25_569, 1), *((0, 86_400 * 1000**power) for power in range(4))):
        dates: NDArray[Any] = numbers / unit - origin
        if ((dates > 1826) & (dates < 47_482)).all():
            return dates
    return None
