"""The keys of a model that a fit may move, and the ranges that they move in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from sigcli.core.errors import InputError, suggest
from sigcli.core.numbers import Range
from sigcli.models.base import TradedModel
from sigcli.models.gbm import GBM
from sigcli.models.rough_bergomi import RoughBergomi

MOST_PIECES = 12
LEAST_HURST = 0.01
MARKET_KEYS = ("spot", "rate", "dividend")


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
    unused = {*TradedModel.model_fields, *(["correlation"] if isinstance(model, GBM) else [])}
    fields = {
        key: field
        for key, field in type(model).model_fields.items()
        if key not in unused and (isinstance(getattr(model, key), float) or _is_curve(model, key))
    }
    for key in set(fixed) - fields.keys() - model.model_fields_set.intersection(MARKET_KEYS):
        raise InputError(f"fixed: model={model.label()} fits no '{key}'; {suggest(key, fields)}")
    found: list[Parameter] = []
    for key in (key for key in fields if key not in fixed):
        low, high = next(_ranges(fields[key].rebuild_annotation()), (-math.inf, math.inf))
        low = max(low, LEAST_HURST) if key == "hurst" else low
        high = 0 if key == "rho" and isinstance(model, RoughBergomi) else high
        if _is_curve(model, key):
            found += _pieces(quotes, low, high)
        else:
            start, default = min(max(getattr(model, key), low), high), fields[key].default
            scale = abs(default if isinstance(default, float) and default else start) or 1
            found.append(Parameter(key, start, low, high, scale))
    if not found:
        raise InputError(f"model={model.label()}: has no key left to fit")
    return found


def with_values(model: TradedModel, parameters: list[Parameter], values: Any) -> TradedModel:
    pairs = list(zip(parameters, map(float, values), strict=True))
    keys: dict[str, Any] = {p.name: value for p, value in pairs if not p.piece}
    if curve := tuple((p.piece[1], value) for p, value in pairs if p.piece):
        keys["forward_variance"] = curve
    return model.model_copy(update=keys)


def _is_curve(model: TradedModel, key: str) -> bool:
    return key == "forward_variance" and isinstance(model, RoughBergomi)


def _ranges(annotation: Any) -> Iterator[tuple[float, float]]:
    """Those that `within` states, with the open ends moved inwards."""
    for part in get_args(annotation):
        if isinstance(check := getattr(part, "func", None), Range):
            low, high = map(float, check.interval[1:-1].split(","))
            yield low + 1e-6 * (check.interval[0] == "("), high - 1e-6 * (check.interval[-1] == ")")
        yield from _ranges(part)


def _pieces(quotes: pd.DataFrame, low: float, high: float) -> list[Parameter]:
    """A piece up to each expiry, or to evenly many of them. They start at the money's variance."""
    nearest = np.log(quotes.strike / quotes.forward).abs().groupby(quotes.expiry).idxmin()
    groups = np.array_split(nearest.to_numpy(), min(len(nearest), MOST_PIECES))
    ends = quotes.loc[[group[-1] for group in groups]]
    times, variances = np.r_[0, ends.expiry], ends.implied_volatility.to_numpy() ** 2
    starts = np.diff(times[1:] * variances, prepend=0) / np.diff(times)
    starts = starts.clip(variances / 2, 2 * variances).clip(low, high)
    spans = zip(times[:-1].tolist(), times[1:].tolist(), strict=True)
    return [
        Parameter(f"forward_variance_{n + 1}", starts[n], low, high, variances[n], span)
        for n, span in enumerate(spans)
    ]
