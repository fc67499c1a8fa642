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
"""A risk of so many losses has no bias worth the memory of holding more."""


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
    """An error that a handful of paths decide is itself a guess, and mostly too small."""
    notes = []
    for name in (name for name in samples if quantities[name].main):
        width = min(max(overlap, 1), len(samples[name]))
        squares = (samples[name] - samples[name].mean()).unfold(0, width, width).sum(1).square()
        if squares.sum().square() < DECIDING_PATHS * squares.square().sum():
            notes.append(
                f"a handful of independent test paths decide the error of {name}, which may so be "
                "too small; use more of them, or an objective that weighs rare losses less"
            )
    return notes


@torch.no_grad()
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
    # Rounding builds up over the steps, and the part that all paths share does not average out.
    rounding = torch.finfo(setup.hardware.torch_dtype).eps * math.sqrt(setup.fine_grid.steps)
    tally = Tally(rounding, setup.overlap)
    wanted, notes = setup.paths.count(Stream.TEST), list[str]()
    sampler = replace(setup.sampler, concurrent=False) if in_turn else setup.sampler
    while True:
        activity = "refining" if tally.count else "evaluating"
        paths = range(tally.count, wanted)
        done, held = 0, []
        for found in sampler.mapped(measure, Stream.TEST, footprint, paths):
            done += len(next(iter(found.values())))
            held.append(found)
            if not pool or done == len(paths) or paths.start + done - tally.count >= POOLED_PATHS:
                tally.add(samples := pool(joined(held)) if pool else held[0])
                if pool and len(samples[next(iter(samples))]) == tally.count:
                    notes = _few_paths_notes(samples, quantities, setup.overlap)
                held.clear()
            progress(activity, done / len(paths))
        estimates = summarise(tally.estimates())
        error = max((e.stderr for e in main_estimates(estimates, quantities).values()), default=0)
        if not setup.tolerance or error <= setup.tolerance:
            return Evaluation(estimates, quantities, wanted, notes=notes)
        if wanted >= setup.paths.max_test:
            note = (
                f"tolerance={setup.tolerance:g} was not reached: the standard error is "
                f"{error:.2g} at the cap of {wanted:,} test paths (paths.max_test)"
            )
            return Evaluation(estimates, quantities, wanted, notes=[*notes, note])
        # The error is itself an estimate, so aim a little past it.
        needed = 1.1 * wanted * (error / setup.tolerance) ** 2
        wanted = math.ceil(min(needed, setup.paths.max_test))
