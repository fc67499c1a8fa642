"""Values that leave a series and come straight back, as a misplaced decimal point does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

LONGEST_SPIKE = 5
"""In rows. Two bad closes near each other spoil four variances."""
NEARBY = 21
"""The rows whose moves tell whether the market was wild."""
MOST_NAMED = 10


def find_spikes(values: NDArray[Any], limit: float) -> NDArray[Any]:
    """Which values are further from the median of their neighbours than `limit` usual moves and
    any lasting change there. So a split is no spike, and nor is a crash that overshoots."""
    window = 2 * LONGEST_SPIKE + 1
    medians = np.median(sliding_window_view(np.pad(values, window - 1, "edge"), window), 1)
    before, level, after = sliding_window_view(medians, window)[:, ::LONGEST_SPIKE].T
    moves = pd.Series(abs(np.diff(values, prepend=values[0])))
    nearby = moves.rolling(NEARBY, center=True, min_periods=1).median()
    # Half of normal moves exceed 0.6745 deviations. Rows of a stale price do not count.
    usual = np.maximum(nearby, moves[moves > 0].median()) / 0.6745
    return np.asarray(abs(values - level) > limit * usual + abs(after - before))


def named(places: Sequence[Any] | NDArray[Any]) -> str:
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    return ", ".join(map(str, places[:MOST_NAMED])) + more
