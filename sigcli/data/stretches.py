"""Finds the rows that a rule was fitted on in another series, even if rescaled or rounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_AGREEMENT = 0.8
LEAST_ERRORS = 5.5
"""How far the agreement must lie beyond chance, which gets a try at every shift."""


def longest_new_stretch(series: NDArray[Any], known: NDArray[Any]) -> range:
    """The longest run of rows of `series` that repeats no stretch of `known`.

    The two are compared at every shift by the directions of their moves, which no scaling alters.
    """
    from scipy.signal import correlate

    ours, theirs = (_directions(values) for values in (series, known))
    matches, tries = (correlate(f(ours), f(theirs), method="fft") for f in (np.positive, np.abs))
    is_copy = (matches > LEAST_AGREEMENT * tries) & (matches**2 > LEAST_ERRORS**2 * tries + 1)
    new = np.ones(len(series), bool)
    for shift in np.flatnonzero(is_copy) - (len(theirs) - 1):
        new[max(shift, 0) : shift + len(known)] = False
    edges = np.flatnonzero(np.diff(np.r_[False, new, False])).reshape(-1, 2)
    return max((range(*ends) for ends in edges.tolist()), key=len, default=range(0))


def _directions(values: NDArray[Any]) -> NDArray[Any]:
    """Of each move beside the one before. Two smooth trends would agree on the moves' own signs."""
    return np.asarray(np.sign(np.diff(values, 2)), float)
