"""Work grows until the interval is as narrow as asked, and no further."""

import pytest

import sigcli
from sigcli import GBM, Dual, Put
from tests.helpers import TINY, solve

PRICE = 4.4778
CASE = GBM(spot=36, rate=0.06), Put(strike=40), Dual()


def width(result):
    return (result.interval["high"] - result.interval["low"]) / result.estimates["lower"].value


def test_a_finer_accuracy_takes_more_work_and_is_met():
    rough, fine = (solve(*CASE, accuracy=accuracy)[0] for accuracy in ("1%", 0.0003))
    for result, accuracy in ((rough, 0.01), (fine, 0.0003)):
        assert result.interval["low"] <= PRICE <= result.interval["high"]
        assert width(result) <= accuracy
        assert not result.notes
    assert rough.paths["train"] < fine.paths["train"]
    assert rough.paths["test"] < fine.paths["test"]


def test_the_same_seed_gives_the_same_work_and_evaluate_the_same_numbers(tmp_path):
    job = sigcli.Job(
        model=CASE[0], payoff=Put(strike=40, exercise_dates=5), solver=Dual(), accuracy=0.001
    )
    first, second = sigcli.solve(job, tmp_path)[0], sigcli.solve(job)[0]
    assert (first.estimates, first.config) == (second.estimates, second.config)
    again = sigcli.solve((rule := sigcli.load(tmp_path)).job, rule=rule)[0]
    assert again.interval == pytest.approx(first.interval, rel=1e-7)


def test_steps_grow_where_the_grid_is_what_is_wide(monkeypatch):
    monkeypatch.setattr("sigcli.stopping.grids.AMERICAN_STEPS", 4)
    result = solve(GBM(rate=0.1), Put(exercise_dates="american"), Dual(), accuracy=0.006)[0]
    assert result.config["steps"] > 4
    assert width(result) <= 0.006


def test_a_network_takes_over_where_a_regression_stalls():
    class Calm(GBM):
        """Its state hides the price, and leaves a regression only the signature."""

        sufficient_state = True

        def state(self, channels, grid):
            return [0 * channels[:, 0]]

    class Bare(Put):
        def shape_features(self, underlying, grid):
            return [underlying[:, 0].log()]

    result = solve(Calm(), Bare(exercise_dates=5), Dual(), steps=10, accuracy=0.02)[0]
    assert result.config["approximator"]["_target_"] == "sigcli.MLP"
    assert width(result) <= 0.02


def test_what_the_user_sets_holds_and_a_miss_is_noted():
    result = solve(*CASE, "cpu", 1024, 512, steps=50, approximator=sigcli.Linear(), accuracy=1e-5)[
        0
    ]
    assert (result.paths, result.config["steps"]) == ({"train": 1024, "test": 512}, 50)
    assert "accuracy=1e-05 was not reached" in result.notes[0]


@pytest.mark.parametrize("key", ["accuracy", "target_gap"])
def test_a_share_may_be_written_in_percent_and_a_loose_one_is_questioned(cli, key):
    few = [
        "payoff.exercise_dates=4",
        "steps=8",
        "paths.train=4096",
        "paths.test=2048",
        "plots=false",
    ]
    assert sigcli.run(f"{key}=0.5%", *few).config[key] == 0.005
    assert "if you meant 0.1%" in sigcli.run(f"{key}=0.1", *few).notes[-1]
    assert "0.1% is 0.001" in cli(f"run {key}=0.5 {TINY}", 2).err
