"""One fit serves nearby starts, gives the Greeks, and declines what it has not seen."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import sigcli
from sigcli import GBM, MLP, Dual, Primal, Put
from tests.helpers import assert_brackets, assert_close, estimates, gbm_paths, solve

oracles = pytest.importorskip("benchmarks.oracles")


class Digital(sigcli.StoppingPayoff):
    nonnegative = True

    strike: float = 100.0

    def reward(self, underlying):
        return (underlying[:, 0] < self.strike).to(underlying.dtype)


class Unscaled(GBM):
    proportional = False


@pytest.fixture(scope="module")
def default_rule(device):
    return solve(GBM(), Put(), Dual(), device, test=2**13)[1]


def held(spot, dates=50, horizon=1.0):
    return oracles.held(GBM(spot=spot), Put(exercise_dates=dates), horizon).price


def assert_right_from_85_to_115(rule, dates):
    spots = np.linspace(85, 115, 7)
    found = rule.batch(spots[:, None])
    true = np.array([held(spot, dates) for spot in spots])
    assert found.continuation.to_numpy() == pytest.approx(true, abs=0.15)
    clear = abs(true - found.payoff) > 0.15
    assert (found.decision == np.where(true > found.payoff, "hold", "exercise"))[clear].all()


def test_continuation_values_from_other_starts(default_rule):
    assert_right_from_85_to_115(default_rule, 50)
    later = default_rule([93, 92, 94.5])
    true = [held(93), held(92, 49, 0.98), held(94.5, 48, 0.96)]
    assert later.continuation.tolist() == pytest.approx(true, abs=0.01)


@pytest.mark.parametrize(
    ("model", "approximator"), [(Unscaled(), None), (GBM(), MLP(width=32, updates=500))], ids=repr
)
def test_also_with_a_network_or_without_scaling(device, model, approximator):
    problem = model, Put(exercise_dates=10), Dual(), device, 2**15, 256
    assert_right_from_85_to_115(solve(*problem, steps=10, approximator=approximator)[1], 10)


def test_scoring_from_another_spot(default_rule):
    job = default_rule.job.model_copy(update={"model": GBM(spot=93)})
    result, _ = sigcli.solve(job, rule=default_rule)
    assert_brackets(result.estimates, 9.564, rounding=5e-4)
    assert result.estimates["gap"].value < 0.005
    assert_close(result.estimates["delta"], -0.592, slack=5e-4)
    assert not result.notes
    far, _ = sigcli.solve(job.model_copy(update={"model": GBM(spot=200)}), rule=default_rule)
    assert "delta" not in far.estimates
    assert "price starts at 200" in far.notes[-1]


def test_rows_beyond_the_training_paths_get_no_decision(default_rule):
    jump = default_rule([100, 130])
    assert jump.decision[0] == "hold"
    assert jump[["continuation", "decision"]].iloc[1].isna().all()
    assert "the rule has seen" in jump.note[1]
    assert default_rule([60, 61, 62]).decision.isna().all()
    usual = default_rule.batch(gbm_paths(200, 50))
    assert usual.decision.notna().mean() > 0.999
    assert usual.continuation.min() >= 0


def test_a_primal_rule_shows_no_value_where_it_has_fitted_none(device):
    _, rule = solve(GBM(), Put(exercise_dates=4), Primal(), device, 2**16, 64)
    found = rule([100, 110, 90])
    assert found.continuation[:2].isna().all()
    assert found.continuation[2] == pytest.approx(held(90, 2, 0.5), abs=0.3)
    assert found.decision.tolist() == ["hold"] * 3


def test_a_policy_gives_nothing_from_its_first_strange_row_on():
    _, rule = solve(sigcli.FBM(hurst=0.5), sigcli.Tracking(), sigcli.LinearControl(), steps=10)
    assert rule([0, 0.1, 9, 0.1, 0.2]).control.notna().tolist() == [True, True] + [False] * 3


def test_the_greeks_of_a_digital(device):
    """It pays at the horizon only, so Black and Scholes's formula applies."""
    payoff = Digital(strike=95, exercise_dates=1, first_exercise=2)
    found = estimates(GBM(), payoff, Dual(), device, 2**15, 2**15, horizon=2)
    deviation = 0.2 * math.sqrt(2)
    d = (math.log(100 / 95) + 0.06) / deviation
    delta = -math.exp(-0.1) * norm.pdf(d) / (100 * deviation)
    assert_close(found["delta"], delta)
    assert found["delta"].stderr < 0.05 * -delta
    assert_close(found["gamma"], -delta * (d + deviation) / (100 * deviation))


def test_a_price_that_jumps_at_the_spot_has_no_greeks():
    assert "delta" not in estimates(GBM(), Digital(exercise_dates=5), Dual(), "cpu", 4096, 512)


def test_exercise_today_has_the_payoffs_greeks():
    found = estimates(GBM(spot=70), Put(exercise_dates=5), Dual(), "cpu", 4096, 512)
    assert (found["delta"].value, found["gamma"].value) == pytest.approx((-1, 0))


def test_the_error_of_delta_covers_a_poor_rule_under_wild_variance(device):
    model = sigcli.Heston(kappa=5, vol_of_vol=2)
    network = MLP(width=32, updates=500)
    found = estimates(
        model, Put(exercise_dates=12), Dual(), device, test=4096, approximator=network
    )
    assert abs(found["delta"].value + 0.2574) < 3 * found["delta"].stderr < 0.03


def test_tables_for_a_notebook(default_rule):
    boundary = default_rule.boundary().set_index("time").high
    assert boundary.iloc[-1] == pytest.approx(100, abs=0.1)
    assert held(boundary.iloc[25], 25, 0.5) == pytest.approx(100 - boundary.iloc[25], abs=0.01)
    outcomes = default_rule.outcomes()
    assert len(outcomes) == 2**13
    assert (outcomes.exercise_time.isna() == (outcomes.payoff == 0)).all()
    assert abs(outcomes.discounted_payoff.mean() - 6.0786) < 4 * outcomes.discounted_payoff.sem()
    assert outcomes.hedge_error.abs().mean() < 0.1
    paths = gbm_paths(3, 50)
    one = default_rule.batch(paths).query("path == 2").drop(columns="path")
    pd.testing.assert_frame_equal(one.reset_index(drop=True), default_rule(paths[2]), atol=1e-4)


def test_answers_are_right_up_to_the_edge_of_the_range(device):
    _, rule = solve(GBM(), Put(exercise_dates=4), Dual(), device, test=64, steps=4)
    ends = np.linspace(25, 75, 26)
    found = rule.batch(85 * (ends[:, None] / 85) ** np.linspace(0, 1, 4)).query("time == 0.75")
    answered = found.dropna(subset="decision")
    assert 5 < len(answered) < len(found)
    assert (answered.decision == "exercise").all()
    assert (answered.continuation - answered.payoff).to_numpy() == pytest.approx(-1.242, abs=0.2)
