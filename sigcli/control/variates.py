"""Control variates for a Gaussian driver: quadratics of the path whose means are known."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.problem import ControlSetup, risk_measure
from sigcli.core.batch import Batch
from sigcli.core.noise import Stream
from sigcli.models.base import GaussianLaw, Model
from sigcli.solving.scoring import Samples, joined
from sigcli.solving.variates import ControlVariates

POLYNOMIALS = 12, 8, 4
"""The first of these counts that the pilot paths can fit is taken."""
PILOT_PATHS, MAX_PILOT_PATHS = 2048, 8192
PATHS_PER_VARIATE = 8

Measure = Callable[[Batch], Samples]


def has_gaussian_variates(setup: ControlSetup) -> bool:
    """Whether a mean is wanted of a driver that is linear in its normals. Control variates then
    take out most of the noise, both of a cost and of its gradient."""
    model = setup.model
    return isinstance(model, Model) and bool(model.gaussian_law) and not risk_measure(setup)


def with_variates(setup: ControlSetup, measure: Measure, footprint: int) -> Measure:
    """Subtracts the control variates, with coefficients from pilot paths."""
    tests, channels = setup.paths.count(Stream.TEST), setup.model.underlyings
    needed = {n: PATHS_PER_VARIATE * channels * (n + 1) * (n + 6) // 2 for n in POLYNOMIALS}
    polynomials = next((n for n in needed if needed[n] <= min(tests, MAX_PILOT_PATHS)), None)
    if polynomials is None or (law := setup.gaussian_law()) is None:
        return measure
    variates = GaussianVariates(law, setup.signature.refinement, polynomials, setup.hardware.device)

    def both(batch: Batch) -> tuple[Tensor, Samples]:
        return variates(batch.channels[:, :channels]), measure(batch)

    pilot = range(min(max(PILOT_PATHS, 2 * needed[polynomials]), tests))
    known, samples = zip(*setup.sampler.mapped(both, Stream.PILOT, footprint, pilot), strict=True)
    regression = ControlVariates(torch.cat(known, 1), joined(samples))
    return lambda batch: regression.subtracted(*both(batch))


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
