"""Cases far from the benchmarks: the result is of use, or says that it is not."""

import numpy as np
import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Call, Dual, Primal, Put
from tests.helpers import assert_brackets, assert_close, estimates, gbm_paths, relative_gap, solve

oracles = pytest.importorskip("benchmarks.oracles")


class Straddle(sigcli.StoppingPayoff):
    def reward(self, underlying):
        return (underlying[:, 0] - 100).abs()


@pytest.mark.parametrize(
    ("model", "payoff", "horizon"),
    [
        (GBM(rate=0.04, dividend=0.02, volatility=0.5), Call(exercise_dates=30), 30),
        (GBM(volatility=1), Call(), 10),
        (GBM(volatility=1, dividend=-0.01), Call(exercise_dates=10), 30),
        (GBM(volatility=1), Put(exercise_dates=10), 30),
    ],
)
def test_long_and_volatile_options(device, model, payoff, horizon):
    result, rule = solve(model, payoff, Dual(), device, 2**14, 2**13, horizon=horizon)
    truth = oracles.bermudan(model, payoff, horizon)
    assert_brackets(result.estimates, truth.price, rounding=2e-4)
    assert relative_gap(result.estimates) < 0.001
    assert_close(result.estimates["european"], result.references["european"], slack=2e-4)
    assert_close(result.estimates["delta"], truth.delta)
    assert rule([100]).continuation[0] == pytest.approx(truth.price, rel=0.002)
    plain = estimates(model, payoff, Primal(), device, 2**15, 2**15, horizon=horizon)
    assert_close(plain["lower"], truth.price, slack=0.01 * truth.price)


def test_a_users_payoff_that_grows_with_the_price():
    model, payoff = GBM(volatility=1, dividend=0.03), Straddle(exercise_dates=4, first_exercise=20)
    found = estimates(model, payoff, Dual(), "cpu", 2**13, 2**13, horizon=20)
    legs = (oracles.bermudan(model, leg(exercise_dates=1), 20).price for leg in (Put, Call))
    assert_brackets(found, sum(legs), rounding=2e-4)
    with pytest.raises(sigcli.InputError, match="too rare to be drawn"):
        estimates(model, sigcli.AsianCall(), Dual(), horizon=20)


def test_a_deep_signature_on_few_paths(device):
    model, payoff = GBM(spot=65000, rate=0.04, volatility=0.6), Put(strike=70000, exercise_dates=25)
    signature = sigcli.Signature(depth=6)
    found = estimates(model, payoff, Dual(), device, 8192, 4096, horizon=0.5, signature=signature)
    assert_brackets(found, 13270.6, rounding=0.05)
    assert relative_gap(found) < 0.002


def test_a_bad_fit_is_no_worse_than_the_plain_choices_and_says_what_to_change():
    untrained = MLP(width=2, updates=1)
    result, _ = solve(
        GBM(volatility=0.45), Call(strike=1), Dual(), "cpu", 64, 2048, approximator=untrained
    )
    assert 99 <= result.interval["low"] <= result.interval["high"] <= 100
    result, _ = solve(GBM(), Put(), Dual(), "cpu", 64, 2048, approximator=untrained)
    assert result.estimates["lower"].value > 5.5735 - 4 * result.estimates["european"].stderr
    assert "of the price; raise paths.train" in result.notes[-1]


@pytest.mark.parametrize("seed", range(4))
def test_few_paths_never_fall_below_exercise_today(seed):
    found = estimates(
        sigcli.Heston(), Put(strike=115), Primal(), "cpu", 256, 512, horizon=0.25, seed=seed
    )
    assert found["lower"].value >= 15


def test_a_small_file_gets_a_regression_and_at_least_its_european(tmp_path):
    np.save(tmp_path / "few.npy", np.stack([gbm_paths(1000, 10, seed=s) for s in (1, 2)], axis=2))
    result, rule = solve(
        sigcli.Recorded(file=tmp_path / "few.npy"), Call(exercise_dates=10), Primal()
    )
    assert isinstance(rule.job.approximator, sigcli.Linear)
    assert result.estimates["lower"].value >= result.estimates["european"].value


def test_a_policy_that_gains_nothing_becomes_the_benchmark(device):
    result, rule = solve(
        GBM(rate=0), sigcli.Execution(), sigcli.LinearControl(), device, 512, 2048, steps=10
    )
    assert result.estimates["improvement"].value == pytest.approx(0, abs=1e-9)
    assert "the policy is TWAP" in result.notes[0]
    assert rule([100, 101, 99]).control.tolist() == pytest.approx([0.1 / 0.101] * 3)
    assert rule.outcomes(5).saving.abs().max() < 1e-9


class Betting(sigcli.ControlProblem):
    """The state is the price's last level and the position's worth, and nothing can be earned."""

    def initial_state(self, driver):
        return torch.cat([driver, 0 * driver])

    def drift(self, state, control):
        return torch.cat([0 * control, control])

    def diffusion(self, state, move):
        return torch.cat([move, 0 * move])

    def running_cost(self, time, state, control):
        return control[0] * state[0]

    def terminal_cost(self, state):
        return -state[0] * state[1]


def test_a_score_that_starts_at_zero_is_not_taken_for_divergence(device):
    problem = (
        sigcli.FBM(hurst=0.5),
        Betting(control_bounds=(-1, 1)),
        sigcli.DeepControl(closed_loop=True),
    )
    cost = estimates(*problem, device, 1024, 4096, steps=10)["cost"]
    # A purchase also earns the move of its own step, which has mean zero.
    assert_close(cost, 0)


@pytest.mark.parametrize("rate", [None, 0.003])
def test_the_recorded_learning_rate_is_the_one_used(monkeypatch, rate):
    from sigcli.control import solvers

    used = []
    monkeypatch.setattr(
        solvers, "descend", lambda *parts: used.append(parts[2].learning_rate) or []
    )
    problem = sigcli.FBM(), sigcli.Tracking(), sigcli.DeepControl(closed_loop=True), "cpu", 64, 64
    _, rule = solve(*problem, steps=4, approximator=MLP(learning_rate=rate))
    assert used == [rule.job.approximator.learning_rate] == [rate or 0.015]


def test_an_option_that_rarely_pays_says_so():
    for solver in (Primal(), Dual()):
        result, _ = solve(GBM(), Put(strike=20, exercise_dates=2), solver, "cpu", 1024, 1000)
        assert "too few test paths pay" in result.notes[0]
    assert result.interval["high"] >= 3 * 20 / 1000


def test_the_error_of_a_cost_covers_its_scheme(device):
    """Left alone, the stock is lognormal."""
    payoff = sigcli.Harvest(growth=0, noise=1, control_bounds=(0, 1e-9))
    problem = sigcli.FBM(hurst=0.34), payoff, sigcli.LinearControl(updates=1), device, 64, 8192
    result, _ = solve(*problem, steps=20, signature=sigcli.Signature(depth=1))
    assert_close(result.estimates["cost"], -0.25 * np.exp(0.5))
    assert abs(result.estimates["cost"].value + 0.25 * np.exp(0.5)) > 0.01
    assert "raise payoff.scheme_order" in result.notes[0]


def test_paths_that_branch_or_foretell_are_refused(tmp_path):
    def price(values, **keys):
        np.save(file := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", values)
        return solve(sigcli.Recorded(file=file), Put(exercise_dates=10), Primal(), **keys)

    paths = gbm_paths(4000, 10)
    trunks = paths[:40, :6].repeat(100, 0)
    with pytest.raises(sigcli.InputError, match="branch from about 40"):
        price(np.c_[trunks, trunks[:, -1:] * paths[:, 1:6] / 100])
    for leak in (paths[:, -1:] + 0 * paths, np.diff(np.log(paths), append=0)):
        with pytest.raises(sigcli.InputError, match="'channel_2' foretells"):
            price(np.stack([paths, leak], axis=2))
    price(
        np.stack([paths, leak], axis=2), signature=sigcli.Signature(channels=("price", "channel_2"))
    )
    price(np.stack([paths, np.maximum.accumulate(paths, axis=1)], axis=2))
    price(paths.round(1))


def test_fractions_in_headers_are_times(cli):
    header = ",".join(f"t={time:g}" for time in np.linspace(0, 0.5, 11))
    np.savetxt("wide.csv", gbm_paths(100, 10, 0.5), delimiter=",", header=header, comments="")
    assert (
        "horizon 0.5"
        in cli("run model=recorded model.file=wide.csv payoff.exercise_dates=5 plots=false").out
    )
