"""The characteristic functions of Heston's model and its rough version, from Riccati's equation.

The fractional equation is solved once for all frequencies and horizons. Its solution starts like
t^α and settles at a time that falls with the frequency, so it is smooth in log t. The mesh is
therefore geometric, on which the kernel's weights depend only on the lag. The trapezoidal product
rule is implicit, hence stable at any frequency, and each of its steps is a quadratic equation.
Three meshes remove the error's terms of order 2 and 2 + α.
"""

import cmath
import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expm1, log1p

from sigcli.core.compiling import compile_kernel
from sigcli.models.heston import Heston
from sigcli.models.laws import REACH, Variance

COARSEST_STEP = 0.4
"""In log t."""
CHEBYSHEV_NODES = 96
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


def heston_variance(model: Heston, horizon: float, frequencies: NDArray[Any]) -> NDArray[Any]:
    """In the closed form that crosses no branch cut, and never divides by vol_of_vol."""
    vol_of_vol = max(model.vol_of_vol, 1e-12)
    spread = vol_of_vol**2 * (frequencies**2 + 0.25)
    pull = model.kappa - model.rho * vol_of_vol * (0.5 + 1j * frequencies)
    speed = np.sqrt(pull**2 + spread)
    span = -expm1(-speed * horizon) / speed
    bend = -spread * span / (2 * (pull + speed))
    integral = 2 * (horizon - span * log1p(bend) / bend) / (pull + speed)
    return np.asarray(model.v0 * span / (1 + bend) + model.kappa * model.theta * integral)


def rough_variances(model: Heston, horizons: NDArray[Any], level: int) -> list[Variance]:
    """One for each horizon. It is analytic in asinh(2u), so a few Chebyshev nodes there serve
    every integral."""
    from scipy.fft import dct

    reverted = 1 - 1 / (1 + model.kappa * horizons**model.alpha / 2)
    least = (horizons * (model.v0 + (model.theta - model.v0) * reverted)).min()
    # In whole numbers, so that a small change of the model leaves the nodes where they are.
    top = math.ceil(math.asinh(2 * REACH / math.sqrt(max(least, 1e-12))))
    count = CHEBYSHEV_NODES + 32 * level
    nodes = (1 + np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    series = dct(_solve(model, np.sinh(top * nodes) / 2, horizons, level)) / count

    def interpolated(terms: NDArray[Any], frequencies: NDArray[Any]) -> NDArray[Any]:
        places = 2 * np.arcsinh(2 * frequencies) / top - 1
        return np.where(places <= 1, _compiled(_chebyshev)(terms, places.clip(max=1)), np.nan)

    return [partial(interpolated, terms) for terms in series]


@cache
def _compiled(loop: Any) -> Any:
    """Complex arithmetic is a tenth faster without its care for infinities."""
    return compile_kernel(loop, None, fastmath=True)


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


def _solve(
    model: Heston, frequencies: NDArray[Any], horizons: NDArray[Any], level: int
) -> NDArray[Any]:
    """The `Variance`, as (horizons, frequencies). Each level halves the steps."""
    from scipy.interpolate import make_interp_spline

    alpha, step = model.alpha, COARSEST_STEP / 2**level
    linear = model.rho * model.vol_of_vol * (0.5 + 1j * frequencies) - model.kappa
    square = -(model.vol_of_vol**2) * (frequencies**2 + 0.25) / 4
    speed = model.vol_of_vol * frequencies.max() + model.kappa + 1
    first = min((0.3 / speed) ** (1 / alpha), 1e-4 * horizons.min())
    # A spline is poorest at its ends, so the mesh runs past the last horizon.
    last = math.log(horizons.max()) + 2 * step
    count = math.ceil((last - math.log(first)) / step)
    integrate, totals = _compiled(_integrate), []
    for parts in (1, 2, 4):
        logs = last - step / parts * np.arange(count * parts, -1, -1)
        weights = _weights(alpha, step / parts, len(logs))
        pull = model.kappa * model.theta
        found = integrate(np.exp(logs), alpha, *weights, linear, square, pull, model.v0)
        totals.append(found[::parts])
    rough, fine = (totals[n + 1] + (totals[n + 1] - totals[n]) / 3 for n in range(2))
    total = fine + (fine - rough) / (2 ** (2 + alpha) - 1)
    logs = logs[::parts]
    spline = make_interp_spline(logs, total / np.exp(logs)[:, None], k=7)
    return np.asarray(spline(np.log(horizons)) * horizons[:, None])


def _weights(alpha: float, step: float, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At t = 1, the weight of the node at each lag: if it is an inner one, and if it is the first.

    By quadrature, since the closed forms lose all their digits on the shortest intervals.
    """
    ends = np.exp(-step * np.arange(count))
    lengths, shares = -math.expm1(-step) * ends, (1 + NODES) / 2
    lags = (1 - ends)[:, None] + lengths[:, None] * shares
    masses = lags ** (alpha - 1) * WEIGHTS * lengths[:, None] / (2 * math.gamma(alpha))
    later, earlier = masses @ (1 - shares), masses @ shares
    later[0] = lengths[0] ** alpha / math.gamma(alpha + 2)
    earlier[0] = alpha * later[0]
    from_after = np.r_[0, earlier[:-1]]
    start = np.r_[1, -np.expm1(alpha * np.log1p(-ends[1:]))] / math.gamma(alpha + 1)
    return from_after + later, from_after + start


def _integrate(
    times: NDArray[Any],
    alpha: float,
    inner: NDArray[Any],
    first: NDArray[Any],
    linear: NDArray[Any],
    square: NDArray[Any],
    pull: float,
    v0: float,
) -> NDArray[Any]:
    """∫ (pull · g + v0 · G) dt up to each time, where D^α g = G = 1 + linear · g + square · g²."""
    fields = np.empty((len(times), len(linear)), np.complex128)
    totals = np.empty_like(fields)
    past, rates = np.zeros_like(linear), np.zeros_like(linear)
    real_fields, real_past = fields.view(np.float64), past.view(np.float64)
    for now in range(len(times)):
        real_past[:] = 0
        for then in range(now):
            weight = inner[now - then] if then else first[now]
            for place in range(len(real_past)):
                real_past[place] += weight * real_fields[then, place]
        scale = times[now] ** alpha
        own = scale * (inner[0] if now else first[0])
        for place in range(len(linear)):
            known, lead = scale * past[place] + own, 1 - own * linear[place]
            g = 2 * known / (lead + cmath.sqrt(lead * lead - 4 * own * square[place] * known))
            fields[now, place] = 1 + (linear[place] + square[place] * g) * g
            rate = pull * g + v0 * fields[now, place]
            if now:
                gain = (times[now] - times[now - 1]) * (rate + rates[place]) / 2
                totals[now, place] = totals[now - 1, place] + gain
            else:
                totals[now, place] = times[0] * rate
            rates[place] = rate
    return totals
