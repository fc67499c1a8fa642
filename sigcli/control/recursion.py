"""Linear recursions over the steps."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.compiling import compiled_loop


def linear_recursion(matrices: Tensor, pushes: Tensor) -> Tensor:
    """y_0 = 0 and y_{j+1} = matrices_j y_j + pushes_j, as (steps + 1, states, paths).

    `matrices` are (steps, states, states, paths). Only `pushes` get a derivative.
    """
    levels: Tensor = _Recursion.apply(matrices, pushes)  # type: ignore[no-untyped-call]
    return levels


class _Recursion(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrices: Tensor, pushes: Tensor) -> Tensor:
        context.matrices = matrices
        levels = torch.cat([torch.zeros_like(pushes[:1]), pushes]).contiguous()
        if levels.is_cpu:
            compiled_loop(_advance)(matrices.numpy(), levels.numpy())
            return levels
        for matrix, before, after in zip(matrices, levels, levels[1:], strict=False):
            after += (matrix * before).sum(1)
        return levels

    @staticmethod
    def backward(context: Any, *derivatives: Tensor) -> tuple[None, Tensor]:
        # The first matrix of a recursion meets only zeros, so any may stand there.
        matrices = context.matrices.flip(0).roll(1, 0).transpose(1, 2)
        return None, linear_recursion(matrices, derivatives[0][1:].flip(0))[1:].flip(0)


def _advance(matrices: NDArray[Any], levels: NDArray[Any]) -> None:
    steps, states, _, paths = matrices.shape
    for step in range(steps):
        for row in range(states):
            for column in range(states):
                factors, before = matrices[step, row, column], levels[step, column]
                after = levels[step + 1, row]
                for path in range(paths):
                    after[path] += factors[path] * before[path]
