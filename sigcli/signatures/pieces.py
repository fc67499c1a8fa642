"""Runs a few long paths as many short ones, joined by Chen's identity.

Over a piece, a term gains an amount that depends only on the piece and on the shorter words at its
start. So one pass for each length of word, with a running sum over the pieces, gives every term at
the start of every piece.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor

from sigcli.signatures import backends
from sigcli.signatures.differentiable import fading_sum, or_zeros
from sigcli.signatures.program import Program, restrict

# With fewer steps or more paths than these, the further passes cost more than they save.
MIN_STEPS = 4096
MAX_CPU_PATHS, MAX_GPU_PATHS = 2, 256
# Past this, putting the pieces' rows in order takes a CPU longer than computing them in order.
MAX_CPU_TERMS = 512


def run(program: Program, path: Tensor, initial: Tensor | None, stream: bool) -> Tensor:
    """(points, channels, paths) to (rows, outputs, paths): a row for each step, or for the last.

    All words must have the same half-life.
    """
    points, _, paths = path.shape
    steps = points - 1
    few = 0 < paths <= (MAX_GPU_PATHS if path.is_cuda else MAX_CPU_PATHS)
    # For the last row alone, the CPU kernel cuts a path by itself.
    pays = path.is_cuda or (stream and len(program.outputs) <= MAX_CPU_TERMS)
    if steps < MIN_STEPS or not few or not pays:
        return backends.run(program, path, initial, 1 if stream else steps, 0)
    length = math.isqrt(steps)
    count = -(-steps // length)
    padded = torch.cat([path, path[-1:].expand(count * length - steps, -1, -1)])
    pieces = padded.unfold(0, length + 1, length).permute(3, 1, 0, 2).flatten(2)
    starts = _starts(program, pieces, or_zeros(initial, program, path))
    if not stream:
        tail = path[(count - 1) * length :]
        return backends.run(program, tail, starts[:, -paths:], len(tail) - 1, 0)
    rows = backends.run(program, pieces, starts, 1, 0)
    return torch.unflatten(rows, 2, (count, paths)).permute(2, 0, 1, 3).flatten(0, 1)[:steps]


def _starts(program: Program, pieces: Tensor, initial: Tensor) -> Tensor:
    """(terms, pieces · paths)"""
    length, paths = len(pieces) - 1, initial.shape[1]
    starts = pieces.new_zeros(len(initial), pieces.shape[2])
    for level, reads, writes, decay in _levels(program):
        gains = backends.run(level, pieces, starts[reads], length, 0)[0, :, :-paths]
        gains = torch.cat([initial[writes], gains], dim=1).unflatten(1, (-1, paths))
        sums = fading_sum(gains.transpose(0, 1), decay**length)
        rows = torch.tensor(writes, device=pieces.device)
        starts = starts.index_copy(0, rows, sums.transpose(0, 1).flatten(1))
    return starts


@lru_cache(maxsize=32)
def _levels(program: Program) -> list[tuple[Program, list[int], list[int], float]]:
    """For each length: its program, the places of that program's terms and outputs, its decay."""
    place = {term: index for index, term in enumerate(program.terms)}
    levels = []
    for length in sorted({len(word) for word in program.terms.values()}):
        level = restrict(program, [t for t, word in program.terms.items() if len(word) == length])
        reads, writes = ([place[t] for t in terms] for terms in (level.terms, level.outputs))
        levels.append((level, reads, writes, program.constants[level.update[-1][1]]))
    return levels
