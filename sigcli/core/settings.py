"""The base of every configurable class, and the ranges that its numbers may take."""

import math
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_snake


class Settings(BaseModel):
    """Immutable, hashable and validated. Unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def label(cls) -> str:
        """The class's name as an option: `RoughHeston` is `rough_heston`."""
        return to_snake(cls.__name__)

    def summary(self, *omitted: str) -> str:
        """The keys that are set and their values, for people to read."""
        hidden = {key for key, field in type(self).model_fields.items() if not field.repr}
        values = self.model_dump(mode="json", exclude={*omitted, *hidden}, exclude_none=True)
        return ", ".join(
            f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in values.items()
        )

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which each of these keys that was left out (None) has its default."""
        missing = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=missing)


def within(interval: str, remark: str = "") -> BeforeValidator:
    """Annotates a number with its range, such as "(0, 1]". Fractions like "1/16" are accepted."""
    low, high = (float(end) for end in interval[1:-1].split(","))
    message = f"must be in {interval}{remark and f' ({remark})'}"

    def check(value: Any) -> Any:
        try:
            number = float(Fraction(value)) if isinstance(value, str) else value
            above = number >= low if interval[0] == "[" else number > low
            below = number <= high if interval[-1] == "]" else number < high
        except (ValueError, TypeError, ArithmeticError):
            above = below = False
            number = math.nan
        if isinstance(value, bool) or math.isnan(number):
            raise ValueError(message.replace("must be", "must be a number"))
        if not (above and below):
            raise ValueError(message)
        return number

    return BeforeValidator(check)


# The outer limits keep squares of these numbers finite in float32.
Real = Annotated[float, within("[-1e12, 1e12]")]
Positive = Annotated[float, within("[1e-12, 1e12]", "positive")]
NonNegative = Annotated[float, within("[0, 1e12]")]
Rate = Annotated[float, within("[-1, 1]", "a year: 5% is 0.05")]
Correlation = Annotated[float, within("[-1, 1]")]
Steps = Annotated[int, within("[1, 100000]")]
