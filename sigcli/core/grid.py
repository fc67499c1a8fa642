"""The time grid."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    """`steps` equal steps from 0 to `horizon`."""

    horizon: float
    steps: int

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    def times(self, like: Tensor | None = None) -> Tensor:
        """The steps + 1 times: in float64 on the CPU, or in the dtype and device of `like`."""
        device = "cpu" if like is None else like.device
        times = torch.linspace(0, self.horizon, self.steps + 1, dtype=torch.float64, device=device)
        return times if like is None else times.to(like.dtype)
