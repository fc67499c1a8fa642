"""Dynamic programming over one state, backwards along each path."""

from functools import cache
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from sigcli.core.compiling import compile_kernel

Array: TypeAlias = NDArray[Any]

inline = numba.njit(inline="always", error_model="numpy")


@inline
def _bend(points: Array, values: Array, first: int, stride: int) -> float:
    """Half the second derivative of the parabola through three points."""
    middle, last = first + stride, first + 2 * stride
    before, after = points[middle] - points[first], points[last] - points[middle]
    if before <= 0 or after <= 0:
        return 0.0
    rise = (values[last] - values[middle]) / after - (values[middle] - values[first]) / before
    return float(rise / (before + after))


@inline
def _milder(left: float, right: float) -> float:
    """A kink bends only one of the two parabolas through a cell, and must not bend the cell."""
    if not left * right > 0:
        return 0.0
    return left if abs(left) < abs(right) else right


@inline
def _fit(points: Array, values: Array, pieces: Array, is_linear: bool) -> None:
    """Each cell's parabola. It `is_linear` in the values, or else it does not overshoot at kinks."""
    count, right = len(points), 0.0
    pieces[0, 0], pieces[0, 1], pieces[0, 2] = values[0], 0.0, 0.0
    for cell in range(count - 1):
        left = right
        right = _bend(points, values, cell, 1) if cell + 2 < count else left
        left = left if cell else right
        width = points[cell + 1] - points[cell]
        pieces[cell, 0] = values[cell]
        pieces[cell, 1] = (values[cell + 1] - values[cell]) / width if width > 0 else 0.0
        pieces[cell, 2] = (left + right) / 2 if is_linear else _milder(left, right)


@inline
def _cell(points: Array, place: float, cell: int) -> int:
    """Found from a nearby one."""
    while cell < len(points) - 2 and place > points[cell + 1]:
        cell += 1
    while cell > 0 and place < points[cell]:
        cell -= 1
    return cell


@inline
def _at(points: Array, pieces: Array, place: float, cell: int) -> float:
    """Beyond the points, it goes on in a straight line."""
    offset, rest = place - points[cell], place - points[min(cell + 1, len(points) - 1)]
    return float(
        pieces[cell, 0] + offset * pieces[cell, 1] + min(offset * rest, 0) * pieces[cell, 2]
    )


@inline
def _dip(points: Array, totals: Array, best: int, stride: int, count: int) -> float:
    """How much lower the parabolas on either side of the best control reach, along one axis."""
    place, deepest = best // stride % count, 0.0
    for cell in range(max(place - 1, 0), min(place + 1, count - 1)):
        first = best + (cell - place) * stride
        left = _bend(points, totals, first - stride * (cell > 0), stride)
        right = _bend(points, totals, first - stride * (cell == count - 2), stride)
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
) -> None:
    """Turns `final` into the values at the start, and each step's `asked` states into their values
    at its end. The axes are (…, steps, paths, nodes, choices), with `count` choices a control."""
    steps, paths, size, choices = following.shape
    values, totals = np.empty(size), np.empty(choices)
    pieces, penalty = np.empty((size, 3)), np.empty((len(shapes), len(knots), 3))
    for path in range(paths):
        values[:] = final[path]
        for step in range(steps - 1, -1, -1):
            points, cell, knot = nodes[step + 1, path], 0, 0
            _fit(points, values, pieces, False)
            for number in range(asked.shape[2]):
                place = asked[step, path, number]
                cell = _cell(points, place, cell)
                asked[step, path, number] = _at(points, pieces, place, cell)
            for shape in range(len(shapes)):
                _fit(knots, charges[step, path, shape], penalty[shape], True)
            for node in range(size):
                least, best = np.inf, 0
                for choice in range(choices):
                    here = step, path, node, choice
                    cell = _cell(points, following[here], cell)
                    total = _at(points, pieces, following[here], cell)
                    total = total * later[here] if multiplies else total + later[here]
                    place = min(max(aimed[here], knots[0]), knots[-1])
                    knot = _cell(knots, place, knot)
                    for shape in range(len(shapes)):
                        weight = shapes[shape, step, path, node, choice]
                        total -= weight * _at(knots, penalty[shape], place, knot)
                    totals[choice] = total = (
                        total * known[here] if multiplies else total + known[here]
                    )
                    if total < least:
                        least, best = total, choice
                stride = 1
                for axis in range(len(controls) - 1 if count > 2 else -1, -1, -1):
                    least -= _dip(controls[axis, step, path, node], totals, best, stride, count)
                    stride *= count
                values[node] = least
        final[path] = values


@cache
def compiled() -> Any:
    line, flat, cube = numba.float64[::1], numba.float64[:, ::1], numba.float64[:, :, ::1]
    table, tables = numba.float64[:, :, :, :], numba.float64[:, :, :, :, :]
    arguments = numba.float64[:, :, :], tables, tables, *[table] * 4, line, table
    signature = numba.void(*arguments, numba.boolean, numba.intp, flat, cube)
    return compile_kernel(_solve, signature, error_model="numpy")
