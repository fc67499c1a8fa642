"""Dynamic programming over one state, backwards along each path."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.compiling import compile_kernel
from sigcli.core.threads import share

Array: TypeAlias = NDArray[Any]

unsigned = np.uintp
"""numba tests any other index for being negative."""
MOST_FACTOR = 3.0
"""A step's cost scales its penalty only so far, or a huge cost would magnify a small error."""
Function = TypeVar("Function")
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


def inline(function: Function) -> Function:
    compiled: Function = numba.njit(forceinline=True, **OPTIONS)(function)
    return compiled


class Tables(NamedTuple):
    """Unless stated, each is (steps, paths, nodes, choices). See `Stage` for the four of that."""

    nodes: Tensor
    """(steps + 1, paths, nodes): rising states."""
    controls: Tensor
    """With a first axis for the controls. The choices are all combinations of each one's values."""
    shapes: Tensor
    """With a first axis for the powers of the control that the penalty has."""
    known: Tensor
    aimed: Tensor
    later: Tensor
    following: Tensor
    charges: Tensor
    """(steps, paths, powers, knots)"""
    asked: Tensor
    """(steps, paths, count): states, which become their values at the step's end."""


def solve(tables: Tables, knots: Tensor, multiplies: bool, count: int, values: Tensor) -> None:
    """Turns the (paths, nodes) `values` at the horizon into that of the first node at the start.

    Costs are added to values, or else they are factors. Each control has `count` values.
    """
    arguments = (
        *(table.numpy() for table in tables),
        knots.numpy(),
        multiplies,
        count,
        values.numpy(),
    )
    longest, threads = max(len(knots), *tables.known.shape[2:]), torch.get_num_threads()

    def work(part: int) -> None:
        paths = len(values) * part // threads, len(values) * (part + 1) // threads
        pieces = np.empty((1 + len(tables.shapes), longest, 5))
        _compiled()(*arguments, paths, np.empty((3, longest)), pieces)

    share(work, range(threads), threads)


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
    """Each cell's parabola: linear in the values, as a penalty must be, or else true to kinks."""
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
def _polynomial(knots: Array, pieces: Array, weights: Array, place: float) -> float:
    """In the control, with coefficients that follow the aimed state."""
    cell, total = _cell(knots, place), 0.0
    for power in range(len(weights)):
        total += weights[power] * _at(pieces[power], place, cell)
    return total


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
    charges: Array,
    asked: Array,
    knots: Array,
    multiplies: bool,
    count: int,
    final: Array,
    paths: tuple[int, int],
    lines: Array,
    pieces: Array,
) -> None:
    steps, _, size, choices = following.shape
    values, totals, points = lines[0, :size], lines[1, :choices], lines[2, :size]
    penalty = pieces[1:]
    for path in range(paths[0], paths[1]):
        for node in range(size):
            values[node] = final[path, node]
        for step in range(steps - 1, -1, -1):
            for node in range(size):
                points[node] = nodes[step + 1, path, node]
            _fit(points, values, pieces[0], False)
            for cell in range((size - 1) * multiplies):
                # An exponential that a cell is too wide for must not sag below zero.
                most = 2 * min(abs(values[cell]), abs(values[cell + 1]))
                width = points[cell + 1] - points[cell]
                pieces[0, cell, 4] = min(pieces[0, cell, 4], most / (width * width + 1e-300))
            for number, place in enumerate(asked[step, path]):
                asked[step, path, number] = _at(pieces[0], place, _cell(points, place))
            for shape in range(len(shapes)):
                _fit(knots, charges[step, path, shape], penalty[shape], True)
            for node in range(size):
                here = step, path, node
                now, aims, then, ends = known[here], aimed[here], later[here], following[here]
                weights, least, best = shapes[:, step, path, node], np.inf, 0
                for choice in range(choices):
                    total = _at(pieces[0], ends[choice], _cell(points, ends[choice]))
                    charge = _polynomial(knots, penalty, weights[:, choice], aims[choice])
                    if multiplies:
                        total *= now[choice] * then[choice]
                        total -= min(now[choice], MOST_FACTOR) * charge
                    else:
                        total += now[choice] + then[choice] - charge
                    totals[choice] = total
                    best, least = (choice, total) if total < least else (best, least)
                stride = 1
                for axis in range(len(controls) - 1 if count > 3 else -1, -1, -1):
                    dip = _dip(controls[axis, step, path, node], totals, best, stride, count)
                    least -= min(dip, abs(least) / 2) if multiplies else dip
                    stride *= count
                values[node] = least
        final[path, 0] = values[0]


@cache
def _compiled() -> Any:
    real, index = numba.float64, numba.intp
    cube, table, tables = real[:, :, :], real[:, :, :, :], real[:, :, :, :, :]
    inputs = cube, tables, tables, *[table] * 5, cube, real[::1], numba.boolean, index, real[:, :]
    signature = numba.void(*inputs, numba.types.UniTuple(index, 2), real[:, ::1], real[:, :, ::1])
    return compile_kernel(_solve, signature, **OPTIONS)
