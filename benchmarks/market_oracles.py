"""Puts and calls with dates, curves, cash dividends and jumps, by methods unlike sigcli's.

For QuantLib, all times must be whole days.
"""

import numpy as np
import QuantLib as ql
from scipy.interpolate import CubicSpline

import sigcli
from benchmarks.oracles import Truth

TODAY = ql.Date(4, 1, 2027)


def value(model: sigcli.TradedModel, payoff: sigcli.Option, horizon: float) -> Truth:
    if isinstance(model, sigcli.Merton | sigcli.MeanReverting):
        later = _by_quadrature(model, payoff, horizon)
    else:
        later = _by_quantlib(model, payoff, horizon)
    dates, now = payoff.exercise_dates, payoff.sign * (model.spot - payoff.strike)
    today = not isinstance(dates, tuple) or dates[0] == 0
    return Truth(now, payoff.sign, 0.0) if today and now > max(later.price, 0) else later


def slope(model: sigcli.TradedModel, payoff: sigcli.Option, horizon: float, key: str) -> float:
    """The price's derivative in a key that is a number or a curve."""
    given = getattr(model, key)
    size = 1e-3 if key in ("rate", "dividend") else 0.01 * abs(given)

    def price(shift: float) -> float:
        is_curve = isinstance(given, tuple)
        moved = tuple((t, level + shift) for t, level in given) if is_curve else given + shift
        return value(model.model_copy(update={key: moved}), payoff, horizon).price

    return (price(size) - price(-size)) / (2 * size)


def _times(dates: int | tuple[float, ...], horizon: float) -> list[float]:
    if isinstance(dates, tuple):
        return [time for time in dates if time]
    return [horizon * date / dates for date in range(1, dates + 1)]


def _day(time: float) -> ql.Date:
    assert abs(365 * time - round(365 * time)) < 1e-6, time
    return TODAY + round(365 * time)


def _curve(curve: float | tuple[tuple[float, float], ...]) -> ql.YieldTermStructureHandle:
    pieces = curve if isinstance(curve, tuple) else ((100, curve),)
    days, rates = [_day(until) for until, _ in pieces], [rate for _, rate in pieces]
    forwards = ql.ForwardCurve([TODAY, *days], [rates[0], *rates], ql.Actual365Fixed())
    forwards.enableExtrapolation()
    return ql.YieldTermStructureHandle(forwards)


def _by_quantlib(model: sigcli.TradedModel, payoff: sigcli.Option, horizon: float) -> Truth:
    ql.Settings.instance().evaluationDate = TODAY
    spot, rate, dividend = ql.SimpleQuote(model.spot), _curve(model.rate), _curve(model.dividend)
    paid = [(time, amount) for time, amount in model.cash_dividends or () if time < horizon]
    cash = ql.DividendVector([_day(time) for time, _ in paid], [amount for _, amount in paid])
    if payoff.is_american:
        exercise = ql.AmericanExercise(TODAY, _day(horizon))
    else:
        exercise = ql.BermudanExercise([_day(t) for t in _times(payoff.exercise_dates, horizon)])
    kind = ql.Option.Call if payoff.sign > 0 else ql.Option.Put
    option = ql.VanillaOption(ql.PlainVanillaPayoff(kind, payoff.strike), exercise)
    if isinstance(model, sigcli.Heston):
        keys = model.v0, model.kappa, model.theta, model.vol_of_vol, model.rho
        heston = ql.HestonModel(ql.HestonProcess(rate, dividend, ql.QuoteHandle(spot), *keys))

        def engine(fineness: int) -> ql.PricingEngine:
            sizes = (fineness * size for size in (180, 150, 30))
            return ql.FdHestonVanillaEngine(heston, cash, *sizes)
    else:
        flat = ql.BlackConstantVol(TODAY, ql.NullCalendar(), model.volatility, ql.Actual365Fixed())
        volatility = ql.BlackVolTermStructureHandle(flat)
        process = ql.BlackScholesMertonProcess(ql.QuoteHandle(spot), dividend, rate, volatility)

        def engine(fineness: int) -> ql.PricingEngine:
            return ql.FdBlackScholesVanillaEngine(process, cash, 3000 * fineness, 1000 * fineness)

    figures = []
    for fineness in (1, 2):
        option.setPricingEngine(engine(fineness))
        figures.append(np.array([option.NPV(), option.delta(), option.gamma()]))
    # Exercise on the steps alone costs the first order in time, and all else the second.
    weight = 1 if payoff.is_american and not isinstance(model, sigcli.Heston) else 1 / 3
    truth = Truth(*(figures[1] + weight * (figures[1] - figures[0])).tolist())
    is_flat = not (paid or isinstance(model.rate, tuple) or isinstance(model.dividend, tuple))
    if payoff.is_american and isinstance(model, sigcli.GBM) and is_flat and model.rate >= 0:
        scheme = ql.QdFpAmericanEngine.highPrecisionScheme()
        option.setPricingEngine(ql.QdFpAmericanEngine(process, scheme))
        return Truth(option.NPV(), truth.delta, truth.gamma)
    return truth


def _by_quadrature(model: sigcli.TradedModel, payoff: sigcli.Option, horizon: float) -> Truth:
    """Backward induction on a grid of log-prices, with flat rates and no cash dividends.

    Each date's law is applied as its characteristic function. Calls need a light upper tail.
    """
    if payoff.is_american:
        coarse, fine = (
            _by_quadrature(model, payoff.model_copy(update={"exercise_dates": dates}), horizon)
            for dates in (500, 1000)
        )
        return Truth(2 * fine.price - coarse.price, fine.delta, fine.gamma)
    x, dx = np.linspace(-8, 8, 2**15, endpoint=False, retstep=True)
    u = 2 * np.pi * np.fft.rfftfreq(2 * len(x), dx)
    reward = (payoff.sign * (model.spot * np.exp(x) - payoff.strike)).clip(min=0)
    held = np.zeros_like(x)
    for dt in np.diff([0, *_times(payoff.exercise_dates, horizon)])[::-1]:
        if isinstance(model, sigcli.Merton):
            jump = np.exp(1j * u * model.jump_mean - (u * model.jump_volatility) ** 2 / 2)
            growth = np.expm1(model.jump_mean + model.jump_volatility**2 / 2)
            drift = model.rate - model.dividend - model.volatility**2 / 2
            means = x + (drift - model.jump_intensity * growth) * dt
            exponent = (model.jump_intensity * (jump - 1) - (u * model.volatility) ** 2 / 2) * dt
        else:
            level, kept = np.log(model.level / model.spot), np.exp(-model.speed * dt)
            means = level + kept * (x - level)
            exponent = -((u * model.volatility) ** 2) * (1 - kept**2) / (4 * model.speed)
        padded = np.pad(np.maximum(held, reward), len(x) // 2, mode="edge")
        smoothed = np.fft.irfft(np.fft.rfft(padded) * np.exp(exponent - model.rate * dt))
        held = CubicSpline(x, smoothed[len(x) // 2 :][: len(x)])(means.clip(x[0], x[-1]))
    price, first, second = (float(CubicSpline(x, held)(0, order)) for order in range(3))
    return Truth(price, first / model.spot, (second - first) / model.spot**2)
