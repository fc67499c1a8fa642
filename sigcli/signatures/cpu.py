"""Runs a program on the CPU: vector lanes across paths, threads across tiles of paths.

The program is data, so one compilation serves every channel count and depth.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.memory import empty
from sigcli.signatures.program import MultiplyAdd, Program
from sigcli.signatures.threads import share

Array = NDArray[Any]

CACHE_LINE_BYTES = 64
LANES = 16
MAX_PRODUCTS = 3
# A wide tile writes long runs of memory; a narrow one keeps its registers in the cache.
TILE_BYTES = 2**19
MAX_TILE_PATHS = 512


def run(program: Program, path: Tensor, every: int, out: Tensor | None = None) -> Tensor:
    """See `sigcli.signatures.stream.stream`. `out` is a buffer to write into."""
    points, _, paths = path.shape
    values = path.detach().numpy()
    if out is None:
        shape = ((points - 1) // every + 1, len(program.outputs), paths)
        out = empty(shape, path.dtype, path.device)
    threads = torch.get_num_threads()
    tile = min(TILE_BYTES // (program.registers * values.itemsize), MAX_TILE_PATHS)
    tile = max(min(tile, -(-paths // threads)) // LANES, 1) * LANES
    work = partial(_kernel(), values, out.numpy(), *_tables(program), every, tile)
    share(work, range(0, paths, tile), threads)
    return out


@lru_cache(maxsize=32)
def _tables(program: Program) -> tuple[Array, Array, Array, Array]:
    initial = np.zeros(program.registers)
    initial[list(program.constants)] = list(program.constants.values())
    update, readout = _fused(program.update_in_place), _fused(program.readout)
    return initial, update, readout, np.array(program.outputs, np.int64)


def _fused(operations: Sequence[MultiplyAdd]) -> Array:
    """Rows of (products, target, addend, left, right, …). Loads and stores set the pace, so a run
    of operations that add to one register becomes one row."""
    rows: list[list[int]] = []
    for target, addend, left, right in operations:
        if rows and target == addend == rows[-1][1] and rows[-1][0] < MAX_PRODUCTS:
            rows[-1][0] += 1
            rows[-1] += left, right
        else:
            rows.append([1, target, addend, left, right])
    width = 3 + 2 * MAX_PRODUCTS
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int64).reshape(-1, width)


@intrinsic
def _multiply_add(_: Any, memory: Any, lane: Any, offsets: Any) -> Any:
    """target = addend + Σ left · right, on LANES neighbours from each offset plus `lane`.

    As a plain loop this stays scalar: the compiler cannot rule out that the rows overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(memory)(context, builder, arguments[0]).data
        vector = ir.VectorType(context.get_value_type(memory.dtype), LANES).as_pointer()
        target, *sources = (
            builder.bitcast(builder.gep(data, [builder.add(offset, arguments[1])]), vector)
            for offset in cgutils.unpack_tuple(builder, arguments[2])
        )
        total, *factors = (builder.load(source, align=4) for source in sources)
        for left, right in zip(factors[::2], factors[1::2], strict=True):
            product = builder.fmul(left, right, flags=["contract"])
            total = builder.fadd(total, product, flags=["contract"])
        builder.store(total, target, align=4)

    return numba.void(memory, lane, offsets), generate


@numba.njit(inline="always")
def _execute(operations: Array, memory: Array, tile: int) -> None:
    for index in range(len(operations)):
        row = operations[index]
        one = row[1] * tile, row[2] * tile, row[3] * tile, row[4] * tile
        two = (*one, row[5] * tile, row[6] * tile)
        three = (*two, row[7] * tile, row[8] * tile)
        if row[0] == 1:
            for lane in range(0, tile, LANES):
                _multiply_add(memory, lane, one)
        elif row[0] == 2:
            for lane in range(0, tile, LANES):
                _multiply_add(memory, lane, two)
        else:
            for lane in range(0, tile, LANES):
                _multiply_add(memory, lane, three)


def _stream_tile(
    path: Array,
    out: Array,
    initial: Array,
    update: Array,
    readout: Array,
    outputs: Array,
    every: int,
    tile: int,
    first: int,
) -> None:
    padded = np.zeros(len(initial) * tile + CACHE_LINE_BYTES, path.dtype)
    skip = (-np.int64(padded.ctypes.data) % CACHE_LINE_BYTES) // padded.itemsize
    memory = padded[skip : skip + len(initial) * tile]
    registers = memory.reshape(len(initial), tile)
    for register in range(len(initial)):
        registers[register] = initial[register]
    # Unsigned indices spare the wrap-around test that would keep these loops from vectorising.
    start, width = np.uint64(first), np.uint64(min(tile, path.shape[2] - first))
    for point in range(len(path)):
        if point > 0:
            for channel in range(path.shape[1]):
                for lane in range(width):
                    registers[channel, lane] = (
                        path[point, channel, start + lane] - path[point - 1, channel, start + lane]
                    )
            _execute(update, memory, tile)
        if point % every == 0:
            _execute(readout, memory, tile)
            row = point // every
            for word, register in enumerate(outputs):
                for lane in range(width):
                    out[row, word, start + lane] = registers[register, lane]


@cache
def _kernel() -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(_stream_tile)
    except RuntimeError:
        # No folder can be written, so each process compiles for itself.
        return numba.njit(nogil=True)(_stream_tile)
