"""Every class and command with `hardware=cuda` at a tiny size, beside the same job on the CPU."""

from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from sigcli.cli.catalogue import Catalogue
from sigcli.cli.composer import Composer, job_config
from sigcli.core import noise
from sigcli.runs.plan import flattened
from sigcli.solving.approximators import soap
from tests import standin
from tests.helpers import gbm_paths

pytestmark = pytest.mark.gpu

OPTIONS = Catalogue(None).files
EXAMPLES = Path(__file__).parents[2] / "docs/examples"
OWN = f"--config-dir {EXAMPLES}"
TINY = "paths.train=128 paths.validation=64 paths.test=128 plots=false"
SHRUNK = {"steps": 4, "payoff.exercise_dates": 4, "payoff.window": 2}
SHRUNK |= {"approximator.updates": 6, "solver.updates": 6, "solver.penalty_updates": 4}
"""A case gets each of these that its config has, unless it sets the key itself."""
FILES = {"sigcli.Recorded": "paths.npy", "sigcli.History": "history.csv"}
TERMS = {"take_or_pay": "payoff.total=[1,3]"}
TERMS |= dict.fromkeys(["swaption", "hull_white"], "payoff.maturity=5 horizon=4 exposure=true")

CLASSES = [
    *(
        f"{group}={name} {TERMS.get(name, '')}".strip()
        for group in ("model", "payoff")
        for name in OPTIONS[group]
    ),
    *(f"payoff=trading objective={name}" for name in OPTIONS["objective"]),
]
METHODS = [
    f"solver={solver} approximator={approximator}"
    for solver in OPTIONS["solver"]
    for approximator in OPTIONS["approximator"]
    if approximator != "auto"
]
CONTRACTS = [
    "payoff.strike=[90,110]",
    "payoff.rights=2 payoff.waiting=0.5",
    "payoff.knock_out=[85,120] sensitivities=[volatility]",
    "payoff.exercise_dates=american model.cash_dividends=[[0.5,1]] model.rate=[[0.5,0.02],[1,0.05]]",
    "payoff=max_call model.assets=12",
    "payoff.knock_in=[95,null] payoff.rebate=1 payoff.cancel_penalty=2 exposure=true",
    "payoff=note model.assets=3 payoff.knock_in=90 payoff.issuer_call=true payoff.coupon=1"
    " model.proportional_dividends=[[0.5,0.05]]",
    "payoff=basket_put model.assets=9 payoff.knock_out=[95,null]",
    "payoff=storage payoff.capacity=30 payoff.injection=9 payoff.withdrawal=8"
    " model.forwards=[[0.5,20],[1,25]]",
]
FEATURES = [
    *(f"{contract} approximator={name}" for contract in CONTRACTS for name in ("linear", "mlp")),
    "payoff=basket_put model.assets=9 model.correlation=0.3",
    "model=fbm signature.fading=true steps=16",
    "solver.martingale=brownian solver=dual signature.kind=logsignature target_gap=0.1",
    "solver=linear_control solver.time_varying=true signature.refinement=2",
    "solver=linear_control solver.closed_loop=true",
    "payoff=harvest solver.closed_loop=true",
    "payoff=portfolio model.assets=3",
    "payoff=hedge objective=entropic payoff.control_bounds=[0,1] payoff.trading_cost=0.01",
    f"{OWN} payoff=tank model=mean_reverting solver=deep_control",
    "payoff=hedge claim=asian_put model=heston payoff.trading_cost=0.005",
    "payoff=hedge claim=basket_call model.assets=2",
    "payoff=hedge claim=put model=history objective=variance",
    "payoff=trading model=history payoff.trading_cost=0.001",
    f"{OWN} model=cev payoff=straddle solver=dual approximator=shallow",
    f"{OWN} model=rough_volatility payoff=above_average solver=dual",
    f"{OWN} payoff=damping solver=linear_control",
    f"{OWN} payoff=forecast",
    f"{OWN} payoff=plant",
]
STRAY = """
import torch, sigcli

class Stray(sigcli.GBM):
    def simulate(self, noise, grid):
        batch = super().simulate(noise, grid)
        return batch.scaled(torch.ones(len(batch), dtype=noise.dtype))
"""


@pytest.fixture
def tiny(cli):
    """Gives the overrides that make a case small, and writes the files that its model may read."""
    np.save("paths.npy", gbm_paths(400, 4))
    dates = pd.bdate_range("2020-01-01", periods=400)
    closes = gbm_paths(1, len(dates) - 1)[0]
    pd.DataFrame({"Date": dates, "Close": closes}).to_csv("history.csv", index=False)

    def overrides(case):
        own, typed = case.startswith(OWN), case.removeprefix(OWN).split()
        keys = flattened(job_config(Composer(EXAMPLES if own else None).compose(typed)))
        added = [f"{k}={v}" for k, v in SHRUNK.items() if k in keys and f"{k}=" not in case]
        if "model.file" in keys:
            added.append(f"model.file={FILES[keys['model._target_']]}")
        return " ".join([case, *added, TINY])

    return overrides


@pytest.fixture
def comparable(monkeypatch):
    """Both devices draw the same paths, and their results differ only by rounding."""
    monkeypatch.setitem(noise.BLOCK_PATHS, "cuda", noise.BLOCK_PATHS["cpu"])
    # Few gradients leave SOAP's eigenvectors undetermined, so that rounding would choose them.
    monkeypatch.setattr(soap, "MAX_ROTATED", 0)


def assert_same(on_cpu, on_gpu):
    assert on_gpu.provenance["device"] == "cuda"
    assert on_gpu.estimates.keys() == on_cpu.estimates.keys()
    # A real GPU has another generator of random numbers.
    if on_gpu.provenance["gpu"] == standin.NAME:
        for name, estimate in on_cpu.estimates.items():
            expected = pytest.approx(astuple(estimate), rel=1e-5, abs=1e-8)
            assert astuple(on_gpu.estimates[name]) == expected, name


@pytest.mark.parametrize("case", CLASSES + FEATURES, ids=lambda case: case.rpartition("/")[2])
def test_a_job_gives_the_cpus_numbers(cli, tiny, comparable, case):
    overrides = f"{tiny(case)} hardware.dtype=float64"
    for device in ("cpu", "cuda"):
        cli(f"run {overrides} hardware={device} hydra.run.dir={device}")
    assert_same(sigcli.Result.load("cpu"), sigcli.Result.load("cuda"))


@pytest.mark.parametrize("case", METHODS)
def test_each_solver_runs_with_each_approximator_that_it_takes(cli, tiny, case):
    try:
        result = sigcli.run(*tiny(case).split(), "hardware=cuda")
    except sigcli.InputError as error:
        assert f"cannot use {case.split()[1]}" in str(error)
    else:
        assert result.provenance["device"] == "cuda"


@pytest.mark.parametrize("case", ["approximator=linear", "approximator=mlp", "payoff=hedge"])
def test_a_stored_rule_serves_on_either_device(cli, tiny, comparable, case):
    cli(f"run {tiny(case)} hardware=cuda hardware.dtype=float64 hydra.run.dir=fit")
    for device in ("cpu", "cuda"):
        cli(f"evaluate fit hardware.device={device} seed=1 plots=false hydra.run.dir={device}")
    assert_same(sigcli.Result.load("cpu"), sigcli.Result.load("cuda"))

    loaded = sigcli.load("fit")
    _, fresh = sigcli.solve(loaded.job)
    paths = fresh.rule.setup.sampler.sample(sigcli.Stream.TEST, 8)
    pd.testing.assert_frame_equal(fresh.batch(paths), loaded.batch(paths))
    assert len(fresh.outcomes(10)) == 10
    path = pd.DataFrame(paths.channels[..., 0].cpu(), columns=loaded.job.model.channel_names)
    path.to_csv("path.csv", index=False)
    assert len(cli("apply fit path.csv").out.splitlines()) > 1


def test_a_sweep_is_resumed(cli, tiny):
    cli(f"run -m {tiny('solver=dual')} hardware=cuda seed=0,1 hydra.sweep.dir=out")
    before = sigcli.Result.load("out/1")
    Path("out/1/result.json").unlink()
    cli("resume out")
    assert sigcli.Result.load("out/1").estimates == before.estimates


def test_joblib_runs_one_job_at_a_time_on_the_gpu(cli, tiny):
    """It then starts no workers, to which the stand-in would be unknown."""
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    cli(f"run -m {tiny('solver=primal')} hardware=cuda seed=0,1 hydra/launcher=joblib")


@pytest.mark.parametrize("model", ["gbm", "heston"])
def test_a_book_on_uneven_steps_and_its_start(cli, model):
    Path("book.csv").write_text("type,strike,days\nput,95,30\nput,100,30\ncall,100,47\n")
    line = f"book book.csv model={model} model.cash_dividends=[[11/365,1]] {TINY} hardware=cuda"
    cli(f"{line} steps=4 accuracy=null hydra.run.dir=monday")
    cli(f"{line} steps=4 accuracy=null model.spot=101 start=monday hydra.run.dir=tuesday")
    before, after = (pd.read_csv(f"{day}/book.csv") for day in ("monday", "tuesday"))
    assert after.delta.notna().all()
    assert after.low.tolist() == pytest.approx(before.low + before.delta, abs=1)


def test_calibrate_and_estimate_take_the_key(cli):
    quotes = [(t, k, 0.2) for t in (0.5, 1.0) for k in (90, 100, 110)]
    pd.DataFrame(quotes, columns=["expiry", "strike", "iv"]).to_csv("quotes.csv", index=False)
    market = "model.spot=100 model.rate=0 model.dividend=0"
    cli(f"calibrate quotes.csv model=gbm {market} hardware=cuda plots=false hydra.run.dir=fit")
    assert sigcli.Result.load("fit").estimates["volatility"].value == pytest.approx(0.2, abs=1e-4)
    dates = pd.bdate_range("2020-01-01", periods=1000)
    variances = gbm_paths(1, len(dates) - 1)[0] / 1e6
    pd.DataFrame({"date": dates, "variance": variances}).to_csv("variances.csv", index=False)
    cli("estimate variances.csv hardware=cuda plots=false")


def test_a_tensor_that_is_left_on_the_cpu_fails_the_job(cli, tiny):
    Path("stray.py").write_text(STRAY)
    overrides = f"{tiny('model=gbm')} --config-dir . model._target_=stray.Stray"
    cli(f"run {overrides} hardware=cpu")
    assert "on the same device" in cli(f"run {overrides} hardware=cuda", status=1).err
