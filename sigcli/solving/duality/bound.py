"""The gap between a policy and the bound, on fresh paths."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.noise import BLOCK_PATHS, Stream
from sigcli.core.progress import Progress
from sigcli.core.threads import ahead
from sigcli.solving.duality.penalty import Penalty
from sigcli.solving.scoring import Evaluation, Samples, Tally, joined
from sigcli.solving.setup import Setup

MINIBATCHES, LEAST_PATHS, MOST_PATHS = 32, 256, 2048
"""A path's gap varies about as much as its mean, so few paths suffice."""
SHARED = 2**15
STEADY, LEAST_TRUST = 0.25, 0.01
OFF_CENTRE = 6
"""Standard errors by which a penalty that has mean zero never moves the policy's cost."""


@dataclass(frozen=True)
class Gap:
    """In the units of the cost or, with an objective, of the risk."""

    gap: Estimate
    policy: Estimate
    """The policy's cost less its penalty, which has the same mean and far less noise."""

    @property
    def highest(self) -> float:
        return self.gap.value + 2 * self.gap.stderr


@dataclass(frozen=True)
class Dual:
    """A fitted penalty, ready to measure."""

    penalty: Penalty

    @property
    def setup(self) -> Setup[Any]:
        return self.penalty.setup

    @cached_property
    def paths(self) -> int:
        usual = MINIBATCHES * self.penalty.hindsight.samples // self.setup.grid.steps
        return min(max(usual, LEAST_PATHS), MOST_PATHS, self.setup.paths.count(Stream.TEST))

    def measure(self, stream: Stream, progress: Progress, after: int = 0) -> Gap | None:
        """On the stream's paths that come `after` so many. None if the bound is not finite.

        The trust shrinks for as long as a few paths decide the gap, and shrinking narrows it.
        """
        hindsight, best = self.penalty.hindsight, None
        while True:
            found = self._measure(stream, progress, after)
            if best and (not found or found.highest > best.highest):
                return best
            is_steady = found and found.gap.stderr <= STEADY * found.gap.value
            if is_steady or not hindsight.trust or hindsight.trust < LEAST_TRUST:
                return found
            best, hindsight.trust = found, hindsight.trust / (2 if found else 4)

    @torch.no_grad()
    def _measure(self, stream: Stream, progress: Progress, after: int) -> Gap | None:
        penalty, sampler, hindsight = self.penalty, self.setup.sampler, self.penalty.hindsight

        def values(batch: Batch) -> Samples:
            inputs, terms, *course = penalty.observe(batch)
            ours, least = hindsight.values(tuple(course), penalty.forecast(inputs, terms))
            return {"ours": ours, "least": least.minimum(ours)}

        first = math.ceil(after / BLOCK_PATHS["cpu"]) * BLOCK_PATHS["cpu"]
        footprint = hindsight.footprint + penalty.outputs // 8
        size = max(min(SHARED // self.setup.grid.steps, self.paths // 2), 64)
        batches = sampler.batches(stream, footprint, range(first, first + self.paths))
        pieces = (piece for batch in batches for piece in batch.split(size))
        threads, parts = torch.get_num_threads() if sampler.concurrent else 1, []
        for part in ahead(values, pieces, threads) if threads > 1 else map(values, pieces):
            parts.append(part)
            progress("gap", sum(len(part["ours"]) for part in parts) / self.paths)
        found = joined(parts)
        if self.setup.objective and hindsight.aversion:
            # Each path's part in the logarithm of the mean, to the first order.
            for name, each in found.items():
                risk = (hindsight.aversion * each.mean()).log() + each / each.mean() - 1
                found[name] = hindsight.shift + risk / hindsight.aversion
        if not (gaps := found["ours"] - found["least"]).square().sum().isfinite():
            return None
        tally = Tally(torch.finfo(torch.float32).eps)
        tally.add({"gap": gaps / (hindsight.trust or 1), "policy": found["ours"]})
        return Gap(**tally.estimates())


def with_gap(found: Evaluation, gap: Gap | None, is_mean: bool) -> Evaluation | str:
    """With `bound` and `gap`, or the reason why there are none. The gap's paths are others than
    those of `found`, and sharpen its cost or risk."""
    if gap is None:
        return "the penalty is too poor for a finite one; raise solver.penalty_updates"
    name = "risk" if "risk" in found.estimates else "cost"
    plain, hedged = found.estimates[name], gap.policy
    noise = math.hypot(plain.stderr, hedged.stderr)
    if abs(plain.value - hedged.value) > OFF_CENTRE * noise + 1e-5 * abs(plain.value):
        return (
            f"the penalty moves the policy's {name} from {plain} to {hedged}, so the model's "
            "innovations may not have mean zero"
        )
    weight = (plain.stderr / noise) ** 2 if noise else 0.0
    value = plain.value + weight * (hedged.value - plain.value)
    cost = Estimate(value, math.sqrt(weight) * hedged.stderr if noise else 0.0)
    # The two may be correlated, by as much as the gap's paths weigh in the cost.
    error = math.hypot((1 - weight) * plain.stderr, weight * hedged.stderr + gap.gap.stderr)
    sharpened = dict.fromkeys([name, "cost"] if is_mean else [name], cost)
    bound = Estimate(value - gap.gap.value, error)
    own = found.quantities[name]
    quantities = {
        "bound": Quantity(
            "bound", panel=own.panel if own.main else "", unit="no control does better"
        ),
        "gap": Quantity("gap", panel="gap", share_of=name),
    }
    estimates = found.estimates | sharpened | {"bound": bound, "gap": gap.gap}
    return replace(found, estimates=estimates, quantities=found.quantities | quantities)
