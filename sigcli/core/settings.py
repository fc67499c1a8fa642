"""The base of every configurable class, and the ranges that its numbers may take."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic.alias_generators import to_snake

from sigcli.core.errors import MOST_LISTED
from sigcli.core.keys import Documented
from sigcli.core.numbers import Range, number_or_text


class Settings(Documented):
    """Immutable, hashable and validated. Unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _fractions_are_numbers(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Only where text is refused: a file may well be named 1/16."""
        try:
            return validate(value)
        except ValidationError:
            if not isinstance(value, str | list | tuple):
                raise
            return validate(_numbers(value))

    @classmethod
    def label(cls) -> str:
        """The class's name as an option: `RoughHeston` is `rough_heston`."""
        return to_snake(cls.__name__)

    def summary(self, *omitted: str) -> str:
        """The keys that are set and their values, for people to read."""
        hidden = {key for key, field in type(self).model_fields.items() if not field.repr}
        values = self.model_dump(mode="json", exclude={*omitted, *hidden}, exclude_none=True)
        return ", ".join(
            f"{key} {value:g}" if isinstance(value, float) else f"{key} {_shortened(value)}"
            for key, value in values.items()
        )

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which each of these keys that was left out (None) has its default."""
        missing = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=missing)


def within(interval: str, remark: str = "") -> BeforeValidator:
    """Annotates a number with its range, such as "(0, 1]". Fractions like "1/16" are accepted."""
    return BeforeValidator(Range(interval, remark))


def _shortened(value: Any) -> Any:
    # A calibrated curve would fill the screen. The config has it whole.
    if isinstance(value, list) and len(value) > MOST_LISTED and isinstance(value[0], list):
        return f"({len(value)} entries)"
    if isinstance(value, list) and len(value) > MOST_LISTED and isinstance(value[0], float):
        return f"({len(value)} entries from {min(value):g} to {max(value):g})"
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    return float(f"{value:g}") if isinstance(value, float) else value


def _numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_numbers(item) for item in value]
    return number_or_text(value) if isinstance(value, str) and "/" in value else value


# The outer limits keep squares of these numbers finite in float32.
Real = Annotated[float, within("[-1e12, 1e12]")]
Positive = Annotated[float, within("[1e-12, 1e12]", "positive")]
NonNegative = Annotated[float, within("[0, 1e12]")]
Rate = Annotated[float, within("[-1, 1]", "a year: 5% is 0.05")]
Volatility = Annotated[float, within("[0, 5]", "20% is 0.2")]
Correlation = Annotated[float, within("[-1, 1]")]
Steps = Annotated[int, within("[1, 100000]")]
