"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each weight's gradients.

On networks this small it costs little more than Adam, and reaches far lower errors.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

TINY = 1e-24
MAX_IN_NUMPY = 72
"""For longer axes, NumPy would wake threads of its own."""
DAMPING = 4e-4
"""No direction is boosted as if it were flatter than this share of the mean."""
MAX_ROTATED = 257
"""256 units and a bias. Longer axes are not rotated, as that would cost more than it brings."""


class OptimiserSettings(NamedTuple):
    momentum: float = 0.95
    memory: float = 0.99
    boost: float = 0.0
    """Adam divides by the root of a direction's mean square gradient. With this added to that
    power, the step is nearer to Newton's, and flat directions are learnt much sooner."""
    clip: float = 0.0
    """If set, no gradient counts for more than this multiple of the usual size."""
    refresh_every: int = 20


class Soap:
    """`step` never waits for the device, so that it can be part of a CUDA graph."""

    def __init__(self, parameters: Iterable[Tensor], settings: OptimiserSettings) -> None:
        self.settings, self._states = settings, [_State(parameter) for parameter in parameters]

    @torch.no_grad()
    @np.errstate(all="ignore")
    def step(self, rate: Tensor) -> None:
        """`rate` is the learning rate times `bias_correction`."""
        for state in self._states:
            state.step(rate, self.settings)

    @torch.no_grad()
    @np.errstate(all="ignore")
    def refresh(self) -> None:
        """Recompute the eigenbases. Every few dozen steps is enough."""
        for state in self._states:
            state.refresh()

    def bias_correction(self, count: int) -> float:
        return float((1 - self.settings.memory**count) ** 0.5 / (1 - self.settings.momentum**count))


class _State:
    """Its arithmetic reads the same for tensors and for arrays, whose calls cost half as much."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        matrix = parameter.detach().view(len(parameter) if parameter.ndim else 1, -1)
        self.in_numpy = matrix.is_cpu and max(matrix.shape) <= MAX_IN_NUMPY
        self.matrix = self._own(matrix)
        self.momentum, self.power = (self._own(matrix.new_zeros(matrix.shape)) for _ in range(2))
        self.usual = self._own(matrix.new_zeros(()))
        sizes = {axis: n for axis, n in enumerate(matrix.shape) if 1 < n <= MAX_ROTATED}
        self.covariances = {axis: self._own(matrix.new_zeros(n, n)) for axis, n in sizes.items()}
        self.bases = {axis: self._own(torch.eye(n).to(matrix)) for axis, n in sizes.items()}

    def step(self, rate: Tensor, settings: OptimiserSettings) -> None:
        if self.parameter.grad is None:
            return
        gradient = self._own(self.parameter.grad).reshape(self.matrix.shape)
        if settings.clip:
            size = _norm(gradient)
            self.usual += size * (self.usual == 0)
            gradient = gradient * (
                share := 1 / (size / (settings.clip * self.usual + TINY)).clip(1)
            )
            self.usual += 0.1 * (share * size - self.usual)
        for axis, covariance in self.covariances.items():
            # Only its eigenvectors matter, so its scale does not.
            covariance *= settings.memory
            covariance += gradient.T @ gradient if axis else gradient @ gradient.T
        for axis, basis in self.bases.items():
            gradient = gradient @ basis if axis else basis.T @ gradient
        self.momentum += (1 - settings.momentum) * (gradient - self.momentum)
        self.power += (1 - settings.memory) * (gradient * gradient - self.power)
        change = self.momentum / (self.power + TINY) ** 0.5
        if settings.boost and len(self.bases) == 2:
            mean = self.power.sum() / math.prod(change.shape)
            boosted = change * (self.power / (mean + TINY) + DAMPING) ** -settings.boost
            change = boosted * (_norm(change) / (_norm(boosted) + TINY))
        for axis, basis in self.bases.items():
            change = change @ basis.T if axis else basis @ change
        self.matrix -= self._own(rate) * change

    def refresh(self) -> None:
        for axis, basis in self.bases.items():
            # Small eigenproblems are faster on the CPU, wherever the network is.
            covariance = torch.as_tensor(self.covariances[axis]).to("cpu", torch.float64)
            vectors = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0)).eigenvectors
            fresh = self._own(vectors.to(self.parameter))
            turn = basis.T @ fresh
            for moment, mixing in ((self.momentum, turn), (self.power, turn * turn)):
                moment[:] = moment @ mixing if axis else mixing.T @ moment
            basis[:] = fresh

    def _own(self, values: Tensor) -> Any:
        return values.numpy() if self.in_numpy else values


def _norm(matrix: Any) -> Any:
    return (matrix * matrix).sum() ** 0.5
