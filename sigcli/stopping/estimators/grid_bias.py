"""What the simulation's grid costs, measured on the contract itself.

The rule is adapted to a second grid, with half or twice the steps, and its lower bound there is
extrapolated with the first one, as in Richardson's method. The European alone is no guide: under
rough Bergomi it can stay put while the option moves by 1%.

An American can be exercised on each step, so for it the two grids measure what the dates cost too.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from sigcli.core.estimate import Z_95, Estimate
from sigcli.stopping.estimators.limits import size_of
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.grids import gains_from_dates, missed_carry, orders, second_setup
from sigcli.stopping.layout import StoppingSetup

OTHER_SEED = 2**40
RULE_ERROR = 0.05
"""The two rules lose different amounts against the best one: about this share of their gaps."""


class Branch(NamedTuple):
    """The bounds of one state on one grid."""

    lower: Estimate
    upper: Estimate
    gap: Estimate

    def at_least(self, floor: Estimate) -> "Branch":
        """With another lower bound, if that is better. Its error is independent, and mere noise
        must not close a tight gap."""
        noise = 3 * math.hypot(self.lower.stderr, floor.stderr)
        margin = noise if self.lower != self.upper and self.gap.value < 4 * noise else 0
        if floor.value <= self.lower.value + margin:
            return self
        upper = replace(self.upper, value=max(self.upper.value, floor.value))
        gap = Estimate(upper.value - floor.value, math.hypot(floor.stderr, upper.stderr))
        return Branch(floor, upper, gap)


@dataclass(frozen=True)
class GridBias:
    change: Estimate
    """From the second grid to the first."""
    factor: float
    """The multiple of that change which is still to come."""
    doubt: float
    """How far the factor may be off, since the order of convergence is not known."""
    allowance: float
    """For the errors of the two rules."""
    shared: float
    """The part of the change's sampling error that it shares with the bounds of the first grid."""
    only_adds: bool
    """Whether finer steps are known to take nothing away."""

    @classmethod
    def between(
        cls,
        setups: tuple[StoppingSetup, StoppingSetup],
        branches: tuple[Branch, Branch],
        europeans: tuple[Estimate | None, Estimate | None],
    ) -> "GridBias":
        """Each pair is of the first grid and the second."""
        (setup, second), (own, other) = setups, branches
        ratio = setup.fine_grid.steps / second.fine_grid.steps
        factors = [1 / (ratio**order - 1) for order in orders(setup)]
        factor, doubt = (max(factors) + min(factors)) / 2, (max(factors) - min(factors)) / 2
        error = math.hypot(own.lower.stderr, other.lower.stderr)
        change = Estimate(own.lower.value - other.lower.value, error)
        missed = max(map(missed_carry, setups))
        allowance = math.hypot(
            factor * RULE_ERROR * max(own.gap.value, other.gap.value),
            factor * _hidden_by_exercise(change.value, *europeans) / 2,
            missed and (1 + abs(factor)) * missed * size_of(setup) / Z_95,
        )
        return cls(change, factor, doubt, allowance, own.lower.stderr, dates_only_add(setup))

    def estimate(self, shrink: float = 1.0) -> Estimate:
        """What ever finer steps would add to both bounds. With sampling errors that `shrink`, the
        change would also hold less of their noise."""
        change = self.change
        size = math.sqrt(max(change.value**2 - (1 - shrink**2) * change.stderr**2, 0))
        sampled = Estimate(self.factor * change.value, abs(self.factor) * shrink * change.stderr)
        return sampled.allowing(self.doubt * size / Z_95, self.allowance)

    def error_with(self, bound: Estimate, shrink: float) -> float:
        """Of a bound plus the bias. Both bounds have nearly the same sampling error."""
        bias, shared = self.estimate(shrink), shrink * self.factor * self.shared
        return math.sqrt((shrink * bound.stderr + shared) ** 2 + max(bias.stderr**2 - shared**2, 0))


def dates_only_add(setup: StoppingSetup) -> bool:
    """Whether the scheme is exact, so that a finer grid only has more dates for the holder."""
    return getattr(setup.model, "weak_order", None) is None and gains_from_dates(setup)


def second_scenario(scenario: Scenario) -> Scenario | None:
    """On the second grid, with paths of its own. None if the grid costs nothing."""
    setup, fitted = scenario.setup, scenario.valuer.setup
    if (second := second_setup(setup, fitted.model)) is None:
        return None
    grid = {"grid": second.grid, "signature": second.signature, "hardware": setup.hardware}
    valuer = scenario.valuer.adapted(replace(fitted, **grid))  # type: ignore[arg-type]
    return replace(scenario, setup=replace(second, seed=setup.seed + OTHER_SEED), valuer=valuer)


def _hidden_by_exercise(change: float, own: Estimate | None, other: Estimate | None) -> float:
    """By how much the European clearly moves further than the option.

    A holder can exercise early to escape a scheme's error, such as at an absorbing boundary. The
    option then hardly moves on these grids, and still does on finer ones.
    """
    if own is None or other is None:
        return 0.0
    noise = 3 * math.hypot(own.stderr, other.stderr)
    return max(abs(own.value - other.value) - abs(change) - noise, 0)
