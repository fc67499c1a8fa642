"""The forms in which a model may state the law of its price at a horizon."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

Variance = Callable[[NDArray[Any]], NDArray[Any]]
"""The w(u) for which E (S_T / forward)^(1/2 + iu) = exp(−w(u) (u² + 1/4) / 2). Under Black and
Scholes it is the total variance. It is NaN at frequencies beyond its reach."""

REACH = 4096
"""The highest frequency that an integral needs, in units of one over the log-price's deviation."""


class Transform(NamedTuple):
    """The characteristic function at one horizon, on the line of Lewis's integral."""

    variance: Variance
    envelope: Variance | None = None
    """Where the function dies away and returns in narrow peaks, one that passes over them."""


class Mixture(NamedTuple):
    """Given each path of its variance, the price over its forward is lognormal."""

    log_means: Tensor
    """(paths,): the logarithm of its mean."""
    deviations: Tensor
    """(paths,): the standard deviation of its logarithm."""
