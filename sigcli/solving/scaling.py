"""Inputs on a common scale, which is fixed before a fit and stored with it."""

import torch
from torch import Tensor, nn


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
