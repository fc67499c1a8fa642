"""The Gram matrix of float64 features, which is most of the work of a direct solve."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.compiling import compiled_loop
from sigcli.core.linalg import sum_of_products
from sigcli.core.threads import share
from sigcli.core.vectors import LANES, advance, block_product, pointer

ROWS, SAMPLES = 8, 64
"""The block of sums that stays in registers is ROWS by LANES, and takes so many samples at once."""

_add_product = block_product(ROWS, LANES)


def gram(values: Tensor) -> Tensor:
    """Σ over steps of values · valuesᵀ, for (steps, size, paths). torch would compute both halves,
    after two copies."""
    steps, size, paths = values.shape
    if values.is_cuda or size <= ROWS:
        return sum_of_products(values, values)
    padded = -(-size // LANES) * LANES
    # Each thread has sums of its own, which must not outweigh the values.
    threads = min(torch.get_num_threads(), 1 + steps * paths // padded)
    parts = np.array_split(values.numpy(), threads, 0 if steps > paths else 2)
    sums = np.zeros((len(parts), padded, padded))
    kernel = compiled_loop(_add_lower_half)
    share(lambda part: kernel(parts[part], sums[part]), range(len(parts)), len(parts))
    lower = torch.from_numpy(sums.sum(0))[:size, :size]
    return lower.tril() + lower.tril(-1).T


def _add_lower_half(values: NDArray[Any], sums: NDArray[Any]) -> None:
    steps, size, paths = values.shape
    width = len(sums)
    # Each strip of features is contiguous, so that wide rows do not thrash the cache.
    strips = np.zeros((width // LANES, SAMPLES, LANES))
    out, start, filled = pointer(sums), pointer(strips), 0
    for step in range(steps):
        first = 0
        while first < paths:
            count = min(SAMPLES - filled, paths - first)
            for feature in range(size):
                source = values[step, feature, first : first + count]
                target = strips[feature // LANES, filled:, feature % LANES]
                for path in range(count):
                    target[path] = source[path]
            first, filled = first + count, filled + count
            if filled < SAMPLES and (step + 1 < steps or first < paths):
                continue
            for row in range(0, size, ROWS):
                left = advance(start, row // LANES * LANES * SAMPLES + row % LANES)
                for column in range(0, row + 1, LANES):
                    block = advance(out, row * width + column)
                    right = advance(start, column * SAMPLES)
                    _add_product(block, left, right, (width, 1, LANES, LANES), filled)
            filled = 0
    # The pointers alone would not keep it alive.
    strips[0, 0, 0] = 0
