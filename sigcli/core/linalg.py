"""Linear algebra that several packages need."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.memory import empty

PATHS_AT_ONCE = {"cpu": 2**13, "cuda": 2**18}
"""Sums of products take the paths in blocks, whose copies in float64 stay in the cache."""
STRIP = 128
"""The rows of a Gram matrix that are computed together."""


def inverse_root(gram: Tensor, cutoff: float) -> Tensor:
    """R with R Rᵀ a generalised inverse of a positive semi-definite (…, n, n) matrix.

    The columns are scaled to unit size, then eigenvalues below `cutoff` are dropped. Dependent and
    all-zero columns are therefore harmless.
    """
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    scale = torch.where(diagonal > 0, diagonal.rsqrt(), 0).unsqueeze(-1)
    values, vectors = torch.linalg.eigh(gram * scale * scale.mT)
    root: Tensor = scale * vectors * torch.where(values > cutoff, values.rsqrt(), 0).unsqueeze(-2)
    return root


def lower_toeplitz(column: Tensor, width: int | None = None) -> Tensor:
    """The matrix with entries column[i − j] on and below the diagonal, or its first columns."""
    width = width or len(column)
    return torch.cat([column.new_zeros(width - 1), column]).unfold(0, width, 1).flip(1)


def running_sum(increments: Tensor) -> Tensor:
    """Sums along the first axis, with a leading zero: n increments give n + 1 levels."""
    if increments.is_cuda or increments[0].numel() < 8:
        return torch.cat([torch.zeros_like(increments[:1]), increments.cumsum(0)])
    levels: Tensor = _RunningSum.apply(increments)  # type: ignore[no-untyped-call]
    return levels


class _RunningSum(torch.autograd.Function):
    """On the CPU, cumsum walks down each column in turn; adding whole rows is far faster."""

    @staticmethod
    def forward(context: Any, increments: Tensor) -> Tensor:
        # numba is slow to import, and a job on a GPU may not need it.
        from sigcli.core.compiling import compiled_loop

        shape = len(increments) + 1, *increments.shape[1:]
        levels = empty(shape, increments.dtype, increments.device)
        levels[0], levels[1:] = 0, increments
        compiled_loop(_add_up_rows)(levels.flatten(1).numpy())
        # A view that is made here could not be changed in place.
        return levels.detach()

    @staticmethod
    def backward(context: Any, *derivatives: Tensor) -> Tensor:
        return running_sum(derivatives[0][1:].flip(0))[1:].flip(0)


def _add_up_rows(rows: NDArray[Any]) -> None:
    for row in range(1, len(rows)):
        before, after = rows[row - 1], rows[row]
        for column in range(len(after)):
            after[column] += before[column]


def whitening(covariance: Tensor, ridge: float) -> Tensor:
    """The lower triangular W with W C Wᵀ ≈ I, for a positive semi-definite (…, n, n) matrix C.

    `ridge` times the diagonal is added first. A variable with no variance is mapped to zero.
    """
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    padding = torch.diag_embed(torch.where(diagonal > 0, ridge * diagonal, 1))
    factor = torch.linalg.cholesky_ex(covariance + padding).L
    live = torch.diag_embed((diagonal > 0).to(factor.dtype))
    matrix: Tensor = torch.linalg.solve_triangular(factor, live, upper=False)
    return matrix


def sum_of_products(first: Tensor, second: Tensor) -> Tensor:
    """Σ first · secondᵀ in float64, for (size, paths), or over the steps of (steps, size, paths).

    In float32, the rounding of such a sum can outweigh the ridge of a regression.
    """
    if first.ndim == 2:
        first, second = first[None], second[None]
    total = first.new_zeros(first.shape[1], second.shape[1], dtype=torch.float64)
    paths = PATHS_AT_ONCE["cpu" if first.is_cpu else "cuda"]
    for left, right in zip(first.split(paths, 2), second.split(paths, 2), strict=True):
        total.addbmm_(left.double(), right.double().mT)
    return total


def gram(values: Tensor) -> Tensor:
    """`sum_of_products(values, values)`. Of a large matrix, only the lower half is computed."""
    size = values.shape[-2]
    total = values.new_zeros(size, size, dtype=torch.float64)
    for first in range(0, size, STRIP):
        last = first + STRIP
        strip, earlier = values[..., first:last, :], values[..., :last, :]
        total[first:last, :last] = sum_of_products(strip, earlier)
    return total.tril() + total.tril(-1).T


def with_constant(features: Tensor) -> Tensor:
    """(…, size, paths) features, after a first one that is 1."""
    return torch.nn.functional.pad(features, (0, 0, 1, 0), value=1.0)


def conjugate_gradients(
    product: Callable[[Tensor], Tensor],
    targets: Tensor,
    steps: int,
    tolerance: float = 0.0,
    precondition: Callable[[Tensor], Tensor] = torch.clone,
) -> Tensor:
    """Solves product(x) = target from x = 0, for each target along the first axis.

    `product` is symmetric and positive semi-definite, and `precondition` is near its inverse. Both
    act on all the systems at once. A system is solved once its squared residual, in the metric of
    the preconditioner, has fallen to the share `tolerance` or to rounding error. Without a
    tolerance it takes all its `steps`, and never waits for the device.
    """

    def inner(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(2, keepdim=True, dtype=torch.float64)

    residual = targets.reshape(len(targets), 1, -1).clone()
    solution = torch.zeros_like(residual)
    directions = images = residual[:, :0]
    share = max(tolerance, (16 * torch.finfo(targets.dtype).eps) ** 2)
    for step in range(steps):
        direction = precondition(residual.view(targets.shape)).reshape(residual.shape)
        size = inner(residual, direction)
        if step == 0:
            enough = share * size
        unsolved = size > enough
        if tolerance and not unsolved.any():
            break
        # The textbook does this for the last direction only, and rounding then grows at each step.
        direction = direction - direction @ images.mT @ directions
        image = product(direction.view(targets.shape)).reshape(residual.shape)
        curvature = inner(direction, image)
        unit = torch.where(unsolved & (curvature > 0), curvature.rsqrt(), 0).to(targets.dtype)
        direction, image = unit * direction, unit * image
        length = inner(residual, direction).to(targets.dtype)
        solution += length * direction
        residual -= length * image
        directions, images = torch.cat([directions, direction], 1), torch.cat([images, image], 1)
    return solution.view(targets.shape)
