"""The spot, the rates and the dividend yields of a chain: as given, or else by put–call parity."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from sigcli.calibration.european import forwards_and_discounts
from sigcli.calibration.parameters import DATED_DIVIDENDS
from sigcli.calibration.screening import FAR, median_line
from sigcli.core.curve import Curve, integral
from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.models.gbm import GBM

RATE_ERROR = 0.005
"""Parity gives a forward rate only where its standard error is below this."""
NEAREST_PAIRS = 9
ODD_YIELD = 0.1
"""By how much the first dividend yield may differ from the later ones without a note."""
SCATTER = 0.005
"""By how much one spot, forward or rate may differ from row to row."""
SHORTEST_PIECE = 0.9 / YEAR
"""Over less than a day, the least error in a forward or the spot would be a huge yield."""


@dataclass(frozen=True)
class Market:
    curves: GBM
    """Only its spot, rate and dividends count."""
    forwards: pd.Series
    """By expiry, where the quotes give them."""
    origins: str
    notes: list[str]

    def place(self, quotes: pd.DataFrame) -> pd.DataFrame:
        """With each quote's `forward` and `discount`."""
        self.curves.check_curves(quotes.expiry.max())
        forwards, discounts = forwards_and_discounts(self.curves, quotes.expiry.to_numpy())
        own = quotes.expiry.map(self.forwards).astype(float)
        return quotes.assign(forward=own.mask(own.isna(), forwards), discount=discounts)


def market_of(
    source: str, quotes: pd.DataFrame, in_prices: bool, given: dict[str, Any], american: bool
) -> Market:
    """`given` has the spot, rate and dividends that the user has set. They come first."""
    last, notes = quotes.expiry.max(), []
    pairs = _pairs(quotes) if in_prices else {}
    dated = {key: given[key] for key in DATED_DIVIDENDS if key in given}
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
    elif len(prepaid) and not dated:
        slope = (prepaid.iloc[0] - prepaid.iloc[-1]) / (np.ptp(prepaid.index) or 1)
        # Expiries that are close together say little of the yield before them.
        slope *= np.ptp(prepaid.index) >= prepaid.index[0] / 2
        spot = float(np.exp(prepaid.iloc[0] + slope * prepaid.index[0]))
        spot_origin = "from the forwards"
        notes.append(f"the spot {spot:.6g} is extrapolated from the forwards; set model.spot")
    elif needing := [key for key in ("dividend", *dated) if key in given]:
        raise InputError(f"{source}: gives no spot, which model.{needing[0]} needs; set model.spot")
    else:
        raise InputError(f"{source}: gives no spot, not even by parity; set model.spot")

    market = GBM(spot=spot).model_copy(
        update={"rate": rate, "dividend": given.get("dividend", 0.0), **dated}
    )
    if forwards_and_discounts(market, np.array([last]))[0] <= 0:
        raise InputError(f"model.cash_dividends: are worth more than the spot {spot:g}")
    knots = forwards[np.diff(forwards.index, prepend=0) > SHORTEST_PIECE]
    if len(knots):
        market = _with_yields(market, knots, last)
        if not dated and (lumps := _lumps(market, knots, american)):
            market = _with_yields(market.model_copy(update=lumps), knots, last)
            paid = market.summary(*GBM.model_fields.keys() - lumps.keys())
            notes.append(f"the forwards fall too steeply for a yield, so the model has {paid}")
    if not origin and dated:
        origin = "from the dividends as set"
    elif not origin:
        origin = "without dividends"
        notes.append("the quotes give no forwards, so no dividends are assumed; set model.dividend")
    notes += _checked_curves(source, market, last)
    origins = f"spot {spot_origin}, rates {rate_origin}, forwards {origin}"
    return Market(market, forwards, origins, notes)


def parity_misses(quotes: pd.DataFrame, market: Market) -> pd.Series:
    """For each call and put of one strike, by how much they miss parity beyond their spreads, as a
    share of the forward."""
    pairs = _pairs(quotes)
    if not pairs:
        return pd.Series(dtype=float)
    pair = market.place(pd.concat(pairs.values(), ignore_index=True))
    misses = abs(pair.gap - pair.discount * (pair.forward - pair.strike))
    return (misses - pair.width) / pair.forward


def _with_yields(market: GBM, forwards: pd.Series, last: float) -> GBM:
    """With the yields that, beside its dated dividends, give these forwards."""
    integrals, market = 0 * forwards, market.model_copy(update={"dividend": 0.0})
    # What a cash dividend takes from a forward depends a little on the yield.
    for _ in range(5 if market.cash_dividends else 1):
        integrals += np.log(forwards_and_discounts(market, forwards.index.to_numpy())[0] / forwards)
        market = market.model_copy(update={"dividend": _curve(integrals, last)})
    return market


def _lumps(market: GBM, forwards: pd.Series, american: bool) -> dict[str, Any]:
    """A dividend between each two expiries whose forwards are too far apart for a yield. European
    quotes tell neither its day nor its kind, and a proportional one leaves their fit exact."""
    times = forwards.index.to_numpy()
    drops = np.diff(_grown(market.dividends[0], times))
    steep = drops > np.diff(times)
    # `run` needs dividends on whole days.
    days = np.ceil(np.round(times[:-1] * YEAR, 6)) / YEAR
    days = np.where(days < times[1:], days, times[:-1])
    sizes = -np.expm1(-drops) * (forwards.to_numpy()[:-1] if american else 1)
    found = tuple(zip(days[steep].tolist(), sizes[steep].round(6).tolist(), strict=True))
    return {"cash_dividends" if american else "proportional_dividends": found} if found else {}


def _checked_curves(source: str, market: GBM, last: float) -> list[str]:
    """Refuses what no curve can hold, and gives a note on what is odd."""
    spot, dividend = market.spots[0], market.dividends[0]
    for name, curve in (("an interest rate", market.rate), ("a dividend yield", dividend)):
        for until, value in curve if isinstance(curve, tuple) else [(last, curve)]:
            if abs(value) > 1:
                raise InputError(
                    f"{source}: the spot {spot:g} and the forwards imply {name} of {value:.0%} "
                    f"up to {until:.4g} years; the spot must be that of the quotes, and a "
                    "dividend before then must be in model.cash_dividends"
                )
    if isinstance(dividend, tuple):
        until, first = dividend[0]
        later = (_grown(dividend, [last])[0] - first * until) / (last - until)
        if abs(first - later) > max(ODD_YIELD, 2 * SCATTER / until):
            return [
                f"the spot {spot:g} implies a yield of {first:.0%} up to {until:.4g} years "
                f"and {later:.0%} after; unless a dividend is due, it is not the spot of the quotes"
            ]
    return []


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
        scatter = 0.15 * widths.any()
        if len(pair) > 4:
            # Some quotes are bad, and deep in the money many are stale.
            misses = abs(gaps - np.polyval(np.array(median_line(strikes, gaps)), strikes)) * weights
            usual = np.sort(misses)[len(pair) // 2 + 1]
            weights, scatter = np.where(misses > FAR * usual, 0, weights), 1.5 * usual
        line, covariance = np.polyfit(strikes, gaps, 1, w=weights, cov="unscaled")
        error = scatter * covariance[0, 0] ** 0.5
        if line[0] < 0 and np.hypot(error, last_error) < RATE_ERROR * (expiry - last):
            known[expiry], last, last_error = -np.log(-line[0]), expiry, error
    return pd.Series(known, dtype=float)


def _forward(pair: pd.DataFrame, growth: float) -> float:
    """From the strikes nearest to the money, whose quotes are the tightest and the freshest."""
    implied = pair.strike + pair.gap * np.exp(growth)
    misses = abs(implied - implied.median())
    sound = pair.strike[misses <= FAR * misses.median()]
    nearest = abs(sound - implied.median()).nsmallest(min(NEAREST_PAIRS, len(pair) // 3 + 1))
    return float(implied[nearest.index].median())
