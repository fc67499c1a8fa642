"""The Heston model and its rough version, which share one scheme.

With α = H + 1/2 and the kernel k whose Laplace transform is 1 / (s^α + kappa), the variance is
V_t = E[V_t] + vol_of_vol · ∫ k(t − s) dZ_s, where dZ = √V dW. The scheme is the integrated
Volterra implicit one of Abi Jaber and Attal (arXiv 2504.19885), applied to this form so that the
mean variance is exact on any grid. Each step's integrated variance is inverse Gaussian, hence
never negative, and the discounted price is an exact martingale.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.causal import CausalFilter, lag_strips, times_and_one_more
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, per_step
from sigcli.core.memory import stack
from sigcli.core.noise import Noise
from sigcli.core.settings import Correlation, within
from sigcli.models.base import KEPT_GRIDS, LEAST_HURST, TradedModel
from sigcli.models.forecasts import WINDOW_POWERS, WindowPowers, with_forecasts
from sigcli.models.laws import Transform

Variance = Annotated[float, within("[0, 25]", "a variance: 20% volatility is 0.04")]
LAPLACE_ERROR = 1e-13
MAX_DEFAULT_STEPS = 400


class Heston(TradedModel):
    """dV = kappa (theta − V) dt + vol_of_vol √V dW, where W has correlation rho with the price.

    The `variance` channel is the mean of V over the coming step, given the past.
    """

    trusted = thread_safe = sufficient_state = uneven_steps = True
    proportional = risk_neutral = follows_market = continuous = True
    # The scheme is affine, so its own European prices are known. They converge at the first order,
    # for any H, and hardly more slowly where the variance keeps reaching zero.
    weak_order = (0.8, 1.2)

    v0: Variance = 0.04
    """Today's variance."""
    kappa: Annotated[float, within("[0, 1000]")] = 1.5
    """The speed of mean reversion."""
    theta: Variance = 0.04
    """The long-run variance."""
    vol_of_vol: Annotated[float, within("[0, 10]")] = 0.3
    """The volatility of the variance."""
    rho: Correlation = -0.7
    """The correlation of price and variance."""

    @property
    def alpha(self) -> float:
        """The order of the fractional integral, H + 1/2."""
        return 1.0

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("price", "variance")

    def least_steps(self, horizon: float) -> int:
        # At the money, the European price is low by under 10% / steps where the variance keeps away
        # from zero, and by up to 27% / steps where it does not.
        least = 100 if self.vol_of_vol**2 <= 4 * self.kappa * self.theta else 150
        # A step should be short beside the time in which the variance reverts.
        return max(least, min(math.ceil(2 * self.kappa * horizon), MAX_DEFAULT_STEPS))

    def check(self, grid: Grid) -> None:
        if self.rho * self._feedbacks(grid).max() > 1:
            raise InputError(
                f"steps={grid.steps}: too few for the price to be a martingale with "
                f"model.rho={self.rho:g} and model.vol_of_vol={self.vol_of_vol:g}; use more steps"
            )

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        # numba is slow to import, and other models may not need it.
        from sigcli.models.heston_steps import variance_steps

        curve, response = _tables(self, grid, noise.dtype, noise.device)
        draws = noise.normal(grid.steps), noise.uniform(grid.steps)
        expected, shocks = variance_steps(curve, response, self._feedbacks(grid).to(curve), *draws)
        realised = self._realised(expected, shocks, grid)
        normals = noise.normal(grid.steps, 1)
        orthogonal = realised.sqrt().mul_(normals[:, 0])
        prices = self.prices(self._excess_returns(shocks, orthogonal, realised), grid)
        variance = expected.div_(per_step(_step_integrals(self, grid).lengths, expected))
        return Batch(stack(prices, variance), stack(shocks, orthogonal), normals, draws[0][:, None])

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        assert batch.innovations is not None
        realised = self._realised(self._expected(batch, grid), batch.innovations[:, 0], grid)
        return batch.normals[:, 0], realised.mul_(1 - self.rho**2).sqrt_()

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [self.log_prices(channels[:, 0], grid), channels[:, 1].sqrt()]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        assert batch.innovations is not None
        shocks, orthogonal = batch.innovations.unbind(1)
        realised = self._realised(self._expected(batch, grid), shocks, grid)
        returns = self._excess_returns(shocks, orthogonal, realised)
        return [
            self.hedging_gains(batch.channels[:, 0], returns, grid),
            shocks.square() - realised,
            orthogonal.square() - realised,
            shocks * orthogonal,
        ]

    def tempered_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """From the Laplace transform of the step's variance, on several scales."""
        assert batch.innovations is not None
        assert batch.normals is not None
        (shocks, orthogonal), expected = batch.innovations.unbind(1), self._expected(batch, grid)
        realised, normal = self._realised(expected, shocks, grid), batch.normals[:, 0]
        terms = [orthogonal.abs() - (2 / math.pi * realised).sqrt()]
        usual = float(_step_integrals(self, grid).variance.mean()) + 1e-30
        for rate in (1 / (usual * size) for size in (0.5, 2, 8, 32)):
            faded = torch.exp(-rate * realised)
            exponent = 2 * rate / (1 + (1 + 2 * self._feedbacks(grid) ** 2 * rate).sqrt())
            terms += [
                faded - torch.exp(-per_step(exponent, faded) * expected[:-1]),
                faded * orthogonal,
            ]
        return [*terms, faded * realised * (normal.square() - 1)]

    def extra_normals(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """The step's variance, through its inverse Gaussian distribution function."""
        assert batch.innovations is not None
        assert batch.draws is not None
        size, expected = batch.draws[:, 0].abs(), self._expected(batch, grid)[:-1]
        root = torch.where(batch.innovations[:, 0] > 0, size, -size).mul_(0.5**0.5)
        ratio = expected * per_step(2 / (self._feedbacks(grid) ** 2 + 1e-30), expected)
        skew = _scaled_erfc(ratio.addcmul_(root, root)).mul_(root.square().neg_().exp_())
        edge = 1 - torch.finfo(root.dtype).eps
        return [skew.add_(root.erf_()).clamp_(-edge, edge).erfinv_().mul_(2**0.5)]

    def transforms(self, horizons: NDArray[Any], level: int) -> list[Transform]:
        from sigcli.models.riccati import heston_variance, rough_variances

        if self.alpha == 1:
            return [Transform(partial(heston_variance, self, horizon)) for horizon in horizons]
        return [Transform(variance) for variance in rough_variances(self, horizons, level)]

    def _feedbacks(self, grid: Grid) -> Tensor:
        """The effect of each step's shock on its own integrated variance."""
        return self.vol_of_vol * _step_integrals(self, grid).kernel[:-1]

    def _expected(self, batch: Batch, grid: Grid) -> Tensor:
        variance = batch.channels[:, 1]
        return variance * per_step(_step_integrals(self, grid).lengths, variance)

    def _realised(self, expected: Tensor, shocks: Tensor, grid: Grid) -> Tensor:
        return expected[:-1].addcmul(per_step(self._feedbacks(grid), shocks), shocks).clamp_(min=0)

    def _excess_returns(self, shocks: Tensor, orthogonal: Tensor, realised: Tensor) -> Tensor:
        returns = (self.rho * shocks).add_(orthogonal, alpha=math.sqrt(1 - self.rho**2))
        return returns.sub_(realised, alpha=0.5)


class RoughHeston(Heston):
    """Heston with the variance's drift and diffusion convolved with t^(H−1/2) / Γ(H+1/2)."""

    trusted = thread_safe = sufficient_state = uneven_steps = True

    kappa: Annotated[float, within("[0, 1000]")] = 0.3
    """The speed of mean reversion: El Euch and Rosenbaum's λ. Their λν is `vol_of_vol`."""
    hurst: Annotated[float, within("(0, 0.5]")] = 0.1
    """The Hurst index H of the variance. At 1/2 this is Heston's model."""
    windows: WindowPowers = Field(default=WINDOW_POWERS[1:], repr=False)

    @property
    def alpha(self) -> float:
        return self.hurst + 0.5

    def least_steps(self, horizon: float) -> int:
        return 200

    def fitted_keys(self) -> dict[str, tuple[float, float]]:
        return super().fitted_keys() | {"hurst": (LEAST_HURST, 0.5)}

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        """Adds the volatility that is expected over several windows."""
        curve, weights, means = _forecasts(self, grid, channels.dtype, channels.device)
        surprises = channels[1:, 1] - curve[1:, None]
        forecasts = weights.apply(surprises).add_(means).clamp_(min=0).sqrt_()
        return [*super().state(channels, grid), *forecasts.unbind(1)]


def _scaled_erfc(square: Tensor) -> Tensor:
    """exp(x²) erfc(x), from x². torch's `erfcx` is not vectorised, and takes five times as long."""
    if square.dtype == torch.float64:
        return torch.as_tensor(torch.special.erfcx(square.sqrt()))
    near = square.clamp(max=60)
    # The product goes on as a continued fraction does, which is exact to rounding from there on.
    fraction = (square + 2.5) / ((square + 3).mul_(square).add_(0.75)) * square.sqrt()
    return torch.where(square < 60, near.exp() * near.sqrt().erfc_(), fraction / math.sqrt(math.pi))


class _Integrals(NamedTuple):
    """Over each step, and over one more."""

    lengths: Tensor
    variance: Tensor
    """Of E[V]."""
    kernel: Tensor
    """Of the kernel, from the step's own start."""
    error: float
    """That of any integral of the kernel."""


@lru_cache(maxsize=KEPT_GRIDS)
def _step_integrals(model: Heston, grid: Grid) -> _Integrals:
    times, lengths = times_and_one_more(grid)[1:], grid.lengths()
    lengths = torch.cat([lengths, lengths[-1:]])
    pull = _integrated_kernel(model, times, 2)
    variance = model.v0 * times + model.kappa * (model.theta - model.v0) * pull
    variance = variance.diff(prepend=variance.new_zeros(1)).relu()
    error = LAPLACE_ERROR * float(_integrated_kernel(model, times[-1:]))
    return _Integrals(lengths, variance, _integrated_kernel(model, lengths), error)


def _integrated_kernel(model: Heston, times: Tensor, order: int = 1) -> Tensor:
    values = _invert_laplace(
        lambda s: 1 / (s**order * (s**model.alpha + model.kappa)), times.numpy()
    )
    return torch.from_numpy(values)


def _responses(model: Heston, grid: Grid) -> Iterator[Tensor]:
    """Strips of the kernel's integral over step i + 1, from the start of step j."""
    for integrals in lag_strips(partial(_integrated_kernel, model), grid):
        yield integrals[1:, :-1].diff(dim=0).relu_().tril_()


def _invert_laplace(
    transform: Callable[[NDArray[Any]], NDArray[Any]], times: NDArray[Any]
) -> NDArray[Any]:
    """The midpoint rule on a parabola around the negative axis, good to about 13 digits."""
    nodes = 32
    angles = (np.arange(nodes // 2) + 0.5) * 2 * np.pi / nodes
    contour = nodes * (0.1309 - 0.1194 * angles**2 + 0.25j * angles)
    slope = -0.2388 * angles + 0.25j
    terms = np.exp(contour) * slope * transform(contour / times[:, None])
    values: NDArray[Any] = 2 * terms.sum(1).imag / times
    return values


@lru_cache(maxsize=KEPT_GRIDS)
def _tables(
    model: Heston, grid: Grid, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, CausalFilter]:
    """The mean of each step's integrated variance, and each shock's effect on the steps after."""
    lengths, curve, kernel, error = _step_integrals(model, grid)
    if model.alpha == 1:
        faded = torch.exp(-model.kappa * lengths[:-1]) * kernel[1:]
        response = CausalFilter.recursive(faded / kernel[:-1], model.vol_of_vol * faded)
    else:
        strips = (model.vol_of_vol * strip[:, None] for strip in _responses(model, grid))
        response = CausalFilter.of(strips, dtype, model.vol_of_vol * error)
    return curve.to(device, dtype), response.to(dtype, device)


@lru_cache(maxsize=KEPT_GRIDS)
def _forecasts(
    model: RoughHeston, grid: Grid, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, CausalFilter, Tensor]:
    """The mean variance; and for each window, weights on past surprises and the mean."""
    lengths, integrals, kernel, error = _step_integrals(model, grid)

    def of_variance(strip: Tensor) -> Tensor:
        # Fast reversion can leave only rounding of a shock after one step, which must not divide.
        strip.diagonal().clamp_(min=1e-8 * float(kernel.max()))
        return with_forecasts(strip * (lengths.min() / lengths[-len(strip) :, None]), model.windows)

    strips = map(of_variance, _responses(model, grid))
    curve, weights = integrals / lengths, CausalFilter.of(strips, dtype, error).per_observation()
    means = with_forecasts(curve[1:, None], model.windows)[:, 1:]
    means = torch.cat([means[:1], means])
    return curve.to(device, dtype), weights.to(dtype, device), means.to(device, dtype)
