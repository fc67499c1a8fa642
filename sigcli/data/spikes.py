"""Values that leave a series and come straight back, as a misplaced decimal point does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

LONGEST_SPIKE = 3
"""In rows."""
NEARBY = 21
"""The rows whose moves tell whether the market was wild."""
MOST_NAMED = 10


def find_spikes(values: NDArray[Any], limit: float) -> NDArray[Any]:
    """Which values are over `limit` usual moves from the median of their neighbours.

    A running median follows a jump that lasts, so a crash or a split is no spike.
    """
    around = np.pad(values, LONGEST_SPIKE, "edge")
    level = np.median(np.lib.stride_tricks.sliding_window_view(around, 2 * LONGEST_SPIKE + 1), 1)
    moves = pd.Series(abs(np.diff(values, prepend=values[0])))
    nearby = moves.rolling(NEARBY, center=True, min_periods=1).median()
    # Half of normal moves exceed 0.6745 deviations. Rows of a stale price do not count.
    usual = np.maximum(nearby, moves[moves > 0].median()) / 0.6745
    return np.asarray(abs(values - level) > limit * usual)


def named(places: Sequence[Any] | NDArray[Any]) -> str:
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    return ", ".join(map(str, places[:MOST_NAMED])) + more
