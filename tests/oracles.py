"""Prices from QuantLib. A year has 360 days, and dates must fall on whole days."""

import pytest

ql = pytest.importorskip("QuantLib")

TODAY = ql.Date(1, 1, 2020)
DAYS = ql.Actual360()


def dates(horizon, count):
    # It is global, and other oracles set it too.
    ql.Settings.instance().evaluationDate = TODAY
    days = [360 * horizon * k / count for k in range(1, count + 1)]
    assert all(abs(day - round(day)) < 1e-9 for day in days)
    return [TODAY + round(day) for day in days]


def _curves(model):
    return [
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, DAYS))
        for rate in (model.rate, model.dividend)
    ]


def _black_scholes(model):
    rate, dividend = _curves(model)
    surface = ql.BlackConstantVol(TODAY, ql.NullCalendar(), model.volatility, DAYS)
    spot = ql.QuoteHandle(ql.SimpleQuote(model.spot))
    return ql.BlackScholesMertonProcess(
        spot, dividend, rate, ql.BlackVolTermStructureHandle(surface)
    )


def _heston(model):
    spot = ql.QuoteHandle(ql.SimpleQuote(model.spot))
    parameters = model.v0, model.kappa, model.theta, model.vol_of_vol, model.rho
    return ql.HestonModel(ql.HestonProcess(*_curves(model), spot, *parameters))


def _payoff(payoff):
    return ql.PlainVanillaPayoff(
        ql.Option.Call if payoff.sign > 0 else ql.Option.Put, payoff.strike
    )


def bermudan(model, payoff, horizon):
    """The option, by finite differences. Today is not among its dates."""
    exercise = ql.BermudanExercise(dates(horizon, payoff.exercise_dates))
    option = ql.VanillaOption(_payoff(payoff), exercise)
    if hasattr(model, "v0"):
        option.setPricingEngine(ql.FdHestonVanillaEngine(_heston(model), 100, 200, 60))
    else:
        option.setPricingEngine(ql.FdBlackScholesVanillaEngine(_black_scholes(model), 1500, 1500))
    return option


def european(model, payoff, horizon):
    option = ql.VanillaOption(_payoff(payoff), ql.EuropeanExercise(dates(horizon, 1)[0]))
    if hasattr(model, "v0"):
        option.setPricingEngine(ql.AnalyticHestonEngine(_heston(model), 1e-9, 100_000))
    else:
        option.setPricingEngine(ql.AnalyticEuropeanEngine(_black_scholes(model)))
    return option.NPV()


def european_asian(model, payoff, horizon):
    """The price and its error. Today's price counts as one past fixing."""
    fixings = dates(horizon, payoff.exercise_dates)
    terms = _payoff(payoff), ql.EuropeanExercise(fixings[-1])
    option = ql.DiscreteAveragingAsianOption(ql.Average.Arithmetic, model.spot, 1, fixings, *terms)
    engine = ql.MCDiscreteArithmeticAPEngine(
        _black_scholes(model),
        "pseudorandom",
        antitheticVariate=True,
        requiredSamples=300_000,
        seed=1,
    )
    option.setPricingEngine(engine)
    return option.NPV(), option.errorEstimate()
