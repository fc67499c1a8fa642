"""Kernel ridge regression through random Fourier features."""

import math
from typing import Annotated

import torch
from torch import Tensor

from sigcli.core.settings import NonNegative, Positive, within
from sigcli.solving.approximators.base import Basis, Expansion


class RFF(Basis):
    """Ridge regression on `features` random cosines, which approximate a Gaussian kernel.

    The kernel is exp(−|x − y|² / (2 n bandwidth²)) on the n standardised inputs.
    """

    trusted = thread_safe = True

    features: Annotated[int, within("[1, 8192]")] = 128
    """The number of random cosines."""
    bandwidth: Positive = 0.7
    """The kernel's width in standard deviations, times the root of the number of inputs."""
    ridge: NonNegative = 1e-3
    """The penalty on the squared coefficients."""

    def build(self, features: int, states: int) -> Expansion:
        return _Cosines(features, self.features, self.bandwidth, self.ridge)


class _Cosines(Expansion):
    frequencies: Tensor
    phases: Tensor

    def __init__(self, inputs: int, count: int, bandwidth: float, ridge: float) -> None:
        # The ridge is that of features scaled by √(2 / count), whose products give the kernel.
        super().__init__(torch.diag(torch.tensor([0.0] + [ridge * count / 2] * count)))
        frequencies = torch.randn(1 + count, inputs) / (bandwidth * math.sqrt(max(inputs, 1)))
        phases = 2 * math.pi * torch.rand(1 + count, 1)
        frequencies[0], phases[0] = 0, 0  # The first cosine is the constant.
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", phases)

    def forward(self, features: Tensor) -> Tensor:
        return (self.frequencies @ features).add_(self.phases).cos_()
