"""Models and a payoff with memory, written with no `state` features."""

import math
from functools import cache

import torch
from torch import Tensor

from sigcli import Batch, Grid, Model, Noise, StoppingPayoff, TradedModel


@cache
def fbm_factor(hurst: float, grid: Grid) -> Tensor:
    """The Cholesky factor of the covariance of B^H on the grid."""
    t = grid.dt * torch.arange(1, grid.steps + 1, dtype=torch.float64)
    power = 2 * hurst
    covariance = (t**power + t[:, None] ** power - (t - t[:, None]).abs() ** power) / 2
    factor: Tensor = torch.linalg.cholesky(covariance)
    return factor


def from_zero(values: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(values[:1]), values])


class Fractional(Model):
    """Fractional Brownian motion."""

    weak_order = None  # The scheme is exact.

    hurst: float = 0.1

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 1)
        path = fbm_factor(self.hurst, grid).to(normals) @ normals[:, 0]
        return Batch(from_zero(path)[:, None], innovations=normals, normals=normals)


class FractionalOU(Model):
    """dX = −speed X dt + dB^H"""

    hurst: float = 0.3
    speed: float = 3.0

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        driver = Fractional(hurst=self.hurst).simulate(noise, grid)
        values = [driver.channels[0]]
        for move in driver.channels.diff(dim=0):
            values.append(values[-1] * math.exp(-self.speed * grid.dt) + move)
        return Batch(torch.stack(values), driver.innovations, driver.normals)


class Delayed(Model):
    """dX(t) = −speed X(t − delay) dt + dW(t), with X = 0 up to time 0."""

    delay: float = 0.2
    speed: float = 5.0

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals, lag = noise.normal(grid.steps, 1), round(self.delay / grid.dt)
        values = [torch.zeros_like(normals[0])]
        for step, normal in enumerate(normals):
            drift = -self.speed * values[max(step - lag, 0)]
            values.append(values[-1] + drift * grid.dt + normal * grid.dt**0.5)
        return Batch(torch.stack(values), innovations=normals, normals=normals)


class RoughVolatility(TradedModel):
    """The rough Bergomi model by the hybrid scheme. Only the price and the variance are seen."""

    proportional = True

    variance: float = 0.09
    eta: float = 1.9
    rho: float = -0.9
    hurst: float = 0.07

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("price", "variance")

    def least_steps(self, horizon: float) -> int:
        return 240

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 3)
        driving, local, independent = normals.unbind(1)
        power, size = self.hurst + 0.5, self.eta * grid.dt**self.hurst
        steps = torch.arange(grid.steps).to(normals)
        lags = steps[:, None] - steps
        kernel = (lags + 1).relu() ** power - lags.relu() ** power
        kernel *= size * math.sqrt(2 * self.hurst) / power
        rest = size * (1 - power) / power
        centre = (kernel.square().sum(1, keepdim=True) + rest**2) / 2
        variance = self.variance * from_zero(kernel @ driving + rest * local - centre).exp()
        spent = variance[:-1] * grid.dt
        shocks = self.rho * driving + math.sqrt(1 - self.rho**2) * independent
        prices = self.prices(spent.sqrt() * shocks - spent / 2, grid)
        return Batch(torch.stack([prices, variance], 1), innovations=normals, normals=normals)


class AboveAverage(StoppingPayoff):
    """(price − the mean of the last `window` prices)⁺, once there are that many."""

    nonnegative = True

    window: int = 10

    def reward(self, underlying: Tensor) -> Tensor:
        prices, rewards = underlying[:, 0], torch.zeros_like(underlying[:, 0])
        means = prices.unfold(0, self.window, 1).mean(-1)
        rewards[self.window - 1 :] = (prices[self.window - 1 :] - means).relu()
        return rewards
