"""Chooses what runs a program, and joins the kernels to autograd."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from sigcli.core.hardware import Hardware
from sigcli.signatures import differentiable
from sigcli.signatures.program import Program


def run(
    program: Program,
    path: Tensor,
    initial: Tensor | None,
    every: int,
    lead: int,
    memory_gb: float | None = None,
) -> Tensor:
    """(points, channels, paths), with any strides, to (rows, outputs, paths).

    The rows are at points every, 2·every, …, after one at point 0 if `lead` is 1. The terms start
    at zero, or, with no such row, at the (terms, paths) values of `initial`.
    """
    if _beyond_kernels(path, initial):
        return differentiable.run(program, path, initial, every, lead)
    tracked = path.requires_grad or (initial is not None and initial.requires_grad)
    forward = _Fused.apply if tracked and torch.is_grad_enabled() else _forward
    out: Tensor = forward(program, path, initial, every, lead, memory_gb)
    return out


def _beyond_kernels(*tensors: Tensor | None) -> bool:
    """Whether the tensors carry more than values: tangents, or the batches of a `vmap`."""
    if torch._C._are_functorch_transforms_active():
        return True
    for tensor in tensors:
        if tensor is not None and (
            torch._C._functorch.is_legacy_batchedtensor(tensor)
            or unpack_dual(tensor).tangent is not None
        ):
            return True
    return False


@cache
def _kernels(device: torch.device) -> ModuleType | None:
    """numba and Triton are slow to import, and a job needs only one of them.

    Their `run` and `gradients` give None for work that they cannot do.
    """
    if device.type == "cpu" or (device.type == "cuda" and find_spec("triton")):
        return import_module(f"sigcli.signatures.{device.type}")
    return None


def _forward(
    program: Program,
    path: Tensor,
    initial: Tensor | None,
    every: int,
    lead: int,
    memory_gb: float | None,
) -> Tensor:
    kernels = _kernels(path.device)
    out: Tensor | None = kernels.run(program, path, initial, every, lead) if kernels else None
    if out is not None:
        return out
    budget = _spare_bytes(path, memory_gb)
    return differentiable.run_in_parts(program, path, initial, every, lead, budget)


def _spare_bytes(path: Tensor, memory_gb: float | None) -> float:
    """What the torch version may hold. The rest of the budget is the caller's."""
    hardware = Hardware(device="cuda" if path.is_cuda else "cpu", memory_gb=memory_gb)
    return hardware.budget_bytes() / 4


class _Fused(torch.autograd.Function):
    """Keeps only its input for the backward pass."""

    @staticmethod
    def forward(ctx: Any, program: Program, path: Tensor, initial: Any, *options: Any) -> Tensor:
        ctx.save_for_backward(path, initial)
        ctx.program, ctx.options = program, options
        return _forward(program, path, initial, *options)

    @staticmethod
    def backward(ctx: Any, seeds: Tensor) -> tuple[Tensor | None, ...]:
        path, initial = ctx.saved_tensors
        every, lead, memory_gb = ctx.options
        arguments = ctx.program, path, initial, every, seeds[1:] if lead else seeds
        kernels, found = _kernels(path.device), None
        # With gradients on, this pass is itself being differentiated.
        if kernels and not (torch.is_grad_enabled() or _beyond_kernels(seeds)):
            found = kernels.gradients(*arguments)
        if found is None:
            found = differentiable.gradients(*arguments, _spare_bytes(path, memory_gb))
        return None, found[0], None if initial is None else found[1], None, None, None
