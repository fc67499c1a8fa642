"""Merton's jump diffusion."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expm1, gammaln, ndtr, xlogy
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise
from sigcli.core.settings import Volatility, within
from sigcli.models.base import TradedModel
from sigcli.models.laws import Transform

MAX_JUMPS_A_STEP = 4.0
TRAINING_JUMPS = 0.2
"""The least mean number of jumps on a training path. Fewer would not teach their hedge."""
KNOTS = (-1.0, 0.0, 1.0, 2.0)
"""Of the hinges in the return of a step with jumps, in its deviations."""


class Merton(TradedModel):
    """Geometric Brownian motion with lognormal jumps at Poisson times, simulated exactly.

    Beside the diffusion's normal, the innovations are functions of the return of a step with jumps,
    less their means. With them a martingale hedges the jumps, which no share could.
    """

    trusted = thread_safe = sufficient_state = True
    proportional = risk_neutral = follows_market = jumps = True
    weak_order = None

    volatility: Volatility = 0.15
    """The volatility between jumps."""
    jump_intensity: Annotated[float, within("[0, 1000]")] = 0.1
    """The mean number of jumps a year."""
    jump_mean: Annotated[float, within("[-5, 2]")] = -0.9
    """The mean of the logarithm of the factor by which a jump multiplies the price."""
    jump_volatility: Annotated[float, within("[0, 2]")] = 0.45
    """The standard deviation of that logarithm."""

    def least_steps(self, horizon: float) -> int:
        return math.ceil(self.jump_intensity * horizon / MAX_JUMPS_A_STEP)

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        drawn = self.jump_intensity
        if noise.enriched and drawn:
            drawn = max(drawn, TRAINING_JUMPS / grid.horizon)
        normals, chances = noise.normal(grid.steps, 1), _chances(drawn * grid.dt)
        uniforms, sizes = noise.uniform(grid.steps, 1), noise.normal(grid.steps, 1)
        tails = uniforms.new_tensor(chances[::-1].cumsum()[:-1])
        counts = (len(tails) - torch.bucketize(uniforms, tails, right=True)).to(noise.dtype)
        moves = self.volatility * math.sqrt(grid.dt) * normals + self.jump_mean * counts
        moves.addcmul_(counts.sqrt(), sizes, value=self.jump_volatility)
        innovations = torch.cat([normals, *self._jump_terms(counts, normals, moves, grid)], dim=1)
        return Batch(self.prices(moves - self._drag(grid), grid), innovations, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        return batch.normals[:, 0], self.volatility * math.sqrt(grid.dt)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [self.log_prices(channels[:, 0], grid)]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """The gains of a share, in all and from its jumps. After a crash, a put is just these."""
        assert batch.innovations is not None
        (normals, jumped, factors) = batch.innovations[:, :3].unbind(1)
        prices = batch.channels[:, 0]
        chances, _, _, mean_factors = self._law_with_jumps(grid)
        jumps = (factors + float(chances @ mean_factors)).clamp_(min=1e-30).log_()
        moves = torch.where(
            jumped + float(chances.sum()) > 0.5,
            jumps,
            self.volatility * math.sqrt(grid.dt) * normals,
        )
        return [self.hedging_gains(prices, moves - self._drag(grid), grid), factors * prices[:-1]]

    def transforms(self, horizons: NDArray[Any], level: int) -> list[Transform]:
        """Jumps of nearly one size make the function return in peaks, so it has an envelope."""
        variances = [partial(self._variance, horizon) for horizon in horizons]
        return [Transform(variance, partial(variance, peaks=True)) for variance in variances]

    def _variance(
        self, horizon: float, frequencies: NDArray[Any], peaks: bool = False
    ) -> NDArray[Any]:
        powers, size = 0.5 + 1j * frequencies, self.jump_volatility**2 / 2
        exponents = powers * self.jump_mean + powers**2 * size
        jumps = expm1(exponents.real + 0j if peaks else exponents)
        jumps -= powers * math.expm1(self.jump_mean + size)
        yearly = self.volatility**2 - 2 * self.jump_intensity * jumps / (frequencies**2 + 0.25)
        return np.asarray(yearly * horizon)

    def _drag(self, grid: Grid) -> float:
        growth = math.expm1(self.jump_mean + self.jump_volatility**2 / 2)
        return (self.volatility**2 / 2 + self.jump_intensity * growth) * grid.dt

    def _law_with_jumps(self, grid: Grid) -> tuple[NDArray[np.float64], ...]:
        """For 1, 2, … jumps in a step: the chance, the mean and deviation of the log-price's move,
        and the mean factor."""
        chances = _chances(self.jump_intensity * grid.dt)[1:]
        jumps = np.arange(1.0, len(chances) + 1)
        means = jumps * self.jump_mean
        deviations = np.sqrt(self.volatility**2 * grid.dt + jumps * self.jump_volatility**2 + 1e-30)
        return chances, means, deviations, np.exp(means + deviations**2 / 2)

    def _jump_terms(
        self, counts: Tensor, normals: Tensor, moves: Tensor, grid: Grid
    ) -> list[Tensor]:
        chances, means, deviations, mean_factors = self._law_with_jumps(grid)
        jumped, factors = counts.clamp(max=1), moves.exp()
        terms = [
            jumped - float(chances.sum()),
            jumped * factors - float(chances @ mean_factors),
            # This takes back the hedge of the diffusion, which is of no use after a jump.
            jumped * normals,
        ]
        # A step that jumps at all has one jump if they are rare, and may have dozens if not.
        weights = chances / chances.sum() if chances.any() else np.eye(len(chances))[0]
        centre = weights @ means
        deviation = math.sqrt(weights @ (deviations**2 + (means - centre) ** 2))
        for knot in centre + deviation * np.array(KNOTS):
            below = (knot - means) / deviations
            puts = math.exp(knot) * ndtr(below) - mean_factors * ndtr(below - deviations)
            terms.append((math.exp(knot) - factors).relu_().mul_(jumped).sub_(chances @ puts))
        return terms


def _chances(mean: float) -> NDArray[np.float64]:
    """Of 0, 1, 2, … jumps in a step."""
    counts = np.arange(math.ceil(mean + 8 * math.sqrt(mean)) + 6)
    chances: NDArray[np.float64] = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
    return chances
