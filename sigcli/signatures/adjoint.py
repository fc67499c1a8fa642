"""A program's backward pass, derived from it by reverse-mode differentiation.

It is made of the same operations, so the same kernels run it. A term's sensitivity is itself a
term, which accumulates backward in time. The pass recomputes the forward values that it needs
from saved terms. Undoing each step instead would blow up rounding errors as fast as memory fades.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from sigcli.signatures.operations import ONE, RUN, ZERO, Accumulate, MultiplyAdd, Operation
from sigcli.signatures.program import Program, restrict


@dataclass(frozen=True, eq=False)
class Adjoint:
    replay: Program
    """The part of the program that gives the terms which the backward pass reads."""
    kept: list[int]
    """The places of those terms among the program's."""
    sensitivities: tuple[int, ...]
    """The derivative in each of the program's terms. They start at 0, at the last point."""
    seeds: tuple[int, ...]
    """The registers that receive the derivative in each output."""
    readout: tuple[Operation, ...]
    """Adds a written row's share to the sensitivities, given the terms at that row."""
    update: tuple[Operation, ...]
    """Takes the sensitivities one step back, given the terms before that step."""
    gradients: tuple[int, ...]
    """The registers in which `update` leaves the derivative in each increment."""


@lru_cache(maxsize=32)
def differentiate(program: Program) -> Adjoint:
    fresh = count(program.registers)
    sensitivities = {term: next(fresh) for term in program.terms}
    seeds = tuple(next(fresh) for _ in program.outputs)

    readout = _Sweep(program, program.readout, fresh)
    for output, seed in zip(program.outputs, seeds, strict=True):
        readout.add(output, seed)
    readout.reverse(sensitivities)
    for term, sensitivity in sensitivities.items():
        if (derivative := readout.derivative(term)) != ZERO:
            readout.emit(MultiplyAdd(sensitivity, sensitivity, derivative, ONE))

    update = _Sweep(program, program.update, fresh)
    update.reverse(sensitivities)
    gradients = tuple(map(update.derivative, program.increments))

    # Recomputing a term reads all that it depends on, so the replay holds just these terms.
    read = {source for _, *sources in readout.emitted + update.emitted for source in sources}
    return Adjoint(
        replay=restrict(program, [term for term in program.terms if term in read]),
        kept=[place for place, term in enumerate(program.terms) if term in read],
        sensitivities=tuple(sensitivities.values()),
        seeds=seeds,
        readout=tuple(readout.emitted),
        update=tuple(update.emitted),
        gradients=gradients,
    )


class _Sweep:
    """The chain rule over one list of operations."""

    def __init__(self, program: Program, forward: Sequence[Operation], fresh: "count[int]") -> None:
        self.constants, self.forward, self.fresh = program.constants, forward, fresh
        self.pending = {operation.target: operation for operation in forward}
        self.derivatives: dict[int, int] = {}
        self.shares: dict[tuple[int, bool], list[tuple[int, int]]] = {}
        """Products that wait to be added to a derivative as one run. Those whose first factor is
        the same at every step are kept apart, since a kernel need load it only once."""
        self.emitted: list[Operation] = []

    def reverse(self, sensitivities: dict[int, int]) -> None:
        for operation in reversed(self.forward):
            target, other, left, right = operation
            derivative, is_steady = self.derivative(target), False
            if isinstance(operation, Accumulate):
                is_steady = derivative == ZERO and other == ONE
                if not is_steady:
                    self.emit(Accumulate(sensitivities[target], other, derivative, ONE))
                derivative = sensitivities[target]
            else:
                self.add(other, derivative)
            self.add_product(left, derivative, right, is_steady)
            self.add_product(right, derivative, left, is_steady)

    def derivative(self, register: int) -> int:
        """The register that holds it, once all its shares are known."""
        for is_steady in (True, False):
            self._add_run(register, is_steady)
        return self.derivatives.get(register, ZERO)

    def add(self, register: int, derivative: int) -> None:
        """Add to the derivative in `register`. A first share needs no operation."""
        if register in self.derivatives:
            self.add_product(register, derivative, ONE)
        else:
            self.derivatives[register] = derivative

    def add_product(self, register: int, left: int, right: int, is_steady: bool = False) -> None:
        if register not in self.constants:
            run = self.shares.setdefault((register, is_steady), [])
            run.append((left, right))
            # Where both factors vary, those of a full run would outgrow the cache.
            if len(run) == (RUN if is_steady else RUN // 2):
                self._add_run(register, is_steady)

    def _add_run(self, register: int, is_steady: bool) -> None:
        run = self.shares.pop((register, is_steady), [])
        self._recompute(right for _, right in run)
        for left, right in run:
            total = next(self.fresh)
            self.emit(MultiplyAdd(total, self.derivatives.get(register, ZERO), left, right))
            self.derivatives[register] = total

    def emit(self, operation: Operation) -> None:
        self._recompute(operation[1:])
        self.emitted.append(operation)

    def _recompute(self, sources: Iterable[int]) -> None:
        """A forward value is made just before its first use, so that few are held at once."""
        for source in sources:
            if source in self.pending:
                self.emit(self.pending.pop(source))
