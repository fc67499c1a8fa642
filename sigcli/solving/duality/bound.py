"""The gap between a policy and the bound, on fresh paths."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.noise import BLOCK_PATHS, Stream
from sigcli.core.progress import Progress, silent
from sigcli.core.threads import ahead
from sigcli.solving.duality.hindsight import NoBound
from sigcli.solving.duality.penalty import Penalty
from sigcli.solving.scoring import Evaluation, Samples, Tally, joined
from sigcli.solving.setup import Setup

MINIBATCHES, LEAST_PATHS, MOST_PATHS = 32, 256, 2048
"""A path's gap varies about as much as its mean, so few paths suffice."""
SHARED = 2**15
STEADY, LEAST_TRUST = 0.1, 0.01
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

    @cached_property
    def validated(self) -> Gap | None:
        """The gap on validation paths. It settles the trust, which shrinks for as long as a few
        paths decide the gap and shrinking narrows it."""
        hindsight, best = self.penalty.hindsight, self.measure(Stream.VALIDATION, silent)
        while (trust := hindsight.trust) and trust > LEAST_TRUST:
            if best and best.gap.stderr <= STEADY * best.gap.value:
                break
            hindsight.trust = trust / (2 if best else 4)
            found = self.measure(Stream.VALIDATION, silent)
            if best and not (found and found.highest < best.highest):
                hindsight.trust = trust
                break
            best = found
        return best

    def tested(self, progress: Progress, after: int) -> Gap | None:
        """The gap on the test paths that come `after` so many."""
        hindsight = self.penalty.hindsight
        if hindsight.trust and not self.validated:
            return None
        while not (found := self.measure(Stream.TEST, progress, after)):
            if not hindsight.trust or hindsight.trust <= LEAST_TRUST:
                break
            hindsight.trust /= 4
        return found

    @torch.no_grad()
    def measure(self, stream: Stream, progress: Progress, after: int = 0) -> Gap | None:
        """None if the bound is not finite."""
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


def with_gap(found: Evaluation, gap: Gap | None, is_mean: bool) -> Evaluation:
    """With `bound` and `gap`. Their paths are others than those of `found`."""
    if gap is None:
        raise NoBound("no finite one was found; a higher solver.penalty_updates may give one")
    name = "risk" if "risk" in found.estimates else "cost"
    plain, hedged = found.estimates[name], gap.policy
    noise = math.hypot(plain.stderr, hedged.stderr)
    if abs(plain.value - hedged.value) > OFF_CENTRE * noise + 1e-5 * abs(plain.value):
        raise NoBound(
            f"the penalty moves the policy's {name} from {plain} to {hedged}, so the model's "
            "innovations may not have mean zero"
        )
    # A few paths would miss a risk's tail, and a benchmark's estimate shares the plain one's noise.
    sharpens = is_mean and noise > 0 and "benchmark_risk" not in found.estimates
    weight = (plain.stderr / noise) ** 2 if sharpens else 0.0
    value = plain.value + weight * (hedged.value - plain.value)
    sharper = Estimate(value, math.sqrt(weight) * hedged.stderr)
    sharpened = dict.fromkeys([name, "cost"], sharper) if sharpens else {}
    # The two may be correlated, by as much as the gap's paths weigh in the cost.
    error = math.hypot((1 - weight) * plain.stderr, weight * hedged.stderr + gap.gap.stderr)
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
