"""A file means what its headers or the user say, and is refused where they do not say."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from sigcli import InputError, Recorded
from tests.helpers import assert_close, gbm_paths

RUN = "run model=recorded plots=false hydra.run.dir=fit model.file="
PATHS = gbm_paths(200, 10)
WEEKDAYS = pd.bdate_range("2026-11-30", periods=11)


def save_long(file, times, names=("path", "time"), **channels):
    count = len(next(iter(channels.values())))
    keys = dict(
        zip(names, (np.repeat(range(count), len(times)), np.tile(times, count)), strict=True)
    )
    pd.DataFrame(keys | {k: v.ravel() for k, v in channels.items()}).to_csv(file, index=False)


def result(folder="fit"):
    return sigcli.Result.load(Path(folder))


def test_columns_are_named_on_the_command_line(cli):
    np.save("clean.npy", PATHS)
    clean = sigcli.run(*RUN.split()[1:3], "model.file=clean.npy", "payoff.exercise_dates=2")
    save_long("own.csv", range(11), ("sim", "day"), open=PATHS + 1, **{"Adj Close": PATHS})
    assert "model.columns" in cli(f"{RUN}own.csv payoff.exercise_dates=2", status=2).err
    named = "'model.columns={path:sim,time:day,price:Adj Close}'"
    cli(f"{RUN}own.csv payoff.exercise_dates=2 {named}")
    assert result().estimates == clean.estimates
    save_long("other.csv", range(11), ("n", "t"), a=PATHS, b=-PATHS)
    cli("evaluate fit model.file=other.csv model.columns={path:1,price:a} hydra.run.dir=again")
    assert result("again").estimates == clean.estimates
    wrong = "evaluate fit model.columns={path:sim,time:day,price:last}"
    assert "no column 'last' for the price; its columns are sim" in cli(wrong, status=2).err


def test_several_assets(cli):
    first, second = gbm_paths(8000, 2), gbm_paths(8000, 2, seed=1)
    np.save("two.npy", np.stack([first, second], axis=2))
    call = "payoff=max_call payoff.exercise_dates=2"
    assert "model.assets: must say how many" in cli(f"{RUN}two.npy {call}", status=2).err
    assert "has only the channels" in cli(f"{RUN}two.npy {call} model.assets=3", status=2).err
    assert "channels price_1, price_2" in cli(f"{RUN}two.npy {call} model.assets=2").out
    payoffs = (np.maximum(first, second)[:, -1] - 100).clip(0)
    assert_close(result().estimates["european"], np.exp(-0.05) * payoffs.mean())
    assert sigcli.load("fit")([[100, 100], [90, 120], [95, 130]]).payoff[2] == pytest.approx(30)


def test_the_assets_of_a_long_file_are_its_first_columns_or_its_prices(tmp_path):
    file = tmp_path / "paths.csv"
    save_long(file, range(11), MSFT=PATHS, IBM=2 * PATHS, flow=-PATHS)
    assert Recorded(file=file, assets=2).channel_names == ("msft", "ibm", "flow")
    save_long(file, range(11), flow=-PATHS, price_2=2 * PATHS, price_1=PATHS)
    assert Recorded(file=file, assets=2).channel_names == ("price_1", "price_2", "flow")


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        (gbm_paths(101, 50)[:, 1:].T, "", "transpose it"),
        (gbm_paths(101, 50)[:, 1:].T, "model.rebase=ratio", "transpose it"),
        (gbm_paths(101, 50)[:, 1:].T, "payoff=execution", "transpose it"),
        (gbm_paths(50, 51)[:, 1:], "", "must share today's price"),
        (np.log(gbm_paths(50, 50) / 100), "", "must be positive"),
        (np.log(gbm_paths(50, 50) / 100), "model.rebase=ratio", "needs positive first prices"),
        (gbm_paths(50, 50), "model.rebase=difference", "use model.rebase=ratio"),
        (gbm_paths(50, 50), "steps=100", "must make up the 50 steps"),
    ],
)
def test_values_that_cannot_be_the_paths_of_this_job(cli, values, keys, message):
    np.save("paths.npy", values)
    assert message in cli(f"{RUN}paths.npy {keys}", status=2).err


def test_rebasing_serves_the_fit_and_the_observed_path_alike(cli):
    starts = np.random.default_rng(0).uniform(10, 50, (200, 1))
    np.save("pieces.npy", PATHS * starts)
    out = cli(f"{RUN}pieces.npy payoff.exercise_dates=10 model.rebase=ratio").out
    assert "rebased to 100" in out
    assert sigcli.load("fit")([4000, 3800]).payoff.tolist() == pytest.approx([0, 5], abs=1e-4)
    moves = Recorded(file="pieces.npy", rebase="difference").read(0, 200)
    np.testing.assert_allclose(
        np.sort(moves[-1, 0]), np.sort((PATHS[:, -1] - 100) * starts[:, 0]), atol=1e-3
    )


def test_the_advice_for_steps_that_the_dates_do_not_divide_works(cli):
    np.save("year.npy", gbm_paths(40, 252))
    assert "payoff.exercise_dates=42 and" in cli(f"{RUN}year.npy", status=2).err
    cli(f"{RUN}year.npy payoff.exercise_dates=42")


def test_dates_give_the_horizon_and_the_summary_says_what_was_read(cli):
    save_long("weeks.csv", WEEKDAYS, price=PATHS)
    run = f"{RUN}weeks.csv payoff.exercise_dates=10"
    assert "span 14 days" in cli(f"{run} horizon=1", status=2).err
    assert "200 paths of 10 steps over 14 days; channels price; first price 100" in cli(run).out
    assert result().config["horizon"] == 14 / 365
    cli(f"{run} horizon=10/252 hydra.run.dir=trading")
    assert result("trading").config["horizon"] == 10 / 252
    job = sigcli.Job(
        model=Recorded(file="weeks.csv"),
        payoff=sigcli.Put(exercise_dates=2),
        solver=sigcli.Primal(),
    )
    assert sigcli.solve(job)[1].job.horizon == 14 / 365


@pytest.mark.parametrize(
    ("times", "horizon"), [(range(11), None), (range(0, 77, 7), None), (np.arange(11) / 4, 2.5)]
)
def test_only_fractions_are_taken_for_years_unasked(tmp_path, times, horizon):
    save_long(tmp_path / "paths.csv", times, price=PATHS)
    assert Recorded(file=tmp_path / "paths.csv").horizon == horizon


def test_a_horizon_tells_days_from_months(tmp_path):
    save_long(tmp_path / "paths.csv", [f"{n}/1/2026" for n in range(1, 12)], price=PATHS)
    model = Recorded(file=tmp_path / "paths.csv")
    with pytest.raises(InputError, match="day/month or month/day"):
        _ = model.horizon
    model.check(sigcli.Grid(10 / 12, 10))
    model.check(sigcli.Grid(10 / 365, 10))
    with pytest.raises(InputError, match=r"horizon=0\.25"):
        model.check(sigcli.Grid(0.25, 10))


@pytest.mark.parametrize("zone", [None, "Europe/London"])
def test_hours_across_a_clock_change(tmp_path, monkeypatch, zone):
    save_long(
        tmp_path / "hours.csv",
        pd.date_range("2026-03-28 20:00", periods=11, freq="h", tz=zone).astype(str),
        price=PATHS,
    )
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/London")
        time.tzset()
        horizon = Recorded(file=tmp_path / "hours.csv").horizon
    time.tzset()
    assert horizon == pytest.approx(10 / 24 / 365)


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ("payoff.strike=4500", "payoff.strike=4500"),
        ("'payoff.knock_out=[null,5000]'", "payoff.knock_out=5000"),
        ("payoff=asian_put payoff.past_fixings=3 payoff.past_mean=4400", "payoff.past_mean=4400"),
        ("payoff=hedge claim=call claim.strike=4500", "claim.strike=4500"),
        ("payoff=max_call model.assets=2 payoff.strike=4500", "payoff.strike=4500"),
        ("payoff=basket_put model.assets=2 'payoff.weights=[40,5]' payoff.strike=4500", None),
        ("payoff=basket_call model.assets=2 'payoff.weights=[1,-1]' payoff.strike=5", None),
        ("payoff=asian_put payoff.past_fixings=3 payoff.past_mean=20 'payoff.knock_out=[10,400]'", None),
    ],
)  # fmt: skip
def test_prices_must_be_in_the_units_of_rebased_paths(cli, keys, refused):
    assets = [PATHS, gbm_paths(200, 10, seed=1)] if "assets" in keys else [PATHS]
    np.save("index.npy", 45 * np.stack(assets, 2))
    dates = "" if "hedge" in keys else "payoff.exercise_dates=2"
    err = cli(f"{RUN}index.npy model.rebase=ratio {keys} {dates}", status=2 if refused else 0).err
    assert not refused or (refused in err and "in percent of the spot" in err)


def test_each_strike_of_a_chain_must_be_in_those_units(tmp_path):
    np.save(tmp_path / "index.npy", 45 * PATHS)
    model = Recorded(file=tmp_path / "index.npy", rebase="ratio")
    with pytest.raises(InputError, match=r"payoff\.strike=4500"):
        model.check_units({"payoff.strike": (100.0, 4500.0)}, sigcli.Put().compared_prices)
