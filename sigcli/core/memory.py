"""Large arrays that are quick to write for the first time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

HUGE_PAGE_BYTES = 2**21


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, but on the CPU from NumPy, whose huge pages spare most page faults."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    padded = np.empty(size + 2 * HUGE_PAGE_BYTES, np.uint8)
    skip = -padded.ctypes.data % HUGE_PAGE_BYTES
    return torch.from_numpy(padded[skip : skip + size]).view(dtype).view(*shape)


def stack(*series: Tensor) -> Tensor:
    """Several (times, paths) series as one (times, series, paths) array."""
    first = series[0]
    out = empty((len(first), len(series), first.shape[1]), first.dtype, first.device)
    # torch.stack copies on one core.
    for place, values in zip(out.unbind(1), series, strict=True):
        place.copy_(values)
    return out
