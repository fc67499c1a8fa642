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
    monkeypatch.setattr("sigcli.stopping.steps.AMERICAN_STEPS", 4)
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


def test_another_model_gets_the_test_paths_that_its_accuracy_needs(cli):
    cli("run payoff.exercise_dates=4 steps=8 accuracy=1% plots=false hydra.run.dir=fit")
    cli("evaluate fit model.volatility=0.25 hydra.run.dir=other")
    assert sigcli.Result.load("other").paths["test"] > sigcli.Result.load("fit").paths["test"]


def test_the_simulation_is_refined_between_the_steps_that_a_contract_watches(cli):
    heston = "model=heston model.vol_of_vol=1 model.kappa=4 horizon=0.5 steps=4 accuracy=1%"
    barrier = "payoff.knock_out=[50,null] payoff.exercise_dates=2 plots=false"
    result = sigcli.run(*heston.split(), *barrier.split())
    assert result.config["signature"]["refinement"] > 1
    assert result.config["steps"] == 4
    assert not any("accuracy" in note for note in result.notes)
