"""Control variates for a Gaussian driver: quadratics of the path whose means are known."""

import math

import torch
from torch import Tensor

from sigcli.models.base import GaussianLaw

WAVES = 8


class GaussianVariates:
    """For each channel: a few slow components of the path, their products, and Σ X².

    Under a good policy the cost is nearly a quadratic of this kind. The variates know nothing of
    the problem or of its optimum.
    """

    def __init__(self, law: GaussianLaw, refinement: int, device: str) -> None:
        mean, factor = (part[::refinement].to(device) for part in law)
        steps = len(mean) - 1
        elapsed = torch.arange(steps + 1, dtype=torch.float64, device=device) / steps
        waves = [torch.cos(math.pi * wave * elapsed) * (elapsed < 1) for wave in range(WAVES)]
        self._refinement, self._mean = refinement, mean[:, None]
        self._components = torch.stack([*waves, (elapsed == 1).double()])
        loadings = self._components @ factor
        self._pairs = torch.triu_indices(WAVES + 1, WAVES + 1, device=device).unbind()
        self._product_means = (loadings @ loadings.T)[self._pairs][:, None]
        self.per_channel = len(self._components) + len(self._product_means) + 1
        self._energy_mean = factor.square().sum()

    def __call__(self, driver: Tensor) -> Tensor:
        """(simulated steps + 1, channels, paths) to (variates, paths), each with mean zero."""
        variates = []
        for channel in driver[:: self._refinement].unbind(1):
            path = channel - self._mean
            components = self._components @ path
            products = components[self._pairs[0]] * components[self._pairs[1]]
            energy = path.square().sum(0, keepdim=True)
            variates += [components, products - self._product_means, energy - self._energy_mean]
        return torch.cat(variates)
