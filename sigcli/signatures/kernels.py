"""The CPU's forward and backward pass over tiles of paths, and their compilation."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import CACHE_LINE_BYTES, LANES, fence
from sigcli.signatures.interpreter import Array, Code, Reverse, execute
from sigcli.signatures.transfers import (
    begin,
    block_count,
    gather,
    prepare,
    read,
    scatter,
    write,
    write_uncached,
)

# A larger result will have left the cache before anything reads it, so it is best written past
# the cache, if that can be done in runs of several lines.
CACHED_BYTES, MIN_UNCACHED_TILE = 2**25, 4 * LANES


@cache
def compiled(kernel: Any, dtype: np.dtype[Any]) -> Any:
    """`forward` or `backward`, once for arrays of any strides. It releases the GIL."""
    real = numba.from_dtype(dtype)
    line, table = types.int32[::1], types.int32[:, ::1]
    code = types.NamedTuple([*[types.intp] * 5, types.float64[::1], line, table, table, line], Code)
    arguments = [code, real[::1], real[:, :, :], real[:, :], real[:, :, :]]
    if kernel is backward:
        reverse = types.NamedTuple([line, line, table, table, line], Reverse)
        arguments += reverse, real[:, :, :], real[:, :]
    signature = types.void(*arguments, *[types.intp] * 5)
    called = (f"sigcli.signatures.{name}" for name in ("interpreter", "transfers"))
    return compile_kernel(kernel, signature, *called)


def forward(
    code: Code,
    scratch: Array,
    path: Array,
    initial: Array,
    out: Array,
    every: int,
    mode: int,
    tile: int,
    start: int,
    stop: int,
) -> None:
    """Fill a contiguous `out` for paths `start` to `stop`. An empty `initial` means zeros."""
    memory = prepare(scratch, code, path.shape[1])
    blocks = block_count(code, every, mode)
    aligned = out.shape[2] % LANES == 0 and np.intp(out.ctypes.data) % CACHE_LINE_BYTES == 0
    uncached = aligned and tile >= MIN_UNCACHED_TILE and out.size * out.itemsize > CACHED_BYTES
    for first in range(start, stop, tile):
        width = min(tile, stop - first)
        begin(memory, code.terms, initial, first, width, mode)
        for row in range(len(out)):
            for block in range(row * blocks, (row + 1) * blocks):
                steps = block * every // blocks, (block + 1) * every // blocks
                length = gather(memory, code, path, steps, first, width, mode)
                execute(memory, code, code.update, length, mode)
            execute(memory, code, code.readout, width, mode)
            if uncached:
                write_uncached(memory, code.outputs, out[row], first, width)
            else:
                write(memory, code.outputs, out[row], first, width)
    fence()


def backward(
    code: Code,
    scratch: Array,
    path: Array,
    initial: Array,
    seeds: Array,
    reverse: Reverse,
    path_gradient: Array,
    initial_gradient: Array,
    every: int,
    mode: int,
    tile: int,
    start: int,
    stop: int,
) -> None:
    """Add to `path_gradient`, and fill `initial_gradient` unless it is empty.

    A first sweep saves the tile's terms at each block, and the second starts again from those.
    """
    memory = prepare(scratch, code, path.shape[1])
    blocks = block_count(code, every, mode)
    total = len(seeds) * blocks
    saved = np.empty((total + 1, len(code.terms), tile), path.dtype)
    for first in range(start, stop, tile):
        width = min(tile, stop - first)
        begin(memory, code.terms, initial, first, width, mode)
        write(memory, code.terms, saved[0], 0, width)
        for block in range(total):
            steps = block * every // blocks, (block + 1) * every // blocks
            length = gather(memory, code, path, steps, first, width, mode)
            execute(memory, code, code.update, length, mode)
            write(memory, code.terms, saved[block + 1], 0, width)
        begin(memory, reverse.sensitivities, initial[:0], first, width, mode)
        for block in range(total - 1, -1, -1):
            if (block + 1) % blocks == 0:
                read(memory, code.terms, saved[block + 1], 0, width, mode)
                read(memory, reverse.seeds, seeds[block // blocks], first, width, mode)
                execute(memory, code, reverse.readout, width, mode)
            read(memory, code.terms, saved[block], 0, width, mode)
            steps = block * every // blocks, (block + 1) * every // blocks
            length = gather(memory, code, path, steps, first, width, mode)
            execute(memory, code, reverse.update, length, mode)
            scatter(memory, reverse.gradients, path_gradient, steps, first, width, mode)
        if len(initial_gradient):
            write(memory, reverse.sensitivities, initial_gradient, first, width)
