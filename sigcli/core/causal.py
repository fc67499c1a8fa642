"""Products with a lower triangular matrix, which is how a process remembers its past."""

import torch
from torch import Tensor

from sigcli.core.memory import empty

BLOCK_STEPS = 128


class CausalMatrix:
    """A lower triangular (n, n) float64 matrix, prepared for series of one dtype and device.

    A block of rows sees the distant past through a smooth kernel, so that part has a rank of
    about ten, to within the rounding of float32. Kept as two thin factors, it costs little.
    """

    def __init__(self, lower: Tensor, dtype: torch.dtype, device: torch.device) -> None:
        self._blocks = []
        for start in range(0, len(lower), BLOCK_STEPS):
            rows = lower[start : start + BLOCK_STEPS]
            past, recent = rows[:, :start], rows[:, start : start + BLOCK_STEPS]
            _, sizes, directions = torch.linalg.svd(torch.linalg.qr(past.T, "r").R, False)
            spread = directions[sizes > torch.finfo(dtype).eps * sizes[:1]].T
            parts = recent, spread, spread.T @ past
            self._blocks.append([part.to(device, dtype, copy=True) for part in parts])

    def apply(self, series: Tensor) -> Tensor:
        """A row of zeros, then the product. Row j thus depends on the series before j."""
        out = empty((1 + len(series), series.shape[-1]), series.dtype, series.device)
        out[0] = 0
        for index, (recent, spread, summary) in enumerate(self._blocks):
            start, stop = index * BLOCK_STEPS, (index + 1) * BLOCK_STEPS
            rows = torch.mm(recent, series[start:stop], out=out[1 + start : 1 + stop])
            if len(summary):
                rows.addmm_(spread, summary @ series[:start])
        return out
