"""A scenario's price: its two bounds, and the interval around them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest

import torch

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.scoring import Means, Samples
from sigcli.stopping.estimators.grid_bias import Branch, GridBias, second_scenario, third_scenario
from sigcli.stopping.estimators.limits import no_arbitrage_bounds, size_of
from sigcli.stopping.estimators.scenario import Scenario

UNSEEN_EVENTS = 3
"""At 95%, what no path has shown happens on fewer than this many of as many paths."""


@dataclass(frozen=True)
class Scores:
    """The means over one grid's paths."""

    branches: list[Branch]
    european: Estimate | None
    martingale: Estimate
    crossings: list[float]
    """The share of the paths that cross each of the contract's jumps."""


@dataclass(frozen=True)
class Price:
    scenario: Scenario
    paths: int
    scores: Scores
    second: Scores | None
    """On the second grid."""
    biases: list[GridBias]
    """For each branch, if the grid costs anything."""

    @cached_property
    def held(self) -> list[Branch]:
        """Each branch's bounds. The European is a lower bound of the first state too."""
        branches, european = list(self.scores.branches), self.scores.european
        start = self.scenario.valuer.machine.start
        if european is not None and start in (states := self.scenario.branches or [start]):
            branches[states.index(start)] = branches[states.index(start)].at_least(european)
        return branches

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        floor, cap = self._limits
        lower, upper = (
            self._today([getattr(b, end) for b in self.held]) for end in ("lower", "upper")
        )
        lower = Estimate(floor, 0.0) if lower.value < floor or lower.stderr > cap - floor else lower
        found = {"lower": replace(lower, value=min(lower.value, cap))}
        if self.scenario.valuer.hedged:
            upper = Estimate(cap, 0.0) if upper.value > cap else upper
            found["upper"] = replace(upper, value=max(upper.value, found["lower"].value))
            gap = found["upper"].value - found["lower"].value
            paired = [
                b.gap.stderr for b in self.held if math.isclose(b.gap.value, gap, rel_tol=1e-6)
            ]
            found["gap"] = Estimate(gap, min([math.hypot(lower.stderr, upper.stderr), *paired]))
        if self.scores.european is not None:
            found["european"] = self.scores.european
        return found

    @property
    def error(self) -> float:
        """The larger standard error of the two bounds."""
        return max(e.stderr for name, e in self.estimates.items() if name in ("lower", "upper"))

    @property
    def grid_bias(self) -> Estimate | None:
        """What ever finer steps would add."""
        if not self.biases:
            return None
        here = [branch.lower.value for branch in self.held]
        limit = [value + bias.estimate.value for value, bias in zip(here, self.biases, strict=True)]
        own = self.biases[self.scenario.opening(limit).branch or 0].estimate
        return replace(own, value=self.scenario.worth(limit) - self.scenario.worth(here))

    def ends(self, paths: float | None = None) -> list[tuple[float, float]]:
        """The 95% interval of each branch, or what it would be with other `paths`."""
        shrink = math.sqrt(self.paths / (paths or self.paths))
        rounding = torch.finfo(self.scenario.setup.hardware.torch_dtype).eps * self.size

        pairs = zip_longest(self.held, self.biases)
        ends = (bias.ends(own, shrink) if bias else own.ends(shrink) for own, bias in pairs)
        unseen, margin = shrink**2 * self.unseen_value, rounding + shrink**2 * self.unseen_jumps
        return [(low - margin, high + margin + unseen) for low, high in ends]

    def interval(self, paths: float | None = None) -> tuple[float, float]:
        floor, cap = self._limits
        low, high = (self.scenario.worth(ends) for ends in zip(*self.ends(paths), strict=True))
        return min(max(low, floor), cap), min(max(high, floor), cap)

    def width(self, paths: float | None = None) -> float:
        """That of the interval, as a share of the price or of a hundredth of the spot."""
        low, high = self.interval(paths)
        return (high - low) / self.scale

    @property
    def parts(self) -> tuple[float, float, float]:
        """What the gap, the grid and sampling each add to the `width`."""
        gap, lasting = self.estimates["gap"].value / self.scale, self.width(math.inf)
        return gap, max(lasting - gap, 0), self.width() - lasting

    @property
    def relative_gap(self) -> float:
        bound = max(abs(self.estimates[name].value) for name in ("lower", "upper"))
        return self.estimates["gap"].value / bound if bound else 0.0

    @property
    def scale(self) -> float:
        return max(abs(self.estimates["lower"].value), self.spot / 100) or 1.0

    @cached_property
    def spot(self) -> float:
        """The size of the underlying today or, if it starts at 0, at the horizon."""
        setup = self.scenario.setup
        values = setup.sampler.example(64).channels[:, : setup.model.underlyings]
        return float(values[0].abs().max()) or float(values[-1].std())

    @cached_property
    def size(self) -> float:
        return size_of(self.scenario.setup)

    @property
    def rarely_pays(self) -> bool:
        """Whether the value rests on so few paths that its standard error means little."""
        lower = self._today([branch.lower for branch in self.scores.branches])
        return self.scenario.setup.payoff.nonnegative and not lower.is_above(0, errors=3)

    @cached_property
    def unseen_value(self) -> float:
        """What a contract that `rarely_pays` may be worth on paths that no test has drawn."""
        setup = self.scenario.setup
        # A reward that is continuous pays little on a path that only just gets there.
        is_near = setup.payoff.continuous and setup.model == self.scenario.valuer.setup.model
        stake = min(self._limits[1], self.size * (setup.layout.reach if is_near else 1))
        return UNSEEN_EVENTS * stake / self.paths if self.rarely_pays else 0.0

    @cached_property
    def unseen_jumps(self) -> float:
        """What may be gained or lost at those jumps that hardly any path has crossed."""
        setup = self.scenario.setup
        shares = zip(setup.payoff.jumps(setup.grid), self.scores.crossings, strict=True)
        rare = [jump for jump, share in shares if share * self.paths < UNSEEN_EVENTS]
        if self.scenario.first_values is None:
            return 0.0
        return UNSEEN_EVENTS * sum(map(self.scenario.stake, rare)) / self.paths

    @cached_property
    def _limits(self) -> tuple[float, float]:
        return no_arbitrage_bounds(self.scenario.setup)

    def _today(self, held: Sequence[Estimate]) -> Estimate:
        opening = self.scenario.opening([estimate.value for estimate in held])
        if opening.branch is None:
            return Estimate(opening.cash, 0.0)
        return replace(held[opening.branch], value=opening.cash + held[opening.branch].value)


class Pricer:
    """Prices a scenario on ever more paths of one stream."""

    def __init__(
        self, scenario: Scenario, stream: Stream = Stream.TEST, in_the_limit: bool = True
    ) -> None:
        """Unless it is to price `in_the_limit`, it leaves out what the grid costs."""
        self.scenario = scenario
        self._scenarios = [scenario]
        if scenario.valuer.hedged and in_the_limit and (second := second_scenario(scenario)):
            self._scenarios += filter(None, [second, third_scenario(scenario, second)])
        self._means = [
            Means(each.setup, partial(_samples, each), each.valuer.footprint, stream)
            for each in self._scenarios
        ]

    def price(self, paths: int, progress: Progress) -> Price:
        own, *others = scores = [_scores(means, paths, progress) for means in self._means]
        if not others:
            return Price(self.scenario, paths, own, None, [])
        setups, twins = [each.setup for each in self._scenarios], (own.european, others[0].european)
        by_branch = zip(*(each.branches for each in scores), strict=True)
        biases = [GridBias.between(setups, branches, twins) for branches in by_branch]
        return Price(self.scenario, paths, own, others[0], biases)


def _samples(scenario: Scenario, batch: Batch) -> Samples:
    lower, upper, european, martingale, crossings = scenario.bounds(batch)
    samples = {"martingale": martingale} | ({} if european is None else {"european": european})
    samples |= {f"crossing {jump}": crosses for jump, crosses in enumerate(crossings)}
    for branch, (low, high) in enumerate(zip(lower, upper, strict=True)):
        samples |= {f"lower {branch}": low, f"upper {branch}": high, f"gap {branch}": high - low}
    return samples


def _scores(means: Means, paths: int, progress: Progress) -> Scores:
    found = means.over(paths, progress)
    count = sum(name.startswith("gap") for name in found)
    branches = [Branch(*(found[f"{end} {n}"] for end in Branch._fields)) for n in range(count)]
    crossings = [share.value for name, share in found.items() if name.startswith("crossing")]
    return Scores(branches, found.get("european"), found["martingale"], crossings)
