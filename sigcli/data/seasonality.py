"""The part of a series that repeats with the day or the week."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

LEAST_REPEATS = 2
ZONES = ("UTC", "America/New_York", "Europe/London", "Australia/Sydney")
"""One for each rule of summer time. A market keeps to its own clock, whatever the file's is."""
LONGEST_CYCLE = 400
"""In rows, where there are no dates."""
EARLY = 0.2
"""The share of a step by which a stamp may come before its slot."""


@dataclass(frozen=True)
class Cycle:
    name: str
    slots: NDArray[Any]
    """Each row's place in the cycle."""

    @classmethod
    def by_calendar(cls, values: NDArray[Any], days: NDArray[Any], step: float) -> Self | None:
        """The week, which holds any pattern over the day too, or else the day, if they repeat."""
        moments, per_day = pd.to_datetime(days, unit="D", utc=True), round(1 / step)
        local = (moments.tz_convert(zone).tz_localize(None) for zone in ZONES)
        offsets = ((clock - moments.tz_localize(None)) / pd.Timedelta(days=1) for clock in local)
        clocks = (days + offset.to_numpy() - offset.min() for offset in offsets)
        ticks = [np.floor(clock * per_day + EARLY).astype(int) for clock in clocks]
        for name, length in (("the week", 7 * per_day), ("the day", per_day)):
            cycle = cls._best(values, [cls(name, tick % max(length, 1)) for tick in ticks])
            if len(values) >= LEAST_REPEATS * cycle.size:
                return cycle
        return None

    @classmethod
    def by_rows(cls, values: NDArray[Any]) -> Self:
        rows, lengths = np.arange(len(values)), range(1, min(LONGEST_CYCLE, len(values) // 10))
        return cls._best(values, (cls(f"{length} rows", rows % length) for length in lengths))

    @classmethod
    def _best(cls, values: NDArray[Any], cycles: Iterable[Self]) -> Self:
        """The one that explains most beyond chance."""
        # Less its recent mean, a rough series with noise is nearly white.
        surprises = values - pd.Series(values).ewm(alpha=0.3).mean().to_numpy()

        def score(cycle: Self) -> float:
            sums, counts = np.bincount(cycle.slots, surprises), np.bincount(cycle.slots)
            # By chance, each slot explains one variance, and one of many cycles explains more.
            chance = 3 * cycle.size + 10 * (cycle.size > 1)
            return float(sums**2 @ (1 / counts.clip(1)) - chance * surprises.var())

        return max(cycles, key=score)

    @property
    def size(self) -> int:
        return int(np.count_nonzero(np.bincount(self.slots)))

    def removed_from(self, values: NDArray[Any]) -> NDArray[Any]:
        """Less a constant for each slot. These are fitted to the changes, since a wandering level
        would pass for a pattern in slots that only some of the weeks have."""
        rows = np.arange(len(values))
        dummies = sparse.csr_array((np.ones(len(values)), (rows, self.slots)))
        changes = dummies[1:] - dummies[:-1]
        # The ridge settles the common level, of which changes say nothing.
        gram = changes.T @ changes + 1e-9 * sparse.eye_array(changes.shape[1])
        rest = values - spsolve(gram.tocsc(), changes.T @ np.diff(values))[self.slots]
        # Each constant also takes one row's worth of the variance that does not repeat.
        return np.asarray(rest * np.sqrt((len(values) - 1) / (len(values) - self.size)))
