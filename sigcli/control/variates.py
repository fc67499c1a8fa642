"""Control variates for a Gaussian driver: quadratics of the path whose means are known."""

import torch
from torch import Tensor

from sigcli.models.base import GaussianLaw

POLYNOMIALS = 12, 8, 4
"""The first of these counts that the pilot paths can fit is taken."""


def variates_a_channel(polynomials: int) -> int:
    return (polynomials + 1) * (polynomials + 6) // 2


class GaussianVariates:
    """For each channel: a few slow components of the path, their products, and sums of X².

    Under a good policy the cost is nearly a quadratic of this kind. Components and sums are
    weighted by Chebyshev polynomials in time, which resolve the two ends, where a policy changes
    fastest. The variates know nothing of the problem or of its optimum.
    """

    def __init__(self, law: GaussianLaw, refinement: int, polynomials: int, device: str) -> None:
        mean, factor = (part[::refinement].to(device) for part in law)
        steps = len(mean) - 1
        elapsed = torch.arange(steps + 1, dtype=torch.float64, device=device) / steps
        angles = torch.acos(2 * elapsed - 1)
        weights = [torch.cos(degree * angles) * (elapsed < 1) for degree in range(polynomials)]
        self._refinement, self._mean = refinement, mean[:, None]
        self._weights = torch.stack([*weights, (elapsed == 1).double()])
        loadings = self._weights @ factor
        self._pairs = torch.triu_indices(polynomials + 1, polynomials + 1, device=device).unbind()
        self._product_means = (loadings @ loadings.T)[self._pairs][:, None]
        self._energy_means = self._weights @ factor.norm(dim=1, keepdim=True).square()

    def __call__(self, driver: Tensor) -> Tensor:
        """(simulated steps + 1, channels, paths) to (variates, paths), each with mean zero."""
        variates = []
        for channel in driver[:: self._refinement].unbind(1):
            path = channel - self._mean
            components = self._weights @ path
            products = components[self._pairs[0]] * components[self._pairs[1]]
            energies = self._weights @ path.square_()
            variates += [components, products - self._product_means, energies - self._energy_means]
        return torch.cat(variates)
