"""Runs `Heads` on a perceptron in the processor's `kernels`."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sigcli.core.threads import share
from sigcli.core.vectors import LANES
from sigcli.solving.approximators.layers import TILE, Array
from sigcli.solving.approximators.perceptron import Perceptron, fuses, joined, scratch
from sigcli.stopping.learners import kernels
from sigcli.stopping.learners.encoder import Encoded
from sigcli.stopping.learners.heads import Autograd, Backend, Heads


def backend_for(heads: Heads) -> Backend:
    if isinstance(heads.network, Perceptron) and fuses(heads.clock):
        return Fused(heads, heads.network)
    return Autograd(heads)


class Fused(Backend):
    """It has its own copy of the weights, with each layer's bias as the last column of its matrix.
    Once it learns, the network's parameters are views of that copy."""

    def __init__(self, heads: Heads, network: Perceptron) -> None:
        self._shape = shape = network.shape
        columns = heads.scaler.centres, heads.scaler.scales, heads.limits, heads.term_scales
        centres, scales, limits, term_scales = (column.numpy()[:, 0] for column in columns)
        self._net = net = kernels.Net(
            joined([*network.parameters()]),
            shape.sizes,
            heads.clock.numpy(),
            centres,
            scales,
            limits,
            term_scales,
            np.ascontiguousarray(heads.hinge_start[..., 0].numpy()),
            heads.log_gains.detach().numpy()[:, 0, 0],
            float(heads.value_centre),
            float(heads.value_scale),
            heads.heads,
            heads.hinged,
            shape.tile + shape.sizes[-1] * TILE,
        )
        sizes = [(units, before + 1) for before, units in pairwise(shape.sizes)]
        matrices = _matrices(torch.from_numpy(net.weights), sizes)
        self._layers = [*zip([*network][::2], matrices, strict=True)]

        rows = len(net.clock)
        self._gradient = np.empty(rows + shape.products, np.float32)
        self.parameters = [torch.from_numpy(net.log_gains), *matrices]
        self.parameters[0].grad = torch.from_numpy(self._gradient[:rows])
        padded = _matrices(torch.from_numpy(self._gradient[rows:]), shape.gradients)
        for matrix, transposed in zip(matrices, padded, strict=True):
            matrix.grad = transposed[:, : len(matrix)].T
        self._tiles: list[Array] = []

    def start_learning(self) -> None:
        for layer, matrix in self._layers:
            layer.weight.data, layer.bias.data = matrix[:, :-1], matrix[:, -1]

    def forward(self, encoded: Encoded, learns: bool = False) -> Array:
        net, (rows, _, paths) = self._net, encoded.features.shape
        inputs = tuple(_in_vectors(part).numpy() for part in encoded)
        out = np.empty((3, rows, net.heads, inputs[0].shape[2]), np.float32)
        if learns:
            parts = [slice(first, first + LANES) for first in range(0, paths, LANES)]
            size = -(-rows // kernels.TILE_ROWS) * net.tile_size
            self._tiles += [scratch(size) for _ in parts[len(self._tiles) :]]
            self._learnt = inputs, out, parts
        else:
            parts = self._shape.parts(paths, rows)
        kernel = kernels.compiled(kernels.forward)

        def work(index: int) -> None:
            memory = self._tiles[index] if learns else scratch(net.tile_size)
            kernel(net, inputs, memory, out, parts[index].start, parts[index].stop, learns)

        share(work, range(len(parts)), torch.get_num_threads())
        return out[..., :paths].copy() if learns else out[..., :paths]

    def backward(self, slopes: Array) -> None:
        inputs, out, parts = self._learnt
        slopes = _in_vectors(torch.from_numpy(slopes)).numpy()
        gradients = np.zeros((len(parts), len(self._gradient)), np.float32)
        kernel = kernels.compiled(kernels.backward)

        def work(index: int) -> None:
            memories = self._tiles[index], scratch(self._shape.work)
            kernel(self._net, inputs, *memories, out, slopes, parts[index].start, gradients[index])

        share(work, range(len(parts)), torch.get_num_threads())
        np.add.reduce(gradients, out=self._gradient)


def _matrices(flat: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    parts = flat.split([rows * columns for rows, columns in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _in_vectors(series: Tensor) -> Tensor:
    """With whole, contiguous vectors along the last axis."""
    missing = -series.shape[-1] % LANES
    series = torch.nn.functional.pad(series, (0, missing)) if missing else series
    return series if series.stride(-1) == 1 else series.contiguous()
