"""Estimates from a frozen rule. Each is the same two bounds, in other scenarios."""

from collections.abc import Callable

from sigcli.core.progress import Progress
from sigcli.stopping.estimators.exposure import exposure
from sigcli.stopping.estimators.findings import Findings
from sigcli.stopping.estimators.greeks import greeks
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.sensitivities import sensitivities

ESTIMATORS: tuple[Callable[[Price, Progress], Findings], ...] = (greeks, sensitivities, exposure)
"""What is estimated once the price is known, wherever a rule has both bounds."""
