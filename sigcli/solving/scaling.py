"""Inputs on a common scale, which is fixed before a fit and stored with it."""

import torch
from torch import Tensor, nn

from sigcli.core.linalg import whitening

RIDGE = 1e-7


class Scaler(nn.Module):
    """Gives each of `size` features mean 0 and deviation 1, over all rows or on each of `rows`."""

    centres: Tensor
    scales: Tensor

    def __init__(self, size: int, rows: int | None = None) -> None:
        super().__init__()
        shape = (size, 1) if rows is None else (rows, size, 1)
        self.register_buffer("centres", torch.zeros(shape))
        self.register_buffer("scales", torch.zeros(shape))

    def fit(
        self, values: Tensor, resolution: Tensor | float = 0.0, rows: slice = slice(None)
    ) -> None:
        """From (rows, size, paths) values. A feature whose deviation is within its (…, size, 1)
        `resolution` is only rounding error, and is mapped to 0."""
        axes = (0, 2) if self.centres.ndim == 2 else (2,)
        count = max(values.shape[2] * (len(values) if 0 in axes else 1), 1)
        centres = values.sum(axes)[..., None] / count
        deviations = ((values - centres).square_().sum(axes)[..., None] / count).sqrt()
        self.centres[rows] = centres
        self.scales[rows] = torch.where(deviations > resolution, 1 / deviations, 0)

    def forward(self, values: Tensor, rows: slice = slice(None)) -> Tensor:
        return (values - self.centres[rows]) * self.scales[rows]


class Whitener(nn.Module):
    """Centres `size` features and makes them uncorrelated, with deviation 1, on each of `rows`."""

    centres: Tensor
    matrices: Tensor

    def __init__(self, size: int, rows: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(rows, size, 1))
        self.register_buffer("matrices", torch.zeros(rows, size, size))

    def fit(self, values: Tensor, resolution: Tensor) -> None:
        """As `Scaler.fit`. No combination of features is magnified beyond their resolution."""
        centres = values.mean(2, keepdim=True, dtype=torch.float64)
        values, floor = values - centres, resolution[..., 0].square()
        covariance = values @ values.mT / values.shape[2]
        varies = (covariance.diagonal(dim1=1, dim2=2) > floor).double()
        covariance = (covariance + floor.diag_embed()) * varies[:, None] * varies[:, :, None]
        self.centres.copy_(centres)
        self.matrices.copy_(whitening(covariance, RIDGE))

    def forward(self, values: Tensor) -> Tensor:
        return self.matrices @ (values - self.centres)
