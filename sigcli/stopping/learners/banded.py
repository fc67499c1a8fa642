"""The CPU's float32 kernels for a basis of which each path meets only a band of the splines.

The basis is `plain` (rows, functions, paths), then for each state three `bands` (rows, 3 · states,
paths) that begin at function `starts` (rows, states, paths). A column is a pair of a claim and a
noise term. A tile of 16 paths and 16 columns is turned so that a path's columns make one vector,
and each of its functions then costs one operation.
"""

from functools import cache
from typing import Any

from numba import types
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import (
    LANES,
    Pointer,
    advance,
    block_product,
    broadcast,
    fma,
    helper,
    load,
    pointer,
    store,
    transpose,
    unroll_loops,
)

Array = NDArray[Any]

BAND = 3
GROUP = 4
"""The plain functions that are summed at once. `plain` is padded to a multiple of it."""

_add_to_tile, _add_to_group = block_product(LANES, LANES), block_product(GROUP, LANES)


@cache
def compiled(kernel: Any) -> Any:
    """All take the basis, on whole tiles of paths, and then their own arrays."""
    real = types.float32
    own = {
        predict: [real[:, :, ::1], real[:, :, :], real[:, :, ::1], real[::1]],
        correlate: [real[:, :], real[:, :], real[:, ::1], real[::1]],
        spline_gram: [types.float64[:, ::1]],
    }
    basis = real[:, :, ::1], types.int32[:, :, ::1], real[:, :, ::1]
    return compile_kernel(kernel, types.void(*basis, *own[kernel]))


def predict(
    plain: Array,
    starts: Array,
    bands: Array,
    weights: Array,
    noise: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Adds to (rows, claims, paths), for (rows, size, columns) weights and (rows, terms, paths)."""
    unroll_loops()
    rows, functions, paths = plain.shape
    states, terms, pitch = starts.shape[1], noise.shape[1], weights.shape[2]
    columns, tile = out.shape[1] * terms, pointer(scratch)
    for row in range(rows):
        for path in range(0, paths, LANES):
            values, sums = _at(plain, row, 0, path), _at(out, row, 0, path)
            term = 0
            for column in range(0, columns, LANES):
                table = _at(weights, row, 0, column)
                for lane in range(LANES):
                    store(tile, lane * LANES, broadcast(0))
                _add_to_tile(tile, values, table, (LANES, 1, paths, pitch), functions)
                for state in range(states):
                    places = _at(starts, row, state, path)
                    band = _at(bands, row, BAND * state, path)
                    for lane in range(LANES):
                        total = load(tile, lane * LANES)
                        splines = advance(table, places[lane] * pitch)
                        for shift in range(BAND):
                            weight = broadcast(band[shift * paths + lane])
                            total = fma(weight, load(splines, shift * pitch), total)
                        store(tile, lane * LANES, total)
                transpose(tile, LANES, tile, LANES)
                total = load(sums, 0)
                for lane in range(min(columns - column, LANES)):
                    factor = load(_at(noise, row, term, path), 0)
                    total = fma(load(tile, lane * LANES), factor, total)
                    store(sums, 0, total)
                    term += 1
                    if term == terms:
                        term, sums, total = 0, advance(sums, paths), broadcast(0)


def correlate(
    plain: Array,
    starts: Array,
    bands: Array,
    errors: Array,
    noise: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Adds to (size, columns), for the first row, (claims, paths) errors and (terms, paths)."""
    unroll_loops()
    _, functions, paths = plain.shape
    states, terms, pitch = starts.shape[1], len(noise), out.shape[1]
    columns, tile = len(errors) * terms, pointer(scratch)
    error_pitch, noise_pitch = errors.strides[0] // 4, noise.strides[0] // 4
    for path in range(0, paths, LANES):
        claim = term = 0
        for column in range(0, columns, LANES):
            table = advance(pointer(out), column)
            for lane in range(LANES):
                product = broadcast(0)
                if column + lane < columns:
                    product = load(pointer(errors), claim * error_pitch + path)
                    product = product * load(pointer(noise), term * noise_pitch + path)
                    claim, term = (claim + 1, 0) if term + 1 == terms else (claim, term + 1)
                store(tile, lane * LANES, product)
            transpose(tile, LANES, tile, LANES)
            for function in range(0, functions, GROUP):
                group, strides = advance(table, function * pitch), (pitch, paths, 1, LANES)
                _add_to_group(group, _at(plain, 0, function, path), tile, strides, LANES)
            for state in range(states):
                places, band = _at(starts, 0, state, path), _at(bands, 0, BAND * state, path)
                for lane in range(LANES):
                    product, sums = load(tile, lane * LANES), advance(table, places[lane] * pitch)
                    for shift in range(BAND):
                        weight = broadcast(band[shift * paths + lane])
                        store(sums, shift * pitch, fma(weight, product, load(sums, shift * pitch)))


def spline_gram(plain: Array, starts: Array, bands: Array, out: Array) -> None:
    """Adds to (size, size) the products of each spline with all functions, for the first row."""
    _, functions, paths = plain.shape
    states, size, values = starts.shape[1], len(out), pointer(plain)
    for state in range(states):
        places, band = _at(starts, 0, state, 0), _at(bands, 0, BAND * state, 0)
        for path in range(paths):
            sums = advance(pointer(out), places[path])
            weights = band[path], band[paths + path], band[2 * paths + path]
            for function in range(functions):
                _add_band(advance(sums, function * size), weights, values[function * paths + path])
            for other in range(states):
                for shift in range(BAND):
                    function = _at(starts, 0, other, path)[0] + shift
                    value = _at(bands, 0, BAND * other + shift, path)[0]
                    _add_band(advance(sums, function * size), weights, value)


@helper
def _add_band(sums: Pointer, weights: tuple[float, ...], factor: float) -> None:
    for shift in range(BAND):
        sums[shift] += types.float64(weights[shift]) * factor


@helper
def _at(array: Array, row: int, middle: int, last: int) -> Pointer:
    """Into a three-dimensional array of four-byte numbers, whose last axis is contiguous."""
    offset = (row * array.strides[0] + middle * array.strides[1]) >> 2
    return advance(pointer(array), offset + last)
