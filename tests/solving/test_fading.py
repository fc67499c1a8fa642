"""Fading features in rules, on classes that are written as a user would write them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import sigcli
from docs.examples.cev import CEV
from docs.examples.memory import AboveAverage, Delayed, Fractional, FractionalOU, RoughVolatility
from sigcli import FBM, GBM, MLP, Dual, Identity, Linear, Primal, Put, Signature
from sigcli.core.noise import Stream
from sigcli.runs.runner import settle
from tests.helpers import TINY, estimates, gbm_paths, relative_gap, solve


def settled(model, payoff, solver=None, **keys):
    return settle(sigcli.Job(model=model, payoff=payoff, solver=solver or Dual(), **keys))


def recorded(folder, paths):
    np.save(folder / "paths.npy", paths)
    return sigcli.Recorded(file=folder / "paths.npy", rate=0)


@pytest.mark.parametrize(
    ("model", "payoff", "remembers"),
    [
        (Fractional(hurst=0.48), Identity(), True),
        (Fractional(hurst=0.5), Identity(), False),
        (FractionalOU(hurst=0.5), Identity(), False),
        (Delayed(), Identity(), True),
        (CEV(volatility=0.8, elasticity=0), Put(), False),
        (GBM(), AboveAverage(), True),
        (GBM(), Put(), False),
    ],
    ids=repr,
)
def test_only_memory_brings_fading_terms_and_a_network(model, payoff, remembers):
    job, setup = settled(model, payoff)
    assert bool(setup.signature.fading) == remembers
    assert isinstance(setup.approximator, MLP if remembers else Linear)
    again, same = settle(job)
    assert (again, same.encoding) == (job, setup.encoding)


@pytest.mark.parametrize(
    ("model", "payoff", "solver", "signature"),
    [
        (Fractional(), Identity(), Primal(), Signature(with_state=False)),
        (Fractional(), Identity(), Dual(), Signature(depth=0)),
        (Fractional(), sigcli.Tracking(), sigcli.ExpectedSignature(), Signature(depth=2)),
        (FBM(), sigcli.Tracking(), sigcli.DeepControl(), Signature(depth=3)),
        (FBM(), sigcli.Execution(), sigcli.LinearControl(time_varying=True), Signature(depth=5)),
    ],
)
def test_the_sources_methods_and_the_baseline_have_none(model, payoff, solver, signature):
    assert settled(model, payoff, solver, signature=signature)[1].signature.fading is False


def test_a_files_memory_is_found_in_the_sizes_of_its_moves(tmp_path):
    assert not settled(recorded(tmp_path, gbm_paths(4096, 50)), Put(), Primal())[0].signature.fading
    prices = settled(sigcli.Heston(vol_of_vol=0.6), Put(), steps=50)[1].sampler.example(4097)
    hidden = recorded(tmp_path, prices.channels[:, 0].T.numpy())
    assert settled(hidden, Put(), Primal())[1].encoding.memory.clustered == [0]


def test_a_variance_is_seen_by_its_logarithm_and_steadies_the_price():
    encoding = settled(RoughVolatility(), Put(exercise_dates=5), steps=20)[1].encoding
    ((letter, coefficients),) = encoding.memory.volatilities
    assert (encoding.powers, encoding.memory.foreseen, letter) == ((0, 0), [1], 0)
    assert coefficients[2] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("hurst", [0.1, 0.8])
def test_the_next_move_of_fbm_is_forecast_to_a_percent(device, hurst):
    keys = {"steps": 40, "hardware": sigcli.Hardware(device=device)}
    _, setup = settled(Fractional(hurst=hurst), Identity(exercise_dates=40), **keys)
    features = setup.features(1).to(device, torch.float32)
    features.fit_forecasts(setup.sampler)
    channels = setup.sampler.sample(Stream.TEST, 256).channels
    exact = FBM(hurst=hurst).state(channels, setup.grid)[1][:-1]
    assert (features(channels)[:, -4] - exact).std() < 0.01 * exact.std()


@pytest.mark.parametrize(
    ("model", "payoff"),
    [(RoughVolatility(), AboveAverage(window=3)), (RoughVolatility(), Put())],
)
def test_no_feature_sees_the_future(device, model, payoff):
    payoff = payoff.model_copy(update={"exercise_dates": 5})
    _, setup = settled(model, payoff, steps=20, hardware=sigcli.Hardware(device=device))
    memory = replace(setup.encoding.memory, clustered=[0])
    setup = replace(setup, encoding=replace(setup.encoding, memory=memory))
    features = setup.features(1).to(device)
    features.fit_forecasts(setup.sampler)
    channels = setup.sampler.sample(Stream.TEST, 16).channels
    for cut in (1, 8, 13):
        altered = torch.cat([channels[:cut], channels[cut:].roll(1, dims=2)])
        assert features(altered)[:cut].equal(features(channels)[:cut])
        assert not features(altered)[cut].equal(features(channels)[cut])


def test_fading_features_close_a_regressions_gap(device):
    """A network needs its full training to show this, and is among the headlines."""
    problem = Fractional(), Identity(exercise_dates=20), Dual(), device, 4096, 2048
    plain, fading = (
        estimates(*problem, steps=20, approximator=Linear(), signature=Signature(fading=choice))
        for choice in (False, None)
    )
    assert relative_gap(fading) < relative_gap(plain) / 3


def test_a_stored_rule_keeps_its_forecasts_and_transforms(device, tmp_path):
    problem = RoughVolatility(), Put(exercise_dates=4), Dual(), device, 512, 256
    _, rule = solve(*problem, steps=16, approximator=MLP(updates=12, width=8))
    rule.save(tmp_path)
    paths = rule.rule.setup.sampler.sample(Stream.TEST, 8)
    assert rule.rule.features.fading.weights.any()
    pd.testing.assert_frame_equal(sigcli.load(tmp_path).batch(paths), rule.batch(paths))


@pytest.mark.parametrize("keys", ["solver=primal signature.with_state=false", "payoff=tracking"])
def test_depth_zero_in_a_sweep(cli, tmp_path, keys):
    cli(f"run -m {keys} signature.depth=0,1 steps=50 {TINY} hydra.sweep.dir=out")
    assert sigcli.Sweep.load("out")[0].problem["method"].endswith("time alone, 50 steps")
    assert list(tmp_path.glob("out/*.png"))


def test_folders_of_format_1_have_none(repository):
    folder = repository / "tests/storage/released/format1/recorded"
    assert sigcli.load(folder).job.signature.fading is False
    assert sigcli.Sweep.load(folder).plan.jobs[0].config["signature"]["fading"] is False
