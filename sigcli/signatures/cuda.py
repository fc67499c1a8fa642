"""Runs a program as fused Triton kernels: a thread a path, every term in a GPU register."""

import math
import warnings
from subprocess import CalledProcessError
from typing import Any

import torch
import triton
from torch import Tensor

from sigcli.signatures import cuda_source
from sigcli.signatures.adjoint import differentiate
from sigcli.signatures.differentiable import or_zeros
from sigcli.signatures.program import Program

BLOCK_PATHS = 64
# Longer programs spill out of the GPU's registers and are slow to compile.
MAX_OPERATIONS = 750
# A backward pass may hold this much however small its input, as each segment costs two launches.
SEGMENT_BYTES = 2**24


def run(
    program: Program, path: Tensor, initial: Tensor | None, every: int, lead: int
) -> Tensor | None:
    """See `sigcli.signatures.backends.run`."""
    if not _fits(program):
        return None
    out = path.new_empty(lead + (len(path) - 1) // every, len(program.outputs), path.shape[2])
    out[:lead] = 0
    return out if _fill(out[lead:], program, path, initial, every) else None


def gradients(
    program: Program, path: Tensor, initial: Tensor | None, every: int, seeds: Tensor
) -> tuple[Tensor, Tensor] | None:
    """See `sigcli.signatures.cpu.gradients`.

    All paths run at once, so saving the terms at every step would take many times the input. They
    are saved once a segment of √steps, and each segment is replayed when the pass comes to it.
    """
    if not _fits(program):
        return None
    points, channels, paths = path.shape
    adjoint, steps = differentiate(program), len(seeds) * every
    replay, kept = adjoint.replay, len(adjoint.replay.terms)
    affordable = SEGMENT_BYTES // max(kept * paths * path.itemsize, 1)
    length = max(min(max(math.isqrt(steps), affordable), steps), 1)
    starts = path.new_empty(max(-(-steps // length), 1), kept, paths)
    starts[0] = or_zeros(initial, program, path)[adjoint.kept]
    terms = path.new_empty(length + 1, kept, paths)
    sensitivities = path.new_zeros(len(program.terms), paths)
    in_moves = path.new_zeros(points + 1, channels, paths)
    if not _fill(starts[1:], replay, path, starts[0], length):
        return None
    for begin in reversed(range(0, steps, length)):
        count = min(length, steps - begin)
        terms[0] = starts[begin // length]
        end = begin + count
        if not _fill(terms[1 : count + 1], replay, path[begin:], terms[0], 1):
            return None
        arrays = terms[count], seeds, *seeds.stride(), sensitivities, in_moves[end]
        if not _launch(cuda_source.backward(adjoint), path[end:], *arrays, end, count, every):
            return None
    return in_moves[:-1] - in_moves[1:], sensitivities


def _fits(program: Program) -> bool:
    return len(program.update) + len(program.readout) <= MAX_OPERATIONS


def _fill(out: Tensor, program: Program, path: Tensor, initial: Tensor | None, every: int) -> bool:
    kernel = cuda_source.forward(program, initial is not None)
    starts = out if initial is None else initial.contiguous()
    return not out.numel() or _launch(kernel, path, starts, out, len(out), every)


def _launch(kernel: Any, path: Tensor, *arguments: object) -> bool:
    """False where Triton cannot work: it needs a C compiler, and a folder for its cache."""
    paths = path.shape[2]
    try:
        # Triton starts a kernel on the current device, wherever its tensors are.
        with torch.cuda.device_of(path):
            kernel[(triton.cdiv(paths, BLOCK_PATHS),)](
                *(path, *path.stride(), paths, *arguments, BLOCK_PATHS),
                num_warps=BLOCK_PATHS // 32,
                enable_fp_fusion=True,
            )
    except (RuntimeError, OSError, CalledProcessError) as error:
        # The compiler's command names a new file each time, which would repeat the warning.
        cause = "its C compiler failed" if isinstance(error, CalledProcessError) else error
        warnings.warn(f"signatures run in torch, as Triton cannot start: {cause}", stacklevel=1)
        return False
    return True
