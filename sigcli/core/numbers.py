"""Numbers as people type them, and the ranges that they must lie in."""

import math
from dataclasses import dataclass
from typing import Any, get_args


def number_or_text(text: str) -> Any:
    """A finite number as a number, so that 1/4 and 0.25 are one value; other text as it is."""
    top, slash, bottom = text.partition("/")
    try:
        number = int(text) if text.isdigit() else float(top) / (float(bottom) if slash else 1)
        return int(number) if number == int(number) else number
    except (ValueError, ArithmeticError):
        return text


@dataclass(frozen=True)
class Range:
    interval: str
    """Such as "(0, 1]"."""
    remark: str = ""
    is_share: bool = False
    """Whether it may be written in percent, as in 0.5%."""

    def __str__(self) -> str:
        return f"in {self.interval}{self.remark and f' ({self.remark})'}"

    def __call__(self, value: Any) -> Any:
        """The value as a number, or a `ValueError` that states the range."""
        low, high = (float(end) for end in self.interval[1:-1].split(","))
        number = number_or_text(value) if isinstance(value, str) else value
        if self.is_share and isinstance(number, str) and number.endswith("%"):
            percent = number_or_text(number[:-1])
            number = percent if isinstance(percent, str) else percent / 100
        try:
            above = number >= low if self.interval[0] == "[" else number > low
            below = number <= high if self.interval[-1] == "]" else number < high
            is_number = not (isinstance(value, bool) or math.isnan(number))
        except (ValueError, TypeError, ArithmeticError):
            is_number = False
        if not is_number:
            raise ValueError(f"must be a number {self}")
        if not (above and below):
            raise ValueError(f"must be {self}")
        return number


def bounds_of(annotation: Any) -> tuple[float, float]:
    """The ends of the first `Range` in a key's annotation, with an open end moved inwards."""
    for part in get_args(annotation):
        if isinstance(check := getattr(part, "func", None), Range):
            low, high = map(float, check.interval[1:-1].split(","))
            return (
                low + 1e-6 if check.interval[0] == "(" else low,
                high - 1e-6 if check.interval[-1] == ")" else high,
            )
        if (inner := bounds_of(part)) != (-math.inf, math.inf):
            return inner
    return -math.inf, math.inf
