"""One long series, cut into overlapping windows."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed
from sigcli.core.grid import Grid
from sigcli.core.noise import Stream
from sigcli.core.settings import Rate, Steps, within
from sigcli.data.arrays import channel_names
from sigcli.data.clock import DRIFT
from sigcli.data.dataset import REBASED, DataSet, Rebase
from sigcli.data.schema import Dialect
from sigcli.data.training_record import TrainingRecord

if TYPE_CHECKING:
    from sigcli.data.series import TimeSeries

TRAILING = "trailing_mean"
LEAST_WINDOWS = 20
"""End to end. The test period then holds about five."""
ODD_MOVE = 20
"""Standard deviations. A split of two for one is about 35 of a volatile share's days."""
DOUBTFUL_SPIKE, SPIKE = 10, 20
"""Standard deviations from the neighbouring prices. Very heavy tails reach the first by chance."""
GOLDEN = (math.sqrt(5) - 1) / 2


class History(DataSet):
    """One long series. A window of `steps` steps starts on each of its rows.

    The training, validation and test periods follow each other in time and share no row.
    """

    trusted = True

    rate: Rate = 0.0
    """The interest rate that discounts payoffs and gains."""
    file: Path | str
    """A CSV, Parquet or .npy file with a row a time."""
    columns: dict[str, str | int] | None = None
    """The header or number of each column, as in {time:Date,price:Close}, or just that of the
    price, or a list of several prices. Any further name is a channel."""
    rebase: Rebase = "ratio"
    """Whether each window's prices are scaled to start at 100, or shifted to start at 0."""
    trailing: Annotated[float, within("[1, 1e6]")] | None = None
    """The half-life, in rows, of a mean of all prices so far. It becomes a channel, which tells a
    rule how high a rebased window lies. `payoff=trading` picks 60, unless `rebase` is none."""
    keep_spikes: bool | None = None
    """Whether a price that leaps away and straight back is real, as on a power market. Left out, it
    is refused, since a rule would learn to earn it."""
    window: Steps | None = Field(default=None, repr=False)

    @field_validator("columns", mode="before")
    @classmethod
    def _bare_names_are_prices(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str | int) else value
        if not isinstance(names, list | tuple):
            return value
        numbered = {f"price_{number}": name for number, name in enumerate(names, start=1)}
        return {"price": names[0]} if len(names) == 1 else numbered

    @property
    def underlyings(self) -> int:
        return self.assets or sum(name.startswith("price_") for name in self.columns or ()) or 1

    @property
    def channel_names(self) -> tuple[str, ...]:
        means = (TRAILING + name.removeprefix("price") for name in self._price_names)
        return (*self.signature_channels, *(means if self.trailing else ()))

    @property
    def signature_channels(self) -> tuple[str, ...]:
        return self._series.channels

    @property
    def steps(self) -> int:
        return self.window or 1

    @property
    def overlap(self) -> int:
        return self.steps

    @property
    def size(self) -> int:
        """Less the windows that would straddle two periods."""
        return len(self._rows) - 3 * self.steps

    @property
    def horizon(self) -> float | None:
        span = self._span(self._series.clock)
        return span and span / (len(self._series.values) - 1) * self.steps

    def cut(self, steps: int) -> Self:
        return self.model_copy(update={"window": steps})

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        if not self.trailing:
            return super().state(channels, grid)
        own, means = channels.tensor_split([-self.underlyings], 1)
        return [*own.unbind(1), *(own[:, : self.underlyings] - means).unbind(1)]

    def check(self, grid: Grid) -> None:
        rows, horizon = len(self._rows), self.horizon
        if rows < LEAST_WINDOWS * self.steps:
            known = " that are new to the rule" if rows < len(self._series.values) else ""
            raise InputError(
                f"steps={self.steps}: needs {LEAST_WINDOWS * self.steps:,} rows, to make "
                f"{LEAST_WINDOWS} windows end to end, and {self.file} has {rows:,}{known}; use "
                "fewer steps or a longer series"
            )
        if not np.ptp(self._series.values[:, 0]):
            raise InputError(
                f"{self.file}: its price never moves; if each row is a path, use model=recorded"
            )
        self._check_positive(self._series)
        if not self.keep_spikes and (spikes := self._spikes(SPIKE)):
            raise InputError(
                f"{self.file}: {spikes}; correct the file, or set model.keep_spikes=true if one "
                "could trade at such prices"
            )
        if horizon and abs(grid.horizon - horizon) > DRIFT * horizon:
            raise InputError(
                f"horizon={grid.horizon:g}: {self.steps} steps of {self.file} span "
                f"{horizon * YEAR:.4g} days, or {horizon:.4g} years; a fit takes that if horizon "
                "is left out"
            )

    def check_prices(self, many_assets: bool) -> None:
        if self.rebase != "ratio":
            raise InputError(
                f"model.rebase={self.rebase}: an option needs windows that share a positive first "
                "price; use model.rebase=ratio"
            )
        super().check_prices(many_assets)

    def read(self, first: int, paths: int) -> Tensor:
        return self._windows(np.arange(first, min(first + paths, self.size)))

    def deal(self, counts: Sequence[int], stream: Stream, first: int, paths: int) -> Tensor:
        numbers, count = np.arange(first, first + paths), counts[stream]
        if stream is Stream.TRAIN:
            # Neighbours are nearly the same window, so a minibatch takes them from far apart.
            strides = range(round(GOLDEN * count), 2 * count)
            numbers = numbers * next(s for s in strides if math.gcd(s, count) == 1) % count
        return self._windows(self._first_window(counts, stream) + numbers)

    def rebased(self, channels: Tensor) -> Tensor:
        if not self.trailing:
            return super().rebased(channels)
        own, means = channels.tensor_split([-self.underlyings], 1)
        # The means are rebased as later prices of the same window would be.
        means = super().rebased(torch.cat([own[:1, : self.underlyings], means]))[1:]
        return torch.cat([super().rebased(own), means], 1)

    def with_means(self, series: "TimeSeries") -> NDArray[Any]:
        """(rows, channels): a series as this source would hold it."""
        import pandas as pd

        self._check_positive(series)
        if not self.trailing:
            return series.values
        means = (
            pd.DataFrame(series.values[:, : self.underlyings]).ewm(halflife=self.trailing).mean()
        )
        return np.concatenate([series.values, means], axis=1)

    def describe(self) -> str:
        series, known = self._series, len(self._series.values) - len(self._rows)
        parts = [
            f"{len(series.values):,} rows from {series.times[0]} to {series.times[-1]}",
            f"channels {listed(self.channel_names)}",
            f"first price {series.values[0, 0]:g}",
            f"windows of {self.steps} steps{REBASED[self.rebase]}",
        ]
        if known:
            parts.append(f"{known:,} rows left out as not new to the rule")
        parts += filter(None, (self._odd_moves(), self._spikes(DOUBTFUL_SPIKE)))
        if self.rate and self.horizon is None:
            parts.append("no dates, so a window earns interest for `horizon` years")
        return "; ".join(parts)

    def periods(self, counts: Sequence[int]) -> dict[str, str]:
        times, periods = self._series.times[self._rows.start :], {}
        for stream, name in zip(Stream, ("training", "validation", "test"), strict=False):
            first, count = self._first_window(counts, stream), counts[stream]
            last = first + count - 1 + self.steps
            # A stored rule that meets a new file needs no periods but the test.
            if count > 2:
                periods[name] = (
                    f"{times[first]} to {times[last]}: {count:,} windows, "
                    f"{(last - first) // self.steps:,} independent"
                )
        return periods

    def fingerprint(self) -> str:
        return hashlib.sha256(self._series.values.tobytes()).hexdigest()

    def seen(self, paths: int) -> TrainingRecord:
        prices = self._series.values[: paths + 2 * self.steps, :1]
        return TrainingRecord(self.fingerprint(), prices.copy())

    @property
    def _price_names(self) -> tuple[str, ...]:
        return channel_names(self.underlyings, self.underlyings)

    @property
    def _levels(self) -> NDArray[Any]:
        """(rows, assets): the prices, or their logarithms where moves are in proportion to them."""
        prices = self._series.values[:, : self.underlyings].astype(float)
        return np.log(prices) if self.rebase == "ratio" and prices.min() > 0 else prices

    def _spikes(self, limit: float) -> str:
        from sigcli.data.spikes import find_spikes, named

        for asset, levels in enumerate(self._levels.T):
            if len(rows := np.flatnonzero(find_spikes(levels, limit))):
                before, price = self._series.values[rows[0] - 1 : rows[0] + 1, asset]
                return (
                    f"{self._price_names[asset]} leaps away and straight back at "
                    f"{named(self._series.times[rows])}, first from {before:g} to {price:g}"
                )
        return ""

    def _odd_moves(self) -> str:
        """One split or bad price can decide a volatility, and so a whole hedge."""
        prices, moves = self._series.values, np.abs(np.diff(self._levels, axis=0))
        # A tenth of normal moves exceed 1.645 deviations. Rows of a stale price do not count.
        usual = [np.quantile(m[m > 0], 0.9) / 1.645 if m.any() else 1.0 for m in moves.T]
        sizes = moves / usual
        if not (count := int((sizes > ODD_MOVE).sum())):
            return ""
        row, asset = np.unravel_index(sizes.argmax(), sizes.shape)
        more = f", and {count - 1:,} more exceed {ODD_MOVE} times" if count > 1 else ""
        return (
            f"check for a split or a bad price: {self._price_names[asset]} goes from "
            f"{prices[row, asset]:g} to {prices[row + 1, asset]:g} at "
            f"{self._series.times[row + 1]}, {sizes.max():.0f} times its usual move{more}"
        )

    def _check_positive(self, series: "TimeSeries") -> None:
        lows = series.values[:, : self.underlyings].min(1)
        if self.rebase == "ratio" and lows.min() <= 0:
            raise InputError(
                f"model.rebase=ratio: needs positive prices, and {series.source} goes down to "
                f"{lows.min():g} at {series.times[lows.argmin()]}; correct that row, or for a "
                "spread, fit with model.rebase=difference or none"
            )

    def _first_window(self, counts: Sequence[int], stream: Stream) -> int:
        return sum(counts[:stream]) + stream * self.steps

    def _windows(self, numbers: NDArray[Any]) -> Tensor:
        values = _held(self.model_copy(update={"window": None}), self._series)
        rows = self._rows.start + numbers + np.arange(self.steps + 1)[:, None]
        return self.rebased(torch.from_numpy(values[rows]).transpose(1, 2)).contiguous()

    @property
    def _rows(self) -> range:
        series = self._series
        return _new_rows(series, self._left_out) if self._left_out else range(len(series.values))

    @property
    def _series(self) -> "TimeSeries":
        return self._loaded(_load)


def _load(file: Path, dialect: Dialect, assets: int) -> "TimeSeries":
    # pandas is slow to import, and most runs read no file.
    from sigcli.data.series import read_series

    return read_series(file, dialect, assets)


@lru_cache(maxsize=1)
def _held(history: History, series: "TimeSeries") -> NDArray[Any]:
    return history.with_means(series)


@lru_cache(maxsize=1)
def _new_rows(series: "TimeSeries", seen: TrainingRecord) -> range:
    return seen.new_rows(series.source, series.values[:, 0])
