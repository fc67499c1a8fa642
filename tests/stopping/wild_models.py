"""Models with heavy tails and hidden states, as users write them, and what their puts are worth."""

import math

import numpy as np
import torch
from scipy.ndimage import map_coordinates, spline_filter
from scipy.special import ndtr

import sigcli


class TrendAndActivity(sigcli.TradedModel):
    """Guyon and Lekeufack's four-factor volatility, with a step a day. It shows only its price."""

    proportional = follows_market = risk_neutral = True

    shows_factors: bool = False

    @property
    def channel_names(self):
        factors = ("volatility", "trend_1", "trend_2", "activity_1", "activity_2")
        return ("price", *factors) if self.shows_factors else ("price",)

    def least_steps(self, horizon):
        return math.ceil(252 * horizon)

    def simulate(self, noise, grid):
        normals, dt = noise.normal(grid.steps, 1), grid.dt
        trends = [torch.full_like(normals[0, 0], start) for start in (0.078, 0.16)]
        activities = [torch.full_like(normals[0, 0], start) for start in (0.074, 0.016)]
        returns, factors = [], []
        for normal in [*normals[:, 0], 0]:
            trend, activity = 0.75 * trends[0] + 0.25 * trends[1], sum(activities) / 2
            volatility = (0.04 - 0.13 * trend + 0.65 * activity.sqrt()).clamp(0.01, 1.5)
            factors.append(torch.stack([volatility, *trends, *activities]))
            move = volatility * math.sqrt(dt) * normal
            returns.append(move - volatility**2 * dt / 2)
            trends = [
                math.exp(-k * dt) * (x + k * move) for k, x in zip((55, 10), trends, strict=True)
            ]
            activities = [
                x.lerp(volatility**2, -math.expm1(-k * dt))
                for k, x in zip((20, 3), activities, strict=True)
            ]
        prices = self.prices(torch.stack(returns[:-1]), grid)[:, None]
        channels = torch.cat([prices, torch.stack(factors)], 1) if self.shows_factors else prices
        return sigcli.Batch(channels, normals, normals)


class Garch(sigcli.TradedModel):
    """Asymmetric GARCH near its stationary limit, whose variance is hidden and has a power tail."""

    proportional = follows_market = risk_neutral = True
    weak_order = None

    @staticmethod
    def next_variance(variance, normal):
        return 0.002 + variance * (0.72 + 0.12 * (normal - 1) ** 2)

    def simulate(self, noise, grid):
        normals, returns = noise.normal(grid.steps, 1), []
        variance = torch.full_like(normals[0], 0.05)
        for normal in normals:
            returns.append((variance * grid.dt).sqrt() * normal - variance * grid.dt / 2)
            variance = self.next_variance(variance, normal)
        return sigcli.Batch(self.prices(torch.stack(returns), grid), normals, normals)

    def put(self, strike, horizon, steps, stride):
        """By backward induction over the log-price and the log-variance."""
        dt, (nodes, weights) = horizon / steps, np.polynomial.hermite_e.hermegauss(41)
        x, y = np.linspace(-1.6, 1.0, 1301), np.linspace(math.log(0.004), math.log(30), 61)
        logs, variances = np.meshgrid(x, np.exp(y), indexing="ij")

        def at(values, logs, variances):
            places = (logs - x[0]) / (x[1] - x[0]), (np.log(variances) - y[0]) / (y[1] - y[0])
            return map_coordinates(values, places, order=3, mode="nearest", prefilter=False)

        reward = np.maximum(strike - self.spot * np.exp(logs), 0)
        values = reward
        for step in reversed(range(steps)):
            smooth, drift = spline_filter(values, mode="nearest"), (self.rate - variances / 2) * dt
            moves = (
                (logs + drift + np.sqrt(variances * dt) * z, self.next_variance(variances, z))
                for z in nodes
            )
            values = sum(w * at(smooth, *move) for w, move in zip(weights, moves, strict=True))
            values *= math.exp(-self.rate * dt) / weights.sum()
            values = np.maximum(values, reward) if step % stride == 0 else values
        return float(at(spline_filter(values, mode="nearest"), np.zeros(1), np.full(1, 0.05))[0])


class Regimes(sigcli.TradedModel):
    """A volatility that switches between calm and stormy, as a channel beside the price."""

    proportional = follows_market = risk_neutral = True
    weak_order = None

    calm: float = 0.1
    stormy: float = 0.7
    switches: tuple[float, float] = (1.0, 8.0)
    """A year, out of each regime."""

    @property
    def channel_names(self):
        return ("price", "volatility")

    def simulate(self, noise, grid):
        normals, uniforms = noise.normal(grid.steps, 1), noise.uniform(grid.steps, 1)
        storms, surprises = [torch.zeros_like(normals[0])], []
        for uniform in uniforms:
            chance = grid.dt * torch.where(storms[-1] > 0, self.switches[1], self.switches[0])
            flips = (uniform < chance).to(uniform)
            surprises.append(flips - chance)
            storms.append((storms[-1] - flips).abs())
        volatility = self.calm + (self.stormy - self.calm) * torch.stack(storms)
        deviation = volatility[:-1] * math.sqrt(grid.dt)
        prices = self.prices(deviation * normals - deviation**2 / 2, grid)
        surprises = torch.stack(surprises)
        innovations = torch.cat([normals, surprises, surprises * normals], 1)
        return sigcli.Batch(torch.cat([prices, volatility], 1), innovations, normals)

    def put(self, strike, horizon, steps, stride):
        """By backward induction over the log-price, in each regime."""
        dt, (x, dx) = horizon / steps, np.linspace(-3, 2, 4001, retstep=True)
        reward, moves = np.maximum(strike - self.spot * np.exp(x), 0), []
        for volatility in (self.calm, self.stormy):
            # Cells add dx² / 12 to a step's variance.
            deviation = math.sqrt(volatility**2 * dt - dx**2 / 12)
            centres = x[:, None] + (self.rate - volatility**2 / 2) * dt
            moves.append(
                np.diff(ndtr((x[:-1] + dx / 2 - centres) / deviation), prepend=0, append=1)
            )
        values = [reward, reward]
        for step in reversed(range(steps)):
            mixed = [
                values[n] + self.switches[n] * dt * (values[1 - n] - values[n]) for n in (0, 1)
            ]
            values = [
                math.exp(-self.rate * dt) * move @ value
                for move, value in zip(moves, mixed, strict=True)
            ]
            values = [
                np.maximum(value, reward) if step % stride == 0 else value for value in values
            ]
        return float(np.interp(0, x, values[0]))
