"""European prices and implied volatilities for a whole surface, each with its error."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sigcli.calibration.fourier import fourier_values
from sigcli.core.black import black_vega, implied_volatility
from sigcli.core.dates import in_years
from sigcli.core.errors import InputError
from sigcli.core.grid import EXACT
from sigcli.core.hardware import Hardware
from sigcli.core.source import Source
from sigcli.models.base import TradedModel
from sigcli.models.checks import check_characteristic_function

if TYPE_CHECKING:
    import pandas as pd

FOURIER_ERROR = 1e-5
SIMULATED_ERROR = 5e-4
"""The errors in the volatility at the money past which a horizon is priced again, more finely."""
TOP_LEVEL = 3


def european(
    model: Source, strikes: ArrayLike, horizons: ArrayLike, *, seed: int = 0
) -> "pd.DataFrame":
    """European options on a traded model: a row for each horizon, in years, and each strike.

    `strikes` is one list for all horizons, or has a row for each. The columns are `horizon`,
    `strike`, `forward`, `discount`, the prices `call` and `put`, their `error`,
    `implied_volatility` and `volatility_error`. The errors cover the time steps and, where the
    model is simulated with `seed`, one standard error. A price that is too small to tell from its
    error, or as close to its upper bound, has no implied volatility.
    """
    import pandas as pd

    return pd.DataFrame(surface(model, strikes, horizons, seed))


def surface(
    model: Source, strikes: ArrayLike, horizons: ArrayLike, seed: int = 0
) -> dict[str, NDArray[Any]]:
    """The columns of `european`, without the wait for pandas."""
    if not isinstance(model, Source):
        raise InputError(f"model: must be an object such as sigcli.Heston(), not {model!r}")
    times, levels = np.atleast_1d(_positive("horizons", horizons), _positive("strikes", strikes))
    if times.ndim > 1 or levels.shape[:-1] not in ((), times.shape):
        raise InputError("horizons must be a list, and strikes a list or a row for each horizon")
    times, levels = (array.ravel() for array in np.broadcast_arrays(times[:, None], levels))
    model = priceable(in_years(model, None, "model."), times.max())
    forwards, discounts = forwards_and_discounts(model, times)
    relative, calls = levels / forwards, levels >= forwards
    with Hardware().activate(), torch.no_grad():
        values, errors = accurate_values(model, relative, times, seed)
    volatility = implied_volatility(values, 1, relative, times, call=calls)
    volatility[(values <= 2 * errors) & (errors > 0) | (values == 0)] = np.nan
    # At its ceiling a price has lost the digits that tell the volatility.
    volatility[values + 2 * errors >= (1 - 1e-10) * np.minimum(relative, 1)] = np.nan
    return {
        "horizon": times,
        "strike": levels,
        "forward": forwards,
        "discount": discounts,
        "call": discounts * forwards * (values + (1 - relative).clip(min=0)),
        "put": discounts * forwards * (values + (relative - 1).clip(min=0)),
        "error": discounts * forwards * errors,
        "implied_volatility": volatility,
        "volatility_error": errors / black_vega(volatility, 1, relative, times),
    }


def has_transform(model: Source) -> bool:
    return isinstance(model, TradedModel) and model.has_transform


def priceable(model: Source, horizon: float) -> TradedModel:
    """The model, if its European options up to the horizon can be priced."""
    name = f"model={model.label()}"
    # An untested model may leave `risk_neutral` unsaid, and is then tried as it is priced.
    if not isinstance(model, TradedModel) or (model.trusted and not model.risk_neutral):
        raise InputError(f"{name}: must be a process whose price grows at rate − dividend")
    if model.underlyings > 1:
        raise InputError(f"{name}: must have one asset")
    if model.payments(horizon):
        raise InputError(
            "model.cash_dividends: a surface takes only a dividend yield; `sigcli run` prices "
            "options on a share with cash dividends"
        )
    model.check_curves(horizon)
    if not model.trusted:
        check_characteristic_function(model, horizon)
    return model


def forwards_and_discounts(
    model: TradedModel, horizons: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The forwards are net of all dividends."""
    times = torch.tensor(horizons, dtype=torch.float64, device="cpu")
    left = torch.ones_like(times)
    for time, amount in model.cash_dividends or ():
        share = amount / model.forward_prices(times.new_tensor(time))
        left -= share * (times > time * (1 + EXACT))
    return (left * model.forward_prices(times)).numpy(), model.discounts(times).numpy()


def values_at(
    level: int, model: TradedModel, strikes: NDArray[Any], horizons: NDArray[Any], seed: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Out-of-the-money values for a forward of 1, and the errors that one level can tell."""
    if model.has_transform:
        return fourier_values(model, strikes, horizons, level)
    from sigcli.calibration.simulation import simulated_values

    return simulated_values(model, strikes, horizons, level, seed)


def accurate_values(
    model: TradedModel,
    strikes: NDArray[Any],
    horizons: NDArray[Any],
    seed: int,
    top_level: int = TOP_LEVEL,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """As `values_at`, at the first level at which each horizon's error is small at the money."""
    count, exact = len(strikes), model.has_transform
    distinct, places = np.unique(horizons, return_inverse=True)
    strikes, horizons = np.r_[strikes, np.ones(len(distinct))], np.r_[horizons, distinct]
    places, rows = np.r_[places, np.arange(len(distinct))], np.ones(len(strikes), bool)
    values, errors = np.zeros((2, len(strikes)))
    if exact:
        values = values_at(0, model, strikes, horizons, seed)[0]
    for level in range(1, top_level + 1):
        finer, own = values_at(level, model, strikes[rows], horizons[rows], seed)
        errors[rows], values[rows] = own + exact * abs(finer - values[rows]), finer
        volatility = implied_volatility(values[count:], 1, 1, distinct, call=True)
        vegas = black_vega(volatility, 1, 1, distinct)
        rows = (errors[count:] > (FOURIER_ERROR if exact else SIMULATED_ERROR) * vegas)[places]
        if not rows.any():
            break
    return values[:count], errors[:count]


def _positive(name: str, given: ArrayLike) -> NDArray[Any]:
    array = np.asarray(given)
    if array.dtype.kind not in "fiu" or not (
        array.size and (np.isfinite(array) & (array > 0)).all()
    ):
        raise InputError(f"{name}: must be one or more positive numbers, and no dates")
    return array.astype(float)
