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
LEAST_AGREEMENT = 0.8
LEAST_ERRORS = 5.5
"""How far the agreement of two series must lie beyond chance, which gets a try at every shift."""


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    fingerprint: str
    """Of the whole data set."""
    record: NDArray[Any]
    """A row for each training and validation path, or for each of their rows in a history."""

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

    def new_rows(self, source: str, series: NDArray[Any]) -> range:
        """The longest run of a series that repeats no recorded stretch, even rescaled or rounded.

        The two are compared at every shift by the directions of their moves.
        """
        from scipy.signal import correlate

        if self.record.shape[1] > 1:
            raise InputError(
                f"{source}: the rule was fitted on separate paths, so there is no telling whether "
                "they were cut from this series; fit it with model=history"
            )
        # Two smooth trends would agree on the moves' own signs, so each is set beside the last.
        ours, theirs = (np.sign(np.diff(values, 2)) for values in (series, self.record[:, 0]))
        matches = correlate(ours, theirs, method="fft")
        tries = correlate(abs(ours), abs(theirs), method="fft")
        is_copy = (matches > LEAST_AGREEMENT * tries) & (matches**2 > LEAST_ERRORS**2 * tries + 1)
        new = np.ones(len(series), bool)
        for shift in np.flatnonzero(is_copy) - (len(theirs) - 1):
            new[max(shift, 0) : shift + len(self.record)] = False
        edges = np.flatnonzero(np.diff(np.r_[False, new, False])).reshape(-1, 2)
        return max((range(*ends) for ends in edges.tolist()), key=len, default=range(0))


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
