"""The CPU's float32 kernels for a basis of which each path meets only a band of the splines.

The basis is `plain` (rows, functions, paths), then for each state the three `bands` (rows, states,
3, paths) that begin at function `starts` (rows, states, paths). A column is a pair of a claim and
a noise term. A tile of 16 paths and 16 columns is turned so that a path's columns make one vector,
and each of its functions then costs one operation.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel
from sigcli.core.vectors import (
    INT32,
    LANES,
    Pointer,
    advance,
    block_product,
    fma,
    helper,
    load,
    pointer,
    spread,
    store,
)

Array = NDArray[Any]

BAND = 3
GROUP = 4
"""So many paths, or plain functions, are summed at once. `plain` is padded to a multiple of it."""

_add_product = block_product(GROUP, LANES)


@cache
def compiled(kernel: Any) -> Any:
    """All take the basis, on whole tiles of paths, and then their own arrays."""
    real = types.float32
    own = {
        predict: [real[:, :, ::1], real[:, :, :], real[:, :, ::1], real[::1]],
        correlate: [real[:, :], real[:, :], real[:, ::1], real[::1]],
        spline_gram: [types.float64[:, ::1]],
    }
    basis = real[:, :, ::1], types.int32[:, :, ::1], real[:, :, :, ::1]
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
                    total = spread(0)
                    for state in range(states):
                        place = starts[row, state, path + lane] * pitch
                        for shift in range(BAND):
                            weight = spread(bands[row, state, shift, path + lane])
                            total = fma(weight, load(table, place + shift * pitch), total)
                    store(tile, lane * LANES, total)
                for lane in range(0, LANES, GROUP):
                    group, strides = advance(tile, lane * LANES), (LANES, 1, paths, pitch)
                    _add_product(group, advance(values, lane), table, strides, functions)
                _transpose(tile)
                total = load(sums, 0)
                for lane in range(min(columns - column, LANES)):
                    factor = load(_at(noise, row, term, path), 0)
                    total = fma(load(tile, lane * LANES), factor, total)
                    store(sums, 0, total)
                    term += 1
                    if term == terms:
                        term, sums, total = 0, advance(sums, paths), spread(0)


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
    _, functions, paths = plain.shape
    states, terms, pitch = starts.shape[1], len(noise), out.shape[1]
    columns, tile = len(errors) * terms, pointer(scratch)
    error_pitch, noise_pitch = errors.strides[0] // 4, noise.strides[0] // 4
    for path in range(0, paths, LANES):
        claim = term = 0
        for column in range(0, columns, LANES):
            table = advance(pointer(out), column)
            for lane in range(LANES):
                product = spread(0)
                if column + lane < columns:
                    product = load(pointer(errors), claim * error_pitch + path)
                    product = product * load(pointer(noise), term * noise_pitch + path)
                    claim, term = (claim + 1, 0) if term + 1 == terms else (claim, term + 1)
                store(tile, lane * LANES, product)
            _transpose(tile)
            for function in range(0, functions, GROUP):
                group, strides = advance(table, function * pitch), (pitch, paths, 1, LANES)
                _add_product(group, _at(plain, 0, function, path), tile, strides, LANES)
            for state in range(states):
                for lane in range(LANES):
                    product = load(tile, lane * LANES)
                    place = starts[0, state, path + lane] * pitch
                    for shift in range(BAND):
                        weight = spread(bands[0, state, shift, path + lane])
                        store(table, place, fma(weight, product, load(table, place)))
                        place += pitch


def spline_gram(plain: Array, starts: Array, bands: Array, out: Array) -> None:
    """Adds to (size, size) the products of each spline with all functions, for the first row."""
    for tile in range(0, plain.shape[2], LANES):
        for state in range(starts.shape[1]):
            for path in range(tile, tile + LANES):
                start = types.uintp(starts[0, state, path])
                weights = _band(bands, state, path)
                for function in range(plain.shape[1]):
                    _add_band(out, function, start, weights, plain[0, function, path])
                for other in range(starts.shape[1]):
                    for shift in range(BAND):
                        function = starts[0, other, path] + shift
                        _add_band(out, function, start, weights, bands[0, other, shift, path])


@helper
def _band(bands: Array, state: int, path: int) -> tuple[float, float, float]:
    left, middle, right = (
        bands[0, state, 0, path],
        bands[0, state, 1, path],
        bands[0, state, 2, path],
    )
    return types.float64(left), types.float64(middle), types.float64(right)


@helper
def _add_band(
    out: Array, function: int, start: int, weights: tuple[float, ...], factor: float
) -> None:
    sums = advance(pointer(out), function * out.shape[1] + types.intp(start))
    for shift in range(BAND):
        sums[shift] += weights[shift] * factor


@helper
def _at(array: Array, row: int, middle: int, last: int) -> Pointer:
    """Into a three-dimensional array whose last axis is contiguous."""
    offset = (row * array.strides[0] + middle * array.strides[1]) >> 2
    return advance(pointer(array), offset + last)


@intrinsic
def _transpose(_: Any, tile: Any) -> Any:
    """Four perfect shuffles of its rows transpose a tile."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        kind, half = ir.VectorType(ir.FloatType(), LANES), LANES // 2
        start = builder.bitcast(arguments[0], kind.as_pointer())
        places = [builder.gep(start, [INT32(row)]) for row in range(LANES)]
        rows = [builder.load(place, align=4) for place in places]
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        masks = [ir.VectorType(INT32, LANES)(part) for part in (zipped[:LANES], zipped[LANES:])]
        for _ in range(4):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=4)

    return types.void(tile), generate
