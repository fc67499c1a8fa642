"""Structured notes on the worst of several assets."""

from typing import Annotated, Any, Self

from pydantic import field_validator
from torch import Tensor

from sigcli.core.curve import checked
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import NonNegative, Positive
from sigcli.core.source import Source
from sigcli.stopping.contracts.instrument import Dates, Instrument
from sigcli.stopping.contracts.moves import END, Choice, Jump, Market, Move
from sigcli.stopping.contracts.options import sharpened

NOMINAL = 100.0
LEAST_BARRIER, MOST_BARRIER = 2, 300
"""In percent. Beyond these, a fraction or a price is meant."""

Percent = Annotated[Positive | None, checked("must be a level in percent, such as 70, or null")]


class Note(Instrument):
    """A nominal of 100 on the worst of the assets, each in percent of its initial price.

    On each date it pays its coupon, and before the last it may then end at 100. At the horizon it
    pays 100, or the worst if that is less and the protection has been lost.
    """

    trusted = thread_safe = nonnegative = follows_price = dates_only = many_assets = True
    uneven_steps = True
    level_name = "worst price (%)"
    price_keys = ("initial_prices",)

    exercise_dates: Dates = 12
    """The number of equally spaced coupon dates up to the horizon, or a list of their times."""
    coupon: NonNegative = 0.0
    """What it pays on each date, on the nominal of 100. 7% a year, paid monthly, is 7/12."""
    coupon_barrier: Percent = None
    """A coupon is paid only if the worst is at least this."""
    autocall_barrier: Percent = None
    """It ends at 100 on a date from `first_exercise` on, if the worst is at least this."""
    issuer_call: bool = False
    """Whether the issuer may end it at 100 on each date from `first_exercise` on."""
    knock_in: Percent = None
    """The protection is lost once the worst is below this on any step."""
    final_barrier: Percent = None
    """The protection is lost if the worst ends below this."""
    initial_prices: tuple[Positive, ...] | None = None
    """The price of each asset that counts as 100%. Left out, today's."""

    @field_validator("knock_in", mode="before")
    @classmethod
    def _takes_an_options_range(cls, value: Any) -> Any:
        is_range = isinstance(value, list | tuple) and len(value) == 2 and value[1] is None
        return value[0] if is_range else value

    @field_validator("initial_prices", mode="before")
    @classmethod
    def _one_number_is_a_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int | float | str) else value

    @property
    def states(self) -> tuple[str, ...]:
        return ("protected", "knocked in") if self.knock_in else ("protected",)

    @property
    def watches_steps(self) -> bool:
        return self.knock_in is not None or super().watches_steps

    def price(self, underlying: Tensor) -> Tensor:
        return NOMINAL * (underlying / underlying.new_tensor(self.initial_prices)[:, None]).amin(1)

    def choices(self, market: Market) -> list[Choice]:
        worst, grid = self.price(market.prices), market.grid
        coupon = Move("coupon", self.coupon, by="path", when=worst >= (self.coupon_barrier or 0))
        calls, losses, choices = [], [], []
        if self.autocall_barrier:
            is_high = worst >= self.autocall_barrier
            calls.append(Move("autocall", NOMINAL, by="path", when=is_high, to=END))
        if self.issuer_call:
            calls.append(Move("call", NOMINAL, by="issuer", to=END))
        left = worst[-1:].clamp(max=NOMINAL)
        if self.final_barrier:
            losses.append(Move("redeem", left, by="path", when=worst < self.final_barrier, to=END))
        if self.knock_in:
            is_low = worst < self.knock_in
            hit = Move("knock in", by="path", when=is_low, states="protected", to="knocked in")
            choices.append(Choice(market.times, hit))
            losses.append(Move("redeem", left, by="path", states="knocked in", to=END))
        return [
            *choices,
            Choice(self.schedule(grid).times[1:], coupon),
            Choice(self._call_dates(grid), *calls),
            Choice([grid.horizon], *losses, Move("redeem", NOMINAL, by="path", to=END)),
        ]

    def jumps(self, grid: Grid) -> list[Jump]:
        barriers = (
            (self.knock_in, None),
            (self.coupon_barrier, self.schedule(grid).times[1:]),
            (self.autocall_barrier, self._call_dates(grid)),
            (self.final_barrier, [grid.horizon]),
        )
        return [Jump(level, times) for level, times in barriers if level]

    def shape_features(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        """At the horizon, the value has a kink or a jump at each of these levels."""
        worst, levels = self.price(underlying), (NOMINAL, self.knock_in, self.final_barrier)
        ends = [sharpened(worst / level - 1, grid) for level in levels if level]
        return ends + super().shape_features(underlying, grid)

    def settled(self, spots: tuple[float, ...], horizon: float) -> Self:
        return self.with_defaults(initial_prices=spots)

    def check(self, model: Source, grid: Grid) -> None:
        self.require_dates()
        self.require_prices(model)
        super().check(model, grid)
        if self.initial_prices and len(self.initial_prices) != model.underlyings:
            raise InputError(
                f"payoff.initial_prices: has {len(self.initial_prices)} entries, and must have one "
                f"for each of the model's {model.underlyings} assets (model.assets)"
            )
        for key in ("coupon_barrier", "autocall_barrier", "knock_in", "final_barrier"):
            if (level := getattr(self, key)) and not LEAST_BARRIER < level <= MOST_BARRIER:
                raise InputError(
                    f"payoff.{key}={level:g}: is in percent of the initial price, and must be in "
                    f"({LEAST_BARRIER}, {MOST_BARRIER}]; for 70%, write 70"
                )

    def _call_dates(self, grid: Grid) -> list[float]:
        return [time for time in self.dates(grid)[:-1] if time > 0]
