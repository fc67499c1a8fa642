"""The spot, the rates and the dividend yields of a chain: as given, or else by put–call parity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from sigcli.calibration.european import forwards_and_discounts
from sigcli.core.curve import Curve, integral
from sigcli.core.errors import InputError
from sigcli.models.gbm import GBM

RATE_ERROR = 0.005
"""Parity gives a forward rate only where its standard error is below this."""
PARITY_SLACK = 2e-4
NEAREST_PAIRS = 9
ODD_YIELD = 0.1
"""By how much the first dividend yield may differ from the later ones without a note."""
SCATTER = 0.005
"""By how much one spot, forward or rate may differ from row to row."""


@dataclass(frozen=True)
class Market:
    curves: GBM
    """Only its spot, rate and dividend count."""
    origins: str
    notes: list[str]


def market_of(source: str, quotes: pd.DataFrame, in_prices: bool, given: dict[str, Any]) -> Market:
    """`given` has those of `spot`, `rate` and `dividend` that the user has set. They come first."""
    last, notes = quotes.expiry.max(), []
    pairs = _pairs(quotes) if in_prices else {}
    if "rate" in given:
        rate, rate_origin = given["rate"], "as set"
    elif "rate" in quotes:
        zeros = _by_expiry(source, quotes, quotes.rate, "rate")
        rate, rate_origin = _curve(zeros * zeros.index, last), "from the file"
    elif len(known := _parity_rates(pairs)):
        rate, rate_origin = _curve(known, last), "by parity"
    else:
        raise InputError(f"{source}: gives no interest rate, not even by parity; set model.rate")

    forwards, origin = pd.Series(dtype=float), ""
    if "dividend" in given:
        origin = "from model.dividend"
    elif "forward" in quotes:
        forwards = np.exp(_by_expiry(source, quotes, np.log(quotes.forward), "forward"))
        origin = "from the file"
    elif pairs:
        forwards = pd.Series({t: _forward(p, _grown(rate, [t])[0]) for t, p in pairs.items()})
        origin = "by parity"
    if (forwards <= 0).any():
        raise InputError(f"{source}: parity gives a negative forward; are calls and puts swapped?")
    # The logarithm of today's price of a share that is delivered at each expiry.
    prepaid = np.log(forwards) - _grown(rate, forwards.index)

    if "spot" in given:
        spot, spot_origin = given["spot"], "as set"
    elif "spot" in quotes:
        spot, spot_origin = float(quotes.spot.median()), "from the file"
        if np.ptp(np.log(quotes.spot)) > 2 * SCATTER:
            raise InputError(f"{source}: has several spots; keep one asset on one day")
    elif len(prepaid):
        slope = (prepaid.iloc[0] - prepaid.iloc[-1]) / (np.ptp(prepaid.index) or 1)
        # Expiries that are close together say little of the yield before them.
        slope *= np.ptp(prepaid.index) >= prepaid.index[0] / 2
        spot = float(np.exp(prepaid.iloc[0] + slope * prepaid.index[0]))
        spot_origin = "from the forwards"
        notes.append(f"the spot {spot:.6g} is extrapolated from the forwards; set model.spot")
    elif "dividend" in given:
        raise InputError(f"{source}: gives no spot, which model.dividend needs; set model.spot")
    else:
        raise InputError(f"{source}: gives no spot, not even by parity; set model.spot")
    if not quotes.strike.min() / 2 <= spot <= 2 * quotes.strike.max():
        raise InputError(
            f"{source}: the strikes, from {quotes.strike.min():g} to {quotes.strike.max():g}, are "
            f"far from the spot {spot:g}; they must be in the same units"
        )

    dividend = _curve(np.log(spot) - prepaid, last) if len(prepaid) else given.get("dividend", 0.0)
    if not origin:
        origin = "without dividends"
        notes.append("the quotes give no forwards, so no dividends are assumed; set model.dividend")
    for name, curve in (("an interest rate", rate), ("a dividend yield", dividend)):
        for until, value in curve if isinstance(curve, tuple) else [(last, curve)]:
            if abs(value) > 1:
                raise InputError(
                    f"{source}: the spot {spot:g} and the forwards imply {name} of {value:.0%} "
                    f"up to {until:.4g} years; the spot must be that of the quotes"
                )
    if len(prepaid) > 1 and isinstance(dividend, tuple):
        until, first = dividend[0]
        later = (prepaid.iloc[0] - prepaid.iloc[-1]) / np.ptp(prepaid.index)
        if abs(first - later) > max(ODD_YIELD, 2 * SCATTER / until):
            notes.append(
                f"the spot {spot:g} implies a yield of {first:.0%} up to {until:.4g} years "
                f"and {later:.0%} after; unless a dividend is due, it is not the spot of the quotes"
            )
    origins = f"spot {spot_origin}, rates {rate_origin}, forwards {origin}"
    return Market(GBM(spot=spot, rate=rate, dividend=dividend), origins, notes)


def parity_notes(quotes: pd.DataFrame, market: Market) -> list[str]:
    """American quotes taken for European ones show here, and so does a wrong rate or dividend."""
    broken: list[bool] = []
    for expiry, pair in _pairs(quotes).items():
        (forward,), (discount,) = forwards_and_discounts(market.curves, np.array([expiry]))
        misses = abs(pair.gap - discount * (forward - pair.strike))
        broken += list(misses > pair.width + PARITY_SLACK * forward)
    if sum(broken) <= len(broken) / 10:
        return []
    return [
        f"put–call parity fails at {sum(broken):,} of {len(broken):,} strikes; for American "
        "options set exercise=american, or else check the spot, the rate and the dividend"
    ]


def _grown(curve: Curve, times: Any) -> NDArray[Any]:
    return integral(curve, torch.tensor(list(times), dtype=torch.float64)).numpy()


def _by_expiry(source: str, quotes: pd.DataFrame, values: pd.Series, name: str) -> pd.Series:
    groups = values.groupby(quotes.expiry)
    if (ranges := groups.max() - groups.min()).max() > SCATTER:
        raise InputError(f"{source}: has several {name}s for the expiry {ranges.idxmax():.4g}")
    return groups.median()


def _curve(integrals: pd.Series, last: float) -> Curve:
    """The forward rates with these integrals up to each expiry. The last holds to `last`."""
    rates = np.diff(integrals, prepend=0) / np.diff(integrals.index, prepend=0)
    if np.ptp(rates) < 1e-8:
        return round(float(rates.mean()), 10) + 0.0
    ends = [*integrals.index[:-1], last]
    return tuple((float(end), round(float(r), 10)) for end, r in zip(ends, rates, strict=True))


def _pairs(quotes: pd.DataFrame) -> dict[float, pd.DataFrame]:
    """For each expiry, by strike: the call less the put, and the `width` of that quote."""
    sides = quotes.assign(mid=(quotes.bid + quotes.ask) / 2, width=quotes.ask - quotes.bid)
    calls, puts = (
        sides[sides.call == call].groupby(["expiry", "strike"])[["mid", "width"]].mean()
        for call in (True, False)
    )
    pairs = pd.DataFrame({"gap": calls.mid - puts.mid, "width": np.hypot(calls.width, puts.width)})
    return dict(list(pairs.dropna().reset_index().groupby("expiry")))


def _parity_rates(pairs: dict[float, pd.DataFrame]) -> pd.Series:
    """−log(discount factor), from the slope of call − put in the strike, where that tells it."""
    known, last, last_error = {}, 0.0, 0.0
    for expiry, pair in pairs.items():
        # Between close expiries, a small error in a discount factor is a large one in the rate.
        if len(pair) < 2 or expiry < 1.1 * last:
            continue
        strikes, gaps, widths = pair[["strike", "gap", "width"]].to_numpy().T
        weights = 1 / (widths + np.median(widths) + 1e-12 * strikes.mean())
        for _ in range(4):
            line, covariance = np.polyfit(strikes, gaps, 1, w=weights, cov="unscaled")
            misses = abs(gaps - np.polyval(line, strikes)) * weights
            # Deep in the money, some quotes are stale.
            scatter = 1.5 * np.median(misses) if len(pair) > 4 else 0.15 * widths.any()
            weights = (
                np.where(misses > 5 * (scatter or np.inf), 0, weights) if len(pair) > 4 else weights
            )
        error = scatter * covariance[0, 0] ** 0.5
        if line[0] < 0 and np.hypot(error, last_error) < RATE_ERROR * (expiry - last):
            known[expiry], last, last_error = -np.log(-line[0]), expiry, error
    return pd.Series(known, dtype=float)


def _forward(pair: pd.DataFrame, growth: float) -> float:
    """From the strikes nearest to the money, whose quotes are the tightest and the freshest."""
    nearest = pair.loc[pair.gap.abs().nsmallest(min(NEAREST_PAIRS, len(pair) // 3 + 1)).index]
    return float((nearest.strike + nearest.gap * np.exp(growth)).median())
