"""Runs a network valuer in the CPU's `kernels`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sigcli.core.threads import share
from sigcli.core.vectors import LANES
from sigcli.solving.approximators.layers import TILE, Array
from sigcli.solving.approximators.perceptron import Perceptron, joined, scratch
from sigcli.solving.approximators.training import Gradient, Sample
from sigcli.stopping import kernels
from sigcli.stopping.increments import StepNoise
from sigcli.stopping.valuer import Valuation

if TYPE_CHECKING:
    from sigcli.stopping.network import NetworkValuer


class Fused:
    """It has its own copy of the network's weights."""

    def __init__(self, valuer: "NetworkValuer", network: Perceptron) -> None:
        self.valuer, self.network, self.shape = valuer, network, network.shape
        scalings = valuer.centres, valuer.scales, valuer.term_scales
        centres, scales, term_scales = (part.numpy()[:, 0] for part in scalings)
        self.net = kernels.Net(
            joined([*network.parameters()]),
            self.shape.sizes,
            valuer.clock.numpy(),
            centres,
            scales,
            term_scales,
            np.ascontiguousarray(valuer.hinge_start[..., 0].numpy()),
            valuer.log_gains.numpy(force=True)[:, 0, 0],
            float(valuer.value_centre),
            float(valuer.value_scale),
            valuer.claims,
            self.shape.tile + self.shape.sizes[-1] * TILE,
            self.shape.work,
        )

    def value(self, features: Tensor, noise: StepNoise, alive: Tensor) -> Valuation:
        rows, _, paths = features.shape
        inputs = map(_in_vectors, (features, *noise, alive[:, None].float()))
        sample = tuple(part.numpy() for part in inputs)
        out = np.empty((2, rows, self.net.claims, sample[0].shape[2]), np.float32)
        kernel, parts = kernels.compiled(kernels.value), self.shape.parts(out.shape[3], rows)

        def work(index: int) -> None:
            memory = scratch(kernels.TILE_ROWS * kernels.SLOTS + self.net.tile_size)
            kernel(self.net, sample, memory, out, parts[index].start, parts[index].stop)

        share(work, range(len(parts)), len(parts))
        return Valuation(*torch.from_numpy(out[..., :paths]))

    @staticmethod
    def packed(sample: Sample) -> Sample:
        """A `training_sample` as `Descent` takes it."""
        features, terms, normals, alive, *rewards = sample
        parts = features, terms, normals, alive[:, None].float(), torch.stack(rewards, dim=1)
        return tuple(part.contiguous() for part in parts)

    @contextmanager
    def descent(self, paths: int, aims: Sequence[float]) -> Iterator["Descent"]:
        """While it lasts, the network's parameters are views of the kernels' weights."""
        sizes = [(units, before + 1) for before, units in pairwise(self.shape.sizes)]
        flat = torch.from_numpy(self.net.weights).split([rows * columns for rows, columns in sizes])
        matrices = [part.view(size) for part, size in zip(flat, sizes, strict=True)]
        for layer, matrix in zip([*self.network][::2], matrices, strict=True):
            layer.weight.data, layer.bias.data = matrix[:, :-1], matrix[:, -1]
        try:
            yield Descent(self, matrices, paths, aims)
        finally:
            for parameter in self.network.parameters():
                parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)


class Descent(Gradient):
    """Sets the gradient of its `parameters` from a minibatch of so many paths."""

    def __init__(
        self, fused: Fused, matrices: list[Tensor], paths: int, aims: Sequence[float]
    ) -> None:
        self._net, self._aims = fused.net, np.array(aims, np.float32)
        net, rows = fused.net, len(fused.net.clock)
        size = net.work_size + rows * kernels.SLOTS + -(-rows // kernels.TILE_ROWS) * net.tile_size
        self._threads = min(torch.get_num_threads(), paths // LANES)
        self._memories = [scratch(size) for _ in range(self._threads)]
        self._parts: Array = np.empty((paths // LANES, rows + fused.shape.products), np.float32)
        self._gradient = np.empty_like(self._parts[0])
        self.parameters = [torch.from_numpy(net.log_gains), *matrices]
        shapes = fused.shape.gradients
        gains, *flat = torch.from_numpy(self._gradient).split([rows, *(a * b for a, b in shapes)])
        self.parameters[0].grad = gains
        for matrix, part, shape in zip(matrices, flat, shapes, strict=True):
            matrix.grad = part.view(shape)[:, : len(matrix)].T

    def set(self, *minibatch: Tensor) -> None:
        *inputs, rewards = (part.numpy() for part in minibatch)
        sample, kernel = tuple(inputs), kernels.compiled(kernels.descend)

        def work(index: int) -> None:
            memory = self._memories.pop()
            kernel(
                self._net, sample, memory, rewards, index * LANES, self._aims, self._parts[index]
            )
            self._memories.append(memory)

        share(work, range(len(self._parts)), self._threads)
        np.add.reduce(self._parts, out=self._gradient)


def _in_vectors(series: Tensor) -> Tensor:
    missing = -series.shape[2] % LANES
    return (torch.nn.functional.pad(series, (0, missing)) if missing else series).contiguous()
