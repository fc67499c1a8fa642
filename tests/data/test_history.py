"""One long series: its periods, its errors, and rules that roll along it."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import sigcli
from benchmarks.histories import best_bets, bouncing
from sigcli.core.dependence import dependent_errors
from sigcli.runs.runner import settle
from tests.helpers import assert_close, solve

DECAY = 0.5 ** (1 / 10)
TRADE = "run payoff=trading model=history model.file=s.csv steps=10 plots=false"


def series(rows, decay=1.0, seed=0):
    return 100 * np.exp(
        lfilter([1], [1, -decay], np.random.default_rng(seed).normal(0, 0.01, rows))
    )


def save(file, prices, frequency="B"):
    dates = pd.date_range("2001-01-01", periods=len(prices), freq=frequency)
    pd.DataFrame({"Date": dates, "Close": prices}).to_csv(file, index=False)
    return file


def test_periods_follow_each_other_and_share_no_row(tmp_path):
    np.save(file := tmp_path / "rows.npy", np.arange(500.0))
    model = sigcli.History(file=file, rebase="none")
    job = sigcli.Job(model=model, payoff=sigcli.Trading(), solver=sigcli.DeepControl(), steps=10)
    sampler, rows = settle(job)[1].sampler, []
    for stream in list(sigcli.Stream)[:3]:
        windows = torch.cat([batch.channels[:, 0] for batch in sampler.batches(stream)], 1)
        assert (windows.diff(dim=0) == 1).all() and len(windows[0].unique()) == windows.shape[1]
        rows += windows.unique().tolist()
    assert rows == list(range(500))


@pytest.mark.parametrize(("windows", "steps", "memory"), [(730, 20, 0), (90, 20, 0), (730, 1, 0.8)])
def test_two_errors_cover_the_mean_of_dependent_windows(windows, steps, memory):
    moves = np.random.default_rng(0).normal(size=(4000, windows + steps + 49))
    sums = lfilter(np.ones(steps), [1, -memory], moves)[:, -windows:]
    errors = np.array(dependent_errors(torch.from_numpy(sums.copy()), steps))
    assert 0.925 < np.mean(abs(sums.mean(1)) < 1.96 * errors) < 0.975


def test_a_position_on_a_random_walk_has_the_error_of_its_days(tmp_path, device):
    model = sigcli.History(file=save(tmp_path / "s.csv", series(8000)))
    long = sigcli.Trading(control_bounds=(0.999, 1))
    result = solve(model, long, sigcli.DeepControl(), device, steps=20)[0]
    assert result.estimates["cost"].stderr == pytest.approx(
        20 / result.paths["test"] ** 0.5, rel=0.3
    )
    assert result.config["horizon"] == pytest.approx(28 / 365, rel=1e-3)


def test_mean_reversion_is_earned_and_a_random_walk_is_left_alone(cli):
    save("s.csv", series(2500))
    assert "no gain" in cli(TRADE).out
    save("s.csv", series(2500, DECAY))
    out = cli(f"{TRADE} hydra.run.dir=rule").out
    assert "training    2001-01-01 to 2005-" in out and "124 independent" in out
    save("new.csv", prices := series(20_000, DECAY, seed=1))
    answers = pd.read_csv(io.StringIO(cli("apply rule new.csv").out))
    assert answers["date"].equals(pd.read_csv("new.csv")["Date"])
    moves = np.diff(prices)
    earned = answers["position"].fillna(0)[:-1] @ moves
    assert earned > 0.8 * np.sign(100 - prices[:-1]) @ moves
    early = sigcli.load("rule")(prices[:34])
    np.testing.assert_allclose(early["position"], answers["position"][:34], atol=1e-4)
    assert "apart" in cli(f"apply rule {save('weekly.csv', prices[:99], 'W')}", status=2).err


@pytest.mark.parametrize("rows", [2000, 25_000], ids=["linear", "network"])
def test_a_trader_sees_the_latest_moves(cli, rows):
    np.save("s.npy", bouncing(rows, seed=0))
    cli(f"{TRADE} model.file=s.npy hydra.run.dir=rule")
    fresh = bouncing(20_000, seed=1)
    returns, positions = np.diff(fresh) / fresh[:-1], sigcli.load("rule")(fresh)["position"]
    # A window's first position has seen no move, and its second only one.
    assert positions.fillna(0)[:-1] @ returns > 0.7 * best_bets(fresh)[:-1] @ returns


@pytest.mark.parametrize("mark", [".", "", "null"])
def test_holidays_are_passed_over(cli, mark):
    frame = pd.read_csv(save("s.csv", series(600)), dtype=str)
    is_open = frame.index % 29 > 0
    frame[is_open].to_csv("clean.csv", index=False)
    frame.assign(Close=frame.Close.where(is_open, mark)).to_csv("s.csv", index=False)
    found, clean = (sigcli.History(file=file) for file in ("s.csv", "clean.csv"))
    assert found.fingerprint() == clean.fingerprint() and found.horizon == clean.horizon
    cli(f"{TRADE} hydra.run.dir=rule")
    assert cli("apply rule s.csv").out == cli("apply rule clean.csv").out


def test_a_missing_value_is_no_holiday(cli):
    frame = pd.read_csv(save("s.csv", series(600))).rename(columns={"Close": "price"})
    frame.assign(price=frame.price.mask(frame.index == 9))[["price"]].to_csv("s.csv")
    assert "row 11, column 2 (price): is empty" in cli(TRADE, status=2).err
    volume = frame.price.mask(frame.index.isin([5, 9]))
    frame.assign(price=frame.price.mask(frame.index == 5), volume=volume).to_csv("s.csv")
    assert "row 11, column 4 (volume): is empty" in cli(TRADE, status=2).err


@pytest.mark.parametrize("header", [["Open time", "Close"], False])
def test_unix_times_are_dates_in_any_column_that_is_named(tmp_path, header):
    frame = pd.DataFrame({"a": 1_767_225_600_000 + 3_600_000 * np.arange(480), "b": series(480)})
    frame.to_csv(file := tmp_path / "s.csv", index=False, header=header)
    history = sigcli.History(file=file, columns={"time": 1, "price": 2})
    assert "from 2026-01-01T00:00:00 to 2026-01-20T23:00:00" in history.describe()


def test_spikes_are_refused_by_their_dates(cli):
    prices = series(600)
    prices[[150, 420, 421]] *= [100, 0.5, 0.5]
    save("s.csv", prices)
    assert "at 2001-07-30, 2002-08-12, 2002-08-13," in cli(TRADE, status=2).err
    assert "straight back" in cli(f"{TRADE} model.keep_spikes=true").out


def test_a_crash_and_heavy_tails_are_no_spikes(tmp_path):
    random, grid = np.random.default_rng(0), sigcli.Grid(1, 10)
    october_1987 = [-3.0, -2.4, -5.3, -22.9, 5.2, 8.7, -4.0, 0.0, -8.6, 2.4]
    for number in range(20):
        moves = 0.5 * random.standard_t(3, 5000)
        moves[2000:2010] = october_1987
        np.save(file := tmp_path / f"{number}.npy", 100 * np.exp(moves.cumsum() / 100))
        history = sigcli.History(file=file).cut(10)
        history.check(grid)
        assert "straight back" not in history.describe()


def test_fitted_rows_are_not_scored_again_from_another_file(cli):
    prices = series(1500, DECAY)
    save("s.csv", prices[:1000])
    assert "validation  2002-11-25 to 2003-09-04" in cli(f"{TRADE} hydra.run.dir=rule").out
    save("later.csv", (0.7 * prices[100:]).round(2))
    assert "599 rows left out" in cli("evaluate rule model.file=later.csv").out
    save("early.csv", prices[:750])
    assert "new to the rule" in cli("evaluate rule model.file=early.csv", status=2).err
    save("other.csv", series(1000, DECAY, seed=1))
    assert "left out" not in cli("evaluate rule model.file=other.csv").out


def test_stopping_and_hedging_on_a_history(cli):
    save("s.csv", series(4000) * np.exp(-(0.01**2) / 2 * np.arange(4000)))
    keys = ("model=history", "model.file=s.csv", "plots=false")
    # Without interest, the put and the call at the money are both worth the European.
    price = 100 * 0.01 * (10 / 2 / np.pi) ** 0.5
    put = sigcli.run(*keys, "payoff.exercise_dates=10")
    assert_close(put.estimates["lower"], price)
    assert put.estimates["lower"].stderr > 0.06
    answers = sigcli.load(put.folder)("s.csv")
    assert answers["date"].is_unique and len(answers) == 4000
    found = sigcli.run(*keys, "payoff=hedge", "steps=10", "payoff.trading_cost=0.005").estimates
    assert found["risk_reduction"].value > 2 * found["risk_reduction"].stderr


def test_the_summary_names_a_split_and_interest_without_dates(tmp_path):
    def described(file, **keys):
        return sigcli.History(file=file, **keys).describe()

    prices = series(500)
    assert "split" not in described(save(tmp_path / "stale.csv", prices[::25].repeat(25)))
    assert "interest" not in described(save(tmp_path / "clean.csv", prices), rate=0.05)
    np.save(array := tmp_path / "s.npy", prices)
    assert "interest" in described(array, rate=0.05) and "interest" not in described(array)
    prices[5:] /= 2
    line = described(save(tmp_path / "split.csv", prices))
    assert "a split or a bad price" in line and "at 2001-01-08" in line


def test_a_history_keeps_its_local_dates(tmp_path):
    days = pd.bdate_range("2026-01-05", periods=300, tz="Europe/Berlin", name="Date")
    pd.Series(series(300), days, name="Close").to_csv(file := tmp_path / "berlin.csv")
    assert "300 rows from 2026-01-05 to 2027-02-26;" in sigcli.History(file=file).describe()


def test_several_columns(cli):
    frame = pd.DataFrame({"a": series(600), "b": series(600, seed=1), "c": series(600, seed=2)})
    frame.to_csv("s.csv", index=False)
    cli(f"{TRADE} model.columns=[c,a] hydra.run.dir=rule")
    answers = sigcli.load("rule")(frame)
    np.testing.assert_allclose(answers[["price_1", "price_2"]], frame[["c", "a"]])
    assert {"position_1", "position_2"} < set(answers)


@pytest.mark.parametrize(
    ("prices", "overrides", "message"),
    [
        (series(150), "", "needs 200 rows"),
        (series(500) - 100, "", "model.rebase=difference or none"),
        (series(500), "model.rebase=difference payoff.trading_cost=0.01", "hides the prices"),
        (series(500), "payoff=hedge model.rebase=none", "use model.rebase=ratio"),
        (series(500), "payoff=hedge claim.strike=4000", "in percent of the spot"),
        (series(500), "horizon=1", "a fit takes that"),
        (series(500), "paths.test=20", "at least 40"),
    ],
)
def test_bad_input(cli, prices, overrides, message):
    save("s.csv", prices)
    assert message in cli(f"{TRADE} {overrides}", status=2).err
