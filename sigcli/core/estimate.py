"""A Monte Carlo mean with its standard error."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float

    def percent_of(self, base: "Estimate") -> "Estimate":
        """In percent of the size of `base`. Adding the two errors covers any correlation."""
        ratio = self.value / abs(base.value)
        return Estimate(
            100 * ratio, 100 * (self.stderr + abs(ratio) * base.stderr) / abs(base.value)
        )

    def rounded(self, number: float, sign: str = "") -> str:
        """A number written to the second significant digit of this estimate's error."""
        size = max(self.stderr, abs(self.value) * 1e-6)
        exponent = int(f"{size:e}".partition("e")[2]) if size else -3
        return f"{number:{sign}z.{min(max(1 - exponent, 0), 16)}f}"

    def __str__(self) -> str:
        return f"{self.rounded(self.value)} ± {self.rounded(self.stderr)}"


def main_estimates(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    """Those that answer the job's question, and that `tolerance` applies to."""
    names = ("lower", "upper", "improvement" if "improvement" in estimates else "cost")
    return {name: estimates[name] for name in names if name in estimates}


def main_error(estimates: dict[str, Estimate]) -> float:
    return max(estimate.stderr for estimate in main_estimates(estimates).values())
