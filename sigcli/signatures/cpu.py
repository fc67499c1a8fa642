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
# Rows closer than this are best written by wide tiles, as is the one row of a very short path.
MIN_ROW_STEPS, MIN_PATH_STEPS = 64, 8
# A step costs this much more in JOINED mode, and a row as much as this many further steps.
JOINED_COST, JOINED_ROW_STEPS = 1.6, 100
# About 0.1 ms of work, which is what it can take to wake a thread.
PART_OPERATIONS = 2**22
PARTS_PER_THREAD = 4


class _Plan(NamedTuple):
    mode: int
    span: int
    tile: int
    part: int
    """The number of paths that a thread takes at a time."""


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
    code = bytecode.forward(program, plan.span, plan.mode != WIDE)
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
    code, reverse = bytecode.backward(adjoint, plan.span, plan.mode != WIDE)
    in_path, in_starts = np.zeros_like(values), np.empty_like(starts)
    kept = starts if initial is None else starts[adjoint.kept]
    arguments = kept, seeds.numpy(force=True), reverse, in_path, in_starts, every
    _launch(kernels.backward, code, plan, values, *arguments)
    return torch.from_numpy(in_path), torch.from_numpy(in_starts)


def _array(initial: Tensor | None, like: Array) -> Array:
    return np.empty((0, 0), like.dtype) if initial is None else initial.numpy(force=True)


def _launch(kernel: Any, code: Code, plan: _Plan, path: Array, *arguments: object) -> None:
    compiled, paths = kernels.compiled(kernel, path.dtype), path.shape[2]
    if plan.mode == JOINED and path.strides[:2] != (path.shape[1] * path.itemsize, path.itemsize):
        path = path.transpose(2, 0, 1).copy().transpose(1, 2, 0)

    def work(start: int) -> None:
        scratch = np.empty(code.size + CACHE_LINE_BYTES, path.dtype)
        stop = min(start + plan.part, paths)
        compiled(code, scratch, path, *arguments, plan.mode, plan.tile, start, stop)

    share(work, range(0, paths, plan.part), torch.get_num_threads())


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
    if every < (MIN_PATH_STEPS if every == points - 1 else MIN_ROW_STEPS):
        held = len(program.terms) + (len(program.outputs) if program.readout else 0)
        vectors = max(-(-paths // (threads * LANES)), 1)
        span = min(TILE_BYTES // max(held * vector_bytes, 1), MAX_TILE_VECTORS)
        span = max(span, min(vectors, MIN_TILE_VECTORS))
        mode, tile = WIDE, min(span, vectors) * LANES
    else:
        span = -(-REGISTER_BYTES // vector_bytes)
        few = paths * JOINED_COST * (every + JOINED_ROW_STEPS) < LANES * every
        # A JOINED backward pass saves the terms of one path only, and less often.
        saved = points // span * kept * LANES * threads
        large = saved > 2 * paths * (points * channels + len(program.outputs))
        mode, tile = (JOINED, 1) if few or large else (BLOCKED, LANES)
    least = PART_OPERATIONS // max(points * len(program.update), 1)
    part = paths if threads == 1 else max(least, paths // (threads * PARTS_PER_THREAD))
    return _Plan(mode, span, tile, max(-(-part // tile), 1) * tile)
