"""The two operations that programs are made of, and what is done to lists of them.

Apart from the terms, which carry over from step to step, each register is written by one
operation. A list is in an order in which each operation could cover all times at once: a term's
`Accumulate` comes before its reads, though each read means its value before the step.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

ZERO, ONE = 0, 1
"""The registers that hold these constants."""
RUN = 4
"""The most products that the CPU kernel takes in one pass over a block of steps."""


class MultiplyAdd(NamedTuple):
    """target = addend + left · right"""

    target: int
    addend: int
    left: int
    right: int


class Accumulate(NamedTuple):
    """target ← decay · target + left · right, for a term. Only `decay` is sure to be constant,
    and neither factor is a term."""

    target: int
    decay: int
    left: int
    right: int


Operation = MultiplyAdd | Accumulate


def last_reads(operations: Sequence[Operation]) -> dict[int, int]:
    """For each register that is read, the index of the last operation that reads it."""
    return {source: index for index, (_, *sources) in enumerate(operations) for source in sources}


def needed(operations: Sequence[Operation], wanted: Iterable[int]) -> list[Operation]:
    """The operations on which the `wanted` registers depend."""
    live, kept = set(wanted), []
    for operation in reversed(operations):
        if operation.target in live:
            live.update(operation)
            kept.append(operation)
    return kept[::-1]


def in_place(operations: Sequence[Operation]) -> list[MultiplyAdd]:
    """One step as multiply-adds alone, with each term overwritten just after its last read."""
    reads = last_reads(operations)
    places: list[list[MultiplyAdd]] = [[] for _ in operations]
    for index, operation in enumerate(operations):
        if isinstance(operation, MultiplyAdd):
            places[index].insert(0, operation)
            continue
        term, decay, left, right = operation
        place = places[reads.get(term, index)]
        if decay != ONE:
            place.append(MultiplyAdd(term, ZERO, decay, term))
        place.append(MultiplyAdd(term, term, left, right))
    return [operation for place in places for operation in place]
