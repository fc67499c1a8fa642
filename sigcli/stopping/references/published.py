"""Published figures, each shown only beside a run of exactly its own case."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

from sigcli.core.settings import Settings
from sigcli.models.base import Model
from sigcli.models.fbm import FBM
from sigcli.models.gbm import GBM
from sigcli.models.heston import RoughHeston
from sigcli.models.rough_bergomi import RoughBergomi
from sigcli.solving.payoff import Payoff
from sigcli.stopping.contracts.options import MaxCall, Put
from sigcli.stopping.contracts.payoffs import Identity
from sigcli.stopping.layout import StoppingSetup

# Longstaff and Schwartz (2001), Table 1, finite differences: by volatility and horizon.
PUT_SPOTS = (36, 38, 40, 42, 44)
PUTS = {
    (0.2, 1): (4.478, 3.250, 2.314, 1.617, 1.110),
    (0.2, 2): (4.840, 3.745, 2.885, 2.212, 1.690),
    (0.4, 1): (7.101, 6.148, 5.312, 4.582, 3.948),
    (0.4, 2): (8.508, 7.670, 6.920, 6.248, 5.647),
}

# Becker, Cheridito and Jentzen (2019). Table 1: 95% intervals by assets and spot. Table 4: bounds.
MAX_CALLS = {
    (2, 90): (8.060, 8.081),
    (2, 100): (13.880, 13.910),
    (5, 90): (16.633, 16.648),
}
# The same, Tables 1 and 2, at spot 100: by assets, with equal and with unequal volatilities.
MANY_MAX_CALLS = {
    5: ((26.138, 26.174), (37.940, 38.014)),
    10: ((38.300, 38.367), (104.603, 104.864)),
    20: ((51.549, 51.803), (149.480, 150.053)),
    50: ((69.560, 69.945), (227.247, 228.605)),
    100: ((83.357, 83.862), (301.924, 303.843)),
    200: ((97.381, 97.889), (391.996, 394.052)),
    500: ((116.210, 116.685), (538.499, 540.817)),
}
STOPPED_FBM = {
    0.1: (1.048, 1.049),
    0.3: (0.369, 0.370),
    0.5: (0.000, 0.005),
    0.7: (0.206, 0.207),
    0.9: (0.336, 0.339),
    1.0: (0.395, 0.395),
}

# Bayer and Breneis (arXiv 2310.04146): lower bounds by the number of dates.
ROUGH_HESTON_PUTS = {4: 6.070, 16: 6.249, 256: 6.279}

# Pelizzari's example for Bayer, Pelizzari and Schoenmakers (arXiv 2312.03444).
ROUGH_BERGOMI_PUT = (13.18, 13.76)

Case = tuple[Model, Payoff, float, dict[str, float]]
"""With its horizon and its figures."""


def published(setup: StoppingSetup) -> dict[str, float]:
    """A published `value`, or a `lower` and maybe an `upper` end. Empty for any other case."""
    for model, payoff, horizon, figures in _known_cases():
        same_case = _same(model, setup.model) and _same(payoff, setup.payoff)
        if same_case and horizon == setup.grid.horizon:
            return dict(figures)
    return {}


def unequal_volatilities(assets: int) -> tuple[float, ...]:
    """Those of the published max-calls."""
    if assets <= 5:
        return tuple(0.08 + 0.32 * asset / (assets - 1) for asset in range(assets))
    return tuple(0.1 + (asset + 1) / (2 * assets) for asset in range(assets))


@cache
def _known_cases() -> list[Case]:
    """To make them takes a twentieth of a small job."""
    return [*_stopping_cases()]


def _stopping_cases() -> Iterator[Case]:
    def interval(ends: tuple[float, float]) -> dict[str, float]:
        return {"lower": ends[0], "upper": ends[1]}

    for (volatility, horizon), values in PUTS.items():
        put = Put(strike=40, exercise_dates=50 * horizon)
        for spot, value in zip(PUT_SPOTS, values, strict=True):
            yield GBM(spot=spot, rate=0.06, volatility=volatility), put, horizon, {"value": value}
    for (assets, spot), ends in MAX_CALLS.items():
        model = GBM(spot=spot, dividend=0.1, assets=assets)
        yield model, MaxCall(exercise_dates=9), 3, interval(ends)
    for assets, (equal, unequal) in MANY_MAX_CALLS.items():
        for each, ends in ((0.2, equal), (unequal_volatilities(assets), unequal)):
            model = GBM(dividend=0.1, assets=assets, volatility=each)
            yield model, MaxCall(exercise_dates=9), 3, interval(ends)
    for hurst, ends in STOPPED_FBM.items():
        yield FBM(hurst=hurst), Identity(), 1, interval(ends)
    rough_heston = RoughHeston(rate=0.06, v0=0.02, theta=0.02 / 0.3)
    for dates, value in ROUGH_HESTON_PUTS.items():
        yield rough_heston, Put(strike=105, exercise_dates=dates), 1, {"lower": value}
    put = Put(strike=110, exercise_dates=12)
    yield RoughBergomi(forward_variance=0.09), put, 1, interval(ROUGH_BERGOMI_PUT)


def _same(first: Any, second: Any) -> bool:
    """Equal but for rounding, so that 1/15 and 0.02/0.3 are one case."""
    if type(first) is type(second) and isinstance(first, Settings | tuple):
        parts = [*first], [*second]
        return len(parts[0]) == len(parts[1]) and all(map(_same, *parts))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second)
    return bool(first == second)
