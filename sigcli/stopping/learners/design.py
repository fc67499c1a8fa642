"""A basis at the paths of some rows, and the products that a regression takes of it."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from sigcli.core.linalg import gram
from sigcli.core.vectors import LANES
from sigcli.solving.approximators.base import Expansion
from sigcli.solving.approximators.linear import Splines
from sigcli.stopping.learners import banded
from sigcli.stopping.learners.banded import GROUP


class Design(ABC):
    """It stands for a (rows, size, paths) array."""

    @abstractmethod
    def predict(self, weights: Tensor, noise: Tensor) -> Tensor:
        """(rows, states, paths): noiseᵀ W basis, for (rows, states, terms, size) weights and
        (rows, terms, paths) noise."""

    @abstractmethod
    def correlate(self, errors: Tensor, noise: Tensor) -> Tensor:
        """(states, terms, size): the transpose of `predict` on the first row, for (states, paths)
        errors and (terms, paths) noise."""

    @abstractmethod
    def gram(self) -> Tensor:
        """(size, size) in float64, on the first row."""


def is_banded(expansion: Expansion) -> bool:
    """Whether its design is a `BandedDesign`, where it is now and in its present dtype."""
    like = expansion.penalty
    is_splines = type(expansion) is Splines and expansion.states > 0
    return is_splines and like.is_cpu and like.dtype == torch.float32


def design_of(expansion: Expansion, features: Tensor) -> Design:
    """At standardised features."""
    if is_banded(expansion):
        assert isinstance(expansion, Splines)
        return BandedDesign(expansion, features)
    return FullDesign(expansion(features))


class FullDesign(Design):
    def __init__(self, basis: Tensor) -> None:
        self.basis = basis

    def predict(self, weights: Tensor, noise: Tensor) -> Tensor:
        def part(weights: Tensor, basis: Tensor, noise: Tensor) -> Tensor:
            coefficients: Tensor = (weights.flatten(1, 2) @ basis).unflatten(1, weights.shape[1:3])
            return coefficients.mul_(noise[:, None]).sum(2)

        # The coefficients of many states fit in the cache only a few rows at a time.
        chunks = (
            whole.chunk(max(weights.shape[1] - 1, 1)) for whole in (weights, self.basis, noise)
        )
        return torch.cat([*map(part, *chunks)])

    def correlate(self, errors: Tensor, noise: Tensor) -> Tensor:
        return (errors[:, None] * noise) @ self.basis[0].T

    def gram(self) -> Tensor:
        return gram(self.basis[0])


class BandedDesign(Design):
    """Keeps only the three splines of each state that are not zero on a path."""

    def __init__(self, splines: Splines, features: Tensor) -> None:
        rows, count, self.paths = features.shape
        self.size, self.functions = splines.size, 1 + count
        features = _padded(features)
        self.plain = features.new_empty(rows, count + GROUP - count % GROUP, features.shape[2])
        self.plain[:, 0] = 1
        self.plain[:, 1 : self.functions] = features
        self.plain[:, self.functions :] = 0
        starts, bands = splines.bands(features)
        self.plain[..., self.paths :] = bands[..., self.paths :] = 0
        self.arrays = (
            self.plain.numpy(),
            starts.contiguous().numpy(),
            bands.flatten(1, 2).contiguous().numpy(),
        )

    def predict(self, weights: Tensor, noise: Tensor) -> Tensor:
        rows, states = weights.shape[:2]
        table = _padded(weights.flatten(1, 2).mT).contiguous()
        out = weights.new_zeros(rows, states, self.plain.shape[2])
        self._launch(banded.predict, table, _padded(noise), out, out.new_empty(LANES**2))
        return out[:, :, : self.paths]

    def correlate(self, errors: Tensor, noise: Tensor) -> Tensor:
        columns = len(errors) * len(noise)
        out = errors.new_zeros(self.size, columns + -columns % LANES)
        self._launch(
            banded.correlate, _padded(errors), _padded(noise), out, out.new_empty(LANES**2)
        )
        return out[:, :columns].T.reshape(len(errors), len(noise), -1)

    def gram(self) -> Tensor:
        out, plain = torch.zeros(self.size, self.size, dtype=torch.float64), self.functions
        self._launch(banded.spline_gram, out)
        out[plain:, :plain] = out[:plain, plain:].T
        out[:plain, :plain] = gram(self.plain[0, :plain])
        return out

    def _launch(self, kernel: Any, *arrays: Tensor) -> None:
        banded.compiled(kernel)(*self.arrays, *(a.numpy() for a in arrays))


def _padded(array: Tensor) -> Tensor:
    """With whole, contiguous tiles along the last axis."""
    missing = -array.shape[-1] % LANES
    array = nn.functional.pad(array, (0, missing)) if missing else array
    return array if array.stride(-1) == 1 else array.contiguous()
