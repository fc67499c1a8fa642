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
    prefetch,
    routine,
    shuffle,
    store,
    store_first,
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


@routine
def begin(memory: Pointer, terms: Array, initial: Array, first: int, width: int, mode: int) -> None:
    for term in terms:
        for lane in range(0, width, LANES):
            store(memory, term + lane, load(memory, 0))
    if len(initial):
        read(memory, terms, initial, first, width, mode)


@helper
def _copy(target: Pointer, target_stride: int, source: Pointer, stride: int, count: int) -> None:
    if stride != 1 or target_stride != 1:
        for lane in range(count):
            target[lane * target_stride] = source[lane * stride]
        return
    whole = count - count % LANES
    for lane in range(0, whole, LANES):
        store(target, lane, load(source, lane))
    if whole < count:
        store_first(target, whole, count - whole, load_first(source, whole, count - whole))


@routine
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


@routine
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


@routine
def gather(
    memory: Pointer,
    code: Code,
    path: Array,
    steps: tuple[int, int],
    first: int,
    width: int,
    mode: int,
) -> int:
    """Load a block's increments. Gives how much of each register they fill."""
    (later, down, across), channels = _strides(path), path.shape[1]
    count = steps[1] - steps[0]
    length: int = _piece(steps, first, 0, mode)[2]
    origin = advance(pointer(path), steps[0] * later + first * across)
    # The lanes share out `total` steps, and at each place `full` of them have one, or one more.
    pitch, total = (length * later, count) if mode == JOINED else (across, width * count)
    full, spare = divmod(total, length)
    if mode == JOINED:
        for step in range(length):
            filled = load_first(memory, code.pitch, full + (step < spare))
            store(memory, code.padding + step * LANES, load(memory, code.pitch) - filled)
    if mode != WIDE and down == 1 and later == channels:
        goes_on = steps[1] + 1 < len(path)
        coming = advance(origin, count * later if goes_on else width * across - steps[0] * later)
        _turn(memory, code, origin, coming, pitch, channels, length * channels, total * channels)
        return length * LANES
    for step in range(length):
        lanes = full + (step < spare)
        whole = lanes - lanes % LANES if pitch == 1 else 0
        for channel in range(channels):
            source = advance(origin, step * later + channel * down)
            target = advance(memory, code.increments + channel * code.pitch + step * LANES)
            store(target, 0, load(memory, 0))
            for lane in range(0, whole, LANES):
                store(target, lane, load(source, lane + later) - load(source, lane))
            for lane in range(whole, lanes):
                target[lane] = source[lane * pitch + later] - source[lane * pitch]
    return width if mode == WIDE else length * LANES


@helper
def _turn(
    memory: Pointer,
    code: Code,
    source: Pointer,
    coming: Pointer,
    pitch: int,
    channels: int,
    size: int,
    total: int,
) -> None:
    """`gather` where a lane's `size` numbers are contiguous, by transposing squares of them.

    `coming` is the next block's `source`.
    """
    square, target, channel = advance(memory, code.square), advance(memory, code.increments), 0
    for start in range(0, size, LANES):
        for lane in range(LANES):
            at, count = lane * pitch + start, min(total - lane * size, size) - start
            move = load(memory, 0)
            # Even a load of no lanes is slow if it points at no page.
            if count > 0:
                move = load_first(source, at + channels, count) - load_first(source, at, count)
            store(square, lane * LANES, move)
            # The processor does not foresee reads in so many short runs. A vector is up to 2 lines.
            prefetch(coming, at)
            prefetch(coming, at + LANES // 2)
        transpose(square, LANES, square, LANES)
        for place in range(min(size - start, LANES)):
            store(target, channel * code.pitch, load(square, place * LANES))
            channel += 1
            if channel == channels:
                target, channel = advance(target, LANES), 0


@routine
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
