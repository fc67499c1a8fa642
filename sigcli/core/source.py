"""What every source of paths provides, be it a process or a file."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from sigcli.core.curve import Curve, check_reaches, integral
from sigcli.core.grid import Grid
from sigcli.core.traits import Component, trait


class Source(Component):
    """The base of `Model` and `DataSet`."""

    traded: ClassVar[bool] = False
    """Whether the underlying channels are prices."""
    sufficient_state: ClassVar[bool] = trait(False, "simulate", "state")
    """Whether `state` holds all that the past says of the future. If not, planning looks for
    memory in the paths."""
    uneven_steps: ClassVar[bool] = trait(
        False,
        *("simulate", "prices", "state", "check", "extra_innovations", "tempered_innovations"),
        *("price_shock", "path_discounts", "bond_prices", "hedging_gains", "log_prices"),
        *("after_dividends", "ex_dividend", "extra_normals"),
    )
    """Whether its methods take a grid whose steps differ, and so never read `grid.dt`."""
    path_discounts: ClassVar[Any] = None
    """Where interest rates are random, a method of `(channels, grid)`: the (steps + 1, paths)
    factors that take money back to today. `discounts` must then be their mean."""
    bond_prices: ClassVar[Any] = None
    """With it, a method of `(channels, grid, maturity)`: the (steps + 1, paths) price of 1 that is
    paid at the maturity."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ("price",) if self.traded else ("x",)

    @property
    def underlyings(self) -> int:
        """How many of the leading channels a payoff sees, as its prices or as its driver."""
        return 1

    @property
    def signature_channels(self) -> tuple[str, ...]:
        """The channels that enter the signature by default."""
        return self.channel_names

    @property
    def discount_rate(self) -> Curve:
        return 0.0

    @property
    def curves(self) -> list[tuple[str, Curve]]:
        """The keys that may be curves, and their values."""
        return []

    @property
    def roughness(self) -> float:
        """The Hurst index of the underlying channels."""
        return 0.5

    def discounts(self, times: Tensor) -> Tensor:
        """Today's value of one unit of money that is paid at each of these times."""
        return torch.exp(-integral(self.discount_rate, times))

    def discounts_along(self, channels: Tensor, grid: Grid) -> Tensor:
        """(steps + 1, paths), or (steps + 1, 1) if rates are not random."""
        if not self.path_discounts:
            return self.discounts(grid.times(channels)[:, None])
        discounts: Tensor = self.path_discounts(channels, grid)
        return discounts

    def event_times(self, horizon: float) -> tuple[float, ...]:
        """The times before the horizon that must be steps of the grid."""
        return ()

    def check_curves(self, horizon: float, name: str = "horizon") -> None:
        for key, curve in self.curves:
            check_reaches(f"model.{key}", curve, horizon, name)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        """Features that sum up the past, each (steps + 1, paths), from the channels so far."""
        return [*channels.unbind(1)]

    def check(self, grid: Grid) -> None:
        """Raise an `InputError` if the source has no meaning on this grid."""

    def check_prices(self, many_assets: bool) -> None:
        """Raise an `InputError` if an option, on one asset or many, cannot be priced on it."""
