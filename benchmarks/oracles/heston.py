"""Puts and calls under Heston's model, by QuantLib's finite differences on two grids.

Each grid's error in the plain European, against QuantLib's Fourier integral, is taken out.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import QuantLib as ql

from benchmarks.oracles.terms import Array, Curve, Terms, Truth, knots

TODAY = ql.Date(1, 1, 1950)
SIZES = (40, 280, 30)
"""The coarser grid's times, prices and variances."""


def value(model: Mapping[str, Any], terms: Terms, sign: int, strike: float) -> Truth:
    """With one right, and no barrier or memory."""
    ql.Settings.instance().evaluationDate = TODAY
    dividend = model.get("dividend", 0.0)
    cash = [(t, paid) for t, paid in model.get("cash_dividends") or () if terms.share(t) < 1]
    first = terms.share(terms.first_exercise)
    dates = [first] if terms.is_american else [t for t in terms.date_shares() if t >= first]

    # QuantLib's times are whole days, so time is stretched until all of them are.
    times = [*knots(model["rate"]), *knots(dividend), *(time for time, _ in cash)]
    days = math.lcm(365, *(share.denominator for share in [*dates, *map(terms.share, times)]))
    days = days if days < 80_000 else days // 365
    pace = terms.horizon / (days / 365)

    def day(time: float) -> ql.Date:
        return TODAY + int(days * terms.share(time))

    def curve(rates: Curve) -> ql.YieldTermStructureHandle:
        ends = [day(time) for time in knots(rates) if terms.share(time) < 1] + [TODAY + days]
        levels = [rate for _, rate in rates] if isinstance(rates, Sequence) else [rates]
        levels = [pace * level for level in [levels[0], *levels[: len(ends)]]]
        forwards = ql.ForwardCurve([TODAY, *ends], levels, ql.Actual365Fixed())
        forwards.enableExtrapolation()
        return ql.YieldTermStructureHandle(forwards)

    spot = ql.SimpleQuote(model["spot"])
    paced = (pace * model[key] for key in ("v0", "kappa", "theta", "vol_of_vol"))
    market = curve(model["rate"]), curve(dividend), ql.QuoteHandle(spot)
    heston = ql.HestonModel(ql.HestonProcess(*market, *paced, model["rho"]))
    claim = ql.PlainVanillaPayoff(ql.Option.Call if sign > 0 else ql.Option.Put, strike)
    european = ql.VanillaOption(claim, ql.EuropeanExercise(TODAY + days))
    if terms.is_american:
        exercise = ql.AmericanExercise(day(terms.first_exercise), TODAY + days)
    else:
        exercise = ql.BermudanExercise([TODAY + int(days * share) for share in dates if share])
    paid = ql.DividendVector([day(time) for time, _ in cash], [amount for _, amount in cash])

    def on_grid(
        option: ql.VanillaOption, paid: ql.DividendSchedule, finer: int, elapsed: float = 0.0
    ) -> Array:
        steps, prices, variances = (finer * size for size in SIZES)
        # Exercise on the steps alone costs the first order in time, and all else the second.
        steps *= 2 * finer if terms.is_american else 1
        option.setPricingEngine(ql.FdHestonVanillaEngine(heston, paid, steps, prices, variances))
        price = option.NPV() + elapsed / pace * option.theta()
        return np.array([price, option.delta(), option.gamma()])

    option, unpaid = ql.VanillaOption(claim, exercise), ql.DividendVector([], [])
    elapsed = model.get("elapsed", 0.0)
    premiums = [on_grid(option, paid, n, elapsed) - on_grid(european, unpaid, n) for n in (1, 2)]
    european.setPricingEngine(ql.AnalyticHestonEngine(heston, 1e-12, 1_000_000))
    deviation = math.sqrt(min(model["v0"], model["theta"]) * min(terms.horizon, 1))
    exact = _with_derivatives(european, spot, 0.003 * deviation * model["spot"])
    coarse, fine = premiums
    later = Truth(exact + fine + (fine - coarse) / 3, exact + fine)
    now = np.array([sign * (model["spot"] - strike), sign, 0])
    is_open = dates[0] == 0 and now[0] > 0
    if is_open and now[0] > later.price:
        return Truth(now, later.coarse if later.coarse[0] > now[0] else now)
    return later


def _with_derivatives(option: ql.VanillaOption, spot: ql.SimpleQuote, bump: float) -> Array:
    prices, middle = [], spot.value()
    for move in (-bump, 0, bump):
        spot.setValue(middle + move)
        prices.append(option.NPV())
    down, here, up = prices
    return np.array([here, (up - down) / (2 * bump), (up - 2 * here + down) / bump**2])
