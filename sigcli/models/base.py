"""What a model must and may provide."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.grid import Grid
from sigcli.core.linalg import running_sum
from sigcli.core.noise import Noise
from sigcli.core.settings import Positive, Rate
from sigcli.core.source import Source


class GaussianLaw(NamedTuple):
    """Each channel is `mean + factor @ z`, where z is its column of the batch's `normals`."""

    mean: Tensor
    """(steps + 1,)"""
    factor: Tensor
    """(steps + 1, steps)"""


class Model(Source):
    """A process. Only `simulate` is required; the rest lets solvers and reports do more."""

    proportional: ClassVar[bool] = False
    """Whether scaling `spot` scales every price path, which is how the Greeks are computed."""
    step_matrices: ClassVar[int] = 0
    """How many (steps, steps) float64 matrices it holds at once, for the memory budget."""

    weak_order: ClassVar[tuple[float, float] | None] = (0.4, 2.0)
    """The scheme's error in a price falls like a power of the step, within this range. None says
    that the scheme is exact."""
    risk_neutral: ClassVar[bool] = False
    """Whether simulated prices grow at exactly `rate − dividend` on average."""
    assets_apart: ClassVar[bool] = False
    """Whether each asset of a `proportional` model scales with its own first price."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """No check could tell whether a new `simulate` keeps these claims, so they lapse."""
        super().__init_subclass__(**keywords)
        if "simulate" in vars(cls):
            for claim in {"weak_order", "risk_neutral", "assets_apart"} - vars(cls).keys():
                setattr(cls, claim, getattr(Model, claim))

    @abstractmethod
    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        """`noise.paths` paths on the grid, in the dtype and on the device of `noise`."""

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """More functions of each step's noise with conditional mean zero, each (steps, paths)."""
        return []

    def least_steps(self, horizon: float) -> int:
        """The coarsest grid that is accurate enough to be the default."""
        return 1

    def gaussian_law(self, grid: Grid) -> GaussianLaw | None:
        """The law of the underlying channels in float64, if they are independent and Gaussian."""
        return None


class TradedModel(Model):
    """Prices that grow at `rate − dividend` on average."""

    traded = True

    spot: Positive = 100.0
    """Today's price."""
    rate: Rate = 0.05
    """The interest rate a year, continuously compounded."""
    dividend: Rate = 0.0
    """The continuous dividend yield a year."""

    @property
    def discount_rate(self) -> float:
        return self.rate

    def prices(self, excess_returns: Tensor, grid: Grid) -> Tensor:
        """Prices from (steps, …) log-returns over the forward, whose exponentials have mean 1."""
        drift = (self.rate - self.dividend) * grid.dt
        return running_sum(excess_returns + drift).exp_().mul_(self.spot)

    def hedging_gains(self, prices: Tensor, excess_returns: Tensor, grid: Grid) -> Tensor:
        """The discounted gain of holding a share over each step: (steps, paths).

        Taken from the returns, since differences of rounded prices do not have mean zero.
        """
        return excess_returns.expm1() * prices[:-1] * self.discounts(grid.times(prices)[:-1, None])
