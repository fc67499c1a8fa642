"""Chains as users download them: their clocks, layouts and units, bad quotes, and dividends."""

import re
import shlex
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import sigcli
from benchmarks.quotes import american_prices, fitted, noisy_chain, spoil
from benchmarks.recovery import quotes_of
from sigcli import GBM, Calibration, Heston, InputError, Merton
from sigcli.core.black import black_vega
from sigcli.core.progress import silent

TODAY = date(2027, 1, 4)
DATED = {"valuation_date": TODAY}
KEYS = {"v0": 0.04, "kappa": 2, "theta": 0.06, "vol_of_vol": 0.6, "rho": -0.6}
MARKET = {"spot": 100, "rate": 0.03, "dividend": 0.01}
CLEAN = ["expiry", "strike", "type", "bid", "ask"]


def chain(model, strikes, days):
    surface = sigcli.european(model, strikes, np.divide(days, 365))
    rows = surface.melt(
        ["horizon", "strike", "implied_volatility"], ["call", "put"], "type", "price"
    )
    rows["expiry"] = [TODAY + timedelta(round(365 * horizon)) for horizon in rows.horizon]
    half = np.minimum(0.02, rows.price / 3)
    return rows.assign(bid=(rows.price - half).round(3), ask=(rows.price + half).round(3))


def symbol(root, expiry, kind, strike):
    return f"{root}{expiry:%y%m%d}{kind[0].upper()}{round(1000 * strike):08d}"


def values(found, keys=KEYS):
    return {key: found.estimates[key].value for key in keys}


@pytest.fixture(scope="module")
def full():
    return chain(Heston(**KEYS, **MARKET), range(85, 116, 5), (30, 91, 182, 365))


@pytest.fixture(scope="module")
def flat():
    return chain(GBM(**MARKET), range(90, 111, 5), (91, 182))


def cboe(folder, stamp, day, expiries, model, start, **keys):
    """Each expiry has its days, its root, and the hours from the quotes' time to its own."""
    half = "Last Sale,Net,Bid,Ask,Volume"
    lines = ["", "SOME INDEX,Last: 5000,Change:  0.00", f'"Date: {stamp}",Bid: 4999,Ask: 5001']
    lines.append(f"Expiration Date,Calls,{half},Strike,Puts,{half}")
    for days, root, hours in expiries:
        years, expiry = (days + hours / 24) / 365, day + timedelta(days)
        strikes = np.unique(np.round(5000 * np.exp(0.2 * years**0.5 * np.linspace(-1.5, 1.5, 7))))
        for row in sigcli.european(model, strikes, years).itertuples():
            call, put = (
                f"{symbol(root, expiry, side, row.strike)},0,0,{0.99 * price:.3f},{1.01 * price:.3f},{volume}"
                for side, price, volume in (("C", row.call, 5), ("P", row.put, 50))
            )
            lines.append(f"{expiry:%a %b %d %Y},{call},{row.strike},{put}")
    (file := folder / "cboe.csv").write_text("\n".join(lines))
    return Calibration(file=file, model=start, **keys).run(silent)


def test_a_sundays_download_holds_fridays_close(tmp_path):
    weeklies = [(days, "SPXW", 0) for days in (3, 7, 35, 161)]
    truth, start = (
        sigcli.RoughHeston(spot=5000, rate=0.04),
        sigcli.RoughHeston(rate=0.04, hurst=0.3),
    )
    found = cboe(
        tmp_path, "January 10, 2027 at 3:00 PM EST", date(2027, 1, 8), weeklies, truth, start
    )
    assert values(found, ["hurst", "kappa"]) == pytest.approx({"hurst": 0.1, "kappa": 0.3}, 0.03)
    assert found.statement["clock"].startswith("from 2027-01-08 16:00 (the last close")


MORNING = [(0, "SPXW", 6.25), (1, "SPXW", 6.25), (3, "SPXW", 6.25), (3, "SPX", -0.25)]


@pytest.mark.parametrize(
    ("stamp", "day", "expiries", "keys"),
    [
        ("January 12, 2027 at 9:45 AM EST", date(2027, 1, 12), MORNING, {}),
        ("January 12, 2027 at 6:45 AM PST", date(2027, 1, 12), MORNING, {}),
        ("January 12, 2027 at 8:15 PM GMT+5:30", date(2027, 1, 12), MORNING, {}),
        (
            "May 1, 2027 at 1:00 AM XYZ",
            date(2027, 1, 12),
            MORNING,
            {"valuation_date": "2027-01-12T09:45"},
        ),
        ("January 19, 2027 at 8:00 AM EST", date(2027, 1, 15), [(4, "SPXW", 0)], {}),
        ("November 27, 2027 at 1:00 PM EST", date(2027, 11, 26), [(3, "SPXW", 3)], {}),
        ("November 24, 2027 at 6:00 PM EST", date(2027, 11, 24), [(2, "SPXW", -3)], {}),
    ],
    ids=[
        "New York",
        "west",
        "east",
        "as set",
        "after a holiday",
        "from a half day",
        "to a half day",
    ],
)
def test_time_runs_from_the_last_live_moment_to_settlement(tmp_path, stamp, day, expiries, keys):
    found = cboe(tmp_path, stamp, day, expiries, GBM(spot=5000, rate=0.04), GBM(rate=0.04), **keys)
    assert found.model.volatility == pytest.approx(0.2, abs=5e-5)


def test_an_unknown_zone_is_not_guessed_and_each_side_has_its_own_columns(tmp_path):
    terms = date(2027, 1, 12), MORNING, GBM(spot=5000), GBM(rate=0.05)
    with pytest.raises(InputError, match="set valuation_date=YYYY-MM-DDTHH:MM"):
        cboe(tmp_path, "January 12, 2027 at 3:45 PM IST", *terms)
    puts = cboe(tmp_path, "January 12, 2027 at 9:45 AM EST", *terms, keep={"volume": (10, None)})
    assert (puts.residuals.strike < puts.residuals.forward).all()


@pytest.mark.parametrize(("today", "hours"), [("2027-01-04", 0), ("2027-01-04T10:00", 6)])
def test_times_of_day_count_only_if_both_ends_have_one(today, hours):
    quotes = chain(GBM(rate=0), range(98, 103), np.array([1, 2, 7]) + hours / 24)
    quotes = quotes[["strike", "type", "price"]].assign(
        expiry=[f"{day} 16:00" for day in quotes.expiry]
    )
    found = fitted(quotes, GBM(spot=100, rate=0, dividend=0), valuation_date=today)
    assert found.model.volatility == pytest.approx(0.2, 1e-5)


@pytest.mark.parametrize(
    ("strike", "quote", "reason"),
    [
        (110, [20, 20.04], "far from neighbours"),
        (115, [0.6, 0.64], "far from neighbours"),
        (85, [13, 13.4], "against no-arbitrage"),
    ],
)
def test_a_bad_quote_is_named_and_moves_nothing(full, strike, quote, reason):
    quotes = full[CLEAN].copy()
    (row,) = quotes.index[
        (full.horizon == 91 / 365) & (full.strike == strike) & (full.type == "call")
    ]
    quotes.loc[row, ["bid", "ask"]] = quote
    found = fitted(quotes, Heston(), **DATED)
    assert values(found) == pytest.approx(KEYS, 2e-3)
    bad = found.residuals.dropna(subset="left_out")
    assert bad[["row", "left_out"]].to_numpy().tolist() == [[row + 2, reason]]
    assert f"1 {reason}" in found.statement["dropped"] and f"in row {row + 2};" in found.notes[-1]
    assert found.figures["smiles"][1].title == f"91 days\nwithout row {row + 2}"


def test_one_quote_in_twenty_may_be_spoilt():
    random = np.random.default_rng(0)
    quotes = noisy_chain(Heston(**KEYS), 0.001, random)
    clean = fitted(quotes, Heston(spot=100))
    assert clean.residuals.left_out.isna().all()
    for _ in range(3):
        for key, value in values(fitted(spoil(quotes, random), Heston(spot=100))).items():
            assert abs(value - clean.estimates[key].value) < 3 * clean.estimates[key].stderr


def test_many_bad_quotes_point_to_the_spot(full):
    with pytest.raises(InputError, match=r"of 56 quotes break no-arbitrage.*check the spot"):
        fitted(full[CLEAN], Heston(**MARKET | {"spot": 112}), **DATED)


def test_small_jumps_do_not_trap_the_search():
    keys = {
        "volatility": 0.154,
        "jump_intensity": 6.94,
        "jump_mean": -0.05,
        "jump_volatility": 0.068,
    }
    quotes = quotes_of(Merton(**keys), np.array([7 / 365, 0.1, 0.5]))
    found = fitted(quotes[["expiry", "strike", "implied_volatility"]], Merton(spot=100, rate=0.05))
    assert values(found, keys) == pytest.approx(keys, 1e-3)


def side_by_side(quotes):
    calls, puts = (
        quotes[(quotes.type == kind) & (quotes.horizon < 0.3)] for kind in ("call", "put")
    )
    columns = np.c_[calls[["bid", "ask", "strike"]], puts[["bid", "ask"]]]
    return pd.DataFrame(columns, columns=["BID", "ASK", "STRIKE", "BID", "ASK"])


def matrix(quotes, titles=None, cell=float):
    table = quotes.pivot_table("implied_volatility", "strike", "expiry").map(cell)
    return table.set_axis(titles or table.columns, axis=1).reset_index()


def symbols(quotes):
    return [symbol("XYZ", q.expiry, q.type, q.strike) for q in quotes.itertuples()]


@pytest.mark.parametrize(
    ("layout", "needed"),
    [
        (lambda q: q[["bid", "ask"]].assign(contractSymbol=symbols(q)), ""),
        (lambda q: q[CLEAN].assign(symbol="XYZ", type=q.type.map({"call": "CE", "put": "PE"})), ""),
        (lambda q: q[CLEAN].assign(type=q.type + "s"), ""),
        (side_by_side, "'columns={call_bid:1,call_ask:2,put_bid:4,put_ask:5}' expiry=2027-04-05"),
        (matrix, "layout=matrix"),
        (lambda q: q[CLEAN].assign(strike=1000 * q.strike), "'scale={strike:0.001}'"),
        (
            lambda q: q[CLEAN[:2]].assign(iv=100 * q.implied_volatility),
            "'scale={implied_volatility:0.01}'",
        ),
        (lambda q: q[CLEAN[:3]].assign(price=q.price / 100), "'scale={price:100}'"),
        (
            lambda q: q[CLEAN].assign(bid=100 * q.bid, ask=100 * q.ask),
            "'scale={bid:0.01,ask:0.01}'",
        ),
        (lambda q: q[CLEAN].assign(bid=0, ask=0, lastPrice=q.price), "'columns={price:lastPrice}'"),
    ],
    ids=[
        "yfinance",
        "NSE",
        "Yahoo",
        "side by side",
        "matrix",
        "strikes",
        "percent",
        "coins",
        "cents",
        "closed",
    ],
)
def test_a_layout_fits_with_the_keys_that_its_refusal_shows(cli, flat, layout, needed):
    layout(flat).to_csv("quotes.csv", index=False)
    command = "calibrate quotes.csv model=gbm model.spot=100 model.rate=0.03 model.volatility=0.5 valuation_date=2027-01-04 plots=false hydra.run.dir=fit"
    if needed:
        (refusal,) = cli(command, 2).err.splitlines()
        assert all(
            key.replace("2027-04-05", "YYYY-MM-DD") in refusal for key in shlex.split(needed)
        )
    cli(f"{command} {needed}")
    assert sigcli.Result.load("fit").estimates["volatility"].value == pytest.approx(0.2, abs=1e-4)


def test_premiums_in_coins_are_refused_though_they_break_no_bound():
    coins = chain(GBM(spot=60000, rate=0, volatility=0.55), range(48000, 76000, 4000), (30, 91))
    coins = coins[(coins.type == "call") == (coins.strike >= 60000)]
    coins = coins[CLEAN[:3]].assign(forward=60000, price=coins.price / 60000)
    with pytest.raises(InputError, match=re.escape("'scale={price:60000}'")):
        fitted(coins, GBM(rate=0), **DATED)
    found = fitted(coins, GBM(rate=0), scale={"price": 60000}, **DATED)
    assert found.model.volatility == pytest.approx(0.55)


@pytest.mark.parametrize(("titles", "years"), [([0.3, 1.7], [0.3, 1.7]), (["3M", "2y"], [0.25, 2])])
def test_a_matrix_may_have_years_tenors_and_percent_signs(flat, titles, years):
    quotes = matrix(flat, titles, "{:.1%}".format)
    found = fitted(quotes, GBM(**MARKET), layout="matrix").residuals
    assert found.expiry.unique().tolist() == years and np.allclose(found.implied_volatility, 0.2)


def test_keep_chooses_the_quotes_and_the_summary_shows_where_the_fit_holds(cli, full):
    quotes = full[CLEAN].assign(volume=full.strike.ne(100).astype(int))
    keep = {"days": [91, None], "deviations": [-1.2, 0.5], "volume": [1, None]}
    found = sigcli.calibrate(
        quotes, model="gbm", keep=keep, valuation_date="2027-01-04T12:00", plots=False
    )
    rows = found.residuals
    assert rows.groupby((365 * rows.expiry).round()).strike.agg(list).to_dict() == {
        91: [90, 95, 105],
        182: [90, 95, 105],
        365: [85, 90, 95, 105, 110],
    }
    assert found.estimates["inside"].value == rows.model.between(rows.bid, rows.ask).mean() < 0.5
    wing = abs(100 * rows.residual[0])
    assert f"{wing:.2g} in the wings (1, 0% inside)" in found.problem["short"]
    assert "near the money (8, " in found.problem["long"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"keep": {"days": (400, None)}}, "no quote is left to fit; dropped 20 outside `keep`"),
        ({"keep": {"volume": (1, None)}}, "keep: .* has no column 'volume'"),
        ({"keep": {"days": (9, 7)}}, r"must give each name \[low,high\]"),
        ({"scale": {"price": 2}}, "scale: .* has no column 'price'"),
        ({"expiry": "2027-04-05"}, "gives the expiries"),
    ],
)
def test_keys_that_do_not_suit_the_file_are_refused(flat, keys, message):
    with pytest.raises(ValueError, match=message):
        fitted(flat[CLEAN], GBM(), **keys, **DATED)


def american_chain(model, days, strikes):
    rows = [(day, strike, kind) for day in days for strike in strikes for kind in ("call", "put")]
    quotes = pd.DataFrame(rows, columns=["days", "strike", "type"])
    return quotes.assign(price=american_prices(model, quotes))


def with_spread(quotes):
    return quotes.assign(
        bid=(quotes.price - 0.01).clip(lower=0).round(2), ask=(quotes.price + 0.01).round(2)
    )


def test_a_cash_dividend_is_asked_for_and_then_fits():
    market = {"spot": 100, "rate": 0.04}
    truth = GBM(**market, volatility=0.25, cash_dividends=[(80 / 365, 3)])
    quotes = with_spread(american_chain(truth, (45, 91, 182), range(85, 116, 5)))
    with pytest.raises(
        InputError, match=r"between 0.1233 and 0.2493 years, so set 'model.cash_div"
    ):
        fitted(quotes, GBM(**market), exercise="american")
    start = GBM(**market, cash_dividends=[("2027-03-25", 3)])
    model = fitted(quotes, start, exercise="american", **DATED).model
    assert model.cash_dividends == truth.cash_dividends
    assert model.volatility == pytest.approx(0.25, abs=2e-4)
    np.testing.assert_allclose(american_prices(model, quotes), quotes.price, atol=0.015)


def test_a_dividend_between_daily_expiries_is_found():
    truth = GBM(spot=600, rate=0.04, volatility=0.15, cash_dividends=[(3 / 365, 1.9)])
    quotes = with_spread(american_chain(truth, (2, 3, 4, 14), range(580, 621, 10)))
    model = fitted(quotes, GBM(spot=600, rate=0.04), exercise="american").model
    assert model.volatility == pytest.approx(0.15, abs=2e-4)
    np.testing.assert_allclose(model.cash_dividends, truth.cash_dividends, 5e-3)


def test_heston_reprices_american_quotes_with_dividends():
    market = {"spot": 100, "rate": 0.05, "cash_dividends": [(40 / 365, 1.5), (222 / 365, 1.5)]}
    quotes = american_chain(Heston(**KEYS, **market), (91, 365), (88, 94, 100, 106, 112))
    model = fitted(quotes, Heston(**market), exercise="american").model
    misses = (american_prices(model, quotes) - quotes.price) / black_vega(
        0.2, 100, quotes.strike, quotes.days / 365
    )
    assert (abs(misses) < 0.001).mean() >= 0.95


def test_proportional_dividends_are_not_counted_twice():
    paid = {"proportional_dividends": ((0.3, 0.04),)}
    quotes = chain(GBM(**MARKET, **paid), range(90, 111, 5), (91, 182))[[*CLEAN[:3], "price"]]
    model = fitted(quotes, GBM(spot=100, rate=0.03, **paid), **DATED).model
    assert (model.volatility, model.dividend) == pytest.approx((0.2, 0.01))
    assert model.proportional_dividends == ((0.3, 0.04),)


def test_european_volatilities_allow_for_a_cash_dividend():
    """Paid at once, it only lowers the spot. Paid at expiry, it only raises the strike."""
    for time, forward, shift in ((0, 95, 0), (2 - 1e-4, 100, 5)):
        strikes = np.array([80, 95, 120])
        prices = sigcli.european(GBM(spot=forward, rate=0, volatility=0.3), strikes + shift, 2).call
        quotes = pd.DataFrame({"expiry": 2, "strike": strikes})
        quotes["iv"] = sigcli.implied_volatility(prices, 95, strikes, 2, call=True)
        found = fitted(quotes, GBM(spot=100, rate=0, cash_dividends=[(time, 5)]))
        np.testing.assert_allclose(found.residuals.implied_volatility, 0.3, atol=3e-4)


def test_keys_that_a_flat_surface_leaves_open_get_no_tight_error(full):
    found = fitted(full[CLEAN[:2]].drop_duplicates().assign(iv=0.2), Heston(**MARKET), **DATED)
    assert found.estimates["kappa"].stderr >= max(found.model.kappa, 100)
    assert found.estimates["rho"].stderr >= 1 and "do not determine kappa" in found.notes[-1]


def test_errors_cover_noise_that_an_expiry_shares():
    """Under `gbm` the fit is a mean, whose spread over draws is known exactly."""
    random, horizons = np.random.default_rng(0), np.repeat([0.1, 0.25, 0.5, 2], 9)
    quotes = pd.DataFrame({"expiry": horizons, "strike": np.tile(np.arange(92, 110, 2), 4)})
    found = []
    for _ in range(30):
        noise = 0.002 * random.normal(size=4).repeat(9) + 0.001 * random.normal(size=36)
        found.append(fitted(quotes.assign(iv=0.2 + noise), GBM(**MARKET)).estimates["volatility"])
    assert np.mean([abs(e.value - 0.2) < 2 * e.stderr for e in found]) >= 0.9
    assert 1 < np.median([e.stderr for e in found]) / np.hypot(0.002 / 2, 0.001 / 6) < 2


def test_no_row_is_lost_to_old_line_ends_or_an_empty_first_bid(tmp_path):
    lines = [
        "",
        "A title",
        "bid,ask,strike,days",
        ",0.21,90,73",
        "0.19,0.21,95,73",
        "0.19,0.21,99,73",
    ]
    (file := tmp_path / "quotes.csv").write_bytes("\r".join(lines).encode())
    found = Calibration(file=file, model=GBM(**MARKET), quoted="volatility").run(silent)
    assert found.statement["dropped"] == "1 one-sided" and found.residuals.row.tolist() == [5, 6]


def test_a_dividend_may_fall_on_a_node_of_the_lattice():
    market = {"spot": 100, "rate": 0.05, "cash_dividends": [(77 / 365, 1.5)]}
    quotes = american_chain(GBM(**market, volatility=0.3), (88,), range(85, 116, 5))
    model = fitted(quotes, GBM(**market), exercise="american").model
    assert model.volatility == pytest.approx(0.3, abs=2e-4)


@pytest.mark.parametrize("month", ["Feb-27", "2027-03", "March 2027", "202703"])
def test_an_expiry_needs_its_day(flat, month):
    with pytest.raises(InputError, match="has no day of the month"):
        fitted(flat[CLEAN].assign(expiry=month), GBM(**MARKET), **DATED)


def test_a_symbol_settles_by_new_yorks_clock_whatever_the_files_is():
    quotes = chain(GBM(rate=0), range(98, 103), np.array([1, 2]) + 0.25)
    names = map(symbol, ["SPXW"] * len(quotes), quotes.expiry, quotes.type, quotes.strike)
    quotes = quotes[["price"]].assign(
        symbol=[*names], expiry=[f"{day}T21:00Z" for day in quotes.expiry]
    )
    found = fitted(quotes, GBM(spot=100, rate=0, dividend=0), valuation_date="2027-01-04T10:00")
    assert found.model.volatility == pytest.approx(0.2, 1e-5)
