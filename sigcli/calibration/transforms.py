"""The characteristic functions of the models that have one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.special import expm1, log1p

from sigcli.core.source import Source
from sigcli.models.gbm import GBM
from sigcli.models.heston import Heston, RoughHeston
from sigcli.models.merton import Merton

Variance = Callable[[NDArray[Any]], NDArray[Any]]
"""The w(u) for which E (S_T / forward)^(1/2 + iu) = exp(−w(u) (u² + 1/4) / 2). Under Black and
Scholes it is the total variance. It is NaN at frequencies beyond its reach."""

REACH = 4096
"""The highest frequency that an integral needs, in units of one over the log-price's deviation."""
CHEBYSHEV_NODES = 96


def has_transform(model: Source) -> bool:
    """A user's subclass has none, since it may simulate anything."""
    return type(model) in (GBM, RoughHeston, *CLOSED_FORMS)


def variances(model: Source, horizons: NDArray[Any], level: int) -> list[Variance]:
    """One for each horizon. A higher level is more accurate, where there is no closed form."""
    if isinstance(model, RoughHeston):
        return _rough_heston(model, horizons, level)
    return [partial(CLOSED_FORMS[type(model)], model, horizon) for horizon in horizons]


def envelope(model: Source, horizon: float) -> Variance | None:
    """Jumps of nearly one size make the transform return in narrow peaks. This passes over them."""
    return partial(_merton, model, horizon, peaks=True) if isinstance(model, Merton) else None


def _merton(
    model: Merton, horizon: float, frequencies: NDArray[Any], peaks: bool = False
) -> NDArray[Any]:
    powers, size = 0.5 + 1j * frequencies, model.jump_volatility**2 / 2
    exponents = powers * model.jump_mean + powers**2 * size
    jumps = expm1(exponents.real + 0j if peaks else exponents)
    jumps -= powers * math.expm1(model.jump_mean + size)
    yearly = model.volatility**2 - 2 * model.jump_intensity * jumps / (frequencies**2 + 0.25)
    return np.asarray(yearly * horizon)


def _heston(model: Heston, horizon: float, frequencies: NDArray[Any]) -> NDArray[Any]:
    """In the form whose logarithm crosses no branch cut, and that never divides by vol_of_vol."""
    vol_of_vol = max(model.vol_of_vol, 1e-12)
    spread = vol_of_vol**2 * (frequencies**2 + 0.25)
    pull = model.kappa - model.rho * vol_of_vol * (0.5 + 1j * frequencies)
    speed = np.sqrt(pull**2 + spread)
    span = -expm1(-speed * horizon) / speed
    bend = -spread * span / (2 * (pull + speed))
    integral = 2 * (horizon - span * log1p(bend) / bend) / (pull + speed)
    return np.asarray(model.v0 * span / (1 + bend) + model.kappa * model.theta * integral)


CLOSED_FORMS: dict[type, Callable[..., NDArray[Any]]] = {Merton: _merton, Heston: _heston}


def _rough_heston(model: RoughHeston, horizons: NDArray[Any], level: int) -> list[Variance]:
    """w is analytic in asinh(2u), so a few Chebyshev nodes there serve every integral."""
    from scipy.fft import dct

    from sigcli.calibration.riccati import riccati_variances

    reverted = 1 - 1 / (1 + model.kappa * horizons**model.alpha / 2)
    least = (horizons * (model.v0 + (model.theta - model.v0) * reverted)).min()
    # In whole numbers, so that a small change of the model leaves the nodes where they are.
    top = math.ceil(math.asinh(2 * REACH / math.sqrt(max(least, 1e-12))))
    count = CHEBYSHEV_NODES + 32 * level
    nodes = (1 + np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    series = dct(riccati_variances(model, np.sinh(top * nodes) / 2, horizons, level)) / count

    def interpolated(terms: NDArray[Any], frequencies: NDArray[Any]) -> NDArray[Any]:
        places = 2 * np.arcsinh(2 * frequencies) / top - 1
        return np.where(places <= 1, _chebyshev(terms, places.clip(max=1)), np.nan)

    return [partial(interpolated, terms) for terms in series]


@numba.njit(cache=True, fastmath=True)
def _chebyshev(terms: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """Clenshaw's sum, with half of the first term. numpy's `chebval` takes ten times as long."""
    real, real_before, imag, imag_before = np.zeros((4, len(places)))
    for term in terms[:0:-1]:
        for n in range(len(places)):
            real_before[n] = term.real + 2 * places[n] * real[n] - real_before[n]
            imag_before[n] = term.imag + 2 * places[n] * imag[n] - imag_before[n]
        real, real_before, imag, imag_before = real_before, real, imag_before, imag
    total: NDArray[Any] = places * real - real_before + 1j * (places * imag - imag_before)
    total += terms[0] / 2
    return total
