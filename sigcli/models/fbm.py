"""Fractional Brownian motion."""

import math
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.causal import CausalMatrix
from sigcli.core.grid import Grid
from sigcli.core.linalg import running_sum
from sigcli.core.noise import Noise
from sigcli.core.settings import NonNegative, Real, within
from sigcli.models.base import GaussianLaw, Model
from sigcli.models.forecasts import (
    WINDOW_POWERS,
    WindowPowers,
    forecast_weights,
    per_observation,
)


class FBM(Model):
    """X = start + scale · B^H in each of `dimension` independent channels.

    The path is the Cholesky factor of its covariance times normals. That is exact, and unlike
    circulant embedding it reveals one normal a step, as a martingale needs.
    """

    weak_order = None
    step_matrices = 6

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
            moves = path.diff(dim=0)
            features += [path, *(matrix.apply(moves) for matrix in weights)]
        return features

    def gaussian_law(self, grid: Grid) -> GaussianLaw:
        mean = torch.full((grid.steps + 1,), self.start, dtype=torch.float64)
        factor = running_sum(_increment_factor(self.hurst, grid.steps))
        return GaussianLaw(mean, factor.mul_(self._step_size(grid)))

    def _step_size(self, grid: Grid) -> float:
        return self.scale * math.pow(grid.dt, self.hurst)


def _increment_factor(hurst: float, steps: int) -> Tensor:
    """The Cholesky factor of the covariance of unit-step increments, by Schur's algorithm.

    It takes steps² operations, and ends cleanly where the covariance is singular, as at H = 1.
    """
    lags = np.arange(2, max(steps, 2))
    # The second difference of k^2H, in a form that does not cancel at long lags.
    curvature = sum(np.expm1(2 * hurst * np.log1p(sign / lags)) for sign in (1, -1))
    covariance = np.r_[1, 2 ** (2 * hurst - 1) - 1, lags ** (2 * hurst) * curvature / 2][:steps]
    columns = np.zeros((steps, steps))
    columns[0] = forward = backward = covariance
    for step in range(1, steps):
        forward, backward = forward[:-1], backward[1:]
        reflection = backward[0] / forward[0]
        if forward[0] ** 2 * (1 - reflection**2) < 1e-10:
            break
        norm = math.sqrt(1 - reflection**2)
        forward = (forward - reflection * backward) / norm
        backward = norm * backward - reflection * forward
        columns[step, step:] = forward
    return torch.from_numpy(columns).T.contiguous()


@lru_cache(maxsize=1)
def _level_factor(
    hurst: float, steps: int, dtype: torch.dtype, device: torch.device
) -> CausalMatrix:
    return CausalMatrix(running_sum(_increment_factor(hurst, steps))[1:], dtype, device)


@lru_cache(maxsize=1)
def _forecast_weights(
    hurst: float, windows: WindowPowers, steps: int, dtype: torch.dtype, device: torch.device
) -> list[CausalMatrix]:
    increments = _increment_factor(hurst, steps)
    levels = running_sum(increments)[1:]
    # A normal that moves nothing has no weight, so any pivot serves in its place.
    increments.diagonal().masked_fill_(increments.diagonal() == 0, 1)
    changes = (forecast_weights(levels, power).sub_(levels) for power in windows)
    # Below this size a weight is rounding error.
    weights = (per_observation(change, increments).hardshrink(1e-10) for change in changes)
    return [CausalMatrix(matrix, dtype, device) for matrix in weights]
