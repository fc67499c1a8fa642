"""Moves a tile of paths between arrays, of any strides, and the interpreter's registers."""

import numpy as np

from sigcli.core.vectors import (
    CACHE_LINE_BYTES,
    LANES,
    Pointer,
    advance,
    helper,
    load,
    load_first,
    pointer,
    shuffle,
    store,
    store_uncached,
    transpose,
)
from sigcli.signatures.interpreter import BLOCKED, JOINED, WIDE, Array, Code

_first = shuffle([0] * LANES)


@helper
def prepare(scratch: Array, code: Code, channels: int) -> Pointer:
    """The registers, aligned within `scratch`, with the constants in place."""
    skip = -np.intp(scratch.ctypes.data) % CACHE_LINE_BYTES // scratch.itemsize
    memory = advance(pointer(scratch), skip)
    # Lanes that no path fills still compute, and stray subnormal numbers would slow them.
    for register in range(len(code.constants) + channels):
        value = code.constants[register] if register < len(code.constants) else 0.0
        for place in range(register * code.pitch, (register + 1) * code.pitch):
            memory[place] = value
    return memory


@helper
def block_count(code: Code, every: int, mode: int) -> int:
    """How many blocks lie between two written rows."""
    reach = 1 if mode == WIDE else code.pitch // LANES if mode == BLOCKED else code.pitch
    return -(-every // reach)


@helper
def begin(memory: Pointer, terms: Array, initial: Array, first: int, width: int, mode: int) -> None:
    for term in terms:
        for lane in range(0, width, LANES):
            store(memory, term + lane, load(memory, 0))
    if len(initial):
        read(memory, terms, initial, first, width, mode)


@helper
def _copy(target: Pointer, target_stride: int, source: Pointer, stride: int, count: int) -> None:
    whole = count - count % LANES if stride == target_stride == 1 else 0
    for lane in range(0, whole, LANES):
        store(target, lane, load(source, lane))
    for lane in range(whole, count):
        target[lane * target_stride] = source[lane * stride]


@helper
def read(
    memory: Pointer, registers: Array, values: Array, first: int, width: int, mode: int
) -> None:
    """Take (registers, paths) values. In JOINED mode every lane gets the one path's."""
    down, across = values.strides[0] // values.itemsize, values.strides[1] // values.itemsize
    for index in range(len(registers)):
        source = advance(pointer(values), index * down + first * across)
        _copy(advance(memory, registers[index]), 1, source, across, width)
        if mode == JOINED:
            lanes = load(memory, registers[index])
            store(memory, registers[index], _first(lanes, lanes))


@helper
def write(memory: Pointer, registers: Array, values: Array, first: int, width: int) -> None:
    down, across = values.strides[0] // values.itemsize, values.strides[1] // values.itemsize
    for index in range(len(registers)):
        target = advance(pointer(values), index * down + first * across)
        _copy(target, across, advance(memory, registers[index]), 1, width)


@helper
def write_uncached(
    memory: Pointer, registers: Array, values: Array, first: int, width: int
) -> None:
    """`write` for contiguous values, where the tile fills whole cache lines."""
    for index in range(len(registers)):
        target = advance(pointer(values), index * values.shape[1] + first)
        for lane in range(0, width, LANES):
            store_uncached(target, lane, load(memory, registers[index] + lane))


@helper
def _strides(path: Array) -> tuple[int, int, int]:
    size = path.itemsize
    return path.strides[0] // size, path.strides[1] // size, path.strides[2] // size


@helper
def _piece(steps: tuple[int, int], first: int, lane: int, mode: int) -> tuple[int, int, int]:
    """A lane's path, its first step in the block, and its number of steps."""
    start, end = steps
    if mode != JOINED:
        return first + lane, start, end - start
    length = -(-(end - start) // LANES)
    start = min(start + lane * length, end)
    return first, start, min(length, end - start)


@helper
def gather(
    memory: Pointer,
    code: Code,
    path: Array,
    steps: tuple[int, int],
    first: int,
    width: int,
    mode: int,
) -> int:
    """Load a block's increments. Gives how much of each register they fill.

    In JOINED mode, each path must be contiguous.
    """
    later, down, across = _strides(path)
    length: int = _piece(steps, first, 0, mode)[2]
    channels = path.shape[1]
    if mode == WIDE or (mode == BLOCKED and (down != 1 or later != channels)):
        whole = width - width % LANES if across == 1 else 0
        for step in range(length):
            for channel in range(channels):
                offset = (steps[0] + step) * later + channel * down + first * across
                source = advance(pointer(path), offset)
                target = advance(memory, code.increments + channel * code.pitch + step * LANES)
                for lane in range(0, whole, LANES):
                    store(target, lane, load(source, lane + later) - load(source, lane))
                for lane in range(whole, width):
                    target[lane] = source[lane * across + later] - source[lane * across]
        return width if mode == WIDE else length * LANES
    # Each lane's numbers lie next to each other, so squares of them are turned.
    square, size = advance(memory, code.square), length * channels
    source = advance(pointer(path), steps[0] * later + first * across)
    pitch = size if mode == JOINED else across
    left = (steps[1] - steps[0]) * channels if mode == JOINED else width * size
    target, channel = advance(memory, code.increments), 0
    for start in range(0, size, LANES):
        for lane in range(LANES):
            at, count = lane * pitch + start, min(left - lane * size, size) - start
            if count >= LANES:
                move = load(source, at + later) - load(source, at)
            elif count > 0:
                move = load_first(source, at + later, count) - load_first(source, at, count)
            else:
                move = load(memory, 0)
            store(square, lane * LANES, move)
        transpose(square, LANES, square, LANES)
        for place in range(min(size - start, LANES)):
            store(target, channel * code.pitch, load(square, place * LANES))
            channel += 1
            if channel == channels:
                target, channel = advance(target, LANES), 0
    if mode == JOINED:
        for step in range(length):
            store(memory, code.padding + step * LANES, load(memory, 0))
        for lane in range(LANES):
            for step in range(_piece(steps, first, lane, mode)[2], length):
                memory[code.padding + step * LANES + lane] = 1
    return length * LANES


@helper
def scatter(
    memory: Pointer,
    gradients: Array,
    out: Array,
    steps: tuple[int, int],
    first: int,
    width: int,
    mode: int,
) -> None:
    """Pass the derivative in each increment of a block on to its two ends."""
    later, down, across = _strides(out)
    for lane in range(LANES if mode == JOINED else width):
        column, start, count = _piece(steps, first, lane, mode)
        for channel in range(len(gradients)):
            source = advance(memory, gradients[channel] + lane)
            target = advance(pointer(out), start * later + channel * down + column * across)
            before = memory[0]
            for step in range(count):
                target[step * later] += before - source[step * LANES]
                before = source[step * LANES]
            target[count * later] += before
