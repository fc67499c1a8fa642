"""A family that the package has never heard of, from a user's folder."""

import ast
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from tests.helpers import assert_close

MISS = 0.55
"""Of the best forecast of Brownian motion: the mean of 1 − t over ten steps."""


@pytest.fixture
def mine(repository):
    return repository / "docs/examples"


def test_it_uses_only_public_names(mine):
    tree = ast.parse((mine / "forecasting.py").read_bytes())
    modules = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    names = {
        n.attr
        for n in ast.walk(tree)
        if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "sigcli"
    }
    assert modules == {"torch", "sigcli"}
    assert names <= set(sigcli.__all__)


def test_it_is_run_stored_loaded_applied_and_evaluated(cli, mine):
    out = cli(f"run -cd {mine} payoff=forecast model.hurst=1/2 hydra.run.dir=fit").out
    assert "forecast of 1 times the value at 1" in out
    fitted = sigcli.Result.load(Path("fit"))
    assert_close(fitted.estimates["miss"], MISS)
    Path("fit/forecasts.png").unlink()
    cli("report fit")
    assert Path("fit/forecasts.png").exists()

    np.save("seen.npy", path := [0.0, 0.3, -0.2])
    command = [sys.executable, "-m", "sigcli", "apply", "-cd", str(mine), "fit", "seen.npy"]
    applied = pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))
    assert applied.forecast.tolist() == pytest.approx(path, abs=0.05)
    assert sigcli.load("fit", mine)(path).forecast.tolist() == pytest.approx(list(applied.forecast))

    cli(f"evaluate fit -cd {mine} plots=false hydra.run.dir=same")
    assert sigcli.Result.load(Path("same")).estimates == fitted.estimates
    cli(f"evaluate fit -cd {mine} plots=false model.scale=2 hydra.run.dir=wider")
    assert_close(sigcli.Result.load(Path("wider")).estimates["miss"], 4 * MISS, slack=0.02)


def test_it_is_swept_resumed_and_reported(cli, mine):
    cli(f"run -m -cd {mine} solver=regression model.hurst=1/2 payoff.scale=1,2 hydra.sweep.dir=out")
    Path("out/1/result.json").unlink()
    cli(f"resume out -cd {mine}")
    table = pd.read_csv("out/results.csv")
    assert (abs(table.miss - [MISS, 4 * MISS]) < 4 * table.miss_stderr).all()
    assert f"{table.miss[1]:.2f}"[:3] in Path("out/table.tex").read_text(encoding="utf-8")
    assert Path("out/sweep.png").exists()


@pytest.mark.parametrize(
    "pair", ["regression payoff=put", "dual payoff=forecast", "deep_control payoff=forecast"]
)
def test_families_do_not_mix(cli, mine, pair):
    assert "cannot solve" in cli(f"run -cd {mine} solver={pair}", status=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when: {payoff: [put]}", "must be a list of rules"),
        ("- {when: {}, pick: {solver: duel}}", "solver=duel: no such solver"),
        ("- [", "partners.yaml"),
    ],
)
def test_bad_partners_are_one_line(cli, text, message):
    Path("partners.yaml").write_text(text)
    (line,) = cli("run -cd .", status=2).err.splitlines()
    assert message in line
