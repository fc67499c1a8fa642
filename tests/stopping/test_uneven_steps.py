"""Steps that follow the contract: where they fall, the prices on them, and the stored rule."""

from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import sigcli
from sigcli import GBM, MLP, Batch, Call, Dual, Grid, InputError, Primal, Put
from sigcli.runs.runner import settle
from sigcli.solving.fading import fading_terms
from sigcli.stopping.grids import finer, second_setup
from tests.helpers import assert_brackets, assert_close, relative_gap, solve

oracles = pytest.importorskip("benchmarks.oracles")

DAY, TODAY = 1 / 365, date(2027, 1, 4)
PAID = [(days * DAY, 0.6) for days in range(37, 500, 91)]
PAYING = GBM(rate=[(100 * DAY, 0.06), (2, 0.04)], volatility=0.3, cash_dividends=PAID)
HORIZON, DATES = 523 * DAY, [41 * DAY, 128 * DAY, 300 * DAY, 523 * DAY]
AMERICAN = Put(exercise_dates="american")
SMALL = {"train": 8192, "test": 4096, "horizon": HORIZON}


def planned(model=PAYING, payoff=AMERICAN, solver=None, horizon=HORIZON, **keys):
    return settle(
        sigcli.Job(model=model, payoff=payoff, solver=solver or Dual(), horizon=horizon, **keys)
    )[1]


def test_a_grid_through_times():
    grid = Grid.through([0.5, 0, 0.2, 0.2 + 1e-15, 3], 2)
    assert grid.times().tolist() == [0, 0.2, 0.5, 2]
    assert grid.refined(3).times()[::3].tolist() == [0, 0.2, 0.5, 2]
    assert grid.lengths(torch.ones(4, 1, 7))[:, 0, 0].tolist() == pytest.approx([0.2, 0.3, 1.5])
    assert [*map(grid.step_at, (0, 0.5, 2))] == [0, 2, 3]
    assert not grid.meets(0.3)
    assert Grid.through([2 / 3, 4 / 3], 2) == Grid(2, 3)
    with pytest.raises(ValueError, match="lengths"):
        _ = grid.dt


def test_fading_terms_do_not_depend_on_where_a_straight_piece_is_cut():
    even = Grid(2, 4)
    path = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    cut = torch.cat([path[:1], torch.lerp(path[:1], path[1:2], 0.3), path[1:]])
    found = fading_terms(cut, [0.1, 1], even.split_first(0.3))
    torch.testing.assert_close(found[2:], fading_terms(path, [0.1, 1], even)[1:])


def test_the_grids_of_an_american_are_nested_and_on_its_days():
    setup = planned()
    grids = second_setup(setup).grid, setup.grid, finer(setup).grid
    assert [grid.steps for grid in grids] == [50, 100, 200]
    for coarse, fine in pairwise(grids):
        assert coarse.ends == fine.ends[1::2]
    assert all(map(grids[0].meets, [100 * DAY, *dict(PAID)]))
    days = setup.grid.times() / DAY
    torch.testing.assert_close(days, days.round())
    assert setup.grid.lengths()[setup.grid.step_at(PAID[-1][0])] == pytest.approx(DAY)


@pytest.mark.parametrize(
    ("keys", "steps", "is_even"),
    [
        ({"steps": 523}, 523, True),
        ({"steps": 37}, 37, False),
        ({"accuracy": 0.005}, 56, False),
        ({"horizon": 1, "valuation_date": TODAY}, 365, True),
        ({"horizon": 1, "valuation_date": TODAY, "accuracy": 0.005, "model": GBM()}, 24, False),
        ({"horizon": 1, "model": GBM(cash_dividends=[(0.25, 1)])}, 100, True),
        ({"payoff": Put(exercise_dates=DATES)}, 52, False),
        ({"payoff": Put(exercise_dates=DATES), "solver": Primal()}, 9, False),
        ({"payoff": Put(exercise_dates=DATES, knock_out=(60, None))}, 523, True),
        ({"payoff": sigcli.AsianPut(exercise_dates="american")}, 523, True),
    ],
)
def test_steps_are_uneven_only_where_that_helps_and_changes_no_terms(keys, steps, is_even):
    grid = planned(**keys).grid
    assert (grid.steps, grid.ends is None) == (steps, is_even)


@pytest.mark.parametrize(
    ("model", "payoff"),
    [
        (PAYING, AMERICAN),
        (
            GBM(cash_dividends=[(time, 2) for time, _ in PAID]),
            Call(strike=90, exercise_dates="american"),
        ),
        (PAYING, Put(exercise_dates=10, first_exercise=0.3333)),
        (sigcli.MeanReverting(speed=3), Put(exercise_dates=DATES, rights=2, waiting=0.3)),
    ],
)
def test_the_interval_has_the_price(device, model, payoff):
    result = solve(model, payoff, Dual(), device, steps=40, **SMALL)[0]
    truth = oracles.value(model, payoff, HORIZON)
    assert len(result.config["step_times"]) == 40
    assert result.interval["low"] <= truth.price <= result.interval["high"]
    assert relative_gap(result.estimates) < 0.003
    assert_close(result.estimates["delta"], truth.delta)


@pytest.mark.parametrize(
    ("model", "payoff"),
    [
        (sigcli.Merton(cash_dividends=PAID), Put(exercise_dates=DATES)),
        (
            GBM(spot=[100, 95], dividend=0.1),
            sigcli.BasketCall(strike=0, weights=(1, -1), exercise_dates=DATES),
        ),
    ],
)
def test_a_network_brackets_the_price(device, model, payoff):
    found = solve(model, payoff, Dual(), device, steps=20, approximator=MLP(updates=300), **SMALL)[
        0
    ]
    assert_brackets(found.estimates, oracles.value(model, payoff, HORIZON).price)
    assert relative_gap(found.estimates) < 0.03


@pytest.mark.parametrize(("strike", "days"), [(60, 365), (65, 365), (65, 210)])
def test_a_deep_put_waits_for_a_near_dividend_however_little_is_asked(strike, days):
    model = GBM(spot=50, volatility=0.15, cash_dividends=[(10 * DAY, 0.6), (100 * DAY, 0.3)])
    put = Put(strike=strike, exercise_dates="american")
    result = solve(model, put, Dual(), horizon=days * DAY, accuracy=0.005)[0]
    low, high = result.interval["low"], result.interval["high"]
    assert low <= oracles.value(model, put, days * DAY).price <= high < low + 0.03


def test_the_budget_halves_uneven_steps(monkeypatch):
    monkeypatch.setattr("sigcli.stopping.steps.STEPS_PER_DIVIDEND", 0)
    monkeypatch.setattr("sigcli.stopping.steps.USUAL_ACCURACY", 0)
    model, put = GBM(rate=0.1, cash_dividends=PAID[:1]), Put(strike=105, exercise_dates="american")
    first = planned(model, put, accuracy=0.002).grid
    result, rule = solve(model, put, Dual(), horizon=HORIZON, accuracy=0.002)
    grid = rule.rule.setup.grid
    assert grid.steps > first.steps and grid.ends == tuple(result.config["step_times"])
    assert all(map(grid.meets, first.ends))
    assert (
        result.interval["low"]
        <= oracles.value(model, put, HORIZON).price
        <= result.interval["high"]
    )


class Plain(sigcli.TradedModel):
    def simulate(self, noise, grid):
        normals = noise.normal(grid.steps, 1)
        deviations = 0.2 * self.lengths(grid, normals) ** 0.5
        return Batch(self.prices(deviations * normals - deviations**2 / 2, grid), normals, normals)

    def lengths(self, grid, like):
        return grid.dt


class Declared(Plain):
    uneven_steps = True

    def lengths(self, grid, like):
        return grid.lengths(like)


class Mistaken(Plain):
    uneven_steps = True


class SilentlyMistaken(Mistaken):
    def lengths(self, grid, like):
        return grid.horizon / grid.steps


class ReadsTheStep(Put):
    def state(self, underlying, grid):
        return [underlying[:, 0] * grid.dt]


def test_own_classes_get_uneven_steps_if_they_declare_it_and_keep_to_it():
    put = Put(exercise_dates=DATES)
    assert planned(Plain(), put).grid == Grid(HORIZON, 523)
    assert planned(GBM(), ReadsTheStep(exercise_dates=DATES)).grid == Grid(HORIZON, 523)
    assert planned(Declared(), put).grid == planned(GBM(), put).grid
    with pytest.raises(InputError, match=r"Mistaken\.simulate .* use `grid\.lengths"):
        planned(Mistaken(), put)
    with pytest.raises(InputError, match=r"SilentlyMistaken\.uneven_steps is True, but"):
        planned(SilentlyMistaken(), put)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("rule"), {"valuation_date": TODAY, "steps": 40}
    paths = sigcli.Paths(train=2048, test=1024)
    job = sigcli.Job(
        model=PAYING, payoff=AMERICAN, solver=Dual(), horizon=HORIZON, paths=paths, **keys
    )
    return sigcli.solve(job, folder)[0], sigcli.load(folder)


def test_a_stored_rule_keeps_its_steps(stored):
    result, rule = stored
    assert sigcli.solve(rule.job, rule=rule)[0].estimates["lower"] == result.estimates["lower"]
    later = rule.job.model_copy(update={"model": GBM(cash_dividends=[(0.1234, 1)])})
    with pytest.raises(InputError, match="must have each time of the model's dividends"):
        sigcli.solve(later, rule=rule)


def test_a_rule_on_equal_steps_is_not_scored_on_others():
    rule = solve(GBM(), AMERICAN, Primal(), train=256, test=256, steps=10)[1]
    paying = rule.job.model_copy(update={"model": GBM(cash_dividends=[(0.25, 1)])})
    with pytest.raises(InputError, match="steps=10: must be a multiple of 4"):
        sigcli.solve(paying, rule=rule)


def test_apply_takes_daily_closes_and_answers_on_the_steps(stored):
    rule, days = stored[1], pd.bdate_range(TODAY, TODAY + timedelta(200))
    closes = pd.Series(np.linspace(100, 90, len(days)), days, name="price")
    steps = np.rint(np.array([0, *rule.job.step_times]) / DAY).astype(int)
    on_steps = pd.Timestamp(TODAY) + pd.to_timedelta(steps[steps <= 200], unit="D")
    expected = rule(closes.asof(on_steps).to_numpy())[on_steps.isin(days)]
    pd.testing.assert_frame_equal(rule(closes), expected.reset_index(drop=True))
    with pytest.raises(InputError, match="is too long after the date before"):
        rule(closes.iloc[[0, -1]])
    with pytest.raises(InputError, match="has no times, and the rule's steps are uneven"):
        rule(pd.DataFrame({"price": [100, 99, 98]}))
    with pytest.raises(InputError, match="a row on each of its step_times"):
        rule(pd.DataFrame({"time": [0, DAY, 2 * DAY], "price": [100, 99, 98]}))


def test_apply_refuses_daily_closes_where_the_steps_are_not_days():
    rule = solve(PAYING, Put(), Primal(), train=256, test=256, valuation_date=TODAY)[1]
    with pytest.raises(InputError, match="is not on one of the rule's steps"):
        rule(pd.Series([100, 99, 98], pd.date_range(TODAY, periods=3), name="price"))
