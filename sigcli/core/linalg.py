"""Linear algebra that several packages need."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.memory import empty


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
    """Σ over steps of first · secondᵀ, for (steps, size, paths), in no more memory than theirs."""
    _, size, paths = first.shape
    if size <= paths:
        return (first @ second.mT).sum(0)
    products: Tensor = torch.tensordot(first, second, dims=([0, 2], [0, 2]))
    return products
