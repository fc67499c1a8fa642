"""Hull and White's short rate."""

from typing import Annotated

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import Curve, RateCurve, value_at
from sigcli.core.grid import Grid
from sigcli.core.linalg import running_sum
from sigcli.core.noise import Noise
from sigcli.core.settings import within
from sigcli.models.base import Model


class HullWhite(Model):
    """dr = (θ(t) − speed · r) dt + volatility dW, where θ makes today's bonds those of `rate`.

    Money earns the rate of the bond that matures on the next step. Prices are then exact on any
    grid, and the path of the short rate gives the discount.
    """

    trusted = thread_safe = sufficient_state = uneven_steps = True
    weak_order = None

    rate: RateCurve = 0.03
    """Today's interest rate a year, continuously compounded, or forward rates as [[until, rate],
    …]."""
    speed: Annotated[float, within("[0, 100]")] = 0.05
    """The speed of mean reversion: a shock fades by a factor of e in 1 / speed years."""
    volatility: Annotated[float, within("[0, 0.1]", "of the rate itself: 100 bp is 0.01")] = 0.01
    """The standard deviation of the short rate's change over a year."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("rate",)

    @property
    def discount_rate(self) -> Curve:
        return self.rate

    @property
    def curves(self) -> list[tuple[str, Curve]]:
        return [("rate", self.rate)]

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals, dt = noise.normal(grid.steps, 1), grid.lengths()
        fadings, deviations = torch.exp(-self.speed * dt), self._variance(dt).sqrt()
        # This is the law under the forward measure of the step's end.
        pulls = fadings * self._duration(dt) * self._variance(grid.times()[:-1])
        excess = [torch.zeros_like(normals[0])]
        laws = torch.stack([fadings, pulls, deviations], dim=1).tolist()
        for normal, (fading, pull, deviation) in zip(normals, laws, strict=True):
            excess.append(fading * excess[-1] + pull + deviation * normal)
        return Batch(torch.stack(excess) + self._forwards(grid, normals)[:, None], normals, normals)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        """The short rate's excess over today's forward rate."""
        return [channels[:, 0] - self._forwards(grid, channels)]

    def path_discounts(self, channels: Tensor, grid: Grid) -> Tensor:
        times = grid.times()
        logs = self._log_surprises(channels, grid, torch.cat([grid.lengths(), times[:1]]))
        return running_sum(logs[:-1]).exp() * self.discounts(times)[:, None].to(logs)

    def bond_prices(self, channels: Tensor, grid: Grid, maturity: float) -> Tensor:
        times = grid.times()
        logs = self._log_surprises(channels, grid, (maturity - times).relu())
        forward = self.discounts(times.new_tensor(maturity)) / self.discounts(times)
        return logs.exp() * forward[:, None].to(logs)

    def _log_surprises(self, channels: Tensor, grid: Grid, terms: Tensor) -> Tensor:
        """The logarithm of a bond's price over its forward price, for a term at each time."""
        duration = self._duration(terms)[:, None]
        convexity = duration**2 * self._variance(grid.times())[:, None] / 2
        return -duration.to(channels) * self.state(channels, grid)[0] - convexity.to(channels)

    def _forwards(self, grid: Grid, like: Tensor) -> Tensor:
        return value_at(self.rate, grid.times())[:, None].to(like)

    def _duration(self, term: Tensor) -> Tensor:
        """How much a bond's logarithm falls as the short rate rises."""
        return -torch.expm1(-self.speed * term) / self.speed if self.speed else term

    def _variance(self, time: Tensor) -> Tensor:
        return self.volatility**2 * self._duration(2 * time) / 2
