"""Contracts with cash flows, two sides and volumes."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linprog
from scipy.stats import norm

import sigcli
from benchmarks import oracles
from sigcli import END, GBM, Call, Choice, Dual, MeanReverting, Move, Note, Put, Storage, TakeOrPay
from sigcli.runs.runner import settle
from tests.helpers import assert_brackets, assert_close, estimates, relative_gap, solve

SMALL = {"train": 4096, "test": 2048}
QUICK = SMALL | {"approximator": sigcli.MLP(updates=150)}
GAS = MeanReverting(spot=20, level=20, speed=12, volatility=1, rate=0.03)
STORE = Storage(withdrawal=2, cost=0.1, exercise_dates=52)
GAME = Put(cancel_penalty=5, first_exercise=0.01)
FLAT_GAS = MeanReverting(forwards=((1, 20),), speed=4, volatility=0.7, rate=0)
MONTH = TakeOrPay(strike=20, volume=(0, 6), total=(140, 200), exercise_dates=31)
LOW_RATES = sigcli.HullWhite(rate=0.01, speed=0.03)
FIVE_YEARS = sigcli.Swaption(fixed_rate=0.011, period=0.5, maturity=5, first_exercise=1)


# Each value is from backward induction on a fine grid of prices.
@pytest.mark.parametrize(
    ("model", "payoff", "keys", "value", "gap"),
    [
        (GAS, STORE, SMALL, 105.272, 0.004),
        (FLAT_GAS, MONTH, SMALL | {"horizon": 31 / 365}, 65.325, 0.005),
        (LOW_RATES, FIVE_YEARS, SMALL, 1.8893, 0.001),
        (GBM(spot=90, rate=0.06, volatility=0.4), GAME, QUICK | {"horizon": 0.5}, 12.863, 0.02),
        (GBM(), Put(knock_in=(85, None), exercise_dates=12), QUICK | {"steps": 60}, 5.1568, 0.02),
    ],
    ids=["storage", "take_or_pay", "swaption", "game", "knock_in"],
)
def test_both_bounds_close_in_on_the_value(device, model, payoff, keys, value, gap):
    found = estimates(model, payoff, Dual(), device, **keys)
    assert_brackets(found, value, rounding=5e-4)
    assert relative_gap(found) < gap


def test_the_bounds_of_a_game_hold_for_a_rule_that_has_learnt_nothing():
    """Neither side's rule may gain from the other's foresight."""
    keys = {"horizon": 0.5, "test": 16384, "approximator": sigcli.MLP(updates=1)}
    assert_brackets(
        estimates(GBM(spot=90, rate=0.06, volatility=0.4), GAME, Dual(), **keys), 12.863
    )


def test_a_worthless_right_may_be_spent_to_keep_the_writer_from_cancelling():
    model = GBM(spot=34.1, rate=0.0391, dividend=0.0526, volatility=0.127)
    game = Put(strike=34.9362, exercise_dates=4, cancel_penalty=0.37, rights=3)
    keys = {"horizon": 0.1128, "steps": 12, "approximator": sigcli.Linear(), "train": 16384}
    found = estimates(model, game, Dual(), test=16384, **keys)
    assert_brackets(found, oracles.on_a_grid(model, game, 0.1128))
    assert relative_gap(found) < 0.001


@pytest.mark.parametrize("seed", range(6))
def test_a_store_with_known_prices_earns_what_a_linear_programme_finds(seed):
    """The programme knows nothing of lots or of whole units."""
    random, lot, dates = np.random.default_rng(seed), 1 + seed % 3, 8
    prices = random.uniform(10, 30, dates + 1)
    capacity, injection, withdrawal, start, end = (
        lot * random.integers([4, 1, 1, 0, 0], 7)
    ).tolist()
    start, end = min(start, capacity), min(end, capacity)
    store = Storage(
        capacity=capacity,
        injection=injection,
        withdrawal=withdrawal,
        initial_stock=start,
        final_stock=(end, capacity),
        cost=0.3,
        exercise_dates=dates,
    )
    forwards = tuple(((n + 0.5) / 4, price) for n, price in enumerate(prices.tolist()))
    model = MeanReverting(forwards=forwards, volatility=0, rate=0.07)
    found = estimates(model, store, Dual(), horizon=2, steps=dates, train=256, test=64)

    discounts, sums = np.exp(-0.07 * np.arange(dates + 1) / 4), np.tri(dates + 1)
    stock, least = np.hstack([sums, -sums]), np.append(np.zeros(dates), end)
    best = linprog(
        np.concatenate([discounts * (prices + 0.3), discounts * (0.3 - prices)]),
        np.vstack([stock, -stock]),
        np.concatenate([np.full(dates + 1, capacity - start), start - least]),
        bounds=[(0, injection)] * (dates + 1) + [(0, withdrawal)] * (dates + 1),
    )
    assert found["lower"].value == pytest.approx(-best.fun, abs=2e-3)
    assert found["upper"].value == pytest.approx(-best.fun, abs=2e-3)


@pytest.mark.parametrize("total", [(5, 7), (0, 99), (12, 12), (4, 4)])
def test_take_or_pay_with_known_prices_takes_the_best_volumes(total):
    prices = [20, 17, 23, 19, 26]
    model = MeanReverting(
        forwards=tuple((n + 0.5, price) for n, price in enumerate(prices)), volatility=0, rate=0
    )
    contract = TakeOrPay(strike=21, volume=(1, 3), total=total, exercise_dates=4)
    found = estimates(model, contract, Dual(), horizon=4, steps=4, train=256, test=64)
    plans = (v for v in itertools.product((1, 2, 3), repeat=4) if total[0] <= sum(v) <= total[1])
    best = max(np.dot(volumes, np.subtract(prices[1:], 21)) for volumes in plans)
    assert found["lower"].value == pytest.approx(best, abs=1e-3)


def black_scholes(sign, forward, strike, deviation):
    d = math.log(forward / strike) / deviation + deviation / 2
    return sign * (forward * norm.cdf(sign * d) - strike * norm.cdf(sign * (d - deviation)))


def test_a_knock_in_and_a_knock_out_with_their_rebates_add_up():
    """Without interest, exactly one of the two rebates is paid, and when makes no difference."""
    keys, terms = QUICK | {"horizon": 0.7, "steps": 14}, {"exercise_dates": (0.7,), "rebate": 2}
    one, other = (
        estimates(GBM(rate=0), Call(**terms, **{key: (90, 125)}), Dual(), **keys)["lower"]
        for key in ("knock_in", "knock_out")
    )
    both = black_scholes(1, 100, 100, 0.2 * math.sqrt(0.7)) + 2
    assert abs(one.value + other.value - both) < 4 * (one.stderr + other.stderr) < 0.3


def test_a_barrier_under_american_is_watched_at_all_times():
    call = Call(knock_in=(90, None), exercise_dates="american")
    result, _ = solve(GBM(), call, Dual(), approximator=sigcli.MLP(updates=400), test=8192)
    # Merton's formula for the down-and-in call, which is never exercised early.
    assert result.interval["low"] < 1.78511 < result.interval["high"]
    assert result.interval["low"] > result.estimates["upper"].value


def test_a_note_without_choices_is_its_bond_and_options():
    model = GBM(rate=0.04, volatility=0.3, proportional_dividends=((0.75, 0.05),))
    note = Note(coupon=3, coupon_barrier=85, final_barrier=70, exercise_dates=2)
    result, _ = solve(model, note, Dual(), horizon=1.5, steps=4, **QUICK)

    def above(level, time, forward):
        deviation = 0.3 * math.sqrt(time)
        return norm.cdf(math.log(forward / level) / deviation - deviation / 2)

    first, last = 100 * math.exp(0.03), 95 * math.exp(0.06)
    loss = black_scholes(-1, last, 70, 0.3 * math.sqrt(1.5)) + 30 * (1 - above(70, 1.5, last))
    value = math.exp(-0.03) * 3 * above(85, 0.75, first)
    value += math.exp(-0.06) * (3 * above(85, 1.5, last) + 100 - loss)
    assert_close(result.estimates["lower"], value)
    assert result.estimates["gap"].value == 0
    assert "Bermudan" not in result.problem["problem"]


def test_a_notes_initial_prices_stay_when_the_spot_moves(cli):
    sizes = "paths.train=512 paths.test=2048 plots=false"
    cli(
        f"run payoff=note payoff.final_barrier=100 model.spot=40 model.rate=0 {sizes} hydra.run.dir=a"
    )
    cli("evaluate a model.spot=36 hydra.run.dir=b")
    found = sigcli.Result.load("b").estimates
    assert_close(found["lower"], 100 - black_scholes(-1, 90, 100, 0.2))


def test_each_asset_has_its_delta():
    """Margrabe's option to exchange two assets."""
    model = GBM(spot=(100, 90), volatility=(0.3, 0.2), correlation=0.4)
    spread = sigcli.BasketCall(weights=(1, -1), strike=0, exercise_dates=(0.5,))
    found = estimates(model, spread, Dual(), steps=10, **QUICK)
    deviation = math.sqrt(0.5 * (0.09 + 0.04 - 2 * 0.4 * 0.06))
    d = math.log(100 / 90) / deviation + deviation / 2
    assert_close(found["delta_1"], norm.cdf(d))
    assert_close(found["delta_2"], -norm.cdf(d - deviation))
    assert found["delta_1"].stderr < 0.02


@pytest.mark.parametrize(
    ("model", "payoff", "keys"),
    [(GAS, STORE, {}), (LOW_RATES, FIVE_YEARS, {}), (GBM(), Put(exercise_dates=6), {"horizon": 2})],
    ids=["storage", "swaption", "put"],
)
def test_what_is_left_and_what_was_paid_add_up_to_the_price(model, payoff, keys):
    result, _ = solve(model, payoff, Dual(), exposure=True, train=4096, test=1024, **keys)
    table = {name: np.array(column) for name, column in result.tables["exposure"].items()}
    errors = table["discounted_mean_stderr"] + table["discounted_paid_stderr"]
    misses = table["discounted_mean"] + table["discounted_paid"] - result.estimates["lower"].value
    assert (abs(misses) < 4 * (errors + result.estimates["lower"].stderr)).all()
    assert table["mean"][-1] == table["quantile_99"][-1] == 0
    assert (table["quantile_99"] >= table["quantile_95"]).all()


def test_the_exposure_of_a_bermudan_put_is_that_of_a_lattice():
    model, put = GBM(spot=95, volatility=0.3), Put(exercise_dates=6)
    result, _ = solve(model, put, Dual(), exposure=True, horizon=1.5, steps=12)
    expected = oracles.exposure(model, put, 1.5, 12)
    assert result.tables["exposure"]["mean"] == pytest.approx(expected, rel=0.01, abs=1e-9)


def test_the_exposure_of_a_european_is_black_and_scholes():
    put = Put(exercise_dates=(2,))
    result, _ = solve(GBM(), put, Dual(), exposure=True, steps=8, train=8192, test=8192)
    table = result.tables["exposure"]
    low = 100 * math.exp(0.03 + 0.2 * norm.ppf(0.05))
    value = math.exp(-0.05) * black_scholes(-1, low * math.exp(0.05), 100, 0.2)
    assert table["quantile_95"][4] == pytest.approx(value, rel=0.01)
    assert table["mean"][4] == pytest.approx(math.exp(0.05) * table["mean"][0], rel=0.01)
    assert result.problem["problem"].startswith("European put")


def test_a_stored_rule_says_which_move_to_make(tmp_path):
    store = Storage(capacity=40, injection=1, withdrawal=3, cost=0.1, exercise_dates=40)
    job = sigcli.Job(model=GAS, payoff=store, solver=Dual(), steps=40, paths=sigcli.Paths(**SMALL))
    sigcli.solve(job, tmp_path)
    rule = sigcli.load(tmp_path)
    answers = rule([20, 17, 15, 16, 20, 25, 29])
    assert answers["decision"].tolist()[1:4] == ["buy 1"] * 3
    assert answers["decision"][6].startswith("sell")
    moved = answers["stock"].diff()[1:].to_numpy(float)
    prices = answers["price"][1:].to_numpy()
    assert answers["cash"][1:].tolist() == pytest.approx(-moved * prices - 0.1 * abs(moved))
    paths = rule.batch(GAS.simulate(sigcli.Noise(32, 5), sigcli.Grid(1, 40)))
    assert set(paths[paths["time"] == 1]["stock"].dropna()) == {0}
    assert rule.outcomes()["discounted_payoff"].std() > 10 * rule.outcomes()["hedge_error"].std()
    boundary = rule.boundary().iloc[20]
    assert boundary["buy_1_low"] < boundary["sell_3_low"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("payoff=take_or_pay payoff.total=[60,70]", "cannot be met, since 50 dates"),
        ("payoff=take_or_pay payoff.volume=[2,1]", "low ≤ high"),
        ("payoff=take_or_pay payoff.volume=[0,0.5]", "whole units"),
        ("payoff=storage payoff.final_stock=[13,20]", "cannot be met"),
        ("payoff=storage payoff.initial_stock=13", "at most payoff.capacity"),
        ("payoff=storage payoff.capacity=1000001", "past the limit"),
        ("payoff=storage payoff.exercise_dates=american", "for each date"),
        ("payoff=storage model.forwards=[[0.5,20]]", "must reach horizon=1"),
        ("payoff=storage model.forwards=[[1,20]] model.spot=21", "takes the place of model.spot"),
        ("payoff=note payoff.knock_in=0.7", "write 70"),
        ("payoff=note model.assets=3 payoff.initial_prices=[1,2]", "each of the model's 3"),
        ("payoff=swaption horizon=2.5", "must start a period"),
        ("payoff=swaption model=gbm", "needs random interest rates"),
        ("payoff=swaption model.rate=[[9,0.03]]", "must reach payoff.maturity=10"),
        ("payoff=swaption model.volatility=0.2", "100 bp is 0.01"),
        ("payoff=note model.spot=4000 payoff.final_barrier=2800", "in percent"),
        ("payoff.rebate=1", "needs payoff.knock_out or"),
        ("payoff.knock_in=[110,null]", "already knocked in"),
        ("model.proportional_dividends=[[0.5,5]]", "5% is 0.05"),
        ("claim.cancel_penalty=1 payoff=hedge", "must be left out"),
        ("solver=primal exposure=true", "solver=dual has"),
    ],
)
def test_terms_that_cannot_be_meant_are_refused(cli, words, message):
    assert message in cli(f"run {words}", 2).err


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (lambda dates, s: Choice(range(13), Move("go", s)), "within"),
        (lambda dates, s: Choice([0.123], Move("go", s)), "between two"),
        (lambda dates, s: Choice(dates, Move("go", s[-1:])), "sees the future"),
        (lambda dates, s: Choice(dates, Move("go", 1.0, when=s.roll(-1, 0) > s)), "the future"),
        (lambda dates, s: Choice(dates, Move("go", s - s.mean(1, True))), "mixes the paths"),
        (lambda dates, s: Choice(dates, Move("go", s[0])), "of shape"),
        (lambda dates, s: Choice(dates, Move("go", (s - 100).log())), "NaN"),
        (lambda dates, s: Choice(dates, Move("go", s.sub_(100))), "in place"),
        (lambda dates, s: Choice(dates, Move("go", s.numpy())), "use a torch tensor"),
        (lambda dates, s: Choice(1.0, Move("go", s)), "a list of times"),
        (lambda dates, s: Choice(dates, Move("pay", 1, by="path"), Move("go")), "never made"),
        (lambda dates, s: Choice(dates, Move("go", s, to="of")), "none of its states"),
        (lambda dates, s: Choice(dates, Move("go", s, by="bank")), "by 'bank'"),
        (lambda dates, s: Choice(dates, Move("go", s.cummax(0).values)), "dates_only"),
        (lambda dates, s: Choice(dates, Move("go", when=s > 100, to=END)), "cannot be met"),
    ],
)
def test_a_mistake_in_a_users_choices_is_named(choice, message):
    class Mine(sigcli.Instrument):
        states, dates_only = ("on", "off"), True
        final_states = "off" if message == "cannot be met" else None

        def choices(self, market):
            return [choice(self.dates(market.grid), market.prices[:, 0])]

    with pytest.raises(sigcli.InputError, match=message):
        settle(sigcli.Job(model=GBM(), payoff=Mine(exercise_dates=12), solver=Dual()))


def test_the_plant_of_the_guide(cli, repository):
    words = "payoff=plant model.volatility=0.3 paths.train=4096 paths.test=2048 plots=false"
    found = sigcli.run(*words.split(), config_dir=repository / "docs/examples").estimates
    assert_brackets(found, 9.9468)
    assert relative_gap(found) < 0.002


def test_the_convertible_of_the_guide(cli, repository):
    """Beside backward induction over a grid of log-prices, on the same monthly dates."""
    logs, spacing = np.linspace(-4, 4, 4001, retstep=True)
    moves = spacing * np.arange(-200, 201)
    weights = norm.pdf(moves, 0.03 / 12, 0.2 / math.sqrt(12)) * spacing * math.exp(-0.05 / 12)
    parity = 100 * np.exp(logs)
    values = np.maximum(parity, 104)
    for month in reversed(range(60)):
        values = np.correlate(np.pad(values, len(moves) // 2, "edge"), weights)
        if month >= 24:
            values = np.minimum(values, 110 + 4 * (month % 6) / 6)
        values = np.maximum(values, np.maximum(parity, 105) if month == 36 else parity)
        values += 4 * (month > 0 and month % 6 == 0)
    words = "payoff=convertible horizon=5 paths.train=4096 paths.test=2048 plots=false"
    found = sigcli.run(*words.split(), config_dir=repository / "docs/examples").estimates
    assert_brackets(found, values[2000], rounding=1e-3)
    assert relative_gap(found) < 0.002


@pytest.mark.parametrize("speed", [0, 0.4])
def test_hull_whites_bonds_are_martingales_that_start_on_the_curve(device, speed):
    model = sigcli.HullWhite(rate=((1.3, 0.01), (9, 0.05)), speed=speed, volatility=0.03)
    grid = sigcli.Grid(6, 4)
    channels = model.simulate(sigcli.Noise(2**16, 3, device=device), grid).channels
    market = sigcli.Market(model, grid, channels)
    values = (market.discounts * market.bond(8.5)).double().cpu()
    misses = values.mean(1) - math.exp(-1.3 * 0.01 - 7.2 * 0.05)
    assert (misses.abs() < 4 * values.std(1) / 2**8 + 1e-6).all()


def test_a_seasonal_price_has_its_forwards_as_means():
    model = MeanReverting(forwards=((0.5, 26), (1, 20), (1.5, 23)), speed=3, volatility=0.9)
    prices = model.simulate(sigcli.Noise(2**16, 4), sigcli.Grid(1.5, 6)).channels[:, 0].double()
    misses = prices.mean(1) - torch.tensor([26, 26, 20, 20, 23, 23, 23])
    assert (misses.abs() < 4 * prices.std(1) / 2**8 + 1e-5).all()


@pytest.mark.parametrize("volatility", [0.2, 0.9])
def test_a_proportional_dividend_comes_just_after_an_exercise(volatility):
    """Without interest, and beside so large a drop, the call ends on the day of the dividend."""
    model = GBM(rate=0, volatility=volatility, proportional_dividends=((0.5, 0.999),))
    found = estimates(model, Call(exercise_dates=4), Dual(), horizon=2, steps=8, **SMALL)
    assert_brackets(found, black_scholes(1, 100, 100, volatility * math.sqrt(0.5)))


def test_a_chain_on_a_seasonal_curve_has_the_deltas_of_its_strikes():
    model = MeanReverting(forwards=((0.3, 10), (1, 11)), speed=1)
    chain = Put(strike=(10, 12), exercise_dates=(0.5,))
    table = solve(model, chain, Dual(), steps=5, **SMALL)[0].tables["chain"]
    deviation = 0.2 * math.sqrt((1 - math.exp(-1)) / 2)
    chances = norm.cdf(-np.log(11 / np.array([10, 12])) / deviation - deviation / 2)
    assert table["delta"] == pytest.approx(-1.1 * math.exp(-0.525) * chances, abs=0.005)


def test_a_regression_makes_no_drift_of_a_barrier_that_no_path_reaches():
    note = Note(coupon=1, exercise_dates=3, final_barrier=45)
    keys = {"horizon": 0.25, "steps": 3, "approximator": sigcli.Linear()}
    found = estimates(GBM(), note, Dual(), **keys, **SMALL)
    discounts = np.exp(-0.05 * np.arange(1, 4) / 12)
    assert found["lower"].value == pytest.approx(discounts @ [1, 1, 101], abs=2e-4)


@pytest.mark.parametrize("dates", [None, ("2028-01-04", "2029-01-04")])
def test_a_leap_day_gives_a_swaption_no_further_date(dates):
    model, terms = sigcli.HullWhite(), {"fixed_rate": 0.01, "exercise_dates": dates}
    swaption = sigcli.Swaption(maturity="2030-01-04", **terms)
    found = estimates(model, swaption, Dual(), valuation_date="2027-01-04", train=2048, test=512)
    in_years = sigcli.Swaption(maturity=3, fixed_rate=0.01, exercise_dates=(1, 2))
    assert found["lower"].value == pytest.approx(oracles.value(model, in_years, 2).price, rel=0.004)


def test_closes_on_a_seasonal_curve_get_their_moves():
    model = MeanReverting(forwards=(("2027-01-06", 18), ("2027-01-10", 22)), volatility=0.3)
    keys = {"valuation_date": "2027-01-04", "horizon": "2027-01-10", "train": 2048, "test": 64}
    _, rule = solve(model, Storage(capacity=2, cost=0.1, exercise_dates=6), Dual(), **keys)
    closes = pd.Series([18, 18.1, 22, 22.1], pd.date_range("2027-01-04", periods=4))
    assert rule(closes)["stock"].tolist()[:2] == [1, 2]
    assert "note" not in rule(closes)


class Crash(sigcli.Instrument):
    """Pays 1 at a time of its own, and loses much more if the price is then very low."""

    dates_only, further_times = True, (0.9,)

    def choices(self, market):
        loss = 10_000 * (market.prices[:, 0] < 35)
        return [Choice(self.further_times, Move("pay", 1.0 - loss, by="path"))]

    def jumps(self, grid):
        return [sigcli.Jump(35, self.further_times)]


def test_the_interval_allows_for_a_jump_that_no_path_crosses():
    keys = {"horizon": 1.5, "approximator": sigcli.MLP(updates=20), "test": 2048}
    result, _ = solve(GBM(volatility=0.25), Crash(exercise_dates=3), Dual(), **keys)
    chance = norm.cdf((math.log(0.35) - 0.9 * (0.05 - 0.25**2 / 2)) / (0.25 * math.sqrt(0.9)))
    assert (
        result.interval["low"] < math.exp(-0.045) * (1 - 10_000 * chance) < result.interval["high"]
    )
    assert "raise paths.test" in result.notes[0]


def test_a_view_of_many_assets_follows_a_users_cash():
    class Best(sigcli.Instrument):
        dates_only = True

        def choices(self, market):
            gain = market.prices.amax(1) - 100
            return [Choice(self.dates(market.grid), Move("take", gain, to=END))]

    _, setup = settle(sigcli.Job(model=GBM(assets=9), payoff=Best(exercise_dates=4), solver=Dual()))
    assert setup.layout.view.ranked
    assert setup.layout.view.weights == pytest.approx([1] * 9, abs=0.05)


def test_discounts_that_are_a_step_ahead_and_bonds_that_do_not_fit_them_are_refused():
    class Early(sigcli.HullWhite):
        def path_discounts(self, channels, grid):
            return (-grid.dt * channels[:, 0].cumsum(0)).exp()

    class Flat(sigcli.HullWhite):
        def bond_prices(self, channels, grid, maturity):
            return torch.ones_like(channels[:, 0])

    for model, message in ((Early(), "must be 1 today"), (Flat(), "are not the means")):
        with pytest.raises(sigcli.InputError, match=message):
            settle(sigcli.Job(model=model, payoff=sigcli.Swaption(), solver=Dual()))


def test_an_option_with_further_choices_is_not_held_to_its_european():
    class Cancellable(Put):
        def choices(self, market):
            owed = self.rewards(market.prices, market.grid) + 1
            cancel = Move("cancel", owed[1:], by="issuer", to=END)
            return [*super().choices(market), Choice(self.dates(market.grid)[1:], cancel)]

    game = Put(exercise_dates=10, cancel_penalty=1, first_exercise=0.1)
    found = estimates(GBM(), Cancellable(exercise_dates=10), Dual(), **SMALL)
    assert_brackets(found, oracles.on_a_grid(GBM(), game, 1))


def test_a_swap_that_is_entered_today_has_its_bonds_sensitivity():
    swaption = sigcli.Swaption(fixed_rate=0, maturity=3, exercise_dates=(0, 1, 2))
    found = estimates(sigcli.HullWhite(), swaption, Dual(), sensitivities=["rate"], **SMALL)
    assert found["d_rate"].value == pytest.approx(300 * math.exp(-0.09), rel=0.002)


def test_an_ending_that_the_holder_can_pay_to_avoid_is_fitted():
    class Instalments(sigcli.Instrument):
        dates_only = True

        def choices(self, market):
            dates, reward = self.dates(market.grid), (100 - market.prices[:, 0]).relu()
            return [
                Choice(dates[:-1], Move("pay", -0.5), Move("lapse", by="path", to=END)),
                Choice(dates[-1:], Move("settle", reward, by="path")),
            ]

    assert relative_gap(estimates(GBM(), Instalments(exercise_dates=5), Dual(), **SMALL)) < 0.005


def test_a_knock_in_that_no_path_reaches_widens_the_interval():
    keys = {"steps": 12, "approximator": sigcli.MLP(updates=1), "test": 1024}
    result, _ = solve(GBM(), Note(knock_in=35), Dual(), **keys)
    margin = result.estimates["lower"].value - result.interval["low"]
    assert margin > 3 * math.exp(-0.05) * 65 / 1024
