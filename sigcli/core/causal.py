"""Products with lower triangular matrices, which is how a process remembers its past."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.core.memory import empty

BLOCK_STEPS = 32
ROUNDING = torch.finfo(torch.float64).eps


def block_width(steps: int) -> int:
    """The blocks are as even as can be, since the last is padded."""
    return math.ceil(steps / math.ceil(steps / BLOCK_STEPS))


def times_and_one_more(grid: Grid) -> Tensor:
    """The grid's times, and the end of a further step like its last."""
    times = grid.times()
    return torch.cat([times, times[-1:] + grid.lengths()[-1:]])


def lag_strips(function: Callable[[Tensor], Tensor], grid: Grid) -> Iterator[Tensor]:
    """For each block of steps, function(t_i − t_j), or 0 unless i > j. The columns j are the times
    that start or end its steps, and the rows i all `times_and_one_more` from its start on."""
    times, width = times_and_one_more(grid), block_width(grid.steps)
    # Equal steps have no other lags than their times.
    shared = None if grid.ends else torch.cat([times[:1], function(times[1:])])
    for first in range(0, grid.steps, width):
        rows = torch.arange(first, len(times))
        columns = rows[:-1][: width + 1]
        if shared is not None:
            yield shared[(rows[:, None] - columns).clamp_(min=0)]
        else:
            lags, places = (times[rows, None] - times[columns]).relu_().unique(return_inverse=True)
            yield torch.cat([lags[:1], function(lags[1:])])[places]


@dataclass(frozen=True)
class CausalFilter:
    """Several lower triangular (steps, steps) matrices that multiply one series.

    Later steps see the past through smooth kernels, so about ten numbers sum it up, to within the
    rounding of float32. Each block of steps needs only that summary and its own part of the series,
    so a product is linear in the steps.
    """

    outputs: Tensor
    """(blocks, width, matrices, rank + width): weights on the summary, then on the block."""
    carries: Tensor
    """(blocks, rank, rank + width): the weights that give the next block's summary."""

    @classmethod
    def of(cls, strips: Iterable[Tensor], dtype: torch.dtype, error: float = 0.0) -> Self:
        """From each block of columns, from the diagonal down: (rows, matrices, width) in float64.

        It drops what is below the rounding of `dtype`, or below the `error` of the entries.
        """
        outputs: list[Tensor] = []
        carries, ahead = [], torch.empty(0, dtype=torch.float64)
        for strip in strips:
            weights, width = torch.cat([ahead, strip], dim=2), strip.shape[2]
            outputs.append(weights[:width].clone())
            carries.append(_summary(weights[width:], dtype, error))
            ahead = weights[width:] @ carries[-1].T
        width, matrices, _ = outputs[0].shape
        rank, blocks = max(map(len, carries)), len(carries)
        padded = cls(
            ahead.new_zeros(blocks, width, matrices, rank + width),
            ahead.new_zeros(blocks, rank, rank + width),
        )
        # A shorter summary takes the last places.
        for block, (output, carry) in enumerate(zip(outputs, carries, strict=True)):
            stop = rank + len(output)
            columns = slice(stop - output.shape[2], stop)
            padded.outputs[block, : len(output), :, columns] = output
            padded.carries[block, rank - len(carry) :, columns] = carry
        return padded

    @classmethod
    def recursive(cls, ratios: Tensor, firsts: Tensor) -> Self:
        """The matrix whose products follow y[j] = ratios[j] · y[j − 1] + firsts[j] · x[j]. The last
        of them is all its summary."""
        weights = torch.stack([ratios, firsts], dim=1)
        return cls(weights[:, None, None], weights[:, None])

    def per_observation(self) -> Self:
        """The other matrices, as they multiply the first one's product in place of the series."""
        blocks, rank, size = self.carries.shape
        observed = torch.eye(size, dtype=self.outputs.dtype).repeat(blocks, 1, 1)
        observed[:, rank:] = self.outputs[:, :, 0]
        # A step that moves nothing has no weight, so any pivot serves in its place.
        pivots = observed.diagonal(dim1=1, dim2=2)
        pivots.masked_fill_(pivots == 0, 1)
        others = self.outputs[:, :, 1:]
        rows = torch.cat([self.carries, others.flatten(1, 2)], dim=1)
        rows = torch.linalg.solve_triangular(observed, rows, upper=False, left=False)
        return type(self)(rows[:, rank:].reshape(others.shape), rows[:, :rank])

    def to(self, dtype: torch.dtype, device: torch.device) -> Self:
        parts = self.outputs, self.carries
        return type(self)(*(part.to(device, dtype).contiguous() for part in parts))

    def apply(self, series: Tensor) -> Tensor:
        """(steps, paths) to (steps + 1, matrices, paths): a row of zeros, then the products. Row j
        thus depends on the series before j."""
        blocks, width, matrices, size = self.outputs.shape
        (steps, paths), rank, last = series.shape, size - width, (blocks - 1) * width
        known = empty((blocks, size, paths), series.dtype, series.device)
        known[0, :rank] = known[-1, rank + steps - last :] = 0
        known[:-1, rank:] = series[:last].unflatten(0, (blocks - 1, width))
        known[-1, rank : rank + steps - last] = series[last:]
        for carry, before, after in zip(self.carries, known, known[1:, :rank], strict=False):
            torch.mm(carry, before, out=after)
        out = empty((1 + blocks * width, matrices, paths), series.dtype, series.device)
        out[0] = 0
        products = out[1:].view(blocks, width * matrices, paths)
        torch.bmm(self.outputs.flatten(1, 2), known, out=products)
        return out[: 1 + steps]


def _summary(weights: Tensor, dtype: torch.dtype, error: float) -> Tensor:
    """The fewest orthonormal rows that span those of (rows, matrices, columns) weights, each matrix
    to its own precision."""
    units = weights.norm(dim=(0, 2)) * (torch.finfo(dtype).eps / 2)
    units.clamp_(min=4 * error * math.sqrt(len(weights)) + 1e-300)
    triangle = torch.linalg.qr((weights / units[:, None]).flatten(0, 1), "r").R
    _, sizes, directions = torch.linalg.svd(triangle, full_matrices=False)
    # Rounding adds up over the blocks, so rows are turned only to drop some, and are then made
    # orthonormal to the last digits.
    if len(kept := directions[sizes > 1]) == weights.shape[2]:
        return torch.eye(len(kept), dtype=weights.dtype)
    rows: Tensor = torch.linalg.qr(kept.T).Q.T
    return rows
