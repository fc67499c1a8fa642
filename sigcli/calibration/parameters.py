"""The keys of a model that a fit may move, and the ranges that they move in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError, suggest
from sigcli.models.base import TradedModel

MOST_PIECES = 12
START_REACH = 8
"""The factor by which the start of a positive key may lie below its usual size."""
MARKET_KEYS = ("spot", "rate", "dividend")
DATED_DIVIDENDS = ("cash_dividends", "proportional_dividends")

ModelT = TypeVar("ModelT", bound=TradedModel)


@dataclass(frozen=True)
class Parameter:
    name: str
    start: float
    low: float
    high: float
    scale: float
    """A usual size, for values near zero."""
    piece: tuple[float, float] | None = None
    """From when until when, for a piece of the forward variance."""


def parameters_of(
    model: TradedModel, fixed: Sequence[str], quotes: pd.DataFrame
) -> list[Parameter]:
    ranges = model.fitted_keys()
    for key in set(fixed) - ranges.keys() - model.model_fields_set.intersection(MARKET_KEYS):
        raise InputError(f"fixed: model={model.label()} fits no '{key}'; {suggest(key, ranges)}")
    found: list[Parameter] = []
    for key, (low, high) in ranges.items():
        if key in fixed:
            continue
        if key == model.variance_curve:
            found += _pieces(key, quotes, low, high)
        else:
            start = min(max(getattr(model, key), low), high)
            default = type(model).model_fields[key].default
            scale = abs(default if isinstance(default, float) and default else start) or 1
            found.append(Parameter(key, start, low, high, scale))
    if not found:
        raise InputError(f"model={model.label()}: has no key left to fit")
    return found


def starts_of(parameters: list[Parameter], count: int) -> list[NDArray[Any]]:
    """The model's own values, and then a Latin hypercube around each key's usual size. The pieces
    of a variance curve stay, since the quotes gave them their start."""
    random, columns = np.random.default_rng(0), []
    for p in parameters:
        shares = (random.permutation(count) + 0.5) / count
        if p.piece:
            others = np.full(count, p.start)
        elif p.low < 0:
            others = np.clip(p.scale * (2 * shares - 1) ** 3, p.low, p.high)
        else:
            # In logarithms, halfway to the top of the range.
            top = (p.scale * min(p.high, START_REACH**4 * p.scale)) ** 0.5
            ends = np.clip([p.scale / START_REACH, top], p.low, p.high)
            others = ends[0] * (ends[1] / ends[0]) ** shares
        columns.append(np.r_[p.start, others])
    return list(np.transpose(columns))


def with_values(model: ModelT, parameters: list[Parameter], values: Any) -> ModelT:
    pairs = list(zip(parameters, map(float, values), strict=True))
    keys: dict[str, Any] = {p.name: value for p, value in pairs if not p.piece}
    curve = tuple((p.piece[1], value) for p, value in pairs if p.piece)
    if curve and model.variance_curve:
        keys[model.variance_curve] = curve
    return model.model_copy(update=keys)


def _pieces(key: str, quotes: pd.DataFrame, low: float, high: float) -> list[Parameter]:
    """A piece up to each expiry, or to evenly many of them. They start at the money's variance."""
    firsts = quotes.drop_duplicates("expiry").index
    groups = np.array_split(firsts.to_numpy(), min(len(firsts), MOST_PIECES))
    ends = quotes.loc[[group[-1] for group in groups]]
    times, variances = np.r_[0, ends.expiry], ends.at_the_money.to_numpy() ** 2
    starts = np.diff(times[1:] * variances, prepend=0) / np.diff(times)
    starts = starts.clip(variances / 2, 2 * variances).clip(low, high)
    spans = zip(times[:-1].tolist(), times[1:].tolist(), strict=True)
    return [
        Parameter(f"{key}_{n + 1}", starts[n], low, high, variances[n], span)
        for n, span in enumerate(spans)
    ]
