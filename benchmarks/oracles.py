"""Bermudan puts and calls by methods that share nothing with sigcli's."""

from dataclasses import dataclass

import numpy as np
import QuantLib as ql
from scipy.signal import fftconvolve

import sigcli


@dataclass(frozen=True)
class Truth:
    price: float
    delta: float
    gamma: float


def bermudan(model: sigcli.GBM | sigcli.Heston, payoff: sigcli.Option, horizon: float) -> Truth:
    later, now = held(model, payoff, horizon), payoff.sign * (model.spot - payoff.strike)
    return Truth(now, payoff.sign, 0.0) if now > max(later.price, 0) else later


def held(model: sigcli.GBM | sigcli.Heston, payoff: sigcli.Option, horizon: float) -> Truth:
    """Without exercise today."""
    return (_heston if isinstance(model, sigcli.Heston) else _gbm)(model, payoff, horizon)


def _gbm(model: sigcli.GBM, payoff: sigcli.Option, horizon: float, points: int = 2**14) -> Truth:
    """Backward induction by quadrature, on a grid of log-prices that moves with their mean.

    A call is valued in shares, which turns it into a put with the rates swapped.
    """
    sign, dates, variance = payoff.sign, payoff.exercise_dates, model.volatility**2
    discount = model.dividend if sign > 0 else model.rate
    drift, dt = model.rate - model.dividend + sign * variance / 2, horizon / dates
    x, dx = np.linspace(-9, 9, 2 * points + 1, retstep=True)
    x, dx = x * np.sqrt(variance * horizon), dx * np.sqrt(variance * horizon)
    density = np.exp(-(x**2) / (2 * variance * dt))
    density *= np.exp(-discount * dt) / density.sum()
    value = np.zeros_like(x)
    for date in range(dates, 0, -1):
        prices = model.spot * np.exp(x + drift * date * dt)
        reward = 1 - payoff.strike / prices if sign > 0 else payoff.strike - prices
        value = fftconvolve(np.maximum(value, reward), density, "same")
    down, now, up = (value * (model.spot * np.exp(x) if sign > 0 else 1))[points - 1 : points + 2]
    slope, bend = (up - down) / (2 * dx), (up - 2 * now + down) / dx**2
    return Truth(now, slope / model.spot, (bend - slope) / model.spot**2)


def _heston(model: sigcli.Heston, payoff: sigcli.Option, horizon: float) -> Truth:
    """QuantLib's finite differences give the premium of early exercise, and its Fourier integral
    the European. Time is rescaled so that the dates fall on whole days."""
    kappa = model.kappa - model.rho * model.vol_of_vol
    if payoff.sign > 0 and kappa > 0:
        # Finite differences lose a call's far tail. Valued in shares, it is a put.
        swapped = {"spot": payoff.strike, "rate": model.dividend, "dividend": model.rate}
        tilted = {"kappa": kappa, "theta": model.theta * model.kappa / kappa, "rho": -model.rho}
        put = sigcli.Put(strike=model.spot, exercise_dates=payoff.exercise_dates)
        twin, ratio = (
            _heston(model.model_copy(update=swapped | tilted), put, horizon),
            payoff.strike / model.spot,
        )
        return Truth(
            twin.price, twin.price / model.spot - ratio * twin.delta, ratio**2 * twin.gamma
        )
    today, dates = ql.Date(1, 1, 2020), payoff.exercise_dates
    ql.Settings.instance().evaluationDate = today
    days = max(365 // dates, 1)
    speed = horizon / (days * dates / 365)
    rate, dividend = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, speed * value, ql.Actual365Fixed()))
        for value in (model.rate, model.dividend)
    )
    spot = ql.SimpleQuote(model.spot)
    scaled = (speed * value for value in (model.v0, model.kappa, model.theta, model.vol_of_vol))
    heston = ql.HestonModel(
        ql.HestonProcess(rate, dividend, ql.QuoteHandle(spot), *scaled, model.rho)
    )
    claim = ql.PlainVanillaPayoff(
        ql.Option.Call if payoff.sign > 0 else ql.Option.Put, payoff.strike
    )
    early = ql.BermudanExercise([today + days * date for date in range(1, dates + 1)])
    option, european = (
        ql.VanillaOption(claim, exercise)
        for exercise in (early, ql.EuropeanExercise(today + days * dates))
    )
    figures = np.zeros(3)
    for contract, sign in ((option, 1), (european, -1)):
        contract.setPricingEngine(ql.FdHestonVanillaEngine(heston, max(150, 3 * dates), 400, 100))
        figures += sign * np.array([contract.NPV(), contract.delta(), contract.gamma()])
    european.setPricingEngine(ql.AnalyticHestonEngine(heston, 1e-12, 1_000_000))
    bump = 0.01 * model.spot * np.sqrt(min(model.v0, model.theta) * min(horizon, 1))
    down, now, up = (spot.setValue(model.spot + k * bump) or european.NPV() for k in (-1, 0, 1))
    figures += now, (up - down) / (2 * bump), (up - 2 * now + down) / bump**2
    return Truth(*figures.tolist())
