"""Executes a program's tables on vector registers. As the program is data, one compilation serves
every channel count and depth.

The registers are filled in one of three modes:

- WIDE: one step at a time, on many paths. Each row of the result is written in long runs.
- BLOCKED: a path to a lane, and each operation covers a block of steps. A term is then loaded and
  stored once a block, and the work stays in the cache however many terms there are.
- JOINED: one path, with a block cut into a piece for each lane. Chen's identity joins the pieces
  term by term: once the shorter words are right in every piece, a term's gains just add up.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from sigcli.core.vectors import (
    LANES,
    Pointer,
    Vector,
    advance,
    fma,
    helper,
    load,
    pointer,
    shuffle,
    store,
)

Array = NDArray[Any]

WIDE, BLOCKED, JOINED = range(3)

# A row of a table is its kind and then offsets:
#   PRODUCTS  target, addend, and one to four pairs of factors
#   WEIGHTED  the same, where the first of each pair is a term that the block leaves alone
#   SUMS      left, and four pairs of a term and its right factor, with no decay or history
#   SCAN      term, decay, left, right, the term's history, and whether time runs backward
#   NODES     a forward SCAN with no decay, then the target and factors of one or two products that
#             add to its history
#   BRANCH    a NODE of one product, then the pairs of the SUMS whose left factor that is
# Loads set the pace, and each of these kinds spares some.
PRODUCTS, WEIGHTED, SUMS, SCAN, NODES, BRANCH = (1, 2, 3, 4), (5, 6, 7, 8), 9, 10, (11, 12), 13
ROW = 18


class Code(NamedTuple):
    """A `Program`, with offsets for registers. Memory starts with the constants: 0, 1, …."""

    size: int
    pitch: int
    increments: int
    padding: int
    """A register that is 1 at the steps which only fill up a JOINED block."""
    square: int
    """Room for LANES vectors."""
    constants: Array
    terms: Array
    update: Array
    readout: Array
    outputs: Array


class Reverse(NamedTuple):
    """An `Adjoint`, with offsets for registers."""

    sensitivities: Array
    seeds: Array
    readout: Array
    update: Array
    gradients: Array


_last = shuffle([LANES - 1] * LANES)
_flip = shuffle(reversed(range(LANES)))
# _up4(fill, vector) moves each lane up by four.
_up1, _up2, _up4, _up8 = (shuffle(range(LANES - n, 2 * LANES - n)) for n in (1, 2, 4, 8))


@helper
def execute(memory: Pointer, code: Code, table: Array, length: int, mode: int) -> None:
    rows, one, padding = pointer(table), code.pitch, advance(memory, code.padding)
    for index in range(len(table)):
        row = advance(rows, index * ROW)
        if row[0] < SUMS:
            _products(memory, row, length)
        elif row[0] == SUMS:
            _sums(memory, row, length, mode)
        else:
            _scan(memory, one, padding, row, length, mode)


@helper
def _products(memory: Pointer, row: Pointer, length: int) -> None:
    target, addend = advance(memory, row[1]), advance(memory, row[2])
    a, b = advance(memory, row[3]), advance(memory, row[4])
    if row[0] == 1:
        for at in range(0, length, LANES):
            store(target, at, fma(load(a, at), load(b, at), load(addend, at)))
        return
    c, d = advance(memory, row[5]), advance(memory, row[6])
    e, f = advance(memory, row[7]), advance(memory, row[8])
    g, h = advance(memory, row[9]), advance(memory, row[10])
    count = row[0]
    if count < WEIGHTED[0]:
        for at in range(0, length, LANES):
            total = fma(load(c, at), load(d, at), fma(load(a, at), load(b, at), load(addend, at)))
            if count > 2:
                total = fma(load(e, at), load(f, at), total)
                if count > 3:
                    total = fma(load(g, at), load(h, at), total)
            store(target, at, total)
        return
    w, x, y, z = load(a, 0), load(c, 0), load(e, 0), load(g, 0)
    for at in range(0, length, LANES):
        total = fma(x, load(d, at), fma(w, load(b, at), load(addend, at)))
        if count > WEIGHTED[1]:
            total = fma(z, load(h, at), fma(y, load(f, at), total))
        store(target, at, total)


@helper
def _sums(memory: Pointer, row: Pointer, length: int, mode: int) -> None:
    left, pairs, zero = advance(memory, row[1]), advance(row, 2), load(memory, 0)
    rights, sums = _rights(memory, pairs), (zero, zero, zero, zero)
    for at in range(0, length, LANES):
        sums = _add(load(left, at), rights, at, sums)
    _add_to_terms(memory, pairs, sums, mode)


@helper
def _rights(memory: Pointer, pairs: Pointer) -> tuple[Pointer, ...]:
    first, second = advance(memory, pairs[1]), advance(memory, pairs[3])
    return first, second, advance(memory, pairs[5]), advance(memory, pairs[7])


@helper
def _add(left: Vector, rights: Any, at: int, sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    a, b = fma(left, load(rights[0], at), sums[0]), fma(left, load(rights[1], at), sums[1])
    return a, b, fma(left, load(rights[2], at), sums[2]), fma(left, load(rights[3], at), sums[3])


@helper
def _add_to_terms(memory: Pointer, pairs: Pointer, sums: tuple[Vector, ...], mode: int) -> None:
    a, b, c, d = sums
    if mode == JOINED:
        a, b, c, d = _total(a), _total(b), _total(c), _total(d)
    store(memory, pairs[0], load(memory, pairs[0]) + a)
    store(memory, pairs[2], load(memory, pairs[2]) + b)
    store(memory, pairs[4], load(memory, pairs[4]) + c)
    store(memory, pairs[6], load(memory, pairs[6]) + d)


@helper
def _total(lanes: Vector) -> Vector:
    """The sum of the lanes, in each of them."""
    lanes = lanes + _up8(lanes, lanes)
    lanes = lanes + _up4(lanes, lanes)
    lanes = lanes + _up2(lanes, lanes)
    return lanes + _up1(lanes, lanes)


@helper
def _scan(
    memory: Pointer, one_at: int, padding: Pointer, row: Pointer, length: int, mode: int
) -> None:
    left, right, history = advance(memory, row[3]), advance(memory, row[4]), advance(memory, row[5])
    zero, one, decay = load(memory, 0), load(memory, one_at), load(memory, row[2])
    fades = row[2] != one_at
    start, stride = (length - LANES, -LANES) if row[6] else (0, LANES)
    value = end = load(memory, row[1])
    if mode == JOINED:
        gain, kept = zero, one
        for step in range(length // LANES):
            at = start + step * stride
            if fades:
                factor = fma(load(padding, at), one - decay, decay)
                gain, kept = gain * factor, kept * factor
            gain = fma(load(left, at), load(right, at), gain)
        value, end = _join(value, gain, kept, zero, one, row[6] != 0)
    first, e, f = advance(memory, row[7]), advance(memory, row[8]), advance(memory, row[9])
    if row[0] == BRANCH:
        pairs = advance(row, 10)
        rights, sums = _rights(memory, pairs), (zero, zero, zero, zero)
        for at in range(0, length, LANES):
            factor = fma(load(e, at), load(f, at), value)
            value = fma(load(left, at), load(right, at), value)
            sums = _add(factor, rights, at, sums)
            store(first, at, factor)
        _add_to_terms(memory, pairs, sums, mode)
    elif row[0] != SCAN:
        second, g, h = advance(memory, row[10]), advance(memory, row[11]), advance(memory, row[12])
        has_second = row[0] == NODES[1]
        for at in range(0, length, LANES):
            before, value = value, fma(load(left, at), load(right, at), value)
            store(history, at, before)
            store(first, at, fma(load(e, at), load(f, at), before))
            if has_second:
                store(second, at, fma(load(g, at), load(h, at), before))
    else:
        for step in range(length // LANES):
            at = start + step * stride
            a, b = load(left, at), load(right, at)
            store(history, at, value)
            if fades:
                value = value * (
                    fma(load(padding, at), one - decay, decay) if mode == JOINED else decay
                )
            value = fma(a, b, value)
    store(memory, row[1], end if mode == JOINED else value)


@helper
def _join(
    value: Vector, gain: Vector, kept: Vector, zero: Vector, one: Vector, backward: bool
) -> tuple[Vector, Vector]:
    """A term at the start of each lane's piece, and at the end of the last one.

    It enters the first piece at `value`, and each piece takes it from x to kept · x + gain.
    """
    if backward:
        gain, kept = _flip(gain, gain), _flip(kept, kept)
    gain, kept = fma(kept, _up1(zero, gain), gain), kept * _up1(one, kept)
    gain, kept = fma(kept, _up2(zero, gain), gain), kept * _up2(one, kept)
    gain, kept = fma(kept, _up4(zero, gain), gain), kept * _up4(one, kept)
    gain, kept = fma(kept, _up8(zero, gain), gain), kept * _up8(one, kept)
    ends = fma(kept, value, gain)
    starts = _up1(value, ends)
    return _flip(starts, starts) if backward else starts, _last(ends, ends)
