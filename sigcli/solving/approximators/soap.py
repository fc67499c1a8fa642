"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each weight's gradients.

On networks this small it costs little more than Adam, and reaches far lower errors.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

BETAS = 0.95, 0.99
"""The share that each step keeps of the mean gradient, and of its mean square."""
MAX_ROTATED = 256
"""Longer axes are not rotated, since their eigenvectors would cost more than they bring."""


class Soap:
    """`step` never waits for the device, so that it can be part of a CUDA graph."""

    def __init__(self, parameters: Iterable[Tensor], betas: tuple[float, float] = BETAS) -> None:
        self._betas, self._states = betas, [_State(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        """`rate` is the learning rate times `bias_correction`."""
        for state in self._states:
            state.step(rate, *self._betas)

    @torch.no_grad()
    def refresh(self) -> None:
        """Recompute the eigenbases. Every few dozen steps is enough."""
        for state in self._states:
            state.refresh()

    def bias_correction(self, count: int) -> float:
        momentum, memory = self._betas
        return float((1 - memory**count) ** 0.5 / (1 - momentum**count))


class _State:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.matrix = parameter.detach().view(len(parameter) if parameter.ndim else 1, -1)
        self.momentum, self.power = torch.zeros_like(self.matrix), torch.zeros_like(self.matrix)
        sizes = {axis: n for axis, n in enumerate(self.matrix.shape) if 1 < n <= MAX_ROTATED}
        self.covariances = {axis: self.matrix.new_zeros(n, n) for axis, n in sizes.items()}
        self.bases = {axis: torch.eye(n).to(self.matrix) for axis, n in sizes.items()}

    def step(self, rate: Tensor, momentum: float, memory: float) -> None:
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self.matrix.shape)
        for axis, covariance in self.covariances.items():
            factor = gradient.T if axis else gradient
            covariance.addmm_(factor, factor.T, beta=memory, alpha=1 - memory)
        for axis, basis in self.bases.items():
            gradient = gradient @ basis if axis else basis.T @ gradient
        self.momentum.lerp_(gradient, 1 - momentum)
        self.power.lerp_(gradient.square(), 1 - memory)
        change = self.momentum * (self.power + 1e-24).rsqrt_()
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
