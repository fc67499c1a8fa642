"""The rough Bergomi model."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.causal import ROUNDING, CausalFilter, lag_strips, times_and_one_more
from sigcli.core.curve import Curve, checked, integral
from sigcli.core.dates import Time
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, per_step
from sigcli.core.linalg import lower_toeplitz, running_sum
from sigcli.core.memory import stack
from sigcli.core.noise import Noise
from sigcli.core.settings import Correlation, within
from sigcli.models.base import KEPT_GRIDS, LEAST_HURST, TradedModel
from sigcli.models.forecasts import WINDOW_POWERS, WindowPowers, with_forecasts
from sigcli.models.laws import Mixture

Variance = Annotated[float, within("(0, 25]")]
VarianceCurve = Annotated[
    Variance | tuple[tuple[Time, Variance], ...],
    checked("must be a variance in (0, 25], or [[until, variance], …] with rising times"),
]


class RoughBergomi(TradedModel):
    """V_t = forward_variance(t) · exp(eta Y_t − eta² t^2H / 2), Y_t = √(2H) ∫ (t−s)^(H−1/2) dW_s.

    Y follows the hybrid scheme: exact over the latest step, with the kernel's mean over each
    earlier one. The exponent is centred with the scheme's own variance, so E[V] is exact.
    The `brownian` channel is W, which the forecasts of the variance need.
    """

    trusted = thread_safe = sufficient_state = uneven_steps = True
    proportional = risk_neutral = follows_market = continuous = True
    variance_curve = "forward_variance"

    forward_variance: VarianceCurve = 0.04
    """The expected variance: a number, or piecewise flat as [[until, value], …]."""
    eta: Annotated[float, within("[0, 10]")] = 1.9
    """The volatility of the variance."""
    rho: Correlation = -0.9
    """The correlation of price and variance. Above 0 the price is no martingale."""
    hurst: Annotated[float, within("(0, 0.5]")] = 0.07
    """The Hurst index H of the variance."""
    windows: WindowPowers = Field(default=WINDOW_POWERS, repr=False)

    @property
    def curves(self) -> list[tuple[str, Curve]]:
        return [*super().curves, ("forward_variance", self.forward_variance)]

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("price", "variance", "brownian")

    @property
    def signature_channels(self) -> tuple[str, ...]:
        return ("price", "brownian")

    @property
    def weak_order(self) -> tuple[float, float]:  # type: ignore[override]
        """Gassiat ("Weak error rates of numerical schemes for rough volatility", 2023) finds
        3H + 1/2, at most 1. On grids of a few hundred steps, some prices converge more slowly."""
        return min(self.hurst + 0.5, 0.7), min(3 * self.hurst + 0.6, 1.3)

    def least_steps(self, horizon: float) -> int:
        return 240

    def check(self, grid: Grid) -> None:
        if self.rho > 0 and self.eta > 0:
            # Gassiat, "On the martingale property in the rough Bergomi model" (2019).
            raise InputError(
                f"model.rho={self.rho:g}: must be in [-1, 0], since with positive correlation the "
                "rough Bergomi price is not a martingale"
            )

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 3)
        response, centre = _tables(self, grid, noise.dtype, noise.device)
        variance = response.apply(normals[:, 0])[:, 0]
        variance[1:].addcmul_(normals[:, 1], per_step(self._latest(grid)[1], variance))
        variance.add_(centre[:, None]).exp_()
        prices = self.prices(self._excess_returns(variance, normals, grid), grid)
        brownian = running_sum(normals[:, 0] * per_step(grid.lengths().sqrt(), variance))
        return Batch(stack(prices, variance, brownian), normals, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        mixed = self.rho * batch.normals[:, 0] + math.sqrt(1 - self.rho**2) * batch.normals[:, 2]
        return mixed, (batch.channels[:-1, 1] * grid.lengths(mixed)).sqrt()

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        """The log-price, the volatility, and the expected exponent over several windows."""
        prices, variance, brownian = channels.unbind(1)
        weights = _forecast_weights(self, grid, channels.dtype, channels.device)
        forecasts = weights.apply(brownian.diff(dim=0)).unbind(1)
        return [self.log_prices(prices, grid), variance.sqrt(), *forecasts]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        assert batch.normals is not None
        prices, variance, _ = batch.channels.unbind(1)
        returns = self._excess_returns(variance, batch.normals, grid)
        latest, local = (per_step(sizes, prices) for sizes in self._latest(grid))
        # The next variance over its conditional mean: the value is nearly linear in this.
        surprise = latest * batch.normals[:, 0] + local * batch.normals[:, 1]
        surprise = surprise.sub_((latest**2 + local**2) / 2).expm1_()
        step_variance = variance[:-1] * grid.lengths(variance)
        return [
            self.hedging_gains(prices, returns, grid),
            (returns + step_variance / 2).square() - step_variance,
            surprise,
        ]

    def fitted_keys(self) -> dict[str, tuple[float, float]]:
        return super().fitted_keys() | {"rho": (-1, 0), "hurst": (LEAST_HURST, 0.5)}

    def mixtures(self, horizons: Iterable[float], normals: Tensor) -> Iterator[Mixture]:
        """Y is self-similar, so one set of paths on [0, 1] serves every horizon. What W does within
        a step is integrated out, and lowers the correlation."""
        steps, power = len(normals), self.hurst + 0.5
        kernel = (torch.arange(steps, dtype=torch.float64) ** power).diff(prepend=torch.zeros(1))
        kernel *= math.sqrt(2 * self.hurst) / (power * steps**self.hurst)
        driver = lower_toeplitz(kernel.float()) @ normals
        drawn = kernel.square().cumsum(0)
        hidden = (torch.arange(steps) / steps) ** (2 * self.hurst) - drawn
        roots, shocks = torch.empty_like(normals), torch.empty_like(normals)
        for horizon in horizons:
            size = self.eta * horizon**self.hurst
            # Each step's mean variance is `levels · roots²`, and the part of it that the normals
            # drive is smaller by `shares²`.
            levels = self._curve(Grid(horizon, steps))[:-1] * (horizon / steps)
            levels *= torch.exp(-(size**2) * drawn / 2)
            shares = self.rho * torch.exp(-(size**2) * hidden / 8)
            torch.mul(driver, size / 2, out=roots).exp_()
            noise = (shares * levels.sqrt()).float() @ torch.mul(roots, normals, out=shocks)
            parts = torch.stack([shares**2, 1 - shares**2]) * levels
            driven, free = parts.float() @ roots.square_()
            yield Mixture(noise - driven / 2, free.clamp_(min=1e-20).sqrt_())

    def _latest(self, grid: Grid) -> tuple[Tensor, Tensor]:
        """The deviations of each step's own part of eta·Y: what its ΔW explains, and the rest."""
        sizes = self.eta * grid.lengths() ** self.hurst / (0.5 + self.hurst)
        return math.sqrt(2 * self.hurst) * sizes, (0.5 - self.hurst) * sizes

    def _excess_returns(self, variance: Tensor, normals: Tensor, grid: Grid) -> Tensor:
        step_variance = variance[:-1] * grid.lengths(variance)
        mixed = (self.rho * normals[:, 0]).add_(normals[:, 2], alpha=math.sqrt(1 - self.rho**2))
        return mixed.mul_(step_variance.sqrt()).sub_(step_variance, alpha=0.5)

    def _curve(self, grid: Grid) -> Tensor:
        """The mean forward variance over each step, and over one more."""
        times = times_and_one_more(grid)
        return integral(self.forward_variance, times).diff() / times.diff()

    def _kernel(self, grid: Grid, scales: Tensor) -> Iterator[Tensor]:
        """Strips of the effect on eta·Y of each step's ΔW, if that is of the size in `scales`."""
        power, scales = self.hurst + 0.5, scales / grid.lengths()
        for powers in lag_strips(lambda lags: lags**power / power, grid):
            strip = powers[1:-1].diff(dim=1) * (-self.eta * math.sqrt(2 * self.hurst))
            yield strip * scales[-len(strip) :][: strip.shape[1]]

    def _rounding(self, grid: Grid) -> float:
        """That of the `_kernel`, whose entries are differences of far larger powers."""
        largest = math.pow(grid.horizon / grid.lengths().min(), self.hurst + 0.5)
        return ROUNDING * largest * float(self._latest(grid)[0].min())


@lru_cache(maxsize=KEPT_GRIDS)
def _tables(
    model: RoughBergomi, grid: Grid, dtype: torch.dtype, device: torch.device
) -> tuple[CausalFilter, Tensor]:
    """Each normal's effect on eta·Y, and the mean of log V."""
    roots, centre = grid.lengths().sqrt(), model._curve(grid).log()
    centre[1:] -= model._latest(grid)[1] ** 2 / 2
    for strip in model._kernel(grid, roots):
        centre[-len(strip) :] -= strip.square().sum(1) / 2
    strips = (strip[:, None] for strip in model._kernel(grid, roots))
    response = CausalFilter.of(strips, dtype, model._rounding(grid))
    return response.to(dtype, device), centre.to(device, dtype)


@lru_cache(maxsize=KEPT_GRIDS)
def _forecast_weights(
    model: RoughBergomi, grid: Grid, dtype: torch.dtype, device: torch.device
) -> CausalFilter:
    kernel = model._kernel(grid, grid.lengths().mean().sqrt())
    strips = (with_forecasts(strip, model.windows)[:, 1:] for strip in kernel)
    return CausalFilter.of(strips, dtype, model._rounding(grid)).to(dtype, device)
