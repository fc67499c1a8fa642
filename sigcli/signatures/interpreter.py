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
    routine,
    shuffle,
    store,
    unroll_loops,
)

Array = NDArray[Any]

WIDE, BLOCKED, JOINED = range(3)

# A row of a table is its kind and then offsets:
#   PRODUCTS  target, addend, and one, two or three pairs of factors
#   WEIGHTED  the same with up to four pairs, whose first factors are the same at every step
#   SUMS      left, and four pairs of a term and its right factor, with no decay or history
#   SCAN      term, decay, left, right, the term's history, and whether time runs backward
#   NODES     a forward SCAN with no decay, then the target and factors of one or two products that
#             add to its history
#   BRANCH    a NODE of one product, then the pairs of the SUMS whose left factor that is
#   TWINS     a BRANCH of up to two or four sums that also does the next row, a SECOND_TWIN, with
#             which it shares the first factor of each product and the right factors of the sums
# Loads set the pace, and each of these kinds spares some.
PRODUCTS, WEIGHTED, SUMS = (1, 2, 3), (4, 5, 6, 7), 8
SCAN, NODES, BRANCH, TWINS, SECOND_TWIN = 9, (10, 11), 12, (13, 14), 15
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


@routine
def execute(memory: Pointer, code: Code, table: Array, length: int, mode: int) -> None:
    rows, one, padding = pointer(table), code.pitch, advance(memory, code.padding)
    for index in range(len(table)):
        row = advance(rows, index * ROW)
        if row[0] == PRODUCTS[0]:
            _products(memory, row, length, 1, False)
        elif row[0] == PRODUCTS[1]:
            _products(memory, row, length, 2, False)
        elif row[0] == PRODUCTS[2]:
            _products(memory, row, length, 3, False)
        elif row[0] < WEIGHTED[2]:
            _products(memory, row, length, 2, True)
        elif row[0] < SUMS:
            _products(memory, row, length, 4, True)
        elif row[0] == SUMS:
            _sums(memory, row, length, mode)
        elif row[0] < BRANCH:
            _scan(memory, one, padding, row, length, mode)
        elif row[0] == BRANCH:
            _branch(memory, one, row, length, mode, False, True)
        elif row[0] == TWINS[0]:
            _branch(memory, one, row, length, mode, True, False)
        elif row[0] == TWINS[1]:
            _branch(memory, one, row, length, mode, True, True)


@helper
def _products(memory: Pointer, row: Pointer, length: int, pairs: int, is_weighted: bool) -> None:
    unroll_loops()
    target, addend = advance(memory, row[1]), advance(memory, row[2])
    a, b = advance(memory, row[3]), advance(memory, row[4])
    c, d = advance(memory, row[5]), advance(memory, row[6])
    e, f = advance(memory, row[7]), advance(memory, row[8])
    g, h = advance(memory, row[9]), advance(memory, row[10])
    w, x, y, z = load(a, 0), load(c, 0), load(e, 0), load(g, 0)
    for at in range(0, length, LANES):
        if not is_weighted:
            w, x, y, z = load(a, at), load(c, at), load(e, at), load(g, at)
        total = fma(w, load(b, at), load(addend, at))
        if pairs > 1:
            total = fma(x, load(d, at), total)
        if pairs > 2:
            total = fma(y, load(f, at), total)
        if pairs > 3:
            total = fma(z, load(h, at), total)
        store(target, at, total)


@helper
def _sums(memory: Pointer, row: Pointer, length: int, mode: int) -> None:
    left, pairs, zero = advance(memory, row[1]), advance(row, 2), load(memory, 0)
    rights, sums = _rights(memory, pairs, True), (zero, zero, zero, zero)
    for at in range(0, length, LANES):
        sums = _add(load(left, at), rights, at, sums)
    _add_to_terms(memory, pairs, sums, mode)


@helper
def _rights(memory: Pointer, pairs: Pointer, is_wide: bool) -> Any:
    """The right factors, and whether more than two are in use."""
    first, second = advance(memory, pairs[1]), advance(memory, pairs[3])
    return first, second, advance(memory, pairs[5]), advance(memory, pairs[7]), is_wide


@helper
def _add(left: Vector, rights: Any, at: int, sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    a, b, c, d = sums
    a, b = fma(left, load(rights[0], at), a), fma(left, load(rights[1], at), b)
    if rights[4]:
        c, d = fma(left, load(rights[2], at), c), fma(left, load(rights[3], at), d)
    return a, b, c, d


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
    if mode == JOINED and fades:
        gain, kept = zero, one
        for step in range(length // LANES):
            at = start + step * stride
            factor = fma(load(padding, at), one - decay, decay)
            gain, kept = fma(load(left, at), load(right, at), gain * factor), kept * factor
        value, end = _join(value, gain, kept, zero, one, row[6] != 0)
    elif mode == JOINED:
        value, end = _join_plain(memory, one_at, row, length)
    if row[0] == SCAN:
        for step in range(length // LANES):
            at = start + step * stride
            a, b = load(left, at), load(right, at)
            store(history, at, value)
            if fades:
                value = value * (
                    fma(load(padding, at), one - decay, decay) if mode == JOINED else decay
                )
            value = fma(a, b, value)
    else:
        first, e, f = advance(memory, row[7]), advance(memory, row[8]), advance(memory, row[9])
        second, g, h = advance(memory, row[10]), advance(memory, row[11]), advance(memory, row[12])
        has_second = row[0] == NODES[1]
        for at in range(0, length, LANES):
            before, value = value, fma(load(left, at), load(right, at), value)
            store(history, at, before)
            store(first, at, fma(load(e, at), load(f, at), before))
            if has_second:
                store(second, at, fma(load(g, at), load(h, at), before))
    store(memory, row[1], end if mode == JOINED else value)


@helper
def _branch(
    memory: Pointer,
    one_at: int,
    row: Pointer,
    length: int,
    mode: int,
    has_twin: bool,
    is_wide: bool,
) -> None:
    zero = load(memory, 0)
    twin = advance(row, ROW * has_twin)
    value = end = load(memory, row[1])
    twin_value = twin_end = load(memory, twin[1])
    if mode == JOINED:
        value, end = _join_plain(memory, one_at, row, length)
        if has_twin:
            twin_value, twin_end = _join_plain(memory, one_at, twin, length)
    left, right, twin_right = (
        advance(memory, row[3]),
        advance(memory, row[4]),
        advance(memory, twin[4]),
    )
    e, f, twin_f = advance(memory, row[8]), advance(memory, row[9]), advance(memory, twin[9])
    target, twin_target = advance(memory, row[7]), advance(memory, twin[7])
    rights = _rights(memory, advance(row, 10), is_wide)
    sums = twin_sums = zero, zero, zero, zero
    for at in range(0, length, LANES):
        a, b = load(left, at), load(e, at)
        factor, value = fma(b, load(f, at), value), fma(a, load(right, at), value)
        sums = _add(factor, rights, at, sums)
        if has_twin:
            twin_factor = fma(b, load(twin_f, at), twin_value)
            twin_value = fma(a, load(twin_right, at), twin_value)
            twin_sums = _add(twin_factor, rights, at, twin_sums)
            store(target, at, factor)
            store(twin_target, at, twin_factor)
        else:
            store(target, at, factor)
    store(memory, row[1], end if mode == JOINED else value)
    _add_to_terms(memory, advance(row, 10), sums, mode)
    if has_twin:
        store(memory, twin[1], twin_end if mode == JOINED else twin_value)
        _add_to_terms(memory, advance(twin, 10), twin_sums, mode)


@helper
def _join_plain(memory: Pointer, one_at: int, row: Pointer, length: int) -> tuple[Vector, Vector]:
    """`_join` for a scan with no decay."""
    left, right, one = advance(memory, row[3]), advance(memory, row[4]), load(memory, one_at)
    # Sums that take turns need not wait for each other.
    a = b = c = d = zero = load(memory, 0)
    for at in range(0, length, LANES):
        a, b, c, d = b, c, d, fma(load(left, at), load(right, at), a)
    ends: tuple[Vector, Vector] = _join(
        load(memory, row[1]), (a + b) + (c + d), one, zero, one, row[6] != 0
    )
    return ends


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
