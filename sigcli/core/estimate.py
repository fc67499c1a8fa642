"""A Monte Carlo mean with its standard error."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float

    def percent_of(self, base: "Estimate") -> "Estimate":
        """In percent of the size of `base`. Adding the two errors covers any correlation."""
        ratio = self.value / abs(base.value)
        return Estimate(100 * ratio, 100 * (self.stderr + abs(ratio) * base.stderr) / abs(base.value))

    def __str__(self) -> str:
        """Both numbers, to the second significant digit of the error."""
        size = self.stderr or abs(self.value) * 1e-4
        exponent = int(f"{size:e}".partition("e")[2]) if size else -3
        digits = max(1 - exponent, 0)
        return f"{self.value:z.{digits}f} ± {self.stderr:.{digits}f}"
