"""Users' own classes, as the docs show them and as people get them wrong."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import sigcli
from sigcli import Batch
from sigcli.cli.composer import Composer, job_config
from sigcli.models.checks import check_model
from sigcli.runs.config import job_from
from sigcli.runs.runner import settle
from tests.helpers import TINY, assert_brackets


@pytest.fixture
def examples(repository):
    return repository / "docs/examples"


def test_the_docs_show_the_examples_that_are_tested(repository, examples):
    pages = [repository / "docs" / part / "extending.md" for part in ("guide", "reference")]
    pages.append(repository / "docs/guide/cash_flows.md")
    shown = "".join(page.read_text(encoding="utf-8") for page in pages)
    contracts = "convertible.py", "plant.py", "pairs_trade.py"
    classes = "cev.py", "model/cev.yaml", "damping.py", "payoff/damping.yaml", "shortfall.py"
    for name in (*classes, *contracts):
        text = (examples / name).read_text(encoding="utf-8")
        assert text in shown
        assert len(text.splitlines()) < 40


def test_a_model(cli, examples):
    overrides = (
        "model=cev",
        "model.elasticity=1",
        "paths.train=8192",
        "paths.test=4096",
        "plots=false",
    )
    result = sigcli.run(*overrides, config_dir=examples)
    assert_brackets(result.estimates, 6.0786)
    assert result.estimates["gap"].value < 0.02
    assert "delta" not in result.estimates
    assert "Constant elasticity" in cli(f"list --config-dir {examples}").out


def test_an_objective_and_a_claim(cli, examples):
    keys = "claim=straddle objective=shortfall objective.premium=16 steps=4 approximator.updates=40"
    result = sigcli.run(*keys.split(), "paths.test=8192", "plots=false", config_dir=examples)
    assert result.estimates["risk_reduction"].value > 0
    assert result.estimates["cost"].value == pytest.approx(10.4506 + 5.5735, abs=0.3)


def test_a_control_problem(cli, examples):
    sweep = (
        f"run -m --config-dir {examples} payoff=damping solver=linear_control,deep_control steps=10"
    )
    cli(f"{sweep} paths.train=4096 paths.test=4096 hydra.sweep.dir=out")
    table = pd.read_csv("out/results.csv")
    assert (table.cost > table.cost_reference - 4 * table.cost_stderr).all()
    assert (table.cost < 1.05 * table.cost_reference).all()


def test_a_payoff_and_an_approximator(cli, examples):
    cli(
        f"run --config-dir {examples} payoff=straddle approximator=shallow {TINY} hydra.run.dir=out"
    )
    found = sigcli.Result.load(Path("out")).estimates
    assert abs(found["european"].value - (5.5735 + 10.4506)) < 4 * found["european"].stderr
    assert "straddle" in cli(f"evaluate out --config-dir {examples} plots=false").out


def test_a_file_with_a_built_in_name_is_not_ignored(cli):
    Path("own/model").mkdir(parents=True)
    Path("own/model/gbm.yaml").write_text("_target_: sigcli.GBM\nspot: 1\n")
    assert "has the name of a built-in model" in cli("run --config-dir own", status=2).err


def test_broken_yaml_is_one_line(cli):
    Path("own/model").mkdir(parents=True)
    Path("own/model/mine.yaml").write_text("_target_: sigcli.GBM\nspot: [1\n")
    (line,) = cli("run --config-dir own model=mine", status=2).err.splitlines()
    assert "mine.yaml" in line


def walk(normals):
    return torch.cat([torch.zeros_like(normals[:1]), normals.cumsum(0)])


MISTAKES = {
    "must return a sigcli.Batch": lambda z: walk(z),
    r"must give channels as \(steps \+ 1": lambda z: Batch(walk(z).permute(2, 0, 1)),
    "must keep the dtype": lambda z: Batch(walk(z).double()),
    "gives NaN": lambda z: Batch(walk(z).log()),
    "must draw all its random numbers": lambda z: Batch(walk(torch.randn_like(z))),
    "gives innovations whose mean is not zero": lambda z: Batch(walk(z), z + 0.05),
    "gives innovations that the past predicts": lambda z: Batch(walk(z), z.roll(1, 0)),
    "gives normals that are not independent and standard": lambda z: Batch(walk(z), z, z / 10),
    "raised AttributeError": lambda z: z.cumulate(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_simulate_is_named(message):
    class Walk(sigcli.Model):
        def simulate(self, noise, grid):
            return MISTAKES[message](noise.normal(grid.steps, 1))

    with pytest.raises(sigcli.InputError, match=f"Walk.simulate {message}"):
        settle(sigcli.Job(model=Walk(), payoff=sigcli.Identity(), solver=sigcli.Dual()))


def test_sight_of_the_future_false_claims_and_wrong_shapes_are_named():
    class Oracle(sigcli.GBM):
        def state(self, channels, grid):
            return [channels[:, 0] - channels[:, 0].mean(0)]

    class Hindsight(sigcli.Put):
        def reward(self, underlying):
            return underlying[:, 0].amax(0) - underlying[:, 0]

    class Unsummed(sigcli.Tracking):
        def running_cost(self, time, state, control):
            return state**2

    class Exponential(sigcli.FBM):
        gaussian_law = sigcli.FBM.gaussian_law

        def simulate(self, noise, grid):
            batch = super().simulate(noise, grid)
            return Batch(batch.channels.exp(), batch.innovations, batch.normals)

    class Shifted(sigcli.GBM):
        def simulate(self, noise, grid):
            batch = super().simulate(noise, grid)
            return Batch(batch.channels + 10, batch.innovations, batch.normals)

    class Drifting(sigcli.GBM):
        risk_neutral = True

        def prices(self, excess_returns, grid):
            return super().prices(excess_returns + 0.02 * grid.dt, grid)

    class Capped(sigcli.Put):
        vanilla = True

        def reward(self, underlying):
            return super().reward(underlying).clamp(max=10)

    class Lagged(sigcli.StoppingPayoff):
        dates_only = True

        def path_reward(self, underlying, grid):
            return underlying[:, 0].cummax(0).values

    class Fixed(sigcli.TradedModel):
        def simulate(self, noise, grid):
            return sigcli.GBM().simulate(noise, grid)

    class Relative(sigcli.StoppingPayoff):
        def reward(self, underlying):
            return underlying[:, 0] - underlying[:, 0].mean(1, keepdim=True)

    for model, payoff, solver, message in (
        (Fixed(spot=80), sigcli.Put(), sigcli.Dual(), "Fixed.simulate must start each path at"),
        (sigcli.GBM(), Relative(), sigcli.Dual(), "Relative.reward mixes the paths"),
        (Drifting(volatility=0.8), sigcli.Put(), sigcli.Dual(), "Drifting.risk_neutral is True"),
        (sigcli.GBM(), Capped(), sigcli.Dual(), "Capped.reward is not .* `vanilla`"),
        (sigcli.GBM(), Lagged(), sigcli.Dual(), "Lagged.dates_only is True"),
        (
            Exponential(),
            sigcli.Tracking(),
            sigcli.LinearControl(),
            "Exponential.gaussian_law is not",
        ),
        (Shifted(), sigcli.Put(), sigcli.Dual(), "Shifted.proportional is True"),
        (Oracle(), sigcli.Put(), sigcli.Dual(), "Oracle.state sees the future"),
        (sigcli.GBM(), Hindsight(), sigcli.Dual(), "Hindsight.reward sees the future"),
        (sigcli.FBM(), Unsummed(), sigcli.DeepControl(), "Unsummed.running_cost must give"),
    ):
        with pytest.raises(sigcli.InputError, match=message):
            settle(sigcli.Job(model=model, payoff=payoff, solver=solver))


@pytest.mark.parametrize(
    ("line", "section", "key", "value"),
    [
        ("model=cev model.dividend=0.01", "model", "dividend", 0.01),
        ("model=cev model.elasticity=1/16", "model", "elasticity", 0.0625),
        ("payoff=straddle payoff.first_exercise=1/2", "payoff", "first_exercise", 0.5),
        ("approximator=linear approximator.reach=3", "approximator", "reach", 3),
        ("payoff=tracking payoff.scheme_order=2", "payoff", "scheme_order", 2),
    ],
)
def test_keys_that_the_yaml_file_leaves_out(cli, examples, line, section, key, value):
    job = job_from(job_config(Composer(examples).compose(line.split())))
    assert getattr(getattr(job, section), key) == value


def test_a_key_that_the_users_class_lacks(cli, examples):
    (line,) = cli(f"run -cd {examples} model=cev model.divident=0", status=2).err.splitlines()
    assert "model=cev has no key 'divident'; did you mean 'dividend'?" in line


class Jumpy(sigcli.TradedModel):
    """Merton's model, whose second innovation is the compensated jump, in units of the price."""

    intensity: float = 0.1
    compensation: float = 1.0
    lag: int = 0

    @property
    def channel_names(self):
        return "price", "jumps"

    def simulate(self, noise, grid):
        normals, rate = noise.normal(grid.steps, 2), self.intensity * grid.dt
        counts = (noise.uniform(grid.steps) < rate).to(normals.dtype)
        jumps = counts * (0.15 * normals[:, 1] - 0.1)
        prices = self.spot * walk(0.2 * grid.dt**0.5 * normals[:, 0] + jumps).exp()
        centred = (prices[:-1] * (jumps + 0.1 * rate * self.compensation)).roll(self.lag, 0)
        innovations = [normals[:, 0], centred, counts - rate * self.compensation]
        return Batch(torch.stack([prices, walk(counts)], 1), torch.stack(innovations, 1))


@pytest.mark.parametrize("horizon", [1 / 365, 0.1, 1, 3])
@pytest.mark.parametrize("intensity", [0.001, 0.01, 0.1, 1, 10])
def test_rare_jumps_have_mean_zero(intensity, horizon):
    check_model(Jumpy(intensity=intensity), sigcli.Grid(horizon, 50), torch.float32)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compensation": 0}, "whose mean is not zero"),
        ({"compensation": -1}, "whose mean is not zero"),
        ({"compensation": 50}, "whose mean is not zero"),
        ({"intensity": 1, "lag": 1}, "that the past predicts"),
    ],
)
def test_mistakes_in_rare_jumps_are_still_named(keys, message):
    with pytest.raises(sigcli.InputError, match=message):
        check_model(Jumpy(**keys), sigcli.Grid(1, 50), torch.float32)
