"""Black's formula and its inverse, for whole arrays of options at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_ndtr

ROOT_TWO_PI = math.sqrt(2 * math.pi)
MOST_ITERATIONS = 100


def black_price(
    volatility: ArrayLike,
    forward: ArrayLike,
    strike: ArrayLike,
    horizon: ArrayLike,
    *,
    call: ArrayLike,
    discount: ArrayLike = 1.0,
) -> NDArray[Any]:
    """The price of a European call, or of a put where `call` is false. The arguments broadcast."""
    intrinsic, unit, distance = _terms(forward, strike, call)
    deviation = np.multiply(volatility, np.sqrt(horizon))
    with np.errstate(all="ignore"):
        value = np.where(deviation == 0, 0, np.exp(_log_time_value(distance, deviation)))
    return np.asarray(np.multiply(discount, intrinsic + unit * value))


def black_vega(
    volatility: ArrayLike, forward: ArrayLike, strike: ArrayLike, horizon: ArrayLike
) -> NDArray[Any]:
    """The derivative of the undiscounted price in the volatility."""
    _, unit, distance = _terms(forward, strike, True)
    with np.errstate(all="ignore"):
        density = np.exp(_log_vega(distance, np.multiply(volatility, np.sqrt(horizon))))
    return np.asarray(unit * density * np.sqrt(horizon))


def implied_volatility(
    price: ArrayLike,
    forward: ArrayLike,
    strike: ArrayLike,
    horizon: ArrayLike,
    *,
    call: ArrayLike,
    discount: ArrayLike = 1.0,
) -> NDArray[Any]:
    """The volatility at which Black's formula gives `price`, for a call or else for a put.

    The arguments broadcast. With a constant rate and dividend yield, `forward` is
    spot · exp((rate − dividend) · horizon) and `discount` is exp(−rate · horizon). A price at the
    intrinsic value gives 0, and one outside the no-arbitrage range gives NaN.
    """
    with np.errstate(all="ignore"):
        intrinsic, unit, distance = _terms(forward, strike, call)
        value = (np.divide(price, discount) - intrinsic) / unit
        # Discounting may round a price at its intrinsic value to either side of it.
        worthless = abs(value) <= 4 * np.finfo(float).eps * intrinsic / unit
        target = np.where(value < np.exp(-distance / 2), np.log(value), np.nan)
        # The logarithm of the time value is concave in the deviation, so Newton's method rises
        # to the root from any start below it. Both of these are.
        deviation = np.maximum(ROOT_TWO_PI * value, distance / np.sqrt(-2 * target))
        for _ in range(MOST_ITERATIONS):
            reached = _log_time_value(distance, deviation)
            step = (target - reached) * np.exp(reached - _log_vega(distance, deviation))
            deviation = deviation + step
            if not (step > 1e-10 * deviation).any():
                break
        volatility = np.where(worthless, 0, deviation) / np.sqrt(horizon)
    return np.where(np.isfinite(volatility), volatility, np.nan)


def _terms(
    forward: ArrayLike, strike: ArrayLike, call: ArrayLike
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The intrinsic value, the unit of the time value, and |log(forward / strike)|."""
    calls = np.asarray(call)
    if calls.dtype != bool:
        raise ValueError(f"call must be True for a call and False for a put, not {call!r}")
    forwards, strikes = np.asarray(forward, float), np.asarray(strike, float)
    intrinsic = np.where(calls, forwards - strikes, strikes - forwards).clip(min=0)
    return intrinsic, np.sqrt(forwards) * np.sqrt(strikes), abs(np.log(forwards / strikes))


def _log_time_value(distance: NDArray[Any], deviation: NDArray[Any]) -> NDArray[Any]:
    """In logarithms, so that options far out of the money keep their digits."""
    shares = log_ndtr(deviation / 2 - distance / deviation) - distance / 2
    cash = log_ndtr(-deviation / 2 - distance / deviation) + distance / 2
    return np.asarray(shares + np.log(-np.expm1(np.minimum(cash - shares, 0))))


def _log_vega(distance: NDArray[Any], deviation: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(-((distance / deviation) ** 2) / 2 - deviation**2 / 8 - math.log(ROOT_TWO_PI))
