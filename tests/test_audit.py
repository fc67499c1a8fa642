"""The audit's oracles against formulas and QuantLib, and whether it notices what is wrong."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import QuantLib as ql
from scipy.integrate import quad
from scipy.stats import norm, poisson

import sigcli
from benchmarks import oracles
from benchmarks.audit.features import FEATURES, draw
from benchmarks.audit.pairs import ROUND, all_pairs, features_of
from benchmarks.audit.quotes import Quote
from benchmarks.audit.summary import figures, summary
from benchmarks.audit.verdict import compared, verdict
from benchmarks.oracles.keys import OutOfReachError, sensitivity, theta, truth
from benchmarks.oracles.terms import Figure

SPOT, RATE, VOLATILITY, DAYS = 50.0, 0.06, 0.3, 584
HORIZON = DAYS / 365
GBM = {"name": "gbm", "spot": SPOT, "rate": RATE, "dividend": 0.0, "volatility": VOLATILITY}
TWO = GBM | {"spot": [50, 46], "volatility": [0.3, 0.2], "dividend": [0.03, 0.01], "correlation": 0.5}  # fmt: skip
LISTED = {
    "rate": [(0.4, 0.02), (0.6, 0.5), (2, 0.05)],
    "dividend": [(1, 0.01), (2, 0.04)],
    "cash_dividends": [(0.8, 2.0), (1.0, 1.0)],
}
TODAY, YEARS = ql.Date(4, 1, 2027), ql.Actual365Fixed()
SMALL = {"paths.train": 4096, "paths.test": 4096, "approximator": "linear"}


def option(name, dates, strike=52.0, **terms):
    return {"name": name, "strike": strike, "exercise_dates": dates, **terms}


def european(name, strike=52.0, **terms):
    return option(name, [HORIZON], strike, **terms)


def assert_right(found, exact, share=1e-4):
    """Its stated error holds, and is small."""
    assert abs(found.value - exact) <= found.error + 1e-6 * abs(exact)
    assert found.error <= share * abs(exact)


def price(model, payoff, steps=None):
    return truth(model, payoff, HORIZON, steps).figure(0)


def black(forward, variance, strike=52.0, time=HORIZON, rate=RATE):
    return math.exp(-rate * time) * ql.blackFormula(ql.Option.Call, strike, forward, variance**0.5)


def call_at(time, spot=SPOT):
    return black(spot * math.exp(RATE * time), VOLATILITY**2 * time, time=time)


def day(time):
    return TODAY + round(365 * time)


def by_quantlib(instrument, engine, *sizes, rate=RATE, dividend=0.0):
    def curve(pieces):
        times, rates = zip(*(pieces if isinstance(pieces, list) else [(2, pieces)]), strict=True)
        forwards = ql.ForwardCurve([TODAY, *map(day, times)], [rates[0], *rates], YEARS)
        return ql.YieldTermStructureHandle(forwards)

    ql.Settings.instance().evaluationDate = TODAY
    flat = ql.BlackConstantVol(TODAY, ql.NullCalendar(), VOLATILITY, YEARS)
    market = ql.QuoteHandle(ql.SimpleQuote(SPOT)), curve(dividend), curve(rate)
    process = ql.BlackScholesMertonProcess(*market, ql.BlackVolTermStructureHandle(flat))
    instrument.setPricingEngine(engine(process, *sizes))
    return instrument


def test_an_american_put():
    put = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put, 52), ql.AmericanExercise(TODAY, day(HORIZON))
    )
    by_quantlib(put, ql.QdFpAmericanEngine, ql.QdFpAmericanEngine.highPrecisionScheme())
    assert_right(price(GBM, option("put", "american")), put.NPV())


@pytest.mark.parametrize(("name", "kind"), [("put", ql.Option.Put), ("call", ql.Option.Call)])
def test_listed_dates_with_curves_and_cash_dividends(name, kind):
    dates, (times, amounts) = [0.4, 0.8, 1.2, HORIZON], zip(*LISTED["cash_dividends"], strict=True)
    exact = by_quantlib(
        ql.VanillaOption(ql.PlainVanillaPayoff(kind, 52), ql.BermudanExercise([*map(day, dates)])),
        ql.FdBlackScholesVanillaEngine,
        *(ql.DividendVector([*map(day, times)], amounts), 2 * DAYS, 3000),
        rate=LISTED["rate"],
        dividend=LISTED["dividend"],
    )
    found = truth(GBM | LISTED, option(name, [0.2, *dates], first_exercise=0.3), HORIZON, None)
    assert found.fine == pytest.approx([exact.NPV(), exact.delta(), exact.gamma()], rel=2e-5)


@pytest.mark.parametrize(("intensity", "mean", "spread"), [(0.1, -0.9, 0.45), (250, -0.005, 0.01)])
def test_jumps_against_mertons_series(intensity, mean, spread):
    growth, exact = mean + spread**2 / 2, 0.0
    for count in range(700):
        drift = (RATE - intensity * math.expm1(growth)) * HORIZON + count * growth
        call = black(SPOT * math.exp(drift), VOLATILITY**2 * HORIZON + count * spread**2)
        exact += poisson.pmf(count, intensity * HORIZON) * call
    jumps = {"jump_intensity": intensity, "jump_mean": mean, "jump_volatility": spread}
    assert_right(price(GBM | jumps, option("call", 4)), exact)


def test_other_lognormal_laws():
    kept = math.exp(-2 * HORIZON)
    variance = VOLATILITY**2 * (1 - kept**2) / 4
    exact = black(SPOT**kept * 60 ** (1 - kept) * math.exp(variance / 2), variance)
    late = option("call", 8, first_exercise=HORIZON)
    assert_right(price(GBM | {"level": 60.0, "speed": 2.0}, late), exact)
    exact = black(SPOT * math.exp(RATE * HORIZON), VOLATILITY**2 * (HORIZON + HORIZON**2 / 4))
    assert_right(price(GBM | {"variance_growth": 0.5}, late), exact)


def test_a_barrier_on_two_steps():
    def survivor(normal):
        drift = (RATE - VOLATILITY**2 / 2) * HORIZON / 2
        return norm.pdf(normal) * call_at(HORIZON / 2, SPOT * math.exp(drift + deviation * normal))

    deviation = VOLATILITY * math.sqrt(HORIZON / 2)
    least = (math.log(45 / SPOT) - (RATE - VOLATILITY**2 / 2) * HORIZON / 2) / deviation
    exact = math.exp(-RATE * HORIZON / 2) * quad(survivor, least, 10)[0]
    assert_right(price(GBM, european("call", knock_out=[45, None]), steps=2), exact)


def barrier_call(kind, barrier, rebate, **market):
    claim = ql.PlainVanillaPayoff(ql.Option.Call, 52), ql.EuropeanExercise(day(HORIZON))
    call = ql.BarrierOption(kind, barrier, rebate, *claim)
    return by_quantlib(call, ql.AnalyticBarrierEngine, **market).NPV()


def test_an_american_call_is_exercised_just_before_its_barrier():
    found = price(GBM, option("call", "american", knock_out=[None, 65]))
    assert_right(found, barrier_call(ql.Barrier.UpOut, 65, rebate=13))


def test_jumps_that_always_cross_a_barrier_act_as_a_rate():
    jumps = {"jump_intensity": 0.2, "jump_mean": -2.0, "jump_volatility": 0.0}
    exact = barrier_call(ql.Barrier.UpOut, 65, 13, rate=RATE + 0.2, dividend=0.2 * math.exp(-2))
    found = price(GBM | jumps, option("call", "american", knock_out=[9, 65]))
    assert_right(found, exact, 3e-4)


@pytest.mark.parametrize(
    ("dates", "waiting", "times"),
    [(8, 0.0, (1.2, 1.4, 1.6)), (8, 0.3, (0.8, 1.2, 1.6)), ("american", 0.4, (0.8, 1.2, 1.6))],
)
def test_calls_use_their_rights_as_late_as_they_can(dates, waiting, times):
    found = price(GBM, option("call", dates, rights=3, waiting=waiting))
    assert_right(found, sum(map(call_at, times)))


def test_a_mean_of_the_steps_or_of_the_dates():
    fixings = [day(0.2 * date) for date in range(1, 9)]
    claim = ql.PlainVanillaPayoff(ql.Option.Put, 52), ql.EuropeanExercise(fixings[-1])
    asian = ql.DiscreteAveragingAsianOption(ql.Average.Arithmetic, SPOT, 1, fixings, *claim)
    exact = by_quantlib(asian, ql.ChoiAsianEngine, 20).NPV()
    assert_right(price(GBM, option("asian_put", 8, first_exercise=HORIZON)), exact, 3e-4)
    assert_right(price(GBM, european("step_mean_put"), steps=8), exact, 3e-4)


def test_a_lookback_on_dates_against_spitzers_identity():
    times = HORIZON * np.arange(1, 7) / 6
    gains = [1 + black(math.exp(RATE * t), VOLATILITY**2 * t, strike=1, rate=0) for t in times]
    highest = [1.0]
    for count in range(1, 7):
        highest.append(np.dot(gains[:count], highest[::-1]) / count)
    exact = SPOT * (math.exp(-RATE * HORIZON) * highest[-1] - 1)
    assert_right(price(GBM, option("lookback_put", 6, first_exercise=HORIZON)), exact)


def test_an_american_lookback_call_is_its_european():
    claim = ql.FloatingTypePayoff(ql.Option.Call), ql.EuropeanExercise(day(HORIZON))
    call = ql.ContinuousFloatingLookbackOption(SPOT, *claim)
    exact = by_quantlib(call, ql.AnalyticContinuousFloatingLookbackEngine).NPV()
    assert price(GBM, option("lookback_call", "american")).value == pytest.approx(exact, rel=1e-4)


def test_several_assets_that_are_one_factor():
    def margrabe(correlation):
        variance = (0.13 - 0.12 * correlation) * HORIZON
        return black(50 * math.exp(-0.02 * HORIZON), variance, strike=46, rate=0.01)

    exchange = european("basket_call", 0.0, weights=[1, -1])
    assert_right(price(TWO, exchange), margrabe(0.5))
    slope = sensitivity(TWO | {"correlation": 0.995}, exchange, HORIZON, None, "correlation")
    assert slope.value == pytest.approx((margrabe(0.9951) - margrabe(0.9949)) / 2e-4, rel=1e-3)
    better = margrabe(0.5) + 46 * math.exp(-0.01 * HORIZON)
    assert_right(price(TWO, european("max_call", 1e-9)), better)
    second = black(92 * math.exp(0.05 * HORIZON), 0.04 * HORIZON, strike=90)
    assert_right(price(TWO, european("basket_call", 90.0, weights=[0, 2])), second)
    with pytest.raises(OutOfReachError):
        price(TWO, european("basket_call", weights=[1, 1]))


@pytest.mark.parametrize("payoff", [option("call", 8), option("put", "american", first_exercise=1)])
def test_heston_with_a_still_variance_is_the_lattice(payoff):
    variance = {"v0": 0.09, "theta": 0.09, "kappa": 1.0, "vol_of_vol": 0.003, "rho": 0.0}
    found = price(GBM | LISTED | variance | {"name": "heston"}, payoff)
    assert found.value == pytest.approx(price(GBM | LISTED, payoff).value, rel=1e-4)


@pytest.mark.parametrize(
    ("payoff", "steps", "exact"),
    [
        (sigcli.Call(exercise_dates=12, knock_out=(None, 130)), 60, 9.0014),
        (sigcli.Put(exercise_dates=12, knock_out=(85, None)), 60, 5.0270),
        (sigcli.Put(exercise_dates=12, knock_in=(85, None)), 60, 5.1568),
    ],
)
def test_barriers_on_steps(payoff, steps, exact):
    assert oracles.on_a_grid(sigcli.GBM(), payoff, 1, steps) == pytest.approx(exact, abs=2e-4)


@pytest.mark.parametrize(
    ("kind", "barrier", "rebate", "terms"),
    [
        (ql.Barrier.DownIn, 42, 3, {"knock_in": [42, None]}),
        (ql.Barrier.DownOut, 42, 3, {"knock_out": [42, None]}),
        (ql.Barrier.UpOut, 65, 15, {"knock_out": [None, 65]}),
    ],
)
def test_american_calls_with_rebates_are_their_europeans(kind, barrier, rebate, terms):
    found = price(GBM, option("call", "american", rebate=rebate, **terms))
    assert found.value == pytest.approx(barrier_call(kind, barrier, rebate), rel=2e-4)


@pytest.mark.parametrize(("spot", "exact"), [(80, 20.833), (100, 6.323), (120, 2.824)])
def test_a_game_put(spot, exact):
    model = sigcli.GBM(spot=spot, rate=0.06, volatility=0.4)
    put = sigcli.Put(cancel_penalty=5, first_exercise=0.01)
    assert oracles.on_a_grid(model, put, 0.5) == pytest.approx(exact, abs=1e-3)


def test_an_american_game_put_against_its_limit_with_no_end():
    """Kyprianou (2004): above the strike, the writer waits for it and pays the penalty."""
    model = GBM | {"spot": 60.0, "rate": 0.3}
    found = truth(model, option("put", "american", cancel_penalty=1.0), 4.0, None)
    assert_right(found.figure(0), (60 / 52) ** (-2 * 0.3 / VOLATILITY**2), 0.02)


def test_a_proportional_dividend_lowers_the_forward():
    model = GBM | {"proportional_dividends": [(0.4, 0.05), (0.8, 0.1), (HORIZON, 0.5)]}
    assert_right(price(model, european("call")), call_at(HORIZON, SPOT * 0.95 * 0.9))


def test_a_note_on_one_date_is_a_bond_and_digitals():
    def digitals(level):
        """Of cash above the level, and of the asset below it."""
        deviation = VOLATILITY * math.sqrt(HORIZON)
        upper = (math.log(100 / level) + RATE * HORIZON) / deviation + deviation / 2
        return math.exp(-RATE * HORIZON) * norm.cdf(upper - deviation), 100 * norm.cdf(-upper)

    exact = 7 * digitals(90)[0] + 100 * digitals(70)[0] + digitals(70)[1]
    terms = {"exercise_dates": 1, "coupon": 7, "coupon_barrier": 90, "final_barrier": 70}
    twins = sigcli.GBM(assets=2, correlation=1, rate=RATE, volatility=VOLATILITY)
    assert_right(oracles.value(twins, sigcli.Note(**terms), HORIZON).figure(0), exact)


def test_a_notes_knock_in_and_calls():
    note = {"name": "note", "exercise_dates": 4, "coupon": 0.0}
    put = price(GBM, european("put", SPOT, knock_in=[0.7 * SPOT, None]), steps=16).value
    exact = 100 * (math.exp(-RATE * HORIZON) - put / SPOT)
    assert_right(price(GBM, note | {"knock_in": 70}, steps=16), exact)
    for call in ({"issuer_call": True}, {"autocall_barrier": 3}):
        assert_right(price(GBM, note | {"coupon": 9} | call), 109 * math.exp(-RATE * HORIZON / 4))


def test_a_store():
    model = sigcli.MeanReverting(spot=20, level=20, speed=12, volatility=1, rate=0.03)
    store = sigcli.Storage(exercise_dates=52, withdrawal=2, cost=0.1)
    assert oracles.on_a_grid(model, store, 1) == pytest.approx(105.272, abs=2e-3)


def test_take_or_pay_on_a_flat_curve():
    model = sigcli.MeanReverting(forwards=[(1, 20)], speed=4, volatility=0.7, rate=0)
    contract = sigcli.TakeOrPay(exercise_dates=31, strike=20, volume=(0, 6), total=(140, 200))
    assert oracles.on_a_grid(model, contract, 31 / 365) == pytest.approx(65.325, abs=2e-3)


def test_each_delivery_is_worth_its_forward():
    model = sigcli.MeanReverting(forwards=[(0.5, 20), (1, 26)], volatility=0.7, rate=0)
    contract = sigcli.TakeOrPay(exercise_dates=4, strike=10, volume=(1, 1), total=(4, 4))
    assert oracles.on_a_grid(model, contract, 1) == pytest.approx(10 + 3 * 16, rel=1e-6)


def test_swaptions():
    model = sigcli.HullWhite(rate=0.01, speed=0.03)
    for first, exact in ((1, 1.8893), (2, 1.6619)):
        payer = sigcli.Swaption(fixed_rate=0.011, period=0.5, maturity=5, first_exercise=first)
        assert oracles.on_a_grid(model, payer, 4.5) == pytest.approx(exact, abs=1e-4)
    problem = sigcli.HullWhite(), sigcli.Swaption(), 9
    assert oracles.on_a_grid(*problem) == pytest.approx(4.6882, abs=2e-4)
    assert oracles.slope(*problem, "volatility") == pytest.approx(458.7, abs=0.1)


def test_theta_against_black_and_scholes():
    put = ql.VanillaOption(
        ql.PlainVanillaPayoff(ql.Option.Put, 52), ql.EuropeanExercise(day(HORIZON))
    )
    exact = by_quantlib(put, ql.AnalyticEuropeanEngine).theta()
    still = {"v0": GBM["volatility"] ** 2, "theta": GBM["volatility"] ** 2, "kappa": 1, "rho": 0}
    for model in (GBM, GBM | still | {"name": "heston", "vol_of_vol": 0.01}):
        problem = model, option("put", [HORIZON]), HORIZON, None
        assert theta(*problem, truth(*problem)).value == pytest.approx(exact, rel=5e-3)


def test_a_payer_less_a_receiver_is_the_swap():
    model = sigcli.HullWhite(rate=[(2.5, 0.02), (4, 0.05)])
    payer, receiver = (
        oracles.on_a_grid(model, sigcli.Swaption(side=side, maturity=4, exercise_dates=1), 2)
        for side in ("payer", "receiver")
    )
    start, middle, end = 100 * np.exp([-0.04, -0.075, -0.125])
    assert payer - receiver == pytest.approx(start - end - 0.03 * (middle + end), rel=1e-6)


def test_exposure_grows_at_the_rate_but_for_what_is_exercised():
    model, put = sigcli.GBM(), sigcli.Put(exercise_dates=2)
    whole, profile = oracles.on_a_grid(model, put, 1), oracles.exposure(model, put, 1, 4)

    def left(normal):
        spot = 100 * math.exp(0.015 + 0.2 * math.sqrt(0.5) * normal)
        held = ql.blackFormula(ql.Option.Put, 100 * math.exp(-0.025), spot, 0.2 * math.sqrt(0.5))
        return norm.pdf(normal) * held * (held >= 100 - spot)

    middle, growth = quad(left, -3, 8, limit=200)[0], math.exp(0.05 / 4)
    assert profile == pytest.approx([whole, whole * growth, middle, middle * growth, 0], rel=3e-3)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_round_has_every_pair(seed):
    cases = [features_of(seed, number) for number in range(ROUND)]
    assert {pair for names in cases for pair in combinations(names, 2)} == set(all_pairs())
    assert all([name] in cases for name in FEATURES)
    for number, names in enumerate(cases):
        assert draw(names, seed, number).commands("fit")


def test_wrong_figures_are_counted():
    case = draw(["chain"], 0, 0)
    case.model["spot"], case.payoff["strike"], case.job["accuracy"] = 100, [90, 100, 110], 0.01
    exact = {"delta": Figure(0.5, 0), "gamma": Figure(0.02, 0), "theta": Figure(-2, 0)}
    off = {"delta": Figure(0.52, 0.01), "gamma": Figure(0.024, 0.001), "theta": Figure(-2.2, 0.09)}
    right, case.volatility = Quote(5.0, 5.0, exact), 1 / math.sqrt(case.horizon)
    found = [
        Quote(4.9, 5.1, off, 5, 0.1),
        Quote(5.02, 5.03, {}, 5, 0.0),
        Quote(4.0, 6.0, {}, 5, 0.5),
    ]
    notes = [
        "at strike 110, theta, delta and gamma are left out, since a barrier is near",
        "at strike 110, accuracy=0.01 was not reached: it is wide (also at 90)",
    ]
    row = compared(case, found, notes, [right] * 3)
    counts = [row[key] for key in ("covered", "derivatives", "within", "left_out", "unexplained")]
    assert (counts, row["accuracy"]) == ([2, 3, 2, 6, 3], "said")
    assert [row[key] for key in ("gammas", "close_gammas", "thetas", "close_thetas")] == [
        1,
        0,
        1,
        1,
    ]
    assert row["miss"] == pytest.approx(2, rel=1e-3)
    assert compared(case, found, notes[:1], [right] * 3)["accuracy"] == "unsaid"

    common = {"case": 0, "features": "chain evaluate", "seconds": 1, "judge": "lattice"}
    failure = {"status": "failed", "findings": "off centre", "judge": None}
    cases = pd.DataFrame([common | row | {"status": "ok"}, common | failure])
    assert figures(cases)["Intervals that cover"] == "2 of 3 (66.7%)"
    assert "Failed:\n\n- 0 (chain evaluate): off centre" in summary(cases)


@pytest.mark.parametrize(
    ("names", "judge"),
    [
        (["own_alive", "chain", "evaluate", "subclass"], "lattice"),
        (["seasonal", "storage"], "lattice"),
        (["swaption", "subclass"], "lattice"),
        (["max_call", "cash_dividends"], "scaling"),
    ],
)
def test_a_case_is_priced_and_judged(device, names, judge):
    case = draw(names, 0, 0)
    case.job |= SMALL | {"hardware": device}
    row = verdict(case)
    assert (row["status"], row.get("judge")) == ("ok", judge), row["findings"]
    assert row["miss"] < 1
    assert (row["within"], row["unexplained"]) == (row["derivatives"], 0)


def test_a_refusal_is_that_of_the_cases_command(cli, repository, monkeypatch):
    monkeypatch.chdir(repository)
    row = verdict(draw(["american", "rights"], 0, 0))
    assert row["status"] == "refused"
    assert cli(row["command"].removeprefix("sigcli"), 2).err.strip() == row["findings"]
