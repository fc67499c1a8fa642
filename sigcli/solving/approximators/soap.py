"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each weight's gradients.

On networks this small it costs little more than Adam, and reaches far lower errors.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

DAMPING = 4e-4
"""No direction is boosted as if it were flatter than this share of the mean."""
MAX_ROTATED = 256
"""Longer axes are not rotated, since their eigenvectors would cost more than they bring."""


class Temper(NamedTuple):
    momentum: float = 0.95
    memory: float = 0.99
    boost: float = 0.0
    """Adam divides by the root of a direction's mean square gradient. With this added to that
    power, the step is nearer to Newton's, and flat directions are learnt much sooner."""
    clip: float = 0.0
    """If set, no gradient counts for more than so many times the usual size."""


class Soap:
    """`step` never waits for the device, so that it can be part of a CUDA graph."""

    def __init__(self, parameters: Iterable[Tensor], temper: Temper) -> None:
        self.temper, self._states = temper, [_State(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        """`rate` is the learning rate times `bias_correction`."""
        for state in self._states:
            state.step(rate, self.temper)

    @torch.no_grad()
    def refresh(self) -> None:
        """Recompute the eigenbases. Every few dozen steps is enough."""
        for state in self._states:
            state.refresh()

    def bias_correction(self, count: int) -> float:
        return float((1 - self.temper.memory**count) ** 0.5 / (1 - self.temper.momentum**count))


class _State:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.matrix = parameter.detach().view(len(parameter) if parameter.ndim else 1, -1)
        self.momentum, self.power = torch.zeros_like(self.matrix), torch.zeros_like(self.matrix)
        self.usual = self.matrix.new_zeros(())
        sizes = {axis: n for axis, n in enumerate(self.matrix.shape) if 1 < n <= MAX_ROTATED}
        self.covariances = {axis: self.matrix.new_zeros(n, n) for axis, n in sizes.items()}
        self.bases = {axis: torch.eye(n).to(self.matrix) for axis, n in sizes.items()}

    def step(self, rate: Tensor, temper: Temper) -> None:
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self.matrix.shape)
        if temper.clip:
            size = gradient.norm()
            allowed = size.where(self.usual == 0, size.minimum(temper.clip * self.usual))
            self.usual.copy_(allowed.where(self.usual == 0, self.usual.lerp(allowed, 0.1)))
            gradient = gradient * (allowed / size.add_(1e-30))
        for axis, covariance in self.covariances.items():
            factor = gradient.T if axis else gradient
            covariance.addmm_(factor, factor.T, beta=temper.memory, alpha=1 - temper.memory)
        for axis, basis in self.bases.items():
            gradient = gradient @ basis if axis else basis.T @ gradient
        self.momentum.lerp_(gradient, 1 - temper.momentum)
        self.power.lerp_(gradient.square(), 1 - temper.memory)
        change = self.momentum * (self.power + 1e-24).rsqrt_()
        if temper.boost and len(self.bases) == 2:
            boosted = (self.power / self.power.mean().add_(1e-30)).add_(DAMPING)
            boosted = boosted.pow_(-temper.boost).mul_(change)
            change = boosted.mul_(change.norm() / boosted.norm().add_(1e-30))
        for axis, basis in self.bases.items():
            change = change @ basis.T if axis else basis @ change
        self.matrix.addcmul_(change, rate, value=-1)

    def refresh(self) -> None:
        for axis, basis in self.bases.items():
            # Small eigenproblems are faster on the CPU, wherever the network is.
            covariance = self.covariances[axis].to("cpu", torch.float64).nan_to_num(0, 0, 0)
            fresh = torch.linalg.eigh(covariance).eigenvectors.to(basis)
            turn = basis.T @ fresh
            for moment, mixing in ((self.momentum, turn), (self.power, turn.square())):
                moment.copy_(moment @ mixing if axis else mixing.T @ moment)
            basis.copy_(fresh)
