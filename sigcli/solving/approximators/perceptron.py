"""SiLU layers as one operation of torch, which on the CPU runs in the kernels of `layers`."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sigcli.core.threads import share
from sigcli.core.vectors import LANES
from sigcli.solving.approximators import layers
from sigcli.solving.approximators.layers import TILE, Array, padded

PART_PRODUCTS = 2**23
"""About 0.1 ms of work, which is what it can take to wake a thread."""


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not fuses(input):
            return super().forward(input)
        return _run(shape_of((self.in_features, self.out_features)), self, input)


class Perceptron(nn.Sequential):
    """Linear layers with SiLU between them. It is fastest if the samples are next to each other in
    memory, as in the transpose of a contiguous tensor."""

    def __init__(self, *linear: nn.Linear) -> None:
        super().__init__(*[part for layer in linear for part in (nn.SiLU(), layer)][1:])
        self.shape = shape_of((linear[0].in_features, *(layer.out_features for layer in linear)))

    def forward(self, input: Tensor) -> Tensor:
        if not fuses(input):
            return super().forward(input)  # type: ignore[no-untyped-call, no-any-return]
        return _run(self.shape, self, input)


def zero_output(inputs: int, outputs: int) -> Dense:
    """A last layer that starts at zero, so that training starts from the solver's plain guess."""
    layer = Dense(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fuses(like: Tensor) -> bool:
    return like.is_cpu and like.dtype == torch.float32


class Shape:
    """How much memory the kernels need for layers of these sizes."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.sizes = np.array(sizes, np.intp)
        self.tile = (sizes[0] + 1 + sum(2 * units + 1 for units in sizes[1:-1])) * TILE
        self.work = 2 * padded(max(sizes) + 1) * TILE
        self.gradients = [(before + 1, padded(units)) for before, units in pairwise(sizes)]
        self.products = sum(rows * columns for rows, columns in self.gradients)

    def parts(self, samples: int, rows: int = 1) -> list[slice]:
        """One for each thread that is worth waking."""
        count = min(torch.get_num_threads(), 1 + samples * rows * self.products // PART_PRODUCTS)
        size = max(-(-samples // (count * TILE)), 1) * TILE
        return [slice(first, first + size) for first in range(0, max(samples, 1), size)]

    def split(self, gradients: Array) -> list[Tensor]:
        """Those of each weight and bias."""
        found = []
        for (rows, columns), units in zip(self.gradients, self.sizes[1:], strict=True):
            matrix = gradients[: rows * columns].reshape(rows, columns)[:, :units]
            found += [matrix[:-1].T.copy(), matrix[-1].copy()]
            gradients = gradients[rows * columns :]
        return list(map(torch.from_numpy, found))


shape_of = cache(Shape)


def joined(parameters: Sequence[Tensor]) -> Array:
    """Each layer's weight with its bias as the last column, end to end."""
    arrays = [parameter.numpy(force=True) for parameter in parameters]
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    return np.concatenate([np.concatenate([w, b[:, None]], 1).ravel() for w, b in pairs])


def scratch(size: int) -> Array:
    """With room to align it."""
    return np.empty(size + LANES, np.float32)


def _run(shape: Shape, module: nn.Module, input: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return _forward(shape, joined([*module.parameters()]), input, 0)[0]
    outputs: Tensor = _Pass.apply(shape, input, *module.parameters())  # type: ignore[no-untyped-call]
    return outputs


def _forward(
    shape: Shape, weights: Array, input: Tensor, stride: int
) -> tuple[Tensor, list[tuple[slice, Array]]]:
    inputs, kernel = input.numpy(force=True).T, layers.compiled(layers.forward)
    outputs = np.empty((shape.sizes[-1], len(input)), np.float32)
    tiles = [
        (part, scratch(shape.tile + (part.stop - part.start) // TILE * stride))
        for part in shape.parts(len(input))
    ]

    def work(index: int) -> None:
        part, kept = tiles[index]
        ends = inputs[:, part], outputs[:, part]
        kernel(weights, shape.sizes, *ends, scratch(shape.work), kept, stride)

    share(work, range(len(tiles)), len(tiles))
    return torch.from_numpy(outputs.T), tiles


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shape: Shape, input: Tensor, *parameters: Tensor) -> Tensor:
        context.shape, context.weights = shape, joined(parameters)
        outputs, context.tiles = _forward(shape, context.weights, input, shape.tile)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *derivatives: Tensor) -> tuple[Tensor | None, ...]:
        shape, tiles, wanted = context.shape, context.tiles, context.needs_input_grad[1]
        outputs, kernel = derivatives[0].numpy(force=True).T, layers.compiled(layers.backward)
        inputs = np.empty((shape.sizes[0] * wanted, outputs.shape[1]), np.float32)
        gradients = np.zeros((len(tiles), shape.products), np.float32)

        def work(index: int) -> None:
            part, kept = tiles[index]
            memory = scratch(shape.work), kept, shape.tile, gradients[index]
            kernel(context.weights, shape.sizes, inputs[:, part], outputs[:, part], *memory)

        share(work, range(len(tiles)), len(tiles))
        return None, torch.from_numpy(inputs.T) if wanted else None, *shape.split(gradients.sum(0))
