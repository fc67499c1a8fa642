"""Means and standard errors over the test paths, which no fit has seen."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import NumericalError
from sigcli.core.estimate import Estimate, main_error
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.problem import Problem


class Tally:
    """Running moments in float64, kept on the device, around the first batch's mean."""

    def __init__(self, resolution: float) -> None:
        """`resolution` is the samples' relative rounding error, which no averaging removes."""
        self.resolution, self.count = resolution, 0
        self._names: list[str] = []
        self._shift = self._moments = torch.zeros(())

    def add(self, samples: dict[str, Tensor]) -> None:
        values = torch.stack([sample.double() for sample in samples.values()])
        if not self.count:
            self._names, self._shift = list(samples), values.mean(1, keepdim=True)
        centred = values - self._shift
        self._moments = self._moments + torch.stack([centred.sum(1), centred.square().sum(1)], 1)
        self.count += values.shape[1]

    def estimates(self) -> dict[str, Estimate]:
        estimates = {}
        rows = torch.cat([self._shift, self._moments / self.count], dim=1).tolist()
        for name, (shift, mean, square) in zip(self._names, rows, strict=True):
            if not math.isfinite(square):
                raise NumericalError(
                    f"'{name}' is not finite on some test paths: the model or the dynamics "
                    "overflow; try milder parameters, more steps or hardware.dtype=float64"
                )
            sampling = math.sqrt(max(square - mean**2, 0) / (self.count - 1))
            value = shift + mean
            estimates[name] = Estimate(value, math.hypot(sampling, self.resolution * value))
        return estimates


@torch.no_grad()
def score(
    problem: Problem[Any],
    measure: Callable[[Batch], dict[str, Tensor]],
    width: int,
    progress: Progress,
    summarise: Callable[[dict[str, Estimate]], dict[str, Estimate]] = dict,
) -> tuple[dict[str, Estimate], int]:
    """The means of what `measure` gives for each path, and the number of paths used.

    With a tolerance, paths are added until the main estimates reach it, up to `paths.max_test`.
    """
    # Rounding builds up over the steps, and the part that all paths share does not average out.
    rounding = torch.finfo(problem.hardware.torch_dtype).eps * math.sqrt(problem.fine_grid.steps)
    tally = Tally(rounding)
    wanted = problem.paths.count(Stream.TEST)
    while True:
        stage = "refining" if tally.count else "evaluating"
        paths = range(tally.count, wanted)
        for batch in problem.batches(Stream.TEST, width, paths):
            tally.add(measure(batch))
            progress(stage, (tally.count - paths.start) / len(paths))
        estimates = summarise(tally.estimates())
        error = main_error(estimates)
        if error <= (problem.tolerance or math.inf) or wanted >= problem.paths.max_test:
            return estimates, wanted
        assert problem.tolerance
        # The error is itself an estimate, so aim a little past it.
        needed = 1.1 * wanted * (error / problem.tolerance) ** 2
        wanted = math.ceil(min(needed, problem.paths.max_test))
