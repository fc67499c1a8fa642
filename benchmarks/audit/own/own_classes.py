"""Classes as users write them, on the public interface alone."""

from types import new_class

import torch
from torch import Tensor

import sigcli
from sigcli import Batch, Grid, Instrument, Jump, Model, Noise, StoppingPayoff, TradedModel


class RisingVariance(TradedModel):
    """The variance at time t is volatility² (1 + variance_growth · t).

    Each step takes it from its start, so the scheme has an error that the interval must cover.
    """

    proportional = follows_market = True

    volatility: float = 0.2
    variance_growth: float = 1.0

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 1)
        starts = grid.times(normals)[:-1, None, None]
        variances = self.volatility**2 * (1 + self.variance_growth * starts) * grid.dt
        prices = self.prices(variances.sqrt() * normals - variances / 2, grid)
        return Batch(prices, innovations=normals, normals=normals)


class Straddle(StoppingPayoff):
    nonnegative = True

    strike: float = 100.0

    def reward(self, underlying: Tensor) -> Tensor:
        return (underlying[:, 0] - self.strike).abs()


class AccruingPut(StoppingPayoff):
    """A put whose strike grows at the rate `accrual`."""

    nonnegative = continuous = True

    strike: float = 100.0
    accrual: float = 0.05

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        strikes = self.strike * torch.exp(self.accrual * grid.times(underlying))
        return (strikes[:, None] - underlying[:, 0]).relu()


class StepMeanPut(StoppingPayoff):
    """A put on the mean of the prices on all steps so far."""

    nonnegative = True

    strike: float = 100.0

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        return (self.strike - self.state(underlying, grid)[0]).relu()

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        fixings = 1 + grid.times(underlying) / grid.dt
        return [underlying[:, 0].cumsum(0) / fixings[:, None]]


class EndingPut(StoppingPayoff):
    """A put that ends once the price is below `floor`."""

    nonnegative = True

    strike: float = 100.0
    floor: float = 85.0

    def reward(self, underlying: Tensor) -> Tensor:
        return (self.strike - underlying[:, 0]).relu()

    def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
        return super().alive(underlying, grid) & ((underlying[:, 0] < self.floor).cumsum(0) == 0)

    def jumps(self, grid: Grid) -> list[Jump]:
        return [*super().jumps(grid), Jump(self.floor)]


def _derive(prefix: str, base: type, *further: type) -> type:
    """Defines `class PrefixBase(base, *further): pass` in this module."""
    name = prefix + base.label().title().replace("_", "")
    derived = new_class(
        name, (base, *further), exec_body=lambda own: own.update(__module__=__name__)
    )
    globals()[name] = derived
    return derived


_PAYOFFS = [Straddle, AccruingPut, StepMeanPut, EndingPut]
_WITH_KNOCK_OUT = [_derive("KnockOut", payoff, sigcli.Contract) for payoff in _PAYOFFS]
_BUILT_IN = [
    part
    for part in (getattr(sigcli, name) for name in sigcli.__all__)
    if isinstance(part, type) and issubclass(part, Model | Instrument)
]
for _base in (RisingVariance, *_PAYOFFS, *_WITH_KNOCK_OUT, *_BUILT_IN):
    _derive("My", _base)
