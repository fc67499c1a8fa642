"""Dynamic programming over one state, backwards along each path."""

from functools import cache
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel

Array: TypeAlias = NDArray[Any]

unsigned = np.uintp
"""numba tests any other index for being negative."""
inline = numba.njit(error_model="numpy", fastmath={"contract"}, _nrt=False, forceinline=True)


@inline
def _bend(points: Array, values: Array, first: int, stride: int) -> float:
    """Half the second derivative of the parabola through three points."""
    middle, last = first + stride, first + 2 * stride
    before, after = points[middle] - points[first], points[last] - points[middle]
    if not before * after * (before + after) > 0:
        return 0.0
    rise = (values[last] - values[middle]) * before - (values[middle] - values[first]) * after
    return float(rise / (before * after * (before + after)))


@inline
def _milder(left: float, right: float) -> float:
    """A kink bends only one of the two parabolas through a cell, and must not bend the cell."""
    if not left * right > 0:
        return 0.0
    return left if abs(left) < abs(right) else right


@inline
def _fit(points: Array, values: Array, pieces: Array, is_linear: bool) -> None:
    """Each cell's parabola. It `is_linear` in the values, or else it does not overshoot at kinks."""
    count, left, right = len(points), 0.0, 0.0
    if count > 3:
        left, right = _bend(points, values, 0, 1), _bend(points, values, 1, 1)
    for cell in range(max(count - 1, 1)):
        if 1 < cell < count - 2:
            left, right = right, _bend(points, values, cell, 1)
        end = min(cell + 1, count - 1)
        width = points[end] - points[cell]
        piece = pieces[cell]
        piece[0], piece[1], piece[2] = points[cell], points[end], values[cell]
        piece[3] = (values[end] - values[cell]) / width if width > 0 else 0.0
        piece[4] = (left + right) / 2 if is_linear else _milder(left, right)


@inline
def _cell(points: Array, place: float) -> int:
    """By a bisection without branches, which the processor could not predict."""
    cell, width = 0, len(points) - 1
    while width > 1:
        half = width >> 1
        cell += half * (points[unsigned(cell + half)] <= place)
        width -= half
    return cell


@inline
def _at(pieces: Array, place: float, cell: int) -> float:
    """Beyond the points, it goes on in a straight line."""
    piece = pieces[unsigned(cell)]
    offset = place - piece[0]
    return float(piece[2] + offset * piece[3] + min(offset * (place - piece[1]), 0.0) * piece[4])


@inline
def _dip(points: Array, totals: Array, best: int, stride: int, count: int) -> float:
    """How much lower the parabolas on either side of the best control reach, along one axis."""
    place, deepest = best // stride % count, 0.0
    for cell in range(max(place - 1, 0), min(place + 1, count - 1)):
        first = best + (cell - place) * stride
        inner = first + (min(max(cell, 1), count - 3) - cell) * stride
        left, right = (
            _bend(points, totals, inner - stride, stride),
            _bend(points, totals, inner, stride),
        )
        bend = _milder(left, right) * (points[first + stride] - points[first]) ** 2
        rise = abs(totals[first + stride] - totals[first])
        if bend > rise:
            deepest = max(deepest, (bend - rise) ** 2 / (4 * bend))
    return deepest


def _solve(
    nodes: Array,
    controls: Array,
    shapes: Array,
    known: Array,
    aimed: Array,
    later: Array,
    following: Array,
    knots: Array,
    charges: Array,
    multiplies: bool,
    count: int,
    final: Array,
    asked: Array,
    lines: Array,
    pieces: Array,
) -> None:
    """Turns `final` into the values at the start, and each step's `asked` states into their values
    at its end. The axes are (…, steps, paths, nodes, choices), with `count` choices a control."""
    steps, paths, size, choices = following.shape
    values, totals, points = lines[0, :size], lines[1, :choices], lines[2, :size]
    for path in range(paths):
        for node in range(size):
            values[node] = final[path, node]
        for step in range(steps - 1, -1, -1):
            for node in range(size):
                points[node] = nodes[step + 1, path, node]
            _fit(points, values, pieces[0], False)
            for number, place in enumerate(asked[step, path]):
                asked[step, path, number] = _at(pieces[0], place, _cell(points, place))
            for shape in range(len(shapes)):
                _fit(knots, charges[step, path, shape], pieces[1 + shape], True)
            for node in range(size):
                here = step, path, node
                now, aims, then, ends = known[here], aimed[here], later[here], following[here]
                weights, least, best = shapes[:, step, path, node], np.inf, 0
                for choice in range(choices):
                    total = _at(pieces[0], ends[choice], _cell(points, ends[choice]))
                    total = total * then[choice] if multiplies else total + then[choice]
                    place = min(max(aims[choice], knots[0]), knots[-1])
                    knot = _cell(knots, place)
                    for shape in range(len(shapes)):
                        total -= weights[shape, choice] * _at(pieces[1 + shape], place, knot)
                    totals[choice] = total * now[choice] if multiplies else total + now[choice]
                    best = choice if totals[choice] < least else best
                    least = totals[choice] if totals[choice] < least else least
                stride = 1
                for axis in range(len(controls) - 1 if count > 3 else -1, -1, -1):
                    least -= _dip(controls[axis, step, path, node], totals, best, stride, count)
                    stride *= count
                values[node] = least
        final[path, 0] = values[0]


@cache
def compiled() -> Any:
    line, flat, cube = numba.float64[::1], numba.float64[:, ::1], numba.float64[:, :, ::1]
    table, tables = numba.float64[:, :, :, :], numba.float64[:, :, :, :, :]
    arguments = numba.float64[:, :, :], tables, tables, *[table] * 4, line, table
    signature = numba.void(*arguments, numba.boolean, numba.intp, flat, cube, flat, cube)
    return compile_kernel(_solve, signature, error_model="numpy", fastmath={"contract"}, _nrt=False)
