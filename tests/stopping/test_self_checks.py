"""A job whose own figures break what must hold of them fails, and prints no price."""

import pytest
import torch

import sigcli
from benchmarks import oracles
from sigcli import GBM, Batch, Dual, Put
from tests.helpers import assert_brackets, solve

SIZES = {"train": 8192, "test": 16384, "steps": 10}


def vouched_for(**members):
    """A model that claims all that GBM does, so that no check before the job stops it."""
    claims = dict.fromkeys(["trusted", "risk_neutral", "sufficient_state", "follows_market"], True)
    return type("Faulty", (GBM,), {"__module__": __name__, "weak_order": None} | claims | members)()


def test_a_martingale_that_is_off_centre():
    def simulate(self, noise, grid):
        batch = GBM.simulate(self, noise, grid)
        return Batch(batch.channels, batch.innovations + 0.05, batch.normals)

    with pytest.raises(sigcli.NumericalError, match="its martingale has the mean"):
        solve(vouched_for(simulate=simulate), Put(exercise_dates=5), Dual(), **SIZES)


def test_a_european_that_is_not_the_exact_one(cli, monkeypatch):
    simulate = GBM.simulate

    def too_volatile(self, noise, grid):
        return simulate(self.model_copy(update={"volatility": 0.21}), noise, grid)

    monkeypatch.setattr(GBM, "simulate", too_volatile)
    outcome = cli("run payoff.exercise_dates=5 steps=10 paths.train=8192 paths.test=16384", 1)
    assert "cannot be right beside the exact 5.57353" in outcome.err
    assert "lower" not in outcome.out


def test_more_dates_that_are_worth_less():
    def simulate(self, noise, grid):
        wilder = self.model_copy(update={"volatility": 0.2 + 0.5 / grid.steps})
        return GBM.simulate(wilder, noise, grid)

    with pytest.raises(sigcli.NumericalError, match="with fewer dates"):
        solve(vouched_for(simulate=simulate), Put(exercise_dates="american"), Dual(), **SIZES)


def test_a_lower_bound_above_what_any_price_can_be():
    def simulate(self, noise, grid):
        batch = GBM.simulate(self, noise, grid)
        growth = torch.exp(grid.times(batch.channels))[:, None, None]
        return Batch(batch.channels * growth, batch.innovations, batch.normals)

    with pytest.raises(sigcli.NumericalError, match="no price can be above 100"):
        solve(vouched_for(simulate=simulate), sigcli.Call(exercise_dates=5), Dual(), **SIZES)


def test_a_barrier_that_no_path_reaches_gives_the_martingale_no_drift():
    model = sigcli.MeanReverting(spot=1.82, rate=0.0275, volatility=0.306, level=2.1669, speed=8.9)
    call = sigcli.Call(strike=2.592, exercise_dates=12, knock_out=(1.20538, None))
    keys = {"horizon": 0.912, "steps": 24, "seed": 3197, "test": 4096}
    found = solve(model, call, Dual(), **keys)[0].estimates
    assert_brackets(found, oracles.on_a_grid(model, call, 0.912, 24))


def test_an_override_of_rewards_is_what_is_priced():
    class Triple(Put):
        def rewards(self, underlying, grid):
            return 3 * super().rewards(underlying, grid)

    keys = {"horizon": 0.5, "steps": 10, "train": 4096, "test": 4096}
    found = solve(GBM(), Triple(exercise_dates=5), Dual(), **keys)[0].estimates
    assert_brackets(found, 3 * oracles.on_a_grid(GBM(), Put(exercise_dates=5), 0.5))
