"""A record of the paths that a rule was fitted on, which finds them again in another file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.arrays import row_chunks

RECORDED_TIMES = 8
FALSE_MATCHES = 1e-5
"""The share of new paths that may pass for recorded ones, where no rounding asks for more."""
MOST_FALSE_MATCHES = 0.01
SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class Seen:
    fingerprint: str
    """Of the whole data set."""
    record: NDArray[Any]
    """Of its training and validation paths. A rule of format 1 has no rows here."""

    def has(self, source: str, paths: NDArray[Any]) -> NDArray[Any]:
        """Which rows of another record are in this one, allowing for the rounding of either."""
        from scipy.spatial import KDTree

        if paths.shape[1] != self.record.shape[1]:
            # These have other steps, for which the rule is refused.
            return np.zeros(len(paths), bool)
        tree = KDTree(self.record)
        # How near independent paths come to each other by chance.
        apart = tree.query(self.record[:SAMPLE], 2, p=np.inf)[0][:, 1]
        rounding = 0.51 * (_tick(paths) + _tick(self.record))
        if np.mean(apart <= rounding) > MOST_FALSE_MATCHES:
            raise InputError(
                f"{source}: its paths, or the rule's training paths, take so few values that new "
                "ones cannot be told from those; save them with more digits, or fit on this file"
            )
        reach = max(rounding, np.median(apart) * FALSE_MATCHES ** (1 / paths.shape[1]))
        return np.asarray(tree.query(paths, p=np.inf, distance_upper_bound=reach)[0] < np.inf)


def record_of(values: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """(rows, times): the first channel at a few times. A hash would not outlast rounding."""
    steps = values.shape[1] - 1
    times = np.linspace(0, steps, min(RECORDED_TIMES, steps) + 1).round().astype(int)[1:]
    parts = [np.asarray(values[part, times, 0], np.float32) for part in row_chunks(values)]
    record: NDArray[Any] = np.concatenate(parts)[rows]
    return record


def _tick(record: NDArray[Any]) -> float:
    """What the values seem rounded to. With significant digits, that grows with the value."""
    values = np.unique(record[:SAMPLE])
    gaps = [np.diff(part).min() for part in np.array_split(values, 4) if len(part) > 1]
    return float(max(0, *gaps, np.spacing(abs(values).max())))
