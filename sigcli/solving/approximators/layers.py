"""A perceptron's forward and backward pass on the CPU, one tile of samples at a time.

A tile has a row for each unit and stays in the cache through all the layers. Its last row is 1, so
that a layer is one (outputs, inputs + 1) matrix, with the bias as its last column.
"""

from functools import cache
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import (
    CACHE_LINE_BYTES,
    LANES,
    Pointer,
    advance,
    block_product,
    broadcast,
    exp,
    fma,
    helper,
    load,
    pointer,
    store,
    transpose,
)

Array: TypeAlias = NDArray[Any]

TILE, BLOCK_LANES = 64, 32
# A block's sums take half of the vector registers.
BLOCK_ROWS = 8 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 2

_add_block = block_product(BLOCK_ROWS, BLOCK_LANES)
_add_half_block = block_product(BLOCK_ROWS // 2, BLOCK_LANES)
_add_row = block_product(1, BLOCK_LANES)


@helper
def add_product(
    out: Pointer,
    left: Pointer,
    right: Pointer,
    shape: tuple[int, int, int],
    left_strides: tuple[int, int],
) -> None:
    """out += left @ right, for the shape (rows, depth, columns). Only `left` may have strides, and
    the columns must fill whole blocks."""
    rows, depth, columns = shape
    strides = columns, left_strides[0], left_strides[1], columns
    for column in range(0, columns, BLOCK_LANES):
        row, panel = 0, advance(right, column)
        while row < rows:
            block, factors = advance(out, row * columns + column), advance(left, row * strides[1])
            if row + BLOCK_ROWS <= rows:
                _add_block(block, factors, panel, strides, depth)
                row += BLOCK_ROWS
            elif row + BLOCK_ROWS // 2 <= rows:
                _add_half_block(block, factors, panel, strides, depth)
                row += BLOCK_ROWS // 2
            else:
                _add_row(block, factors, panel, strides, depth)
                row += 1


@helper
def fill(memory: Pointer, count: int, value: float) -> None:
    for place in range(0, count, LANES):
        store(memory, place, broadcast(value))


@helper
def aligned(array: Array) -> Pointer:
    return advance(pointer(array), -np.intp(array.ctypes.data) % CACHE_LINE_BYTES // 4)


@helper
def padded(units: int) -> int:
    """Rounded up to whole blocks."""
    return -(-units // BLOCK_LANES) * BLOCK_LANES


@helper
def _transpose(out: Pointer, tile: Pointer, units: int) -> None:
    """From (units, TILE) to (TILE, units)."""
    for unit in range(0, units, LANES):
        for sample in range(0, TILE, LANES):
            square = advance(tile, unit * TILE + sample)
            transpose(advance(out, sample * units + unit), units, square, TILE)


@helper
def forward_tile(weights: Pointer, sizes: Array, tile: Pointer, out: Pointer, learns: bool) -> None:
    """From the inputs in the first rows of `tile`. The rows after them get each hidden layer's
    values and, if it `learns`, their slopes."""
    fill(advance(tile, sizes[0] * TILE), TILE, 1)
    free = advance(tile, (sizes[0] + 1) * TILE)
    for layer in range(1, len(sizes)):
        units, depth, is_last = sizes[layer], sizes[layer - 1] + 1, layer == len(sizes) - 1
        sums = out if is_last else free
        fill(sums, units * TILE, 0)
        add_product(sums, weights, tile, (units, depth, TILE), (depth, 1))
        if is_last:
            return
        slopes = advance(sums, (units + 1) * TILE)
        for place in range(0, units * TILE, LANES):
            level = load(sums, place)
            gate = 1 / (1 + exp(0 - level))
            store(sums, place, level * gate)
            if learns:
                store(slopes, place, fma(level * gate, 1 - gate, gate))
        fill(advance(sums, units * TILE), TILE, 1)
        weights, tile = advance(weights, units * depth), sums
        free = advance(slopes, units * TILE * learns)


@helper
def backward_tile(
    weights: Pointer, sizes: Array, tile: Pointer, gradients: Pointer, work: Pointer, least: int
) -> Pointer:
    """`work` starts with the derivatives in the outputs. Adds each layer's gradient, transposed and
    padded, to `gradients`, and gives the derivatives in the values of the layer `least`."""
    widest = 0
    for layer in range(1, len(sizes)):
        units, depth = sizes[layer], sizes[layer - 1] + 1
        weights = advance(weights, units * depth)
        gradients = advance(gradients, depth * padded(units))
        tile = advance(tile, (2 * depth - 1 if layer > 1 else depth) * TILE)
        widest = max(widest, padded(units), padded(depth))
    here, before = work, advance(work, widest * TILE)
    for layer in range(len(sizes) - 1, 0, -1):
        units, depth, pitch = sizes[layer], sizes[layer - 1] + 1, padded(sizes[layer])
        weights, gradients = advance(weights, -units * depth), advance(gradients, -depth * pitch)
        tile = advance(tile, -(2 * depth - 1 if layer > 1 else depth) * TILE)
        fill(advance(here, units * TILE), (pitch - units) * TILE, 0)
        _transpose(before, here, pitch)
        add_product(gradients, tile, before, (depth, TILE, pitch), (TILE, 1))
        if layer > least:
            fill(before, (depth - 1) * TILE, 0)
            add_product(before, weights, here, (depth - 1, units, TILE), (1, depth))
            for place in range(0, (depth - 1) * TILE * (layer > 1), LANES):
                store(before, place, load(before, place) * load(tile, depth * TILE + place))
            here, before = before, here
    return here


@helper
def _move(tile: Pointer, values: Array, first: int, outward: bool) -> None:
    """Between a tile and (rows, samples) values of any strides."""
    down, across, count = values.strides[0] // 4, values.strides[1] // 4, values.shape[1] - first
    for row in range(len(values)):
        line = advance(tile, row * TILE)
        outside = advance(pointer(values), row * down + first * across)
        if across == 1 and count >= TILE:
            source, target = (line, outside) if outward else (outside, line)
            for lane in range(0, TILE, LANES):
                store(target, lane, load(source, lane))
        elif outward:
            for lane in range(min(count, TILE)):
                outside[lane * across] = line[lane]
        else:
            for lane in range(TILE):
                line[lane] = outside[lane * across] if lane < count else 0


def forward(
    weights: Array,
    sizes: Array,
    inputs: Array,
    outputs: Array,
    work: Array,
    kept: Array,
    stride: int,
) -> None:
    """With a `stride`, each tile is kept so far after the one before."""
    for first in range(0, inputs.shape[1], TILE):
        tile = advance(aligned(kept), first // TILE * stride)
        _move(tile, inputs, first, False)
        forward_tile(pointer(weights), sizes, tile, aligned(work), stride > 0)
        _move(aligned(work), outputs, first, True)


def backward(
    weights: Array,
    sizes: Array,
    inputs: Array,
    outputs: Array,
    work: Array,
    kept: Array,
    stride: int,
    gradients: Array,
) -> None:
    """`inputs` and `outputs` are the derivatives in them. The former may have no rows."""
    for first in range(0, outputs.shape[1], TILE):
        tile = advance(aligned(kept), first // TILE * stride)
        _move(aligned(work), outputs, first, False)
        found = backward_tile(
            pointer(weights), sizes, tile, pointer(gradients), aligned(work), int(len(inputs) == 0)
        )
        _move(found, inputs, first, True)


@cache
def compiled(kernel: Any) -> Any:
    line, table = numba.float32[::1], numba.float32[:, :]
    arguments = line, types.intp[::1], table, table, line, line, types.intp
    return compile_kernel(kernel, types.void(*arguments, *[line] * (kernel is backward)))
