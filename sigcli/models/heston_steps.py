"""The steps of Heston's variance: in one compiled loop on the CPU, and row by row on a GPU."""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.causal import CausalFilter
from sigcli.core.compiling import compiled_loop
from sigcli.core.memory import empty

TILE = 256
"""The paths whose summaries stay in the cache together."""


def variance_steps(
    curve: Tensor, response: CausalFilter, feedbacks: Tensor, normals: Tensor, uniforms: Tensor
) -> tuple[Tensor, Tensor]:
    """Each step's expected integrated variance, and its shock, which overwrites its uniform.

    `curve` is the mean of the first, `response` each shock's effect on the steps after, and
    `feedbacks` that on its own.
    """
    expected = empty((len(curve), normals.shape[1]), normals.dtype, normals.device)
    expected[0] = curve[0]
    arrays = curve, response.outputs[:, :, 0], response.carries, feedbacks, normals, uniforms
    tiny = torch.finfo(normals.dtype).tiny
    if normals.is_cpu:
        real = expected.numpy().dtype.type
        inputs = (array.contiguous().numpy() for array in (*arrays, expected))
        compiled_loop(_by_tiles)(*inputs, real(0.5), real(tiny))
    else:
        _by_rows(*arrays, expected, 0.5, tiny)
    return expected, uniforms


@register_jitable(error_model="numpy")
def _shock(
    mean: Any, normal: Any, uniform: Any, sqrt: Any, feedback: Any, half: Any, tiny: Any
) -> Any:
    """The Z that solves Z² = normal²·(mean + feedback·Z), for numbers or for tensors.

    Choosing a root as Michael, Schucany and Haas do makes mean + feedback·Z inverse Gaussian. In
    this form nothing divides by the mean or by the feedback. A literal would make numba leave
    float32, so `half` is an argument.
    """
    square = normal * normal
    centre = square * (feedback * half)
    rise = centre + sqrt(centre * centre + mean * square)
    ratio = mean / (mean + feedback * rise + tiny)
    rises = uniform + uniform * ratio < ratio
    return rise * rises - rise * ratio * ~rises


def _by_rows(
    curve: Tensor,
    outputs: Tensor,
    carries: Tensor,
    feedbacks: Tensor,
    normals: Tensor,
    shocks: Tensor,
    expected: Tensor,
    *constants: float,
) -> None:
    _, rank, size = carries.shape
    known = shocks.new_zeros(size, shocks.shape[1])
    for step in range(len(shocks)):
        block, row = divmod(step, size - rank)
        draws = normals[step], shocks[step]
        shock = _shock(expected[step], *draws, torch.sqrt, feedbacks[step], *constants)
        known[rank + row] = shocks[step] = shock
        torch.addmv(curve[step + 1], known.T, outputs[block, row], out=expected[step + 1])
        expected[step + 1].clamp_(min=0)
        if rank + row + 1 == size:
            known[:rank] = carries[block] @ known


def _by_tiles(
    curve: NDArray[Any],
    outputs: NDArray[Any],
    carries: NDArray[Any],
    feedbacks: NDArray[Any],
    normals: NDArray[Any],
    shocks: NDArray[Any],
    expected: NDArray[Any],
    half: float,
    tiny: float,
) -> None:
    _, rank, size = carries.shape
    steps, paths = shocks.shape
    for first in range(0, paths, TILE):
        tile, count = slice(first, first + TILE), min(TILE, paths - first)
        known, sums = np.zeros((size, count), curve.dtype), np.empty((rank + 1, count), curve.dtype)
        for step in range(steps):
            block, row = divmod(step, size - rank)
            mean, normal, shock = expected[step, tile], normals[step, tile], shocks[step, tile]
            feedback = feedbacks[step]
            for path in range(count):
                value = _shock(mean[path], normal[path], shock[path], np.sqrt, feedback, half, tiny)
                known[rank + row, path] = shock[path] = value
            _combine(outputs[block, row, : rank + row + 1], known, sums[rank])
            after, level = expected[step + 1, tile], curve[step + 1]
            for path in range(count):
                after[path] = max(level + sums[rank, path], tiny - tiny)
            if rank + row + 1 == size:
                for term in range(rank):
                    _combine(carries[block, term], known, sums[term])
                for term in range(rank):
                    for path in range(count):
                        known[term, path] = sums[term, path]


@register_jitable(fastmath={"contract"}, _nrt=False)
def _combine(weights: NDArray[Any], rows: NDArray[Any], out: NDArray[Any]) -> None:
    for path in range(len(out)):
        out[path] = 0
    # Four rows at a time, since it is the loads and stores of `out` that take the time.
    whole = len(weights) // 4 * 4
    for row in range(0, whole, 4):
        a, b, c, d = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        first, second, third, fourth = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
        for path in range(len(out)):
            out[path] += a * first[path] + b * second[path] + c * third[path] + d * fourth[path]
    for row in range(whole, len(weights)):
        weight = weights[row]
        for path in range(len(out)):
            out[path] += weight * rows[row, path]
