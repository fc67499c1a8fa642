"""Chooses the kernel for a stream of signatures."""

import warnings
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from sigcli.core.hardware import Hardware
from sigcli.signatures import differentiable
from sigcli.signatures.program import compile_program
from sigcli.signatures.words import Word

# Longer programs spill out of the GPU's registers and take minutes to compile.
MAX_FUSED_OPERATIONS = 500


def stream(
    path: Tensor,
    words: tuple[Word, ...],
    logarithm: bool = False,
    every: int = 1,
    *,
    memory_gb: float | None = None,
) -> Tensor:
    """The coefficients of `words` in the signature from point 0 to points 0, every, 2·every, ….

    Takes (points, channels, paths), with any strides, and gives (rows, words, paths). With
    `logarithm`, the coefficients are those of the signature's tensor logarithm. `memory_gb` is
    the job's `hardware.memory_gb`.
    """
    program = compile_program(path.shape[1], words, logarithm)
    tracked = path.requires_grad and torch.is_grad_enabled()
    transformed = torch._C._are_functorch_transforms_active()
    if tracked or transformed or unpack_dual(path).tangent is not None:
        return differentiable.run(program, path, every)
    # numba and Triton are slow to import, and a job needs only one of them.
    if path.is_cpu:
        from sigcli.signatures import cpu

        return cpu.run(program, path, every)
    operations = len(program.update) + len(program.readout)
    if path.is_cuda and operations <= MAX_FUSED_OPERATIONS and find_spec("triton"):
        from sigcli.signatures import cuda

        try:
            return cuda.run(program, path, every)
        except cuda.LaunchError as error:
            warnings.warn(f"signatures run in torch, more slowly: {error}", stacklevel=2)
    spare_bytes = Hardware(device="cuda", memory_gb=memory_gb).budget_bytes() / 4
    return differentiable.run_in_parts(program, path, every, spare_bytes)
