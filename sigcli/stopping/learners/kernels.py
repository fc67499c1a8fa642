"""`Heads` on a perceptron, forward and backward, for the CPU in float32.

A vector holds sixteen paths, and a tile four rows of them. The tests hold these kernels to the
version in torch.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numba
from numba import types

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import (
    LANES,
    Pointer,
    Vector,
    advance,
    broadcast,
    exceeds,
    exp,
    fma,
    helper,
    larger,
    load,
    pointer,
    smaller,
    sqrt,
    store,
)
from sigcli.solving.approximators.layers import (
    TILE,
    Array,
    aligned,
    backward_tile,
    fill,
    forward_tile,
)

TILE_ROWS = TILE // LANES


class Net(NamedTuple):
    """The numbers of `Heads`."""

    weights: Array
    sizes: Array
    clock: Array
    centres: Array
    scales: Array
    limits: Array
    term_scales: Array
    hinge_start: Array
    log_gains: Array
    value_centre: float
    value_scale: float
    heads: int
    hinged: int
    tile_size: int


Inputs = tuple[Array, ...]
"""The parts of `Encoded`, with a whole number of vectors next to each other."""


@helper
def _at(series: Array, row: int, index: int, path: int) -> Vector:
    return load(pointer(series), (row * series.strides[0] + index * series.strides[1]) // 4 + path)


@helper
def _total(vector: Vector, spare: Pointer) -> float:
    store(spare, 0, vector)
    total = 0.0
    for lane in range(LANES):
        total += spare[lane]
    return total


@helper
def _normal_law(x: Vector) -> tuple[Vector, Vector]:
    """The distribution function and the density, to 1e-7 (Abramowitz and Stegun, 26.2.17)."""
    density = exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    t, series = 1 / (1 + 0.2316419 * larger(x, 0 - x)), broadcast(0)
    for coefficient in (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    tail = density * series
    return fma(exceeds(x, 0), 1 - 2 * tail, tail), density


@helper
def _hinge(net: Net, normals: Array, row: int, path: int, hinge: int, out: Pointer) -> Vector:
    """Its centred value. Its size, shift and direction in `out` give way to the derivatives."""
    start, down = net.hinge_start, net.hinge_start.shape[1] * TILE
    size, shift = load(out, 0) + start[0, hinge], load(out, down) + start[1, hinge]
    level, variance = shift, broadcast(1e-12)
    for normal in range(normals.shape[1]):
        direction = load(out, (2 + normal) * down) + start[2 + normal, hinge]
        level = fma(direction, _at(normals, row, normal, path), level)
        variance = fma(direction, direction, variance)
    deviation, is_up = sqrt(variance), exceeds(level, 0)
    chance, density = _normal_law(shift / deviation)
    centred = level * is_up - shift * chance - deviation * density
    store(out, 0, centred)
    store(out, down, size * (is_up - chance))
    pull = density / deviation
    for normal in range(normals.shape[1]):
        direction = load(out, (2 + normal) * down) + start[2 + normal, hinge]
        slope = is_up * _at(normals, row, normal, path) - pull * direction
        store(out, (2 + normal) * down, size * slope)
    return size * centred


@helper
def _gain(net: Net, row: int) -> float:
    gain: float = net.value_scale / math.sqrt(len(net.clock)) * math.exp(net.log_gains[row])
    return gain


@helper
def _place(out: Array, part: int, row: int, head: int, path: int) -> int:
    _, rows, heads, paths = out.shape
    place: int = ((part * rows + row) * heads + head) * paths + path
    return place


@helper
def _forward_tile(
    net: Net, inputs: Inputs, first: int, path: int, tile: Pointer, out: Array, learns: bool
) -> None:
    """For the rows from `first` on. The tile then starts with the derivatives of their increments,
    before the gain, in the network's outputs."""
    features, terms, normals, unit = inputs
    (rows, times), count = net.clock.shape, len(net.term_scales)
    layers, found = advance(tile, net.sizes[-1] * TILE), pointer(out)
    for offset in range(TILE_ROWS):
        row, place = min(first + offset, rows - 1), advance(layers, offset * LANES)
        for index in range(times):
            store(place, index * TILE, broadcast(net.clock[row, index]))
        for index in range(len(net.centres)):
            scaled = (_at(features, row, index, path) - net.centres[index]) * net.scales[index]
            limit = net.limits[index]
            store(place, (times + index) * TILE, smaller(larger(scaled, -limit), limit))
    forward_tile(pointer(net.weights), net.sizes, layers, tile, learns)
    hinges = net.hinge_start.shape[1]
    for row in range(first, min(first + TILE_ROWS, rows)):
        outputs, size = advance(tile, (row - first) * LANES), _at(unit, row, 0, path)
        gain = size * _gain(net, row)
        for head in range(net.heads):
            own = advance(outputs, head * (1 + count) * TILE)
            linear = broadcast(0)
            bends = broadcast(0)
            for index in range(count):
                term = _at(terms, row, index, path) * net.term_scales[index]
                linear = fma(load(own, (1 + index) * TILE), term, linear)
                store(own, (1 + index) * TILE, term)
            start = net.heads * (1 + count) + head * net.hinge_start.size
            for hinge in range(hinges if head < net.hinged else 0):
                place = advance(outputs, (start + hinge) * TILE)
                bends = bends + _hinge(net, normals, row, path, hinge, place)
            value = load(own, 0) * net.value_scale + net.value_centre
            store(found, _place(out, 0, row, head, path), value * size)
            store(found, _place(out, 1, row, head, path), linear * gain)
            store(found, _place(out, 2, row, head, path), bends * gain)


def forward(
    net: Net, inputs: Inputs, memory: Array, out: Array, start: int, stop: int, learns: bool
) -> None:
    """Fills `out` from the path `start` up to `stop`. If it `learns`, that is one vector of paths,
    and `memory` keeps all their tiles."""
    for first in range(0, out.shape[1], TILE_ROWS):
        tile = advance(aligned(memory), first // TILE_ROWS * net.tile_size if learns else 0)
        for path in range(start, min(stop, out.shape[3]), LANES):
            _forward_tile(net, inputs, first, path, tile, out, learns)


def backward(
    net: Net,
    inputs: Inputs,
    tiles: Array,
    memory: Array,
    out: Array,
    slopes: Array,
    path: int,
    gradient: Array,
) -> None:
    """Adds the gradient on the vector from `path` on: first in the gains, then as `backward_tile`
    gives it. `slopes` are the derivatives in `out`."""
    rows, count, work = len(net.clock), len(net.term_scales), aligned(memory)
    for first in range((rows - 1) // TILE_ROWS * TILE_ROWS, -1, -TILE_ROWS):
        tile = advance(aligned(tiles), first // TILE_ROWS * net.tile_size)
        fill(work, net.sizes[-1] * TILE, 0)
        for row in range(first, min(first + TILE_ROWS, rows)):
            size, in_gain = _at(inputs[3], row, 0, path), broadcast(0)
            gain, lanes = size * _gain(net, row), (row - first) * LANES
            for head in range(net.heads):
                own = head * (1 + count)
                in_value = load(pointer(slopes), _place(out, 0, row, head, path))
                store(work, own * TILE + lanes, in_value * size * net.value_scale)
                hinges = net.heads * (1 + count) + head * net.hinge_start.size
                last = hinges + net.hinge_start.size if head < net.hinged else hinges
                for part, start, stop in ((1, own + 1, own + 1 + count), (2, hinges, last)):
                    slope = load(pointer(slopes), _place(out, part, row, head, path))
                    in_gain = fma(
                        slope, load(pointer(out), _place(out, part, row, head, path)), in_gain
                    )
                    for place in range(start * TILE + lanes, stop * TILE, TILE):
                        store(work, place, load(tile, place) * (slope * gain))
            gradient[row] += _total(in_gain, advance(work, net.sizes[-1] * TILE))
        layers, gradients = advance(tile, net.sizes[-1] * TILE), advance(pointer(gradient), rows)
        backward_tile(pointer(net.weights), net.sizes, layers, gradients, work, 1)


@cache
def compiled(kernel: Any) -> Any:
    line, table, index = numba.float32[::1], numba.float32[:, ::1], types.intp
    arrays = line, index[::1], table, line, line, line, line, table, line
    net = types.NamedTuple([*arrays, types.float64, types.float64, index, index, index], Net)
    inputs, out = types.UniTuple(numba.float32[:, :, :], 4), numba.float32[:, :, :, ::1]
    if kernel is forward:
        signature = types.void(net, inputs, line, out, index, index, types.boolean)
    else:
        signature = types.void(net, inputs, line, line, out, out, index, line)
    return compile_kernel(kernel, signature, "sigcli.solving.approximators.layers")
