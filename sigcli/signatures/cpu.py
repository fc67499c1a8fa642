"""Runs a program on the CPU: vector lanes across paths, threads across tiles of paths.

The program is data, so one compilation serves every channel count and depth.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from sigcli.signatures.program import Program

Array = NDArray[Any]

LANES = 16
CACHE_LINE_BYTES = 64
# A wide tile writes long runs of memory; a narrow one keeps its registers in the cache.
TILE_BYTES = 2**19
MAX_TILE_PATHS = 512


def run(program: Program, path: Tensor, every: int, out: Tensor | None = None) -> Tensor:
    """See `sigcli.signatures.stream.stream`. `out` is a buffer to write into."""
    points, _, paths = path.shape
    values = path.detach().numpy()
    if out is None:
        # NumPy asks for huge pages, which makes the first write several times faster than torch's.
        shape = ((points - 1) // every + 1, len(program.outputs), paths)
        out = torch.from_numpy(np.empty(shape, values.dtype))
    threads = _share_threads()
    tile = min(TILE_BYTES // (program.registers * values.itemsize), MAX_TILE_PATHS)
    tile = max(min(tile, -(-paths // threads)) // LANES, 1) * LANES
    _stream(values, out.numpy(), *_tables(program), every, tile)
    return out


def _share_threads() -> int:
    """Give numba torch's thread count. Starting numba's pool resets that count, so put it back."""
    wanted = torch.get_num_threads()
    threads: int = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


@lru_cache(maxsize=32)
def _tables(program: Program) -> tuple[Array, Array, Array, Array]:
    initial = np.zeros(program.registers)
    initial[list(program.constants)] = list(program.constants.values())
    update = np.array(program.update_in_place, np.int64).reshape(-1, 4)
    readout = np.array(program.readout, np.int64).reshape(-1, 4)
    return initial, update, readout, np.array(program.outputs, np.int64)


@intrinsic
def _multiply_add(_: Any, memory: Any, target: Any, addend: Any, left: Any, right: Any) -> Any:
    """One multiply-add on LANES neighbours at each of four offsets into `memory`.

    As a plain loop this stays scalar: the compiler cannot rule out that the rows overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(memory)(context, builder, arguments[0]).data
        vector = ir.VectorType(context.get_value_type(memory.dtype), LANES)
        places = [
            builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())
            for offset in arguments[1:]
        ]
        a, b, c = (builder.load(place, align=4) for place in places[1:])
        total = builder.fadd(a, builder.fmul(b, c, flags=["contract"]), flags=["contract"])
        builder.store(total, places[0], align=4)

    return numba.void(memory, target, addend, left, right), generate


@numba.njit(inline="always")
def _execute(operations: Array, memory: Array, tile: int) -> None:
    for row in range(len(operations)):
        target, addend = operations[row, 0] * tile, operations[row, 1] * tile
        left, right = operations[row, 2] * tile, operations[row, 3] * tile
        for lane in range(0, tile, LANES):
            _multiply_add(memory, target + lane, addend + lane, left + lane, right + lane)


@numba.njit(cache=True)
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


@numba.njit(cache=True, parallel=True)
def _stream(
    path: Array,
    out: Array,
    initial: Array,
    update: Array,
    readout: Array,
    outputs: Array,
    every: int,
    tile: int,
) -> None:
    for index in numba.prange(-(-path.shape[2] // tile)):
        first = np.int64(index) * tile
        _stream_tile(path, out, initial, update, readout, outputs, every, tile, first)
