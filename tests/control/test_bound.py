"""The bound of a policy, beside optima that are known in other ways."""

import math

import numpy as np
import pytest
import torch

import sigcli
from sigcli.solving.duality.terms import noise_terms
from tests.helpers import assert_between, assert_close, assert_mean, solve

BROWNIAN = sigcli.FBM(hurst=0.5)
QUICK = {"train": 4096, "test": 1024, "steps": 8, "horizon": 0.7}


def deep(updates=60, **keys):
    solver = sigcli.DeepControl(**{"penalty_updates": 150} | keys)
    return {"solver": solver, "approximator": sigcli.MLP(updates=updates)}


@pytest.mark.parametrize("dimension", [1, 3])
def test_a_shallow_policy_gets_a_bound_close_to_the_exact_optimum(device, dimension):
    model = sigcli.FBM(hurst=0.25, dimension=dimension)
    solver, signature = sigcli.LinearControl(bound=True), sigcli.Signature(depth=1)
    result = solve(model, sigcli.Tracking(), solver, device, signature=signature, **QUICK)[0]
    optimum, found = result.references["cost"], result.estimates
    assert_between(found, optimum)
    assert optimum - found["bound"].value < 0.25 * found["gap"].value


def test_an_exact_optimum_or_the_user_leaves_the_bound_out():
    for payoff, solver in (
        (sigcli.Tracking(), sigcli.LinearControl()),
        (sigcli.Tracking(control_bounds=(-1, 1)), sigcli.LinearControl(bound=False, updates=5)),
    ):
        result = solve(BROWNIAN, payoff, solver, **QUICK)[0]
        assert not result.estimates.keys() & {"bound", "gap"}
        assert not result.notes


class Tracker(sigcli.Tracking):
    """The same problem, but not known to be convex, so it goes to dynamic programming."""

    def terminal_cost(self, state):
        return 0 * state[0]


@pytest.mark.parametrize("payoff", [sigcli.Tracking(y0=0.4), Tracker(y0=0.4)])
@pytest.mark.parametrize(("policy", "penalty"), [(1, 150), (150, 0), (150, 150)])
def test_the_bound_holds_untrained_and_the_gap_then_is_wide(payoff, policy, penalty):
    model = sigcli.FBM(hurst=0.3)
    optimum = solve(model, sigcli.Tracking(y0=0.4), sigcli.LinearControl(), **QUICK)[0]
    keys = deep(policy, bound=True, penalty_updates=penalty) | QUICK | {"train": 2**16}
    result = solve(model, payoff, **keys)[0]
    assert_between(result.estimates, optimum.references["cost"])
    is_trained = policy > 1 and penalty > 0
    assert (result.share("gap").value < 2) == is_trained
    assert any("the gap is" in note for note in result.notes) != is_trained


class Notch(sigcli.ControlProblem):
    """No noise, and kinks between the points of any mesh. One should go straight to the goal."""

    goal: float = 0.3137
    control_bounds: tuple[float, float] = (-5, 5)

    def initial_state(self, driver):
        return 0 * driver

    def drift(self, state, control):
        return control

    def diffusion(self, state, move):
        return 0 * move

    def running_cost(self, time, state, control):
        return 3 * (state[0] - self.goal).abs() + 0.1 * control[0].abs()


class ConvexNotches(Notch):
    convex = True

    def controls(self, drivers):
        return drivers


@pytest.mark.parametrize(
    ("payoff", "dimension"),
    [*((Notch(goal=goal), 1) for goal in (0.05, 0.1234, 0.2, 0.3137, 0.41)), (ConvexNotches(), 2)],
)
def test_a_rough_inner_solution_does_not_lift_the_bound(payoff, dimension):
    model = sigcli.FBM(hurst=0.5, dimension=dimension)
    found = solve(model, payoff, **deep(1, penalty_updates=0), **QUICK)[0].estimates
    least = payoff.goal * (3 * 0.7 / 8 + 0.1)
    assert found["bound"].value - 2 * found["bound"].stderr <= least < found["cost"].value
    assert dimension > 1 or found["bound"].value > least - 0.03


class Unloading(sigcli.Execution):
    """Not known to be convex."""

    def terminal_cost(self, state):
        return super().terminal_cost(state)


@pytest.mark.parametrize("payoff", [sigcli.Execution(), Unloading()])
@pytest.mark.parametrize("updates", [0, 40])
def test_the_bound_holds_where_the_best_control_is_far_larger_than_the_policys(payoff, updates):
    solver = sigcli.LinearControl(bound=True, penalty_updates=updates, updates=5)
    rule = solve(sigcli.FBM(hurst=0.5, start=1, scale=0.02), payoff, solver, **QUICK)[1]
    wild = sigcli.FBM(hurst=0.1, start=1, scale=3)
    least = solve(wild, sigcli.Execution(), sigcli.LinearControl(), **QUICK)[0].references["cost"]
    found = sigcli.solve(rule.job.model_copy(update={"model": wild}), rule=rule)[0]
    assert_between(found.estimates, least)


class FarWell(Notch):
    control_bounds: None = None

    def running_cost(self, time, state, control):
        return control[0] ** 2 - 20_000 * torch.sigmoid((control[0] - 100) / 5)


def test_a_well_far_out_on_an_open_range_is_found():
    bound = solve(BROWNIAN, FarWell(), **deep(20, penalty_updates=0), **QUICK)[0].estimates["bound"]
    assert bound.value < 0.7 * (110**2 - 20_000 / (1 + math.exp(-2)))


def test_a_portfolio_that_may_be_ruined_says_so():
    payoff = sigcli.Portfolio(premium=0.12, control_bounds=(0, 3))
    keys = deep(bound=False) | QUICK | {"horizon": 2}
    for steps, is_risky in ((1, True), (24, False)):
        notes = solve(sigcli.GBM(volatility=0.15), payoff, **keys | {"steps": steps})[0].notes
        assert any("lose all of it" in note for note in notes) == is_risky


class DoubleWell(sigcli.Tracking):
    convex = True

    def running_cost(self, time, state, control):
        return (state[0] ** 2 - 1) ** 2 + 0.01 * control[0] ** 2


def test_a_false_claim_of_convexity_is_refused():
    with pytest.raises(sigcli.InputError, match="declares convex"):
        solve(BROWNIAN, DoubleWell(), sigcli.DeepControl(bound=False), **QUICK)


class Seller(sigcli.ControlProblem):
    """Sell a unit, at a rate of at most 4."""

    control_bounds: tuple[float, float] = (0, 4)
    state_bounds: tuple = ((0, None),)

    def initial_state(self, driver):
        return 1 + 0 * driver

    def drift(self, state, control):
        return -control

    def diffusion(self, state, move):
        return 0 * move

    def running_cost(self, time, state, control, now):
        return now.discount * control[0] * (5 * control[0] - now.price)


class ConvexSeller(Seller):
    """With the sales so far as a second state."""

    convex = True
    state_bounds: tuple = ((0, None), None)

    def initial_state(self, driver):
        return torch.cat([1 + 0 * driver, 0 * driver])

    def drift(self, state, control):
        return torch.cat([-control, control])

    def diffusion(self, state, move):
        return 0 * state


@pytest.mark.parametrize("payoff", [Seller(), ConvexSeller()])
def test_limits_bind_both_the_policy_and_the_bound(device, payoff):
    # The discounted price is a martingale, so the unit fetches 100 and only the impact counts.
    dt, rate = 0.7 / 8, 0.4
    least = -100 + 5 / (dt * np.exp(rate * dt * np.arange(8)).sum())
    result, rule = solve(sigcli.GBM(rate=rate), payoff, device=device, **deep(), **QUICK)
    assert_between(result.estimates, least)
    assert result.share("gap").value < 1
    answers = rule(np.full(9, 100.0)).filter(regex="^state(_1)?$|control").to_numpy()
    assert 0 <= answers[:, 0].min() < 1e-9
    np.testing.assert_allclose(np.diff(answers[:, 0]), -dt * answers[:-1, 1], atol=1e-9)


class RareEffect(ConvexSeller):
    """Only selling out at nearly full speed moves the second state."""

    state_bounds: None = None

    def drift(self, state, control):
        return torch.cat([-control, (-1.35 - state[:1]).relu() * (0.1 - control).relu()])


def test_a_second_state_that_few_controls_move_still_counts():
    notes = solve(sigcli.GBM(), RareEffect(), **deep(2, penalty_updates=0), **QUICK)[0].notes
    assert any("no bound: the control moves both state 1 and state 2" in note for note in notes)


class Emptying(Seller):
    def state_limits(self, time, horizon):
        return [(0, 2 * (horizon - time))]


@pytest.mark.parametrize(
    ("payoff", "fault"),
    [
        (Emptying(control_bounds=(0, 1)), "no control that is allowed keeps state 1"),
        (Seller(state_bounds=((2, 3),)), "starts at 1"),
        (Seller(state_bounds=((0, 1), None)), "each of the 1 states"),
        (sigcli.Tracking(state_bounds=((-1, 1),)), "not by the driver"),
    ],
)
def test_limits_that_cannot_be_kept_are_refused(payoff, fault):
    with pytest.raises(sigcli.InputError, match=fault):
        solve(sigcli.GBM(), payoff, sigcli.DeepControl(), **QUICK)


class Reader(sigcli.ControlProblem):
    """Whatever the control, it pays the variance, and at last the discounted price and the time."""

    def initial_state(self, driver, now):
        return (now.variance + now.time)[None]

    def drift(self, state, control, now):
        return now["variance"][None] + 0 * control

    def diffusion(self, state, move):
        return 0 * move

    def running_cost(self, time, state, control, now):
        return time - now.time

    def terminal_cost(self, state, now):
        return state[0] + now.discount * now.price + now.time


def test_a_problem_reads_the_time_and_every_channel():
    keys = deep(1, bound=False) | QUICK | {"signature": sigcli.Signature(refinement=2)}
    rule = solve(sigcli.Heston(), Reader(), **keys)[1].rule
    channels = rule.setup.sampler.example(8).channels.double()
    price, variance = channels[::2].unbind(1)
    owed = variance[0] + variance[:-1].sum(0) * 0.7 / 8 + math.exp(-0.05 * 0.7) * price[-1] + 0.7
    torch.testing.assert_close(rule.module(channels).cost, owed)
    with pytest.raises(sigcli.InputError, match="has no channel 'variance'"):
        solve(sigcli.GBM(), Reader(), **keys)


@pytest.mark.parametrize(("aversion", "assets"), [(3, 1), (1, 1), (0.5, 3), (8, 2)])
def test_a_portfolio_brackets_the_best_constant_shares(device, aversion, assets):
    # Perfectly correlated assets are one, and returns that are independent need no foresight.
    model = sigcli.GBM(assets=assets, correlation=1, rate=0.03, dividend=0.02, volatility=0.3)
    payoff, dt = sigcli.Portfolio(risk_aversion=aversion, premium=0.07), 0.7 / 8
    normals, chances = np.polynomial.hermite_e.hermegauss(40)
    returns = np.expm1((0.07 - 0.045) * dt + 0.3 * dt**0.5 * normals)
    growth, power = 1 + np.linspace(0, 1, 2001)[:, None] * returns, 1 - aversion or 1e-7
    best = math.exp(0.03 * 0.7) * ((growth**power @ chances / chances.sum()) ** (8 / power)).max()
    found = solve(model, payoff, device=device, **deep(), **QUICK | {"train": 2**15})[0].estimates
    low, high = found["certainty_equivalent"], found["certainty_equivalent_bound"]
    assert low.value - 4 * low.stderr <= best <= high.value + 4 * high.stderr
    assert high.value - low.value < 3e-4


def test_shares_are_cut_back_to_the_nearest_that_are_allowed():
    wanted = torch.tensor([[0.9, 2.0, 0.2], [0.5, -1.0, 0.3], [0.05, 0.4, -0.2]]).double()
    allowed = [[0.7, 1, 0.2], [0.3, 0, 0.3], [0, 0, 0]]
    np.testing.assert_allclose(sigcli.Portfolio().admissible(wanted), allowed, atol=1e-7)


@pytest.mark.parametrize("model", [sigcli.RoughHeston(), sigcli.Merton(), sigcli.GBM(assets=2)])
def test_the_terms_of_a_penalty_have_mean_zero_whatever_came_before(model):
    signature = sigcli.Signature(refinement=2)
    job = sigcli.Job(model=model, payoff=sigcli.Portfolio(), steps=6, signature=signature, **deep())
    setup = job.solver.plan(job)
    batch = setup.sampler.sample(sigcli.Stream.TEST, 50_000)
    terms = noise_terms(setup, batch, batch.channels[:-1:2, :0], 100)
    before = batch.channels[:-1:2, -1]
    for weights in (1, before > before.median(1, keepdim=True).values):
        assert_mean((terms * weights).sum(1), 0)


@pytest.mark.parametrize(
    ("model", "payoff", "keys", "reason"),
    [
        (BROWNIAN, Notch(control_bounds=(-5, 5)), {"objective": sigcli.CVaR()}, "objective=cvar"),
        (sigcli.FBM(dimension=2), Tracker(), {}, "2 controlled states"),
        (sigcli.GBM(), sigcli.Portfolio(control_bounds=(0, None)), {}, "open range"),
        (
            sigcli.GBM(),
            sigcli.Trading(control_bounds=None),
            {"objective": sigcli.Entropic()},
            "open",
        ),
        (sigcli.GBM(assets=2), sigcli.Trading(), {}, "several assets"),
    ],
)
def test_a_missing_bound_has_its_reason_and_refuses_a_target(model, payoff, keys, reason):
    keys = keys | deep(2, penalty_updates=2) | QUICK
    result = solve(model, payoff, **keys)[0]
    assert "bound" not in result.estimates
    assert sum("there is no bound" in note and reason in note for note in result.notes) == 1
    with pytest.raises(sigcli.InputError, match=f"accuracy=0.01: needs a bound.*{reason}"):
        solve(model, payoff, accuracy=0.01, **keys)


def test_a_linear_cost_has_no_bound_on_an_open_range():
    class Open(Notch):
        control_bounds: None = None

    notes = solve(BROWNIAN, Open(), **deep(2), **QUICK)[0].notes
    assert any("faster than linearly" in note for note in notes)


def test_a_target_closes_the_loop_and_its_folder_scores_the_same(cli):
    job = "payoff=tracking 'payoff.control_bounds=[-0.5,0.5]' steps=12 signature.depth=1 plots=false model.hurst=0.5 solver=deep_control approximator.updates=100"
    cli(f"run {job} hydra.run.dir=plain")
    cli(f"run {job} target_gap=0.3% hydra.run.dir=aimed")
    cli("evaluate aimed hydra.run.dir=again")
    assert "gap" not in cli("evaluate aimed solver.bound=false hydra.run.dir=plainly").out
    plain, aimed, again = map(sigcli.Result.load, ("plain", "aimed", "again"))
    assert aimed.share("gap").value < 0.3 < plain.share("gap").value
    assert aimed.config["solver"]["closed_loop"]
    assert len(sigcli.Sweep.load("aimed")) == 1
    assert_close(again.estimates["bound"], aimed.estimates["bound"].value)


def test_a_sweep_shows_the_gap_against_the_depth(cli):
    job = "payoff=tracking steps=8 solver.bound=true solver.penalty_updates=20 plots=false"
    assert "gap (%)" in cli(f"run -m {job} signature.depth=1,3 hydra.sweep.dir=depths").out
    shallow, deeper = sigcli.Sweep.load("depths")
    assert deeper.share("gap").value < shallow.share("gap").value / 2
