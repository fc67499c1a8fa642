"""Large arrays that are quick to write for the first time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

CACHE_LINE_BYTES = 64


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`, but on the CPU from NumPy, whose huge pages spare most page faults."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < 2**22:
        return torch.empty(shape, dtype=dtype, device=device)
    padded = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    skip = -padded.ctypes.data % CACHE_LINE_BYTES
    return torch.from_numpy(padded[skip : skip + size]).view(dtype).view(*shape)
