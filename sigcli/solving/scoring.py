"""Means and standard errors over the test paths, which no fit has seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.dependence import dependent_errors
from sigcli.core.errors import NumericalError
from sigcli.core.estimate import Estimate, Quantity, Table, main_estimates
from sigcli.core.figures import Figures
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.setup import Setup

Samples = dict[str, Tensor]
"""A value for each path, under each name."""

DECIDING_PATHS = 4
POOLED_PATHS = 2**20
"""The losses that a risk is taken of at once. Its bias is not worth the memory for more."""


@dataclass(frozen=True)
class Evaluation:
    """What a rule scores on the test paths."""

    estimates: dict[str, Estimate]
    quantities: dict[str, Quantity]
    paths: int
    interval: dict[str, float] | None = None
    """`low` and `high`, where the estimates bracket a price."""
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    """Each is stored in the result, shown in the summary, and written as `<name>.csv`."""
    figures: Figures = field(default_factory=dict)
    """Those that show what was found. They join the rule's own."""
    plausible: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The range in which each of these exact references must lie, if the estimates are right. A job
    whose reference is known, and lies outside, fails."""


class Tally:
    """Running moments in float64, kept on the device, around the first batch's mean."""

    def __init__(self, resolution: float, overlap: int = 0) -> None:
        """`resolution` is the samples' relative rounding error, which no averaging removes. With an
        `overlap`, they come from the windows of one series, in order."""
        self.resolution, self.count = resolution, 0
        self._names: list[str] = []
        self._overlap, self._kept = overlap, list[Tensor]()
        self._shift = self._moments = torch.zeros(())

    def add(self, samples: dict[str, Tensor]) -> None:
        values = torch.stack([sample.double() for sample in samples.values()])
        if not self.count:
            self._names, self._shift = list(samples), values.mean(1, keepdim=True)
        centred = values - self._shift
        self._moments = self._moments + torch.stack([centred.sum(1), centred.square().sum(1)], 1)
        self._kept += [centred] if self._overlap else []
        self.count += values.shape[1]

    def estimates(self) -> dict[str, Estimate]:
        estimates = {}
        rows = torch.cat([self._shift, self._moments / self.count], dim=1).tolist()
        errors = dependent_errors(torch.cat(self._kept, 1), self._overlap) if self._kept else []
        for row, (name, (shift, mean, square)) in enumerate(zip(self._names, rows, strict=True)):
            if not math.isfinite(square):
                raise NumericalError(
                    f"'{name}' is not finite on some test paths: the model or the dynamics "
                    "overflow; try milder parameters, more steps or hardware.dtype=float64"
                )
            sampling = math.sqrt(max(square - mean**2, 0) / (self.count - 1))
            value, sampling = shift + mean, errors[row] if errors else sampling
            estimates[name] = Estimate(value, math.hypot(sampling, self.resolution * value))
        return estimates


def joined(parts: Sequence[Samples]) -> Samples:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _few_paths_notes(samples: Samples, quantities: dict[str, Quantity], overlap: int) -> list[str]:
    """Where a handful of paths decide an estimate, its error is mostly what they leave unknown."""
    notes = []
    for name in (name for name in samples if quantities[name].main):
        width = min(max(overlap, 1), len(samples[name]))
        squares = (samples[name] - samples[name].mean()).unfold(0, width, width).sum(1).square()
        if squares.sum().square() < DECIDING_PATHS * squares.square().sum():
            notes.append(
                f"a handful of independent test paths decide {name}; for a sharper figure, use "
                "more of them, or an objective that weighs rare losses less"
            )
    return notes


class Means:
    """The means of what `measure` gives for each path, over ever more paths of one stream.

    With several `sources`, `measure` gets a batch of each, all made of the same random numbers.
    `pool` turns the samples of many batches at once into those that are averaged, as a risk needs.
    """

    def __init__(
        self,
        setup: Setup[Any],
        measure: Callable[..., Samples],
        footprint: int,
        stream: Stream = Stream.TEST,
        sources: Sequence[Any] = (),
        pool: Callable[[Samples], Samples] | None = None,
    ) -> None:
        # Rounding builds up over the steps, and the part that all paths share does not average out.
        rounding = torch.finfo(setup.hardware.torch_dtype).eps * math.sqrt(setup.fine_grid.steps)
        self.tally, self._pool = Tally(rounding, setup.overlap), pool
        self.sampler, self._arguments = setup.sampler, (measure, stream, footprint)
        self._sources = sources

    @torch.no_grad()
    def over(self, paths: int, progress: Progress) -> dict[str, Estimate]:
        """Over the first `paths`. Those that it has measured before are not drawn again."""
        tally, pool, new = self.tally, self._pool, range(self.tally.count, paths)
        activity, done, held = "refining" if tally.count else "evaluating", 0, []
        for found in self.sampler.mapped(*self._arguments, new, sources=self._sources):
            done += len(next(iter(found.values())))
            held.append(found)
            if not pool or done == len(new) or new.start + done - tally.count >= POOLED_PATHS:
                tally.add(pool(joined(held)) if pool else held[0])
                held.clear()
            progress(activity, done / len(new))
        return tally.estimates()


def paths_for_tolerance(setup: Setup[Any], paths: int, error: float) -> int:
    """The test paths that bring an error within any tolerance, up to `paths.max_test`."""
    if not setup.tolerance or error <= setup.tolerance:
        return paths
    # The error is itself an estimate, so aim a little past it.
    return max(
        math.ceil(min(1.1 * paths * (error / setup.tolerance) ** 2, setup.paths.max_test)), paths
    )


def missed_tolerance(setup: Setup[Any], paths: int, error: float) -> list[str]:
    if not setup.tolerance or error <= setup.tolerance:
        return []
    return [
        f"tolerance={setup.tolerance:g} was not reached: the standard error is {error:.2g} at the "
        f"cap of {paths:,} test paths (paths.max_test)"
    ]


def score(
    setup: Setup[Any],
    measure: Callable[[Batch], dict[str, Tensor]],
    footprint: int,
    progress: Progress,
    quantities: dict[str, Quantity],
    summarise: Callable[[dict[str, Estimate]], dict[str, Estimate]] = dict,
    pool: Callable[[Samples], Samples] | None = None,
    in_turn: bool = False,
) -> Evaluation:
    """The means of what `measure` gives for each path.

    With a tolerance, paths are added until the main estimates reach it, up to `paths.max_test`.
    `pool` turns the samples of many batches at once into those that are averaged, as a risk needs.
    Unless `in_turn`, several threads may call `measure` at once.
    """
    notes: list[str] = []

    def pooled(samples: Samples) -> Samples:
        assert pool is not None
        samples = pool(samples)
        notes[:] = [] if means.tally.count else _few_paths_notes(samples, quantities, setup.overlap)
        return samples

    means = Means(setup, measure, footprint, pool=pool and pooled)
    means.sampler = replace(means.sampler, concurrent=means.sampler.concurrent and not in_turn)
    paths, wanted = 0, setup.paths.count(Stream.TEST)
    while paths < wanted:
        estimates = summarise(means.over(paths := wanted, progress))
        error = max((e.stderr for e in main_estimates(estimates, quantities).values()), default=0)
        wanted = paths_for_tolerance(setup, paths, error)
    return Evaluation(
        estimates, quantities, paths, notes=notes + missed_tolerance(setup, paths, error)
    )
