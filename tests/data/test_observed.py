"""An observed path is read in the order of its times, which must be the rule's steps."""

import io
import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from sigcli import Grid, InputError
from sigcli.data.observed import Calendar, observe
from tests.helpers import TINY, solve

DAILY = Grid(63 / 252, 63)
PRICES = np.linspace(100, 85, 21)
DAYS = pd.bdate_range("2026-03-02", periods=21)
SERIES = pd.Series(PRICES, DAYS)[::-1]
OHLC = pd.DataFrame({"Open": SERIES + 1, "Close": SERIES, "Volume": 10**6}).rename_axis("Date")
YFINANCE = OHLC.set_axis(
    pd.MultiIndex.from_product([OHLC.columns, ["SPY"]], names=["Price", "Ticker"]), axis=1
)
CLOSE = {"price": "Close"}

FORMS = {
    "a series": (SERIES, None),
    "a series with a zone": (SERIES.tz_localize("America/New_York"), None),
    "a series of periods": (SERIES.to_period("D"), None),
    "a series by years": (SERIES.set_axis(np.arange(21)[::-1] / 252), None),
    "a series without times": (pd.Series(PRICES), None),
    "dates in the index and a column": (OHLC.reset_index().set_index("Date", drop=False), CLOSE),
    "a date column": (OHLC[["Close"]].reset_index(), None),
    "dates under another header": (pd.DataFrame({"Trade Date": SERIES.index.date, "Price": SERIES.to_numpy(), "Expiry": "2026-06-01"}), None),
    "two columns of dates": (OHLC.reset_index(names="Traded").assign(Settled=DAYS), CLOSE | {"time": "traded"}),
    "open, close and volume": (OHLC, CLOSE),
    "yfinance": (YFINANCE, CLOSE),
}  # fmt: skip


def prices(path, grid=DAILY, columns=None):
    return observe(path, ("price",), grid, columns).frame.price.to_numpy()


@pytest.mark.parametrize("form", FORMS)
def test_forms_in_memory_and_saved(tmp_path, form):
    data, columns = FORMS[form]
    data.to_csv(tmp_path / "seen.csv", index="and a column" not in form)
    for path in (data, tmp_path / "seen.csv"):
        np.testing.assert_array_equal(prices(path, columns=columns), PRICES)


@pytest.mark.parametrize(
    "text",
    ["price\n100\n97,5\n", "Adj Close\n100,0\n97,5\n", "Strike,105\n\ntime,price\n0,100\n1,97.5\n", "3/3/2026,$97.50\n3/2/2026,$100.00\n", "Datum;Kurs\n03.03.26;97,5\n02.03.26;100\n"],
)  # fmt: skip
def test_short_files(tmp_path, text):
    (tmp_path / "seen.csv").write_text(text)
    assert prices(tmp_path / "seen.csv").tolist() == [100, 97.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OHLC.to_csv(), "--columns price=Close"),
        (YFINANCE.to_csv(), "--columns price=Close"),
        ("Traded,Settled,price\n2026-03-02,2026-03-03,100\n2026-03-03,2026-03-04,99\n", "both hold dates"),
        ("Tag,price\n3. März 2026,99\n2. März 2026,100\n", "'3. März 2026' is neither"),
        ("Tag,Kurs\n2026-03-02,closed\n2026-03-03,99\n2026-03-04,98\n", "row 2, column 2 .Kurs.: 'closed'"),
        ("Date,Close\n2026-03-02,\n2026-03-03,99\n2026-03-04,98\n", "row 2, column 2 .Close.: is empty"),
        ("price\n\n100\n99\n", "row 2: is an empty row"),
        ("price\n100\n\n99\n", "row 3: is an empty row"),
        ("#N/A\n100\n99\n", "row 1, column 1: '#N/A'"),
        ("time,price\n0,100\n1,97,5\n", "row 3, column 3: '5' has no header"),
        ("name,price\nfirst,100\nsecond,99\nTotal,199\n", "'Total' heads a summary"),
        ("Day,Price\n2,98\n1,99\n0,100\n", "--columns time=Day"),
        ("100,5\n99,5\n", "set --decimal"),
        ("path,time,price\n1,0,100\n1,1,99\n2,0,100\n", "several paths"),
    ],
)  # fmt: skip
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "seen.csv").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        prices(tmp_path / "seen.csv")


def dates(frequency, periods, start="2026-01-05"):
    return pd.date_range(start, periods=periods, freq=frequency)


EASTER = dates("B", 30, "2026-04-02").drop(["2026-04-03", "2026-04-06"])
SESSIONS = (
    dates("h", 24 * 14)
    .to_series()
    .between_time("10:00", "16:00")
    .loc[lambda t: t.dt.day_of_week < 5]
    .index
)


@pytest.mark.parametrize(
    ("times", "step", "fits"),
    [
        (dates("B", 253), 1 / 252, True),
        (EASTER, 1 / 252, True),
        (EASTER[:2], 1 / 252, True),
        (dates("D", 100), 1 / 365, True),
        (dates("W", 51), 1 / 50, True),
        (dates("BME", 13), 1 / 12, True),
        (SESSIONS, 1 / 252 / 7, True),
        (dates("QS", 4), 1 / 50, False),
        (dates("B", 2), 1 / 50, False),
        (dates("W", 2), 1 / 252, False),
        (dates("2B", 5), 1 / 252, False),
        (dates("h", 3), 1 / 252, False),
        (dates("B", 5), 1 / 252 / 7, False),
        (dates("D", 30), 1 / 252, False),
        (dates("B", 30), 1 / 365, False),
        (dates("B", 200).delete(range(150, 156)), 1 / 252, False),
        (dates("W", 40).delete(30), 1 / 50, False),
        (dates("MS", 13), 1 / 60, False),
    ],
)
def test_dates_must_keep_to_the_steps(times, step, fits):
    series, grid = pd.Series(100.0, times), Grid(300 * step, 300)
    if fits:
        assert len(prices(series, grid)) == len(times)
    else:
        with pytest.raises(InputError, match="the rule needs a row every"):
            prices(series, grid)


def test_apply_takes_columns(cli):
    cli(f"run horizon=63/252 payoff.exercise_dates=63 solver=primal {TINY} hydra.run.dir=daily")
    OHLC.to_csv("ohlc.csv")
    found = pd.read_csv(
        io.StringIO(cli("apply daily ohlc.csv --columns price=Close,time=Date").out)
    )
    assert found.payoff.tolist() == pytest.approx(100 - PRICES)
    assert found.decision.tolist() == sigcli.load("daily")(OHLC, columns=CLOSE).decision.tolist()
    assert "must read like" in cli("apply daily ohlc.csv --columns Close", status=2).err
    assert "did you mean 'price'" in cli("apply daily ohlc.csv --columns prize=Close", status=2).err


def test_monthly_prices_are_not_taken_for_the_first_steps(cli):
    cli(f"run payoff.exercise_dates=12 steps=60 solver=primal {TINY} hydra.run.dir=fit")
    rule = sigcli.load("fit")
    for months in (7, 13):
        Path("seen.csv").write_text("price\n" + "100\n" * months)
        assert "refit with steps=12" in cli("apply fit seen.csv", status=2).err
    with pytest.raises(InputError, match="could be the rule's 12 dates"):
        rule(PRICES[:13])
    assert len(rule(pd.DataFrame({"time": range(13), "price": PRICES[:13]}))) == 3
    assert len(rule(pd.Series(PRICES[:14]))) == 3


@pytest.fixture(scope="module")
def weekly_rule():
    """It has several steps a day, from Monday to Friday."""
    model, put = sigcli.GBM(volatility=0.3), sigcli.Put(exercise_dates=48)
    dates = {"valuation_date": "2027-01-04", "horizon": "2027-01-08"}
    return solve(model, put, sigcli.Primal(), train=4096, test=128, **dates)[1]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Pacific/Auckland", "America/Los_Angeles"])
@pytest.mark.parametrize("hour", ["00:00", "17:30"])
def test_a_close_belongs_to_its_local_date(tmp_path, weekly_rule, zone, hour):
    closes = pd.Series([100, 99.5, 99], dates("D", 3, f"2027-01-04 {hour}").tz_localize(zone))
    closes.to_csv(tmp_path / "closes.csv")
    expected = weekly_rule(closes.set_axis(dates("D", 3, "2027-01-04")))
    # This is how pandas records a column's zone in a Parquet file.
    note = json.dumps({"columns": [{"field_name": "date", "metadata": {"timezone": zone}}]})
    frame = pd.DataFrame({"date": closes.index, "price": closes.to_numpy()})
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("closes", frame)
        connection.execute(
            f"COPY closes TO '{tmp_path}/closes.parquet' (KV_METADATA {{pandas: '{note}'}})"
        )
    for path in (closes, tmp_path / "closes.csv", tmp_path / "closes.parquet"):
        pd.testing.assert_frame_equal(weekly_rule(path), expected)


NEW_YORK = pd.to_datetime(["2027-03-12 16:00", "2027-03-15 16:00", "2027-03-16 13:00"])
NEW_YORK = NEW_YORK.tz_localize("America/New_York")


@pytest.mark.parametrize(
    ("times", "steps_a_day", "steps"),
    [
        (NEW_YORK, 1, [0, 3, 4]),
        (NEW_YORK.tz_convert("UTC"), 1, [0, 3, 4]),
        (NEW_YORK.astype(str), 5, [0, 15, 20]),
        (NEW_YORK[:2], 24, [0, 72]),
        (pd.date_range(NEW_YORK[0], periods=50, freq="h").astype(str), 24, list(range(50))),
        (NEW_YORK[0] + pd.to_timedelta([0, 36], "h"), 1, None),
    ],
)
def test_rows_across_a_change_of_the_clocks(times, steps_a_day, steps):
    def observed():
        grid, calendar = Grid(7 / 365, 7 * steps_a_day), Calendar(date(2027, 3, 12))
        return observe(pd.Series(100.0, times), ("price",), grid, calendar=calendar)

    if steps:
        assert observed().given.tolist() == steps
    else:
        with pytest.raises(InputError, match="not on one of the rule's steps"):
            observed()


def test_a_days_move_is_held_to_a_days_range(weekly_rule):
    days = dates("D", 4, "2027-01-04")
    closes = 100 * np.exp(0.3 / 365**0.5 * np.array([0, -2.1, -2.3, 0.2]))
    assert weekly_rule(pd.Series(closes, days)).decision.notna().tolist() == [True] * 4
    closes = 100 * np.exp(0.3 / 365**0.5 * np.array([0, 0, -4, 4.5]))
    assert "the last move" in weekly_rule(pd.Series(closes, days)).note[3]
