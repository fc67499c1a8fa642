"""Turns a program into the tables that the CPU kernels interpret.

A register becomes `span` vectors at an offset in one block of memory. They hold either many paths
at one step, or, in `blocked` code, the successive steps of a block, in which case a term also has
one vector that carries its value from block to block.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.vectors import LANES
from sigcli.signatures.adjoint import Adjoint
from sigcli.signatures.interpreter import (
    BRANCH,
    NODES,
    PRODUCTS,
    ROW,
    SCAN,
    SECOND_TWIN,
    SUMS,
    TWINS,
    WEIGHTED,
    Code,
    Reverse,
)
from sigcli.signatures.operations import (
    ONE,
    RUN,
    ZERO,
    MultiplyAdd,
    Operation,
    in_place,
    last_reads,
)
from sigcli.signatures.program import Program


@lru_cache(maxsize=32)
def forward(program: Program, span: int, blocked: bool) -> Code:
    return _Assembler(program, span, blocked).code()


@lru_cache(maxsize=32)
def backward(adjoint: Adjoint, span: int, blocked: bool) -> tuple[Code, Reverse]:
    assembler = _Assembler(adjoint.replay, span, blocked, adjoint.sensitivities + adjoint.seeds)
    reverse = Reverse(
        assembler.offsets(adjoint.sensitivities),
        assembler.offsets(adjoint.seeds),
        assembler.section(adjoint.readout, (), steps=False)[0],
        *assembler.section(adjoint.update, adjoint.gradients, steps=True),
    )
    return assembler.code(), reverse


class _Assembler:
    def __init__(
        self, program: Program, span: int, blocked: bool, others: Sequence[int] = ()
    ) -> None:
        self.program, self.blocked = program, blocked
        self.pitch = span * LANES
        self.term_pitch = LANES if blocked else self.pitch
        self.size = 0
        inputs = [*program.constants, *program.increments]
        self.places = {register: self._reserve(self.pitch) for register in inputs}
        self.square = self._reserve(LANES * LANES)
        self.padding, self.discard = self._reserve(self.pitch), self._reserve(self.pitch)
        self.places |= {r: self._reserve(self.term_pitch) for r in (*program.terms, *others)}
        self.temporaries = self.size

    def code(self) -> Code:
        program = self.program
        update, _ = self.section(program.update, (), steps=True)
        readout, outputs = self.section(program.readout, program.outputs, steps=False)
        return Code(
            size=self.size,
            pitch=self.pitch,
            increments=self.places[program.increments[0]],
            padding=self.padding,
            square=self.square,
            constants=np.array(list(program.constants.values())),
            terms=self.offsets(program.terms),
            update=update,
            readout=readout,
            outputs=outputs,
        )

    def offsets(self, registers: Iterable[int]) -> NDArray[Any]:
        return np.array([self.places[register] for register in registers], np.int32)

    def section(
        self, operations: Sequence[Operation], results: Sequence[int], steps: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The rows for an update (`steps`) or a readout, and the offsets of its results.

        A temporary's place is reused after its last read, which keeps the places in the cache.
        """
        if steps and not self.blocked:
            operations = in_place(operations)
        pitch = self.pitch if steps else self.term_pitch
        reads = last_reads(operations) | dict.fromkeys(results, len(operations))
        held: dict[int, int] = {}
        free: list[int] = []
        rows: list[list[int]] = []
        end = self.temporaries

        def hold(register: int) -> int:
            nonlocal end
            if not free:
                free.append(end)
                end += pitch
            held[register] = free.pop()
            return held[register]

        for index, operation in enumerate(operations):
            target, *sources = operation
            is_steady = steps and self.blocked and self._is_term(sources[1])
            kinds = WEIGHTED if is_steady and sources[1] not in held else PRODUCTS
            offsets = [held.get(source) or self.places[source] for source in sources]
            for source in reversed(sources):
                if reads[source] == index and source in held:
                    free.append(held.pop(source))
            if isinstance(operation, MultiplyAdd):
                _add_product(rows, kinds, self.places.get(target) or hold(target), *offsets)
            elif target in reads or operation.decay != ONE:
                history = hold(target) if target in reads else self.discard
                backward = target not in self.program.terms
                rows.append([SCAN, self.places[target], *offsets, history, backward])
            else:
                _add_sum(rows, self.places[target], *offsets[1:])
        self.size = max(self.size, end)
        places = [held.get(register) or self.places[register] for register in results]
        return self._table(rows), np.array(places, np.int32)

    def _table(self, rows: list[list[int]]) -> NDArray[Any]:
        """Merges a scan with the rows that use its history, and pads the rows."""
        zero, merged = self.places[ZERO], [[SUMS]]
        for row in rows:
            last = merged[-1]
            if row[0] == SUMS:
                # An unused pair adds ZERO to the discarded register.
                row += [self.discard, zero] * (RUN + 1 - len(row) // 2)
            is_plain = last[0] >= SCAN and last[2] == self.places[ONE] and not last[6]
            # A product that takes the history's place is the last to read it.
            is_open = is_plain and last[0] < NODES[-1] and last[5] not in last[7:8]
            if is_open and row[0] == PRODUCTS[0] and row[2] == last[5]:
                merged[-1] = [last[0] + 1, *last[1:], row[1], *row[3:]]
            elif (
                row[0] == SUMS
                and last[0] == NODES[0]
                and last[5] == last[7] == row[1] not in last[8:]
            ):
                merged[-1] = [BRANCH, *last[1:], *row[2:]]
            else:
                merged.append(row)
        for first, second in pairwise(merged):
            alike = (first[n] == second[n] for n in (0, 3, 8, *range(11, ROW, 2)))
            if first[0] == BRANCH and all(alike) and first[3] != first[7]:
                first[0], second[0] = TWINS[first[15] != zero], SECOND_TWIN
        padded = [row + [zero] * (ROW - len(row)) for row in merged[1:]]
        return np.array(padded, np.int32).reshape(-1, ROW)

    def _is_term(self, register: int) -> bool:
        return self.places.get(register, 0) > self.discard

    def _reserve(self, size: int) -> int:
        self.size += size
        return self.size - size


def _add_product(
    rows: list[list[int]], kinds: Sequence[int], target: int, addend: int, left: int, right: int
) -> None:
    """Loads and stores set the pace, so a run of products for one register shares a row."""
    kind, previous = rows[-1][:2] if rows else (SCAN, None)
    if kind in kinds[:-1] and previous == target == addend and target not in (left, right):
        rows[-1][0] += 1
        rows[-1] += left, right
    else:
        rows.append([kinds[0], target, addend, left, right])


def _add_sum(rows: list[list[int]], term: int, left: int, right: int) -> None:
    """The longest words are most of the work, and those with one prefix share a row."""
    if rows and rows[-1][:2] == [SUMS, left] and len(rows[-1]) < 2 + 2 * RUN:
        rows[-1] += term, right
    else:
        rows.append([SUMS, left, term, right])
