"""Runs a program on the CPU: chooses the kernels' mode, and shares the paths among threads."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigcli.core.memory import empty
from sigcli.core.threads import share
from sigcli.core.vectors import CACHE_LINE_BYTES, LANES
from sigcli.signatures import bytecode, kernels
from sigcli.signatures.adjoint import differentiate
from sigcli.signatures.interpreter import BLOCKED, JOINED, WIDE, Array, Code
from sigcli.signatures.program import Program

# A wide tile writes long runs of memory; a narrow one keeps its registers in the cache.
TILE_BYTES = 2**19
MIN_TILE_VECTORS, MAX_TILE_VECTORS = 4, 32
# At this size the registers that a block has in use fit in the first-level cache. An odd number
# of cache lines spreads them over its sets.
REGISTER_BYTES = 33 * CACHE_LINE_BYTES
# Rows closer than this are best written by wide tiles, as is the one row of many very short paths.
MIN_ROW_STEPS, MIN_PATH_STEPS = 64, 4
# A step costs this much more in JOINED mode, and a row as much as this many further steps.
JOINED_COST, JOINED_ROW_STEPS = 1.4, 150
# What a backward pass may save on a thread, however small its input.
SAVED_BYTES = 2**22
# About 0.1 ms of work, which is what it can take to wake a thread.
PART_OPERATIONS = 2**22
PARTS_PER_THREAD = 4


class _Part(NamedTuple):
    """The paths that a thread takes at a time."""

    mode: int
    tile: int
    start: int
    stop: int


class _Plan(NamedTuple):
    span: int
    blocked: bool
    parts: list[_Part]
    threads: int


def run(program: Program, path: Tensor, initial: Tensor | None, every: int, lead: int) -> Tensor:
    """See `sigcli.signatures.backends.run`."""
    values = path.numpy(force=True)
    points, _, paths = values.shape
    shape = (lead + (points - 1) // every, len(program.outputs), paths)
    # Rows shorter than a vector gain nothing from being aligned, and a small call saves time.
    if paths < LANES:
        out = np.empty(shape, values.dtype)
    else:
        out = empty(shape, path.dtype, path.device).numpy()
    if lead:
        out[0] = 0
    plan = _plan(program, values.shape, values.itemsize, every, torch.get_num_threads(), 0)
    code = bytecode.forward(program, plan.span, plan.blocked)
    _launch(kernels.forward, code, plan, values, _array(initial, values), out[lead:], every)
    return torch.from_numpy(out)


def gradients(
    program: Program, path: Tensor, initial: Tensor | None, every: int, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    """The derivatives in `path` and `initial`, from those in the rows after the first point."""
    values = path.numpy(force=True)
    adjoint, starts = differentiate(program), _array(initial, values)
    threads = torch.get_num_threads()
    plan = _plan(program, values.shape, values.itemsize, every, threads, len(adjoint.kept))
    code, reverse = bytecode.backward(adjoint, plan.span, plan.blocked)
    in_path, in_starts = np.zeros_like(values), np.empty_like(starts)
    kept = starts if initial is None else starts[adjoint.kept]
    arguments = kept, seeds.numpy(force=True), reverse, in_path, in_starts, every
    _launch(kernels.backward, code, plan, values, *arguments)
    return torch.from_numpy(in_path), torch.from_numpy(in_starts)


def _array(initial: Tensor | None, like: Array) -> Array:
    return np.empty((0, 0), like.dtype) if initial is None else initial.numpy(force=True)


def _launch(kernel: Any, code: Code, plan: _Plan, path: Array, *arguments: object) -> None:
    compiled = kernels.compiled(kernel, path.dtype)

    def work(part: _Part) -> None:
        compiled(code, np.empty(code.size + CACHE_LINE_BYTES, path.dtype), path, *arguments, *part)

    share(work, plan.parts, plan.threads)


@lru_cache(maxsize=256)
def _plan(
    program: Program,
    shape: tuple[int, ...],
    itemsize: int,
    every: int,
    threads: int,
    kept: int,
) -> _Plan:
    """`kept` is the number of terms that a backward pass saves at each block."""
    points, channels, paths = shape
    vector_bytes = LANES * itemsize
    least = max(PART_OPERATIONS // max(points * len(program.update), 1), 1)
    threads = max(min(threads, -(-paths // least)), 1)

    def parts(mode: int, tile: int, start: int, stop: int) -> list[_Part]:
        size = stop - start
        if threads > 1:
            size = max(min(least, -(-size // threads)), size // (threads * PARTS_PER_THREAD))
        size = max(-(-size // tile), 1) * tile
        return [_Part(mode, tile, at, min(at + size, stop)) for at in range(start, stop, size)]

    vectors = -(-paths // (threads * LANES))
    if vectors > 1 and every < (MIN_PATH_STEPS if every == points - 1 else MIN_ROW_STEPS):
        held = len(program.terms) + (len(program.outputs) if program.readout else 0)
        span = min(TILE_BYTES // max(held * vector_bytes, 1), MAX_TILE_VECTORS)
        span = max(span, min(vectors, MIN_TILE_VECTORS))
        return _Plan(span, False, parts(WIDE, min(span, vectors) * LANES, 0, paths), threads)
    span = -(-REGISTER_BYTES // vector_bytes)
    # The paths that do not fill a tile on every thread may be quicker one at a time.
    rest = paths % (LANES * threads)
    few = -(-rest // threads) * JOINED_COST * (every + JOINED_ROW_STEPS) < LANES * every
    # A JOINED backward pass saves the terms of one path only, and less often.
    saved = points // span * kept * vector_bytes
    given = paths * (points * channels + (points - 1) // every * len(program.outputs)) * itemsize
    tiled = 0 if saved > max(2 * given / threads, SAVED_BYTES) else paths - rest * few
    both = parts(BLOCKED, LANES, 0, tiled) + parts(JOINED, 1, tiled, paths)
    return _Plan(span, True, both, threads)
