"""What a model must and may provide."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from numpy.typing import NDArray
from pydantic import field_validator
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import Curve, Pieces, RateCurve, checked, integral, step_integrals
from sigcli.core.dates import Time
from sigcli.core.grid import EXACT, Grid, per_step
from sigcli.core.linalg import running_sum
from sigcli.core.memory import stack
from sigcli.core.noise import Noise
from sigcli.core.numbers import bounds_of
from sigcli.core.settings import NonNegative, Positive, within
from sigcli.core.source import Source
from sigcli.core.traits import trait
from sigcli.models.laws import Mixture, Transform

KEPT_GRIDS = 8
"""A job alternates between a few grids, for each of which a model caches its tables."""
LAW = (
    *("simulate", "prices", "after_dividends", "ex_dividend", "payments", "dividends"),
    *("discount_rate", "discounts", "path_discounts", "share_discounts", "drops"),
)
"""The methods that decide the law of a traded model's prices."""
LEAST_HURST = 0.01
"""In a fit. Prices converge too slowly on any grid below this."""
LEAST_LOG_GROWTH = -50.0
"""A price that rounded to zero would have no logarithm."""


class GaussianLaw(NamedTuple):
    """Each channel is `mean + factor @ z`, where z is its column of the batch's `normals`."""

    mean: Tensor
    """(steps + 1,)"""
    factor: Tensor
    """(steps + 1, steps)"""


class Model(Source):
    """A process. Only `simulate` is required; the rest lets solvers and reports do more."""

    proportional: ClassVar[bool] = False
    """Whether scaling `spot` scales every price path, but for cash dividends."""
    restartable: ClassVar[bool] = trait(False, "simulate")
    """Whether `spot` is only where paths start, and no parameter of their moves. The Greeks
    need this or `proportional`."""
    follows_market: ClassVar[bool] = trait(False, "simulate")
    """Whether `simulate` keeps to curves and cash dividends, as it does if it ends in `prices`.
    A model that does not is refused them."""
    jumps: ClassVar[bool] = False
    """Whether some innovations are rare. One step's paths then cannot teach their hedge, so the
    default is a network, which learns from all steps at once."""
    step_matrices: ClassVar[int] = 0
    """How many (steps, steps) float64 matrices it holds at once, for the memory budget."""

    weak_order: ClassVar[tuple[float, float] | None] = trait((0.4, 2.0), "simulate")
    """The scheme's error in a price falls like a power of the step, within this range. None says
    that the scheme is exact."""
    risk_neutral: ClassVar[bool] = trait(False, *LAW)
    """Whether simulated prices grow at exactly `rate − dividend` on average, between any cash
    dividends."""
    assets_apart: ClassVar[bool] = trait(False, "simulate")
    """Whether each asset of a `proportional` model scales with its own first price."""
    key_sizes: ClassVar[dict[str, float]] = {
        "rate": 0.1,
        "dividend": 0.1,
        "rho": 1,
        "correlation": 1,
    }
    """For sensitivities: the scale on which these keys move a price, however near to 0 they are."""
    gaussian_law: ClassVar[Callable[..., GaussianLaw | None] | None] = trait(None, "simulate")
    """An optional method of `(grid)`: the law of the underlying channels in float64, if they are
    independent and Gaussian."""
    tempered_innovations: ClassVar[Any] = trait(None, "simulate", "extra_innovations")
    """An optional method in place of `extra_innovations`, for noise with a heavy tail. Its terms
    grow no faster than the innovations, since a square would overshoot any value there."""
    extra_normals: ClassVar[Any] = trait(None, "simulate")
    """An optional method of `(batch, grid)`: a list of (steps, paths) standard normals that rise
    with the shocks that are not normal. Given the past, they and the batch's `normals` are all
    independent. A network's martingale can then bend in any direction of the noise."""
    continuous: ClassVar[bool] = trait(False, "simulate")
    """Whether its paths never jump, so that none goes far beyond those of a large sample."""

    @abstractmethod
    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        """`noise.paths` paths on the grid, in the dtype and on the device of `noise`."""

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        """More functions of each step's noise with conditional mean zero, each (steps, paths)."""
        return []

    def least_steps(self, horizon: float) -> int:
        """The coarsest grid that is accurate enough to be the default."""
        return 1


CashDividends = Annotated[
    tuple[tuple[Time, NonNegative], ...],
    checked("must be [[time, amount], …] with rising times and no amount below 0"),
]


ProportionalDividends = Annotated[
    tuple[tuple[Time, Annotated[float, within("[0, 1)")]], ...],
    checked("must be [[time, share], …] with rising times and each share in [0, 1): 5% is 0.05"),
]


class TradedModel(Model):
    """Prices that grow at `rate − dividend` on average."""

    traded = True
    price_shock: ClassVar[Any] = trait(None, "simulate")
    """A method from (batch, grid) to a (steps, paths) standard normal and a deviation, whose
    product is a part of each step's log-return. The normal is independent of the deviation, the
    rest of the return and the past. A martingale needs it in order to jump at a barrier."""

    lognormal: ClassVar[bool] = trait(False, *LAW, "log_characteristic_function")
    """Whether the characteristic function is that of a normal law, so that smiles are flat."""
    log_characteristic_function: ClassVar[Callable[..., NDArray[Any]] | None] = trait(None, *LAW)
    """An optional method of `(frequencies, horizon)`: log E exp(i u log(S_T / forward)), for a
    NumPy array of complex u. With it, European prices come from a Fourier integral."""
    transforms: ClassVar[Callable[..., list[Transform]] | None] = trait(None, *LAW)
    """An optional method of `(horizons, level)` in place of that one, for a model that solves for
    all horizons at once. Each level, from 0 to 3, is more accurate than the one before."""
    mixtures: ClassVar[Callable[..., Iterable[Mixture]] | None] = trait(None, *LAW)
    """An optional method of `(horizons, normals)`: the law at each horizon, given the (steps,
    paths) standard normals that drive the variance up to it. It prices with less noise than
    `simulate`, where no characteristic function is known."""
    variance_curve: ClassVar[str | None] = None
    """A key that holds forward variances. `calibrate` gives it a piece for each expiry."""

    spot: Positive = 100.0
    """Today's price."""
    rate: RateCurve = 0.05
    """The interest rate a year, continuously compounded, or forward rates as [[until, rate], …]."""
    dividend: RateCurve = 0.0
    """The continuous dividend yield a year, or forward yields as [[until, yield], …]."""
    cash_dividends: CashDividends | None = None
    """[[time, amount], …]. The price drops by the amount, at most to zero, just after any exercise
    at that time. Each of several assets pays it."""
    proportional_dividends: ProportionalDividends | None = None
    """[[time, share], …]. Each asset drops by that share of its price, at the moment at which it
    would by a cash dividend, and after any such."""

    @field_validator("cash_dividends", "proportional_dividends", mode="before")
    @classmethod
    def _an_empty_list_is_none(cls, value: Any) -> Any:
        return None if isinstance(value, list | tuple) and not value else value

    @field_validator("rate", "dividend", "cash_dividends", "proportional_dividends")
    @classmethod
    def _is_followed(cls, value: Any) -> Any:
        if isinstance(value, tuple) and not cls.follows_market:
            raise ValueError(
                f"{cls.__name__} takes no curves or dated dividends; if its `simulate` keeps to "
                "them, as `self.prices` does, declare `follows_market = True`"
            )
        return value

    @property
    def discount_rate(self) -> Curve:
        return self.rate

    @property
    def curves(self) -> list[tuple[str, Curve]]:
        return [("rate", self.rate), *(("dividend", curve) for curve in self.dividends)]

    @property
    def spots(self) -> tuple[float, ...]:
        """Today's price of each asset."""
        return (self.spot,) * self.underlyings

    @property
    def dividends(self) -> tuple[Curve, ...]:
        """The yield of each asset."""
        return (self.dividend,) * self.underlyings

    @property
    def scalable(self) -> bool:
        """Whether paths from another spot are these paths, scaled."""
        return self.proportional and not self.cash_dividends

    @property
    def has_known_forward(self) -> bool:
        """Whether the mean price is exactly that of `forward_prices`."""
        return self.risk_neutral and not self.cash_dividends

    @property
    def has_transform(self) -> bool:
        return self.transforms is not None or self.log_characteristic_function is not None

    def fitted_keys(self) -> dict[str, tuple[float, float]]:
        """The keys that `calibrate` may move, each with its lowest and highest value. By default,
        they are the model's own real numbers, in the ranges that `within` gives them."""
        return {
            key: bounds_of(field.rebuild_annotation())
            for key, field in type(self).model_fields.items()
            if key not in TradedModel.model_fields
            and (isinstance(getattr(self, key), float) or key == self.variance_curve)
        }

    def event_times(self, horizon: float) -> tuple[float, ...]:
        return tuple(sorted({time for time, _ in self.payments(horizon) + self.drops(horizon)}))

    def share_discounts(self, times: Tensor) -> Tensor:
        """What the yield and the proportional dividends leave of a share that is delivered at each
        time, for the first asset."""
        return torch.exp(-integral(self.dividends[0], times)) * self.after_drops(times)

    def after_drops(self, times: Tensor) -> Tensor:
        """The share of a price that the proportional dividends before each time leave."""
        left = torch.ones_like(times)
        for time, share in self.proportional_dividends or ():
            left = torch.where(times > time * (1 + 1e-6), (1 - share) * left, left)
        return left

    def forward_prices(self, times: Tensor) -> Tensor:
        """The forward price of the first asset at each time, before any cash dividends."""
        return self.spots[0] * self.share_discounts(times) / self.discounts(times)

    def prices(self, excess_returns: Tensor, grid: Grid) -> Tensor:
        """Prices from (steps, …) log-returns over the forward, whose exponentials have mean 1.

        They follow the curves and pay the cash dividends.
        """
        if len({*zip(self.spots, self.dividends, strict=True)}) == 1:
            prices = self._grown(excess_returns, 0, grid)
        else:
            assets = enumerate(excess_returns.unbind(1))
            prices = stack(*(self._grown(returns, asset, grid) for asset, returns in assets))
        for time, share in self.drops(grid.horizon):
            prices[grid.step_at(time) + 1 :] *= 1 - share
        return self.after_dividends(prices, grid)

    def started_at(self, factor: float) -> Self:
        """With today's prices times a factor."""
        spot: Any = self.spot
        moved = tuple(factor * each for each in spot) if isinstance(spot, tuple) else factor * spot
        return self.model_copy(update={"spot": moved})

    def without_cash_dividends(self) -> Self:
        return self.model_copy(update={"cash_dividends": None})

    def after_dividends(self, prices: Tensor, grid: Grid) -> Tensor:
        """Lowers, in place, the (steps + 1, …) prices of a share that pays no cash dividends."""
        for time, amount in self.payments(grid.horizon):
            step = grid.step_at(time)
            prices[step + 1 :] *= (1 - amount / prices[step]).clamp_(min=0)
        return prices

    def log_prices(self, prices: Tensor, grid: Grid, asset: int = 0) -> Tensor:
        """A state feature from (steps + 1, paths) prices. Net of the cash dividends to come, it has
        no drops, and an option's value is nearly the same function of it at all times."""
        relative = prices / self.spots[asset]
        if not self.cash_dividends:
            return relative.log_()
        for time, amount in self.payments(grid.horizon):
            relative[: grid.step_at(time) + 1] -= amount / self.spots[asset]
        # The logarithm but for a constant, and finite where the dividends would take all.
        return relative.mul_(50).asinh_().sub_(math.log(100))

    def ex_dividend(self, prices: Tensor, grid: Grid) -> Tensor:
        """The (steps, …) prices after any cash dividend at the start of each step."""
        prices = prices.clone() if self.cash_dividends else prices
        for time, amount in self.payments(grid.horizon):
            prices[grid.step_at(time)].sub_(amount).clamp_(min=0)
        return prices

    def hedging_gains(self, prices: Tensor, excess_returns: Tensor, grid: Grid) -> Tensor:
        """The discounted gain of holding a share over each step: (steps, paths).

        Taken from the returns, since differences of rounded prices do not have mean zero.
        """
        held = self.ex_dividend(prices[:-1], grid)
        return excess_returns.expm1() * held * self.discounts(grid.times(prices)[:-1, None])

    def _grown(self, excess_returns: Tensor, asset: int, grid: Grid) -> Tensor:
        carry = step_integrals(self.rate, grid) - step_integrals(self.dividends[asset], grid)
        return (
            running_sum(excess_returns + per_step(carry, excess_returns))
            .clamp_(min=LEAST_LOG_GROWTH)
            .exp_()
            .mul_(self.spots[asset])
        )

    def payments(self, horizon: float) -> list[tuple[float, float]]:
        """The cash dividends. One at the horizon comes after the last exercise."""
        return _before(self.cash_dividends or (), horizon)

    def drops(self, horizon: float) -> list[tuple[float, float]]:
        """The proportional dividends, in the same way."""
        return _before(self.proportional_dividends or (), horizon)


def _before(dividends: Pieces, horizon: float) -> list[tuple[float, float]]:
    return [(time, size) for time, size in dividends if size and time < horizon * (1 - EXACT)]
