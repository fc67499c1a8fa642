"""Runs a program in torch, on any device and with gradients.

A term's increments depend only on shorter words, so each operation can cover all times at once
and each term is a cumulative sum. There is no loop over the steps.
"""

import torch
from torch import Tensor

from sigcli.signatures.program import Program


def run_in_parts(program: Program, path: Tensor, every: int, budget_bytes: float) -> Tensor:
    """`run` holds every register at every time, however few rows it writes."""
    path_bytes = program.registers * len(path) * path.itemsize
    parts = path.split(max(int(budget_bytes // path_bytes), 1), dim=2)
    return torch.cat([run(program, part, every) for part in parts], dim=2)


def run(program: Program, path: Tensor, every: int) -> Tensor:
    """See `sigcli.signatures.stream.stream`."""
    constants = {index: path.new_full((), value) for index, value in program.constants.items()}
    during_step = constants | dict(enumerate(path.diff(dim=0).unbind(1)))
    when_written = dict(constants)
    for target, addend, left, right in program.update:
        if target in program.terms:
            increments = during_step[left] * during_step[right]
            term = torch.nn.functional.pad(increments.cumsum(0), (0, 0, 1, 0))
            during_step[target], when_written[target] = term[:-1], term[::every]
        else:
            during_step[target] = during_step[addend].addcmul(during_step[left], during_step[right])
    for target, addend, left, right in program.readout:
        when_written[target] = when_written[addend].addcmul(when_written[left], when_written[right])
    return torch.stack([when_written[register] for register in program.outputs], dim=1)
