"""`NetworkValuer`'s values and the gradient of its loss, for one right on the CPU.

A vector holds sixteen paths, and a tile four rows of them. Nothing between the features and the
gradient leaves the kernel. The tests hold it to the version in torch.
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
CONTINUATION, INCREMENT, ERROR, STOPS, SLOTS = (LANES * place for place in (0, 2, 4, 6, 7))
"""Where a row keeps these, the first three for both the option and the European."""


class Net(NamedTuple):
    """A `NetworkValuer`'s numbers."""

    weights: Array
    sizes: Array
    clock: Array
    centres: Array
    scales: Array
    term_scales: Array
    hinge_start: Array
    log_gains: Array
    value_centre: float
    value_scale: float
    claims: int
    tile_size: int
    work_size: int


Inputs = tuple[Array, ...]
"""The parts of a `Sample`. Only a plain tuple may hold arrays of any strides."""


class Sample(NamedTuple):
    """Each is (rows, count, paths), with a whole number of vectors next to each other."""

    features: Array
    terms: Array
    normals: Array
    alive: Array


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
def _hinge(net: Net, sample: Sample, row: int, path: int, hinge: int, out: Pointer) -> Vector:
    """Its centred value. Its size, shift and direction in `out` give way to the derivatives."""
    start, down = net.hinge_start, net.hinge_start.shape[1] * TILE
    size, shift = load(out, 0) + start[0, hinge], load(out, down) + start[1, hinge]
    level, variance = shift, broadcast(1e-12)
    for normal in range(sample.normals.shape[1]):
        direction = load(out, (2 + normal) * down) + start[2 + normal, hinge]
        level = fma(direction, _at(sample.normals, row, normal, path), level)
        variance = fma(direction, direction, variance)
    deviation, is_up = sqrt(variance), exceeds(level, 0)
    chance, density = _normal_law(shift / deviation)
    centred = level * is_up - shift * chance - deviation * density
    store(out, 0, centred)
    store(out, down, size * (is_up - chance))
    pull = density / deviation
    for normal in range(sample.normals.shape[1]):
        direction = load(out, (2 + normal) * down) + start[2 + normal, hinge]
        slope = is_up * _at(sample.normals, row, normal, path) - pull * direction
        store(out, (2 + normal) * down, size * slope)
    return size * centred


@helper
def _gain(net: Net, row: int) -> float:
    gain: float = net.value_scale / math.sqrt(len(net.clock)) * math.exp(net.log_gains[row])
    return gain


@helper
def _value_tile(
    net: Net, sample: Sample, first: int, path: int, tile: Pointer, found: Pointer, learns: bool
) -> None:
    """Fills the slots of the rows from `first` on. The tile starts with the derivatives of their
    increments, before the gain, in the network's outputs."""
    rows, times = net.clock.shape
    inputs, terms = advance(tile, net.sizes[-1] * TILE), len(net.term_scales)
    for offset in range(TILE_ROWS):
        row, place = min(first + offset, rows - 1), advance(inputs, offset * LANES)
        for index in range(times):
            store(place, index * TILE, broadcast(net.clock[row, index]))
        for index in range(len(net.centres)):
            centred = _at(sample.features, row, index, path) - net.centres[index]
            store(place, (times + index) * TILE, centred * net.scales[index])
    forward_tile(pointer(net.weights), net.sizes, inputs, tile, learns)
    for row in range(first, min(first + TILE_ROWS, rows)):
        alive, slots = _at(sample.alive, row, 0, path), advance(found, (row - first) * SLOTS)
        out, gain = advance(tile, (row - first) * LANES), alive * _gain(net, row)
        bends = broadcast(0)
        for hinge in range(net.hinge_start.shape[1]):
            place = advance(out, (net.claims * (1 + terms) + hinge) * TILE)
            bends = bends + _hinge(net, sample, row, path, hinge, place)
        for claim in range(net.claims):
            own, increment = advance(out, claim * (1 + terms) * TILE), bends * (claim == 0)
            for index in range(terms):
                term = _at(sample.terms, row, index, path) * net.term_scales[index]
                increment = fma(load(own, (1 + index) * TILE), term, increment)
                store(own, (1 + index) * TILE, term)
            continuation = load(own, 0) * net.value_scale + net.value_centre
            store(slots, CONTINUATION + claim * LANES, continuation * alive)
            store(slots, INCREMENT + claim * LANES, increment * gain)


def value(net: Net, inputs: Inputs, memory: Array, out: Array, start: int, stop: int) -> None:
    """`out` gets the continuation values and the increments, as (2, rows, claims, paths),
    from the path `start` up to `stop`."""
    sample, found = Sample(*inputs), aligned(memory)
    tile, (_, rows, claims, paths) = advance(found, TILE_ROWS * SLOTS), out.shape
    for first in range(0, rows, TILE_ROWS):
        for path in range(start, min(stop, paths), LANES):
            _value_tile(net, sample, first, path, tile, found, False)
            for row in range(first, min(first + TILE_ROWS, rows)):
                for kind, slot in enumerate((CONTINUATION, INCREMENT)):
                    for claim in range(claims):
                        result = load(found, (row - first) * SLOTS + slot + claim * LANES)
                        store(
                            pointer(out),
                            ((kind * rows + row) * claims + claim) * paths + path,
                            result,
                        )


@helper
def _errors(found: Pointer, rewards: Array, path: int, claims: int, decay: float) -> None:
    """By how much each row's value and increment fall short of their target."""
    rows = len(rewards) - 1
    for claim in range(claims):
        following, ahead = _at(rewards, rows, 0, path), broadcast(0)
        for row in range(rows - 1, -1, -1):
            slots = advance(found, row * SLOTS + claim * LANES)
            holding = load(slots, CONTINUATION)
            error = following - holding - load(slots, INCREMENT) + ahead
            store(slots, ERROR, error)
            following, ahead = holding, error * decay
            if claim == 0:
                reward, holding = _at(rewards, row, 0, path), holding + _at(rewards, row, 1, path)
                stops = _at(rewards, row, 2, path) * (1 - exceeds(holding, reward))
                following, ahead = stops * reward + (1 - stops) * holding, (1 - stops) * ahead
                store(slots, STOPS, stops)


@helper
def _ends(found: Pointer, rewards: Array, path: int) -> tuple[Vector, Vector]:
    """The rows on which each path's lower and upper bound are reached."""
    rows = len(rewards) - 1
    lower, upper, best, earned = broadcast(rows), broadcast(0), broadcast(-1e30), broadcast(0)
    for row in range(rows + 1):
        offer, slots = _at(rewards, row, 0, path) + earned, advance(found, row * SLOTS)
        beats = _at(rewards, row, 2, path) * exceeds(offer, best)
        best, upper = beats * offer + (1 - beats) * best, larger(upper, beats * row)
        if row < rows:
            lower = lower + load(slots, STOPS) * exceeds(lower, row) * (row - lower)
            earned = earned + _at(rewards, row, 1, path) - load(slots, INCREMENT)
    return lower, upper


def descend(
    net: Net, inputs: Inputs, memory: Array, rewards: Array, path: int, aims: Array, gradient: Array
) -> None:
    """The gradient of the loss on the vector from `path` on: first in the gains, then as
    `backward_tile` gives it. `rewards` has the parts of `Rewards` along its second axis, and `aims`
    the decay of the look ahead and the weights of the option, the European and the gap."""
    rows, terms = len(net.clock), len(net.term_scales)
    sample, work = Sample(*inputs), aligned(memory)
    found = advance(work, net.work_size)
    tiles = advance(found, rows * SLOTS)
    for first in range(0, rows, TILE_ROWS):
        tile = advance(tiles, first // TILE_ROWS * net.tile_size)
        _value_tile(net, sample, first, path, tile, advance(found, first * SLOTS), True)
    _errors(found, rewards, path, net.claims, aims[0])
    lower, upper = _ends(found, rewards, path)
    for claim in range(net.claims):
        squares = broadcast(0)
        for row in range(rows):
            error = load(found, row * SLOTS + ERROR + claim * LANES) / net.value_scale
            squares = fma(error, error, squares)
        size = math.sqrt(_total(squares, work) / (rows * LANES) + 1e-20)
        factor = -aims[1 + claim] / (net.value_scale * size * rows * LANES)
        for row in range(rows):
            place = row * SLOTS + ERROR + claim * LANES
            store(found, place, load(found, place) * factor)
    for place in range(len(gradient)):
        gradient[place] = 0
    for first in range((rows - 1) // TILE_ROWS * TILE_ROWS, -1, -TILE_ROWS):
        tile = advance(tiles, first // TILE_ROWS * net.tile_size)
        fill(work, net.sizes[-1] * TILE, 0)
        for row in range(first, min(first + TILE_ROWS, rows)):
            slots, alive = advance(found, row * SLOTS), _at(sample.alive, row, 0, path)
            gap = (exceeds(lower, row) - exceeds(upper, row)) * (aims[3] / LANES)
            gain, in_gain = alive * (_gain(net, row) / net.value_scale), broadcast(0)
            for claim in range(net.claims):
                in_value = load(slots, ERROR + claim * LANES)
                in_increment = in_value + gap * (claim == 0)
                in_gain = fma(in_increment, load(slots, INCREMENT + claim * LANES), in_gain)
                own, in_output = claim * (1 + terms), in_increment * gain
                store(work, own * TILE + (row - first) * LANES, in_value * alive)
                hinges = net.claims * (1 + terms), net.sizes[-1] * (claim == 0)
                for start, stop in ((own + 1, own + 1 + terms), hinges):
                    for place in range(start * TILE + (row - first) * LANES, stop * TILE, TILE):
                        store(work, place, load(tile, place) * in_output)
            gradient[row] = _total(in_gain, slots) / net.value_scale
        layers, gradients = advance(tile, net.sizes[-1] * TILE), advance(pointer(gradient), rows)
        backward_tile(pointer(net.weights), net.sizes, layers, gradients, work, 1)


@cache
def compiled(kernel: Any) -> Any:
    line, table, series = numba.float32[::1], numba.float32[:, ::1], numba.float32[:, :, :]
    arrays = line, types.intp[::1], table, line, line, line, table, line
    net = types.NamedTuple([*arrays, *[types.float64] * 2, *[types.intp] * 3], Net)
    own = (
        [numba.float32[:, :, :, ::1], types.intp, types.intp]
        if kernel is value
        else [series, types.intp, line, line]
    )
    signature = types.void(net, types.UniTuple(series, 4), line, *own)
    return compile_kernel(kernel, signature, "sigcli.solving.approximators.layers")
