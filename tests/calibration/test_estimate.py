from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from benchmarks.patterns import Calendar, around_the_clock, session, smile, weekdays
from benchmarks.recovery import history_of
from sigcli.calibration.roughness import regression, whittle
from sigcli.core.progress import silent

DAYS = pd.bdate_range("2001-01-01", periods=5000, name="Date")
MINUTES = pd.date_range("2026-01-05", periods=400, freq="min", name="Date")


@pytest.fixture(scope="module")
def history():
    return pd.Series(history_of(0.3, 1.9, np.random.default_rng(0)), DAYS, name="rv")


def test_the_default_allows_for_the_noise_that_misleads_the_regression(cli, history):
    history[::-1].to_csv("rv.csv")
    cli("estimate rv.csv 'columns={variance:rv}' hydra.run.dir=fit")
    found = sigcli.Result.load("fit").estimates
    assert abs(found["hurst"].value - 0.3) < 3 * found["hurst"].stderr < 0.12
    assert abs(found["eta"].value - 1.9) < 3 * found["eta"].stderr < 0.8
    assert Path("fit/scaling.png").exists()
    plain = sigcli.estimate(history, columns={"variance": "rv"}, method="regression", plots=False)
    assert plain.estimates["hurst"].value < found["hurst"].value and "bias" in plain.notes[0]


def test_both_methods_find_the_parameters_of_the_rough_bergomi_simulator():
    model, grid = sigcli.RoughBergomi(hurst=0.2, eta=1.5), sigcli.Grid(4, 1008)
    paths = model.simulate(sigcli.Noise(12), grid).channels[1:, 1].double().log().numpy().T
    for method in (regression, whittle):
        found = [method(logs) for logs in paths]
        assert np.mean([f.hurst for f in found]) == pytest.approx(0.2, abs=0.04)
        assert np.mean([np.exp(f.log_eta) * 252**f.hurst for f in found]) == pytest.approx(
            1.5, 0.15
        )


def test_highs_lows_and_closes_give_the_roughness(cli):
    random = np.random.default_rng(0)
    moves = np.sqrt(history_of(0.15, 1.9, random) / 200)[:, None] * random.normal(size=(5000, 200))
    prices = 100 * np.exp(moves.cumsum().reshape(5000, -1))
    frame = pd.DataFrame(
        {"High": prices.max(1), "Low": prices.min(1), "Close": prices[:, -1]}, DAYS
    )
    hurst = sigcli.estimate(frame, plots=False).estimates["hurst"]
    assert abs(hurst.value - 0.15) < 3 * hurst.stderr < 0.18
    with pytest.raises(sigcli.InputError, match="outside the day's range"):
        sigcli.estimate(frame.assign(Close=frame.Close / 2))
    frame[:300].to_csv("undated.csv", index=False)
    cli("estimate undated.csv plots=false")
    frame[300::-1].to_csv("undated.csv", index=False)
    assert "newest first" in cli("estimate undated.csv", 2).err


@pytest.fixture
def study(tmp_path):
    def run(frame, **keys):
        frame.to_csv(file := tmp_path / "history.csv", index=False)
        return sigcli.Estimation(file=file, **keys).run(silent)

    return run


def drawn(calendar, hurst=0.25):
    return calendar.history(hurst, np.random.default_rng(0))


def assert_same(found, clean, errors):
    for name, estimate in clean.estimates.items():
        assert abs(found.estimates[name].value - estimate.value) <= errors * estimate.stderr


@pytest.mark.parametrize(
    "calendar",
    [
        Calendar("1h", 250, around_the_clock, as_bars=True),
        Calendar("1D", 2000, weekdays),
        Calendar("1D", 2000, weekdays, dated=False),
        Calendar("30min", 400, smile, session, holidays=0.04),
        Calendar("5min", 9, lambda times: np.sin(times.hour.to_numpy() * np.pi / 12)),
    ],
    ids=["daily cycle", "quiet weekends", "no dates", "trading hours", "under two weeks"],
)
def test_a_pattern_changes_nothing(study, calendar):
    """The pattern keeps to summer time, and the file does not."""
    found = study(drawn(calendar))
    plain = study(drawn(replace(calendar, pattern=lambda times: np.zeros(len(times)))))
    assert_same(found, plain, 0.5)
    assert abs(found.estimates["hurst"].value - 0.25) < 3 * found.estimates["hurst"].stderr
    assert "pattern over" in found.statement["method"]


@pytest.mark.parametrize("always_moves", [False, True])
def test_trading_hours_give_hurst_and_eta_whatever_happens_overnight(study, always_moves):
    calendar, random = (
        Calendar("15min", 365, smile, session, always_moves),
        np.random.default_rng(0),
    )
    found = [study(calendar.history(0.25, random)).estimates for _ in range(6)]
    # The log-variance moves by 0.35 in a day, and rough Bergomi's driver by √1.198 in a year.
    for name, truth in (("hurst", 0.25), ("eta", 0.35 * 365**0.25 / 1.198**0.5)):
        values, errors = np.array([(each[name].value, each[name].stderr) for each in found]).T
        assert abs(values.mean() - truth) < 3 * errors.mean() / len(found) ** 0.5


@pytest.mark.parametrize("missing", [13, 1500])
def test_a_gap_changes_neither_hurst_nor_the_length_of_a_year(study, history, missing):
    clean = history[:3000].rename("variance").reset_index()
    later = clean.index >= 1900
    moved = clean.assign(Date=DAYS[clean.index + missing * later])
    found = study(moved.assign(variance=clean.variance * np.where(later, 1 + missing / 10, 1)))
    assert_same(found, study(clean), 0.25)
    assert "1 long gap" in found.statement["data"]


def test_spikes_are_named_and_left_out(study):
    clean = drawn(Calendar("1D", 3000, weekdays, as_bars=True))
    spoilt = clean.copy()
    spoilt.loc[[150, 420, 423, 1850], ["high", "close"]] *= 100
    spoilt.loc[2000, "low"] /= 10
    found = study(spoilt)
    assert_same(found, study(clean), 0.5)
    assert "rows 152, 422, 425, 1852, 2002," in found.notes[0]
    assert "rows 2851, 2581, 2578, " in study(spoilt[::-1], method="regression").notes[1]


def test_a_crash_is_no_spike(study, history):
    frame = history.rename("variance").reset_index()
    frame.loc[2000:2010, "variance"] *= [4, 100, 60, 30, 15, 15, 20, 10, 8, 5, 3]
    assert not study(frame).notes


def test_holidays_and_unix_times_are_read_as_the_clean_file(study):
    frame = drawn(Calendar("1D", 600, weekdays, as_bars=True))
    is_open = (frame.time.dt.day_of_week < 5) & (frame.index % 29 > 0)
    clean = study(frame[is_open])
    dots = frame.astype(str).where(is_open, ".", axis=0).assign(time=frame.time)
    assert_same(study(dots), clean, 1e-3)
    stamps = (frame.pop("time") - pd.Timestamp(0)) // pd.Timedelta(milliseconds=1)
    assert_same(study(frame.assign(k=stamps)[is_open], columns={"time": "k"}), clean, 1e-3)
    with pytest.raises(sigcli.InputError, match="time:open_time"):
        study(frame.assign(open_time=stamps, close_time=stamps + 999))


def test_the_regression_takes_the_rows_as_its_authors_do(study):
    frame = drawn(Calendar("1D", 1000, weekdays, spikes=2))
    found = study(frame, method="regression").estimates["hurst"]
    assert found.value == pytest.approx(regression(np.log(frame.variance.to_numpy())).hurst)


def test_a_smoothed_variance_gets_a_note(cli, history):
    smoothed = history[:1000].ewm(alpha=0.06).mean().rename("variance")
    assert "smoothing" in sigcli.estimate(smoothed, plots=False).notes[-1]


def test_a_steep_trend_with_a_large_move_is_no_change_of_unit(cli, history):
    rows = np.arange(1000)
    trend = 0.13 * (rows - 480).clip(0, 40) + 2.4 * (rows >= 500)
    steep = (history[:1000] ** 0.1 * np.exp(trend - trend[-1])).rename("variance")
    assert sigcli.estimate(steep, plots=False).status == "ok"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda h: h.rename("rv"), "no column for the variance"),
        (lambda h: h[:100], "needs 250"),
        (np.log, "is negative"),
        (lambda h: pd.concat([h, h]), "second row with that time"),
        (lambda h: h[:400].set_axis(MINUTES), "a pattern over the day"),
        (lambda h: h * np.nan, "has no value beside it"),
        (lambda h: h.mask(h.index.day < 9, 0), "at most 10% may be empty or zero"),
        (
            lambda h: h.to_frame().set_axis(pd.RangeIndex(5000, 0, -1, name="day")),
            "'columns={time:day}'",
        ),
        (
            lambda h: h.where(np.arange(len(h)) < 900, 252 * h),
            "at row 902 the variance changes for good",
        ),
        (lambda h: h * 0 + 1, "mostly repeats"),
    ],
)
def test_bad_input_gets_one_line(cli, history, spoil, message):
    spoil(history.rename("variance")).to_csv("history.csv")
    (line,) = cli("estimate history.csv", 2).err.splitlines()
    assert message in line
