"""The user's own paths, read from a file."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed
from sigcli.core.grid import Grid
from sigcli.data.arrays import row_chunks
from sigcli.data.clock import ROUNDED_TIME, Clock
from sigcli.data.dataset import REBASED, DataSet
from sigcli.data.independence import dealing_order, hashes_of, refuse_overlaps
from sigcli.data.mistakes import refuse_other_layouts
from sigcli.data.schema import Dialect
from sigcli.data.training_record import TrainingRecord, record_of

MIN_PATHS = 20
MIN_NEW_PATHS = 6


class Recorded(DataSet):
    """Simulated or historical paths, on equal steps over the horizon.

    The paths are put in the order of a hash of their values, and then dealt out: training paths
    first, then validation, then test. The split is thus as good as random, and the same for every
    seed, file format and order of rows.
    """

    trusted = True

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self._content.channels

    @property
    def steps(self) -> int:
        return int(self._content.values.shape[1]) - 1

    @property
    def size(self) -> int:
        return len(self._content.order)

    @property
    def horizon(self) -> float | None:
        return self._span(self._content.clock, ", or set horizon")

    def check(self, grid: Grid) -> None:
        if grid.steps != self.steps:
            raise InputError(
                f"steps={grid.steps}: with signature.refinement, must make up the "
                f"{self.steps} steps of {self.file}"
            )
        clock = self._content.clock
        if clock is None or clock.counts_steps:
            return
        if any(abs(span - grid.horizon) <= ROUNDED_TIME * grid.dt for span in clock.spans):
            return
        span = clock.spans[0]
        if not clock.dated:
            raise InputError(
                f"horizon={grid.horizon:g}: the times in {self.file} span {span:g} years; set "
                f"horizon={span:g}, or number the steps 0, 1, 2, … if they are not years"
            )
        if not clock.keeps_to(grid.dt):
            raise InputError(
                f"horizon={grid.horizon:g}: the dates in {self.file} span {span * YEAR:.4g} days, "
                f"or {span:.4g} years; a fit takes that if horizon is left out"
            )

    def check_prices(self, many_assets: bool) -> None:
        super().check_prices(many_assets)
        starts, lows = self._content.extremes
        low, high = starts[:, : self.underlyings]
        if self.rebase == "none" and not np.allclose(low, high, rtol=1e-6, atol=0):
            asset = (high - low).argmax()
            raise InputError(
                f"{self.file}: an option's paths must share today's price, and these start from "
                f"{low[asset]:g} to {high[asset]:g}. Is each column a path, not each row? Is "
                "today's price left out, or a column something else (model.columns)? If they "
                "are pieces of a history, set model.rebase=ratio"
            )
        if self.rebase == "difference":
            raise InputError(
                "model.rebase=difference: starts each path at 0, and an option needs positive "
                "prices; use model.rebase=ratio"
            )
        if (lowest := lows[: self.underlyings].min()) <= 0:
            raise InputError(
                f"{self.file}: an option's prices must be positive, and the lowest is {lowest:g}. "
                "Does the file hold returns or logarithms, or a column of something else "
                "(model.columns)?"
            )

    def read(self, first: int, paths: int) -> Tensor:
        rows = self._content.order[first : first + paths]
        # Every format is read at single precision, so that all of them give the same numbers.
        chosen = torch.from_numpy(np.asarray(self._content.values[rows], np.float32))
        return self.rebased(chosen.flatten(1).T.contiguous().view(*chosen.shape[1:], -1))

    def describe(self) -> str:
        content = self._content
        clock, (low, high) = content.clock, content.extremes[0][:, 0]
        span = ""
        if clock and not clock.counts_steps and len(clock.spans) == 1:
            years = clock.spans[0]
            span = f" over {years * YEAR:.4g} days" if clock.dated else f" over {years:g} years"
        start = f"{low:g}" if f"{low:g}" == f"{high:g}" else f"{low:g} to {high:g}"
        left_out = (
            (len(content.hashes) - self.size - content.known, "repeats"),
            (content.known, "paths of the fit"),
        )
        return "; ".join(
            [
                f"{self.size:,} paths of {self.steps} steps{span}",
                f"channels {listed(self.channel_names)}",
                f"first price {start}{REBASED[self.rebase]}",
                *(f"{count:,} {what} left out" for count, what in left_out if count),
            ]
        )

    def fingerprint(self) -> str:
        return hashlib.sha256(np.sort(self._content.hashes).tobytes()).hexdigest()

    def seen(self, paths: int) -> TrainingRecord:
        content = self._content
        return TrainingRecord(self.fingerprint(), record_of(content.values, content.order[:paths]))

    @property
    def _content(self) -> "_Content":
        content = self._loaded(_load)
        if self.rebase == "ratio" and content.extremes[0][0, : self.underlyings].min() <= 0:
            raise InputError(
                f"model.rebase=ratio: needs positive first prices, which {self.file} lacks; "
                "use model.rebase=difference"
            )
        return _without(self.file, content, self._left_out) if self._left_out else content


@dataclass(frozen=True, eq=False)
class _Content:
    values: NDArray[Any]
    channels: tuple[str, ...]
    clock: Clock | None
    hashes: NDArray[Any]
    order: NDArray[Any]
    """The rows that are dealt out."""
    known: int = 0
    """How many are not, because the rule was fitted on them."""

    @cached_property
    def extremes(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """By channel: the lowest and the highest first value, and the lowest value of all."""
        values = self.values
        lows = [
            min(values[rows, :, channel].min() for rows in row_chunks(values))
            for channel in range(values.shape[2])
        ]
        return np.array([values[:, 0].min(0), values[:, 0].max(0)], float), np.array(lows, float)


def _load(file: Path, dialect: Dialect, assets: int) -> _Content:
    # pandas is slow to import, and most runs read no file.
    from sigcli.data.paths import read_paths

    values, channels, clock = read_paths(file, dialect, assets)
    hashes = hashes_of(values)
    order = dealing_order(str(file), values, hashes)
    if len(order) < MIN_PATHS or values.shape[1] < 2:
        raise InputError(
            f"{file}: holds {len(order)} different paths of {values.shape[1]} times, and must hold "
            f"at least {MIN_PATHS} paths of 2 times, with a row a path or the columns path, time "
            "and price"
        )
    refuse_other_layouts(str(file), values[:, :, 0], order, timed=clock is not None)
    refuse_overlaps(str(file), values, order)
    return _Content(values, channels, clock, hashes, order)


@lru_cache(maxsize=1)
def _without(file: Path, content: _Content, seen: TrainingRecord) -> _Content:
    known = seen.has(str(file), record_of(content.values, content.order))
    if (~known).sum() < MIN_NEW_PATHS:
        raise InputError(
            f"{file}: the rule was fitted on {known.sum():,} of its {len(known):,} paths, which "
            "leaves too few to score it on"
        )
    return replace(content, order=content.order[~known], known=int(known.sum()))
