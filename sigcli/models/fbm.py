"""Fractional Brownian motion."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.causal import ROUNDING, CausalFilter, block_width
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise
from sigcli.core.settings import NonNegative, Real, within
from sigcli.models.base import KEPT_GRIDS, GaussianLaw, Model
from sigcli.models.forecasts import WINDOW_POWERS, WindowPowers, with_forecasts


class FBM(Model):
    """X = start + scale · B^H in each of `dimension` independent channels.

    The path is the Cholesky factor of its covariance times normals. That is exact, and unlike
    circulant embedding it reveals one normal a step, as a martingale needs.
    """

    trusted = thread_safe = sufficient_state = True
    weak_order = None
    step_matrices = 2

    hurst: Annotated[float, within("(0, 1]")] = 0.25
    """The Hurst index H. Below 1/2 the paths are rougher than Brownian motion's."""
    scale: NonNegative = 1.0
    """The standard deviation at time 1."""
    start: Real = 0.0
    """The value at time 0."""
    dimension: Annotated[int, within("[1, 100]")] = 1
    """The number of independent channels."""
    windows: WindowPowers = Field(default=WINDOW_POWERS, repr=False)

    @property
    def channel_names(self) -> tuple[str, ...]:
        if self.dimension == 1:
            return ("x",)
        return tuple(f"x_{channel + 1}" for channel in range(self.dimension))

    @property
    def underlyings(self) -> int:
        return self.dimension

    @property
    def roughness(self) -> float:
        return self.hurst

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, self.dimension)
        factor = _level_factor(self.hurst, grid.steps, noise.dtype, noise.device)
        path = factor.apply(normals.flatten(1)).view(-1, *normals.shape[1:])
        return Batch(path.mul_(self._step_size(grid)).add_(self.start), normals, normals)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        """The level, and the expected change over several windows."""
        if self.hurst in (0.5, 1):
            # The process is Markov, so its level says all.
            return super().state(channels, grid)
        weights = _forecast_weights(
            self.hurst, self.windows, grid.steps, channels.dtype, channels.device
        )
        features = []
        for path in channels.unbind(1):
            features += [path, *weights.apply(path.diff(dim=0)).unbind(1)]
        return features

    def gaussian_law(self, grid: Grid) -> GaussianLaw:
        mean = torch.full((grid.steps + 1,), self.start, dtype=torch.float64)
        factor = mean.new_zeros(grid.steps + 1, grid.steps)
        for strip in _increment_strips(self.hurst, grid.steps):
            start = grid.steps - len(strip)
            factor[start + 1 :, start : start + strip.shape[1]] = strip.cumsum(0)
        return GaussianLaw(mean, factor.mul_(self._step_size(grid)))

    def _step_size(self, grid: Grid) -> float:
        return self.scale * math.pow(grid.dt, self.hurst)


def _increment_columns(hurst: float, steps: int) -> Iterator[NDArray[Any]]:
    """The Cholesky factor of the covariance of unit-step increments, by Schur's algorithm.

    It takes steps² operations, and ends cleanly where the covariance is singular, as at H = 1.
    """
    lags = np.arange(2, max(steps, 2))
    # The second difference of k^2H, in a form that does not cancel at long lags.
    curvature = sum(np.expm1(2 * hurst * np.log1p(sign / lags)) for sign in (1, -1))
    covariance = np.r_[1, 2 ** (2 * hurst - 1) - 1, lags ** (2 * hurst) * curvature / 2][:steps]
    forward = backward = covariance
    yield forward
    for _ in range(1, steps):
        forward, backward = forward[:-1], backward[1:]
        reflection = backward[0] / forward[0]
        if forward[0] ** 2 * (1 - reflection**2) < 1e-10:
            break
        norm = math.sqrt(1 - reflection**2)
        forward = (forward - reflection * backward) / norm
        backward = norm * backward - reflection * forward
        yield forward


def _increment_strips(hurst: float, steps: int) -> Iterator[Tensor]:
    """Each block of those columns, from the diagonal down."""
    columns, width = _increment_columns(hurst, steps), block_width(steps)
    for rows in range(steps, 0, -width):
        strip = np.zeros((min(width, rows), rows))
        for place, column in enumerate(islice(columns, width)):
            strip[place, place:] = column
        yield torch.from_numpy(strip).T


@lru_cache(maxsize=KEPT_GRIDS)
def _level_factor(
    hurst: float, steps: int, dtype: torch.dtype, device: torch.device
) -> CausalFilter:
    strips = (strip.cumsum(0)[:, None] for strip in _increment_strips(hurst, steps))
    return CausalFilter.of(strips, dtype, ROUNDING * steps).to(dtype, device)


@lru_cache(maxsize=KEPT_GRIDS)
def _forecast_weights(
    hurst: float, windows: WindowPowers, steps: int, dtype: torch.dtype, device: torch.device
) -> CausalFilter:
    def with_changes(increments: Tensor) -> Tensor:
        levels = with_forecasts(increments.cumsum(0), windows)
        # Below this size a weight is rounding error.
        changes = (levels[:, 1:] - levels[:, :1]).hardshrink(ROUNDING * steps**2)
        return torch.cat([increments[:, None], changes], dim=1)

    strips = map(with_changes, _increment_strips(hurst, steps))
    return CausalFilter.of(strips, dtype, ROUNDING * steps**2).per_observation().to(dtype, device)
