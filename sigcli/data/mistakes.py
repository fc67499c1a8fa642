"""Files that parse as paths, and whose values show that they hold something else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError

SAMPLE = 2000
LEAST_TIMES = 20
"""To judge a direction by its moves."""
MOST_LONG_COLUMNS = 12


def refuse_other_layouts(
    source: str, prices: NDArray[Any], order: NDArray[Any], timed: bool
) -> None:
    """`prices` is (paths, times) as read, and `order` has the rows that are no copies. If `timed`,
    the file gave the direction of time."""
    if np.allclose(prices[-1, -3:], prices[:-1, -3:].sum(0, float), rtol=1e-3, atol=0):
        raise InputError(f"{source}: its last row is the total of the others; remove it")
    if np.ptp(prices[:, 0]) == 0:
        return
    top = np.asarray(prices[np.sort(order)[:SAMPLE]], float)
    if (top.shape[1] > 2 and np.ptp(top[0]) == 0) or _runs_downwards(top):
        raise InputError(
            f"{source}: each column seems to be a path; transpose it, so that each row is one"
        )
    if not timed and np.ptp(top[:, -1]) == 0:
        raise InputError(
            f"{source}: its paths share their last value and not their first, as if time ran "
            "backwards; put today's value first, or head the columns with their dates"
        )
    if 2 < prices.shape[1] <= MOST_LONG_COLUMNS and _has_keys(prices):
        raise InputError(
            f"{source}: seems to have a row for each path and time; in a CSV or Parquet file, "
            "name the columns by header or number, as in 'model.columns={path:1,time:2,price:3}'"
        )


def _runs_downwards(top: NDArray[Any]) -> bool:
    """If rows are independent, neighbours down a column differ by at least 0.7 times as much as
    neighbours along a row, whatever the process."""
    if min(top.shape) < LEAST_TIMES:
        return False
    centred = top - top.mean(0)
    # The median passes over a first column that holds the times.
    down, along = (np.median(np.diff(centred, axis=axis).std(0)) for axis in (0, 1))
    return bool(down < 0.5 * along)


def _has_keys(table: NDArray[Any]) -> bool:
    """Whether two columns have each pair of their values just once, as paths and times do."""
    few = [column for column in table.T if len(np.unique(column[:SAMPLE])) > 1]
    counts = [len(np.unique(column)) for column in few[:3]]
    return any(a * b == len(table) for n, a in enumerate(counts) for b in counts[:n])
