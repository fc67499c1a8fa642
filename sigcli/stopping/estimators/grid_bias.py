"""What the simulation's grid costs, measured on the contract itself.

The rule is adapted to a second grid, with half or twice the steps, and its bounds there are
extrapolated with the first ones, as in Richardson's method. The European alone is no guide: under
rough Bergomi it can stay put while the option moves by 1%.

An American can be exercised on each step, so for it the two grids measure what the dates cost too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sigcli.core.estimate import Z_95, Estimate
from sigcli.stopping.estimators.limits import size_of
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.grids import gains_from_dates, missed_carry, orders, second_setup
from sigcli.stopping.layout import StoppingSetup

OTHER_SEED = 2**40
FURTHER_TERMS = 0.4
RULE_ERROR = 0.05
"""The two rules lose different amounts against the best one: about this share of their gaps."""


class Branch(NamedTuple):
    """The bounds of one state on one grid."""

    lower: Estimate
    upper: Estimate
    gap: Estimate

    @property
    def middle(self) -> float:
        return self.lower.value + self.gap.value / 2

    def error_beside(self, other: "Branch") -> float:
        """Of the difference of the middles. Where a gap is wider, either bound may be at fault."""
        gaps = self.gap.value, other.gap.value
        return math.hypot(RULE_ERROR * max(gaps), (gaps[0] - gaps[1]) / 3)

    def ends(self, shrink: float) -> tuple[float, float]:
        """The 95% interval, with sampling errors that `shrink` by this factor."""
        lower, upper, _ = self
        return (
            lower.value - Z_95 * shrink * lower.stderr,
            upper.value + Z_95 * shrink * upper.stderr,
        )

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
    """The limit is taken from the finer grid's bounds. Whatever its rule loses then widens the
    interval by more than it moves it."""

    finer: Branch | None
    """The bounds on the second grid, if that is the finer one."""
    change: Estimate
    """Of the bounds' middle, from the coarser grid to the finer."""
    shared: float
    """The part of its sampling error that comes from the finer grid."""
    factor: float
    """The multiple of that change which is still to come."""
    doubt: float
    """How far the factor may be off, since the order of convergence is not known."""
    allowance: float
    """For the errors of the two rules."""
    only_adds: bool
    """Whether finer steps are known to take nothing away."""

    @classmethod
    def between(
        cls,
        setups: Sequence[StoppingSetup],
        branches: Sequence[Branch],
        europeans: tuple[Estimate | None, Estimate | None],
    ) -> "GridBias":
        """Each has an entry for the first grid, for the second, and for any third."""
        setup, ratio = setups[0], setups[0].fine_grid.steps / setups[1].fine_grid.steps
        fine, coarse = branches[:2] if ratio > 1 else branches[1::-1]
        factors = [1 / (max(ratio, 1 / ratio) ** order - 1) for order in orders(setup)]
        factors = _measured_factors(setups, branches) or factors
        factor, doubt = (max(factors) + min(factors)) / 2, (max(factors) - min(factors)) / 2
        error = math.hypot(fine.lower.stderr, coarse.lower.stderr)
        change = Estimate(fine.middle - coarse.middle, error)
        missed = max(map(missed_carry, setups))
        allowance = math.hypot(
            factor * fine.error_beside(coarse),
            factor * _hidden_by_exercise(change.value, *europeans) / 2,
            missed and (1 + factor) * missed * size_of(setup) / Z_95,
        )
        finer, only_adds = None if ratio > 1 else fine, dates_only_add(setup)
        return cls(finer, change, fine.lower.stderr, factor, doubt, allowance, only_adds)

    @property
    def estimate(self) -> Estimate:
        """What ever finer steps would add to the first grid's bounds."""
        factor = self.factor if self.finer is None else 1 + self.factor
        return self.change.scaled(factor).allowing(self._allowance(1))

    def ends(self, own: Branch, shrink: float) -> tuple[float, float]:
        """The 95% interval in the limit, with sampling errors that `shrink` by this factor."""
        lower, upper, _ = self.finer or own
        shift = self.factor * (max(self.change.value, 0) if self.only_adds else self.change.value)
        coarse = self.factor * math.sqrt(max(self.change.stderr**2 - self.shared**2, 0))

        def margin(bound: Estimate) -> float:
            # Both bounds have nearly the same sampling error.
            sampling = math.hypot(bound.stderr + self.factor * self.shared, coarse)
            return Z_95 * math.hypot(shrink * sampling, self._allowance(shrink))

        low = lower.value + shift - margin(lower)
        if self.only_adds:
            low = max(low, own.ends(shrink)[0])
        return low, upper.value + shift + margin(upper)

    def _allowance(self, shrink: float) -> float:
        # With more paths, the change would hold less of their noise, and may yet be half of it.
        noise = (1 - shrink**2) * self.change.stderr**2
        size = math.sqrt(max(self.change.value**2 - noise, noise / 4))
        return math.hypot(self.doubt * size / Z_95, self.allowance)


def third_scenario(scenario: Scenario, second: Scenario) -> Scenario | None:
    """On a still coarser grid, where a barrier is watched at all times. Steps then cost so much
    that it pays to measure how fast that falls."""
    contract, setup = scenario.setup.payoff, second.setup
    if not (contract.is_american and contract.watches_steps):
        return None
    following = second_setup(setup, second.valuer.setup.model)
    steps = [each.fine_grid.steps for each in (scenario.setup, setup, following or setup)]
    return second_scenario(second) if steps[0] > steps[1] > steps[2] else None


def _measured_factors(setups: Sequence[StoppingSetup], branches: Sequence[Branch]) -> list[float]:
    """The range of `GridBias.factor`, if there are three grids and they show it.

    Steps miss a barrier by the root of their length, and all else by its first power. The terms
    beyond those two are taken to be a share of the second.
    """
    if len(setups) < 3:
        return []
    steps = np.array([setup.fine_grid.dt for setup in setups])
    values = np.array([branch.middle for branch in branches])
    noise = np.array([math.hypot(b.lower.stderr, b.error_beside(branches[0])) for b in branches])
    weights = np.linalg.inv(steps[:, None] ** [0, 0.5, 1])[0]
    change, error = values[0] - values[1], 3 * np.linalg.norm(weights * noise)
    if abs(change) <= error:
        return []
    factor = (weights @ values - values[0]) / change
    of_the_root = 1 / (math.sqrt(steps[1] / steps[0]) - 1)
    doubt = FURTHER_TERMS * abs(factor - of_the_root) + error / abs(change)
    return [factor - doubt, factor + doubt]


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
