"""Figures as plain data. A rule says what to show, and `report` knows how to draw it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

TIME = "time 𝑡"


@dataclass(frozen=True)
class Series:
    """A line, points or a histogram."""

    kind: Literal[
        "line",
        "pale line",
        "dotted line",
        "marked line",
        "dots",
        "points",
        "crosses",
        "stairs",
        "band",
    ]
    x: NDArray[Any]
    """For stairs, their edges."""
    y: NDArray[Any]
    """A line may have a column for each of several paths, which then take the colours in turn.
    A band has one for each edge."""
    label: str = ""
    colour: int = 0


@dataclass(frozen=True)
class Panel:
    """One pair of axes."""

    xlabel: str
    ylabel: str
    series: list[Series]
    title: str = ""
    least_span: float = 0.0
    """The y axis covers at least so much, so that noise about a flat line does not fill it."""


Figures = dict[str, list[Panel]]
"""Each figure's file name, and its row of panels."""


def learning_figure(curve: Any, label: str, sign: int = 1) -> Figures:
    """From (updates, validation score) pairs. The untrained rule's would flatten the rest."""
    if not len(curve):
        return {}
    updates, scores = np.asarray(curve)[1:].T
    line = Series("marked line", updates, sign * scores)
    return {"learning_curve": [Panel("training updates", f"{label} on validation paths", [line])]}
