"""Runs a program in torch: on any device, and under every kind of differentiation.

A term's increments depend only on shorter words, so each operation can cover all times at once
and each term is a running sum. There is no loop over the steps, but every register is held at
every time, however few rows are written.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from sigcli.signatures.operations import Accumulate
from sigcli.signatures.program import Program


def run(program: Program, path: Tensor, initial: Tensor | None, every: int, lead: int) -> Tensor:
    """See `sigcli.signatures.backends.run`."""
    if not program.outputs:
        return path.new_empty(lead + (len(path) - 1) // every, 0, path.shape[2])
    constants = {index: path.new_full((), value) for index, value in program.constants.items()}
    moves = path.diff(dim=0).unbind(1)
    during_step = constants | dict(zip(program.increments, moves, strict=True))
    when_written = dict(constants)
    starts = dict(zip(program.terms, or_zeros(initial, program, path).unbind(), strict=True))
    first_row = 0 if lead else every
    for operation in program.update:
        target, other, left, right = operation
        if isinstance(operation, Accumulate):
            gains = torch.cat([starts[target][None], during_step[left] * during_step[right]])
            term = fading_sum(gains, program.constants[other])
            during_step[target], when_written[target] = term[:-1], term[first_row::every]
        else:
            during_step[target] = during_step[other].addcmul(during_step[left], during_step[right])
    for target, addend, left, right in program.readout:
        when_written[target] = when_written[addend].addcmul(when_written[left], when_written[right])
    return torch.stack([when_written[register] for register in program.outputs], dim=1)


def run_in_parts(
    program: Program, path: Tensor, initial: Tensor | None, every: int, lead: int, budget: float
) -> Tensor:
    """`run`, holding about `budget` bytes beside its result."""
    parts = _parts(program, budget, path, or_zeros(initial, program, path))
    return torch.cat([run(program, part, starts, every, lead) for part, starts in parts], dim=-1)


def gradients(
    program: Program, path: Tensor, initial: Tensor | None, every: int, seeds: Tensor, budget: float
) -> tuple[Tensor, Tensor]:
    """See `sigcli.signatures.cpu.gradients`. These can be differentiated again."""
    rows = partial(run, program, every=every, lead=0)
    # Each register may have a derivative beside it.
    parts = _parts(program, budget / 2, path, or_zeros(initial, program, path), seeds)
    found = [torch.func.vjp(rows, *inputs)[1](part_seeds) for *inputs, part_seeds in parts]
    in_path, in_initial = (torch.cat(each, dim=-1) for each in zip(*found, strict=True))
    return in_path, in_initial


def or_zeros(initial: Tensor | None, program: Program, path: Tensor) -> Tensor:
    if initial is None:
        return path.new_zeros(()).expand(len(program.terms), path.shape[2])
    return initial


def _parts(
    program: Program, budget: float, path: Tensor, *others: Tensor
) -> Iterator[tuple[Tensor, ...]]:
    size = max(int(budget // (program.registers * len(path) * path.itemsize)), 1)
    return zip(*(tensor.split(size, dim=-1) for tensor in (path, *others)), strict=True)


def fading_sum(gains: Tensor, decay: float) -> Tensor:
    """Σ_{s ≤ t} decay^(t − s) gains[s]. The reach doubles in each pass, and no weight exceeds 1."""
    if decay == 1:
        return gains.cumsum(0)
    for reach in (2**n for n in range((len(gains) - 1).bit_length())):
        gains = torch.cat([gains[:reach], gains[reach:].add(gains[:-reach], alpha=decay**reach)])
    return gains
