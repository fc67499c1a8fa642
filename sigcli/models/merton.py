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
from sigcli.core.grid import Grid, per_step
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

    trusted = thread_safe = sufficient_state = uneven_steps = True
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
        normals, chances = noise.normal(grid.steps, 1), _chances(drawn, grid)
        uniforms, sizes = noise.uniform(grid.steps, 1), noise.normal(grid.steps, 1)
        tails = uniforms.new_tensor(chances[:, ::-1].cumsum(1)[:, None, :-1])
        counts = (tails.shape[2] - torch.searchsorted(tails, uniforms, right=True)).to(noise.dtype)
        moves = self._deviations(grid, normals) * normals + self.jump_mean * counts
        moves.addcmul_(counts.sqrt(), sizes, value=self.jump_volatility)
        innovations = torch.cat([normals, *self._jump_terms(counts, normals, moves, grid)], dim=1)
        return Batch(self.prices(self._excess_returns(moves, grid), grid), innovations, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        return batch.normals[:, 0], self._deviations(grid, batch.normals[:, 0])

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [self.log_prices(channels[:, 0], grid)]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """The gains of a share, in all and from its jumps. After a crash, a put is just these."""
        assert batch.innovations is not None
        (normals, jumped, factors) = batch.innovations[:, :3].unbind(1)
        prices = batch.channels[:, 0]
        chances, _, _, mean_factors = self._law_with_jumps(grid)
        jumps = (factors + _sums(chances * mean_factors, factors)).clamp_(min=1e-30).log_()
        has_jumped = jumped + _sums(chances, jumped) > 0.5
        moves = torch.where(has_jumped, jumps, self._deviations(grid, normals) * normals)
        returns = self._excess_returns(moves, grid)
        return [self.hedging_gains(prices, returns, grid), factors * prices[:-1]]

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

    def _deviations(self, grid: Grid, like: Tensor) -> Tensor:
        """Of each step's move between jumps."""
        return per_step(self.volatility * grid.lengths().sqrt(), like)

    def _excess_returns(self, moves: Tensor, grid: Grid) -> Tensor:
        growth = math.expm1(self.jump_mean + self.jump_volatility**2 / 2)
        drag = self.volatility**2 / 2 + self.jump_intensity * growth
        return moves - per_step(drag * grid.lengths(), moves)

    def _law_with_jumps(self, grid: Grid) -> tuple[NDArray[np.float64], ...]:
        """For each step, and 1, 2, … jumps in it: the chance, the mean and deviation of the
        log-price's move, and the mean factor."""
        chances = _chances(self.jump_intensity, grid)[:, 1:]
        jumps = np.arange(1.0, chances.shape[1] + 1)
        means, diffused = jumps * self.jump_mean, self.volatility**2 * grid.lengths().numpy()
        deviations = np.sqrt(diffused[:, None] + jumps * self.jump_volatility**2 + 1e-30)
        return chances, means, deviations, np.exp(means + deviations**2 / 2)

    def _jump_terms(
        self, counts: Tensor, normals: Tensor, moves: Tensor, grid: Grid
    ) -> list[Tensor]:
        chances, means, deviations, mean_factors = self._law_with_jumps(grid)
        jumped, factors = counts.clamp(max=1), moves.exp()
        terms = [
            jumped - _sums(chances, moves),
            jumped * factors - _sums(chances * mean_factors, moves),
            # This takes back the hedge of the diffusion, which is of no use after a jump.
            jumped * normals,
        ]
        # A step that jumps at all has one jump if they are rare, and may have dozens if not.
        weights = chances if chances.any(1).all() else np.eye(1, len(means))
        weights = weights / weights.sum(1, keepdims=True)
        centre = (weights * means).sum(1, keepdims=True)
        variance = (weights * (deviations**2 + (means - centre) ** 2)).sum(1, keepdims=True)
        for knot in (centre + np.sqrt(variance) * place for place in KNOTS):
            below = (knot - means) / deviations
            puts = np.exp(knot) * ndtr(below) - mean_factors * ndtr(below - deviations)
            hinge = (_sums(np.exp(knot), moves) - factors).relu_().mul_(jumped)
            terms.append(hinge.sub_(_sums(chances * puts, moves)))
        return terms


def _chances(intensity: float, grid: Grid) -> NDArray[np.float64]:
    """(steps, counts): of 0, 1, 2, … jumps in each step."""
    means = intensity * grid.lengths().numpy()[:, None]
    counts = np.arange(math.ceil(means.max() + 8 * math.sqrt(means.max())) + 6)
    chances: NDArray[np.float64] = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
    return chances


def _sums(rows: NDArray[np.float64], like: Tensor) -> Tensor:
    """Over the counts of jumps, for each step."""
    return per_step(torch.from_numpy(rows.sum(1)), like)
