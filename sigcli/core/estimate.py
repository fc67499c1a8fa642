"""A Monte Carlo mean with its standard error."""

import math
from dataclasses import dataclass, field
from typing import Any

Z_95 = 1.96

Table = dict[str, list[Any]]
"""Columns of numbers or text. `x_stderr` is the error of `x`, and None is an empty cell."""


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float
    """All that makes the value wrong: the error of sampling and the allowance, in quadrature."""
    allowance: float = 0.0
    """The part of `stderr` that allows for bias, and that more paths would not remove."""

    @property
    def sampling(self) -> float:
        """The part of `stderr` that falls with the root of the paths."""
        return math.sqrt(max(self.stderr**2 - self.allowance**2, 0))

    def allowing(self, *biases: float) -> "Estimate":
        """With further allowances, each the typical size of one cause of bias."""
        return Estimate(
            self.value, math.hypot(self.stderr, *biases), math.hypot(self.allowance, *biases)
        )

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(
            factor * self.value, abs(factor) * self.stderr, abs(factor) * self.allowance
        )

    def is_above(self, level: float, errors: float = 2.0) -> bool:
        return self.value - errors * self.stderr > level

    def percent_of(self, base: "Estimate") -> "Estimate":
        """In percent of the size of `base`. Adding the two errors covers any correlation."""
        ratio = self.value / abs(base.value)
        return Estimate(
            100 * ratio, 100 * (self.stderr + abs(ratio) * base.stderr) / abs(base.value)
        )

    @property
    def decimals(self) -> int:
        """Up to the second significant digit of the error."""
        size = max(self.stderr, abs(self.value) * 1e-6)
        exponent = int(f"{size:e}".partition("e")[2]) if size else -3
        return min(max(1 - exponent, 0), 16)

    def rounded(self, number: float, sign: str = "") -> str:
        return f"{number:{sign}z.{self.decimals}f}"

    def __str__(self) -> str:
        return f"{self.rounded(self.value)} ± {self.rounded(self.stderr)}"


@dataclass(frozen=True)
class Quantity:
    """What reports need to know of an estimate. A result stores this beside its numbers."""

    label: str
    main: bool = False
    """Whether it answers the job's question. `tolerance` applies to those that do."""
    panel: str = ""
    """Quantities with the same panel share their axes in the plot of a sweep."""
    unit: str = ""
    share_of: str = ""
    """Another estimate, in percent of which this one is shown too."""
    references: dict[str, str] = field(default_factory=dict)
    """The names of the exact values that it is shown beside, and what each is called."""


def main_estimates(
    estimates: dict[str, Estimate], quantities: dict[str, Quantity]
) -> dict[str, Estimate]:
    return {
        name: value
        for name, value in estimates.items()
        if name in quantities and quantities[name].main
    }
