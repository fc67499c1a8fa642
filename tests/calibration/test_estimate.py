from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from benchmarks.recovery import history_of
from sigcli.calibration.roughness import regression, whittle

DAYS = pd.bdate_range("2001-01-01", periods=5000, name="Date")


@pytest.fixture(scope="module")
def history():
    return pd.Series(history_of(0.3, 1.9, np.random.default_rng(0)), DAYS, name="rv")


def test_the_default_allows_for_the_noise_that_misleads_the_regression(cli, history):
    history[::-1].to_csv("rv.csv")
    cli("estimate rv.csv 'columns={variance:rv}' hydra.run.dir=fit")
    found = sigcli.Result.load("fit").estimates
    assert abs(found["hurst"].value - 0.3) < 3 * found["hurst"].stderr < 0.12
    assert abs(found["eta"].value - 1.9) < 3 * found["eta"].stderr < 0.8
    assert Path("fit/scaling.png").exists()
    plain = sigcli.estimate(history, columns={"variance": "rv"}, method="regression", plots=False)
    assert plain.estimates["hurst"].value < found["hurst"].value and "bias" in plain.notes[0]


def test_both_methods_find_the_parameters_of_the_rough_bergomi_simulator():
    model, grid = sigcli.RoughBergomi(hurst=0.2, eta=1.5), sigcli.Grid(4, 1008)
    paths = model.simulate(sigcli.Noise(12), grid).channels[1:, 1].double().log().numpy().T
    for method in (regression, whittle):
        found = [method(logs) for logs in paths]
        assert np.mean([f.hurst for f in found]) == pytest.approx(0.2, abs=0.04)
        assert np.mean([np.exp(f.log_eta) * 252**f.hurst for f in found]) == pytest.approx(
            1.5, 0.15
        )


def test_highs_lows_and_closes_give_the_roughness(cli):
    random = np.random.default_rng(0)
    moves = np.sqrt(history_of(0.15, 1.9, random) / 200)[:, None] * random.normal(size=(5000, 200))
    prices = 100 * np.exp(moves.cumsum().reshape(5000, -1))
    frame = pd.DataFrame(
        {"High": prices.max(1), "Low": prices.min(1), "Close": prices[:, -1]}, DAYS
    )
    hurst = sigcli.estimate(frame, plots=False).estimates["hurst"]
    assert abs(hurst.value - 0.15) < 3 * hurst.stderr < 0.18
    with pytest.raises(sigcli.InputError, match="outside the day's range"):
        sigcli.estimate(frame.assign(Close=frame.Close / 2))
    frame[:300].to_csv("undated.csv", index=False)
    cli("estimate undated.csv plots=false")
    frame[300::-1].to_csv("undated.csv", index=False)
    assert "newest first" in cli("estimate undated.csv", 2).err


def test_a_smoothed_variance_gets_a_note(cli, history):
    smoothed = history[:1000].ewm(alpha=0.06).mean().rename("variance")
    assert "smoothing" in sigcli.estimate(smoothed, plots=False).notes[-1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda h: h.rename("rv"), "no column for the variance"),
        (lambda h: h[:100], "needs 250"),
        (np.log, "is negative"),
        (lambda h: pd.concat([h, h]), "second row with that time"),
        (lambda h: pd.concat([h[:500], h[900:]]), "unbroken stretch"),
        (
            lambda h: h.to_frame().set_axis(pd.RangeIndex(5000, 0, -1, name="day")),
            "'columns={time:day}'",
        ),
        (lambda h: h * 0 + 1, "mostly repeats"),
    ],
)
def test_bad_input_gets_one_line(cli, history, spoil, message):
    spoil(history.rename("variance")).to_csv("history.csv")
    (line,) = cli("estimate history.csv", 2).err.splitlines()
    assert message in line
