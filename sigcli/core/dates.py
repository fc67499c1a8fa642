"""Times in years, which may be stated as calendar dates."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from itertools import pairwise
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from sigcli.core.errors import InputError
from sigcli.core.settings import Settings, within

YEAR = 365.0
SettingsT = TypeVar("SettingsT", bound=Settings)


def _as_date(value: Any) -> date:
    if isinstance(value, datetime) and value.time() == datetime.min.time():
        return value.date()
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
            return date.fromisoformat(str(value))
    except ValueError:
        pass
    raise ValueError("must be a date of the calendar, written as 2027-01-31")


def _as_moment(value: Any) -> date:
    """A date, or a `datetime` if it has a time of day."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?", str(value)):
            moment = datetime.fromisoformat(str(value))
            return moment.date() if moment.time() == datetime.min.time() else moment
        return _as_date(value)
    except ValueError:
        raise ValueError(
            "must be a date of the calendar, written as 2027-01-31 or 2027-01-31T09:45"
        ) from None


def _date_or_years(value: Any, years: ValidatorFunctionWrapHandler) -> Any:
    # 1/4/2027 is no fraction, and gets the message about dates.
    looks_dated = isinstance(value, str) and re.fullmatch(r"\d+[-/.]\d+[-/.]\d+.*", value)
    return _as_date(value) if looks_dated or isinstance(value, date) else years(value)


OR_DATE = WrapValidator(_date_or_years)
"""Lets a time hold a date, until `in_years` replaces it. That is before any use."""
Time = Annotated[float, within("[0, 1000]", "years, or a date"), OR_DATE]
Date = Annotated[date, BeforeValidator(_as_date)]
Moment = Annotated[datetime | date, BeforeValidator(_as_moment)]


def rising(times: Iterable[Any]) -> bool:
    """A date and a number can be compared only once `in_years` has been through them."""
    return all(a < b for a, b in pairwise(times) if isinstance(a, date) == isinstance(b, date))


def in_years(settings: SettingsT, today: date | None, prefix: str = "") -> SettingsT:
    """With each date among the keys, and those of their sections, as years after `today`."""
    today = today.date() if isinstance(today, datetime) else today

    def is_over(item: Any) -> bool:
        """A dividend or a piece of a curve from before today, which changes nothing."""
        is_pair = type(item) is tuple and len(item) == 2 and not isinstance(item[1], date)
        return is_pair and today is not None and isinstance(item[0], date) and item[0] < today

    def converted(value: Any, key: str) -> Any:
        if isinstance(value, Settings):
            return in_years(value, today, f"{key}.")
        if type(value) is tuple:
            return tuple(converted(item, key) for item in value if not is_over(item))
        if not isinstance(value, date) or key == "valuation_date":
            return value
        if today is None:
            raise InputError(f"{key}: has the date {value}, which needs valuation_date=YYYY-MM-DD")
        if value < today:
            raise InputError(f"{key}: {value} is before valuation_date={today}")
        return (value - today).days / YEAR

    given = {key: getattr(settings, key) for key in settings.model_fields_set}
    values = {key: converted(value, prefix + key) for key, value in given.items()}
    if values == given:
        return settings
    try:
        return type(settings)(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = prefix + "".join(map(str, fault["loc"][:1]))
        message = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{key}: in years after valuation_date={today}, {message}") from None
