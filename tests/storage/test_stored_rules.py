import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import sigcli
from sigcli.core.noise import Stream
from sigcli.stopping.replay import Replay
from tests import oracles
from tests.helpers import TINY, gbm_paths

RELEASED = sorted((Path(__file__).parent / "released/format1").iterdir())
FEW_DATES = "payoff.exercise_dates=4 steps=8"
KINDS = [
    *(
        f"solver={solver} approximator={name} {FEW_DATES}"
        for solver in ("primal", "dual")
        for name in ("linear", "rff", "mlp", "resnet")
    ),
    f"model=rough_heston {FEW_DATES}",
    f"model=rough_bergomi payoff=asian_put {FEW_DATES}",
    f"model=fbm {FEW_DATES}",
    "solver=linear_control steps=4 signature.refinement=2",
    "solver=linear_control solver.time_varying=true solver.closed_loop=true steps=8",
    "solver=deep_control payoff=harvest approximator=resnet steps=8",
    "solver=expected_signature payoff=execution steps=8",
]


@pytest.mark.parametrize("overrides", KINDS)
def test_a_stored_rule_is_the_fitted_one(cli, device, overrides):
    fitted = sigcli.run(*f"{overrides} {TINY} hardware={device} hydra.run.dir=fit".split())
    cli("evaluate fit plots=false hydra.run.dir=again")
    assert sigcli.Result.load(Path("again")).estimates == fitted.estimates
    rule = sigcli.load("fit")
    path = rule.rule.setup.sampler.sample(Stream.TEST, 1).channels[:, :, 0].numpy()
    whole = rule(path)
    for seen in (1, 6):
        part = rule(path[:seen])
        pd.testing.assert_frame_equal(part, whole[whole.time <= (seen - 1) / 8], check_exact=True)


@pytest.mark.parametrize(
    "folder", RELEASED, ids=lambda folder: f"{folder.parent.name}/{folder.name}"
)
def test_folders_of_released_formats_still_open(cli, folder):
    """Never regenerate these: add a folder for each new format."""
    shutil.copytree(folder, "old")
    stored = sigcli.Result.load(Path("old"))
    cli("report old")
    expected = pd.read_csv("old/applied.csv")
    found = pd.read_csv(io.StringIO(cli("apply old old/observed.csv").out))
    if stored.config["model"]["_target_"] == "sigcli.Recorded":
        # That path starts at 1, and the rule was fitted on paths from 100.
        assert found.decision[:-1].isna().all()
        assert found.note[0].startswith("price starts at 1, and the rule has seen 99.9")
        Path("near.csv").write_text("time,price\n0,100\n1,98\n2,96\n")
        assert pd.read_csv(io.StringIO(cli("apply old near.csv").out)).decision.notna().all()
        return
    # Format 1 wrote a huge number where it had no continuation value.
    pd.testing.assert_frame_equal(found, expected.replace(1e30, np.nan), rtol=1e-3, atol=1e-4)
    # A bound would sharpen the cost with further paths.
    unbounded = "solver.bound=false" * ("cost" in stored.estimates)
    cli(f"evaluate old plots=false {unbounded} hydra.run.dir=new")
    again = {name: e.value for name, e in sigcli.Result.load(Path("new")).estimates.items()}
    before = {name: e.value for name, e in stored.estimates.items() if name != "delta"}
    if "lower" in before and again["lower"] == again["european"] > before["lower"]:
        # A rule from 128 paths can be worse than holding to the horizon, which now counts too.
        before["lower"] = before["european"]
        before |= {"gap": before["upper"] - before["lower"]} if "gap" in before else {}
    if "upper" in before:
        # Format 1 weighed today's reward on each path, which gives a looser bound.
        assert before["lower"] <= again["upper"] <= before.pop("upper") + 1e-3
        del before["gap"]
    assert {name: again[name] for name in before} == pytest.approx(before, rel=1e-3, abs=1e-4)
    assert "delta" not in again


def test_a_rule_of_format_1_knows_only_its_own_spot(cli):
    shutil.copytree(next(folder for folder in RELEASED if folder.name == "dual_linear"), "old")
    answers = sigcli.load("old")([93, 94, 95])
    assert answers.decision.isna().all()
    assert answers.continuation.isna().all()
    assert answers.payoff.tolist() == [7, 5]
    assert "unlike the training paths" in cli("evaluate old model.spot=93 plots=false").out


def test_a_wrong_hurst_index_costs(cli):
    control = "solver=linear_control steps=20 signature.with_state=true paths.test=4096 paths.train=4096 plots=false"
    right = sigcli.run(*control.split(), "model.hurst=0.8")
    wrong = sigcli.run(*control.split(), "model.hurst=0.1")
    cli(f"evaluate {wrong.folder} -m model.hurst=0.1,0.8 hydra.sweep.dir=out")
    table = pd.read_csv("out/results.csv")
    assert table.cost[0] == pytest.approx(wrong.estimates["cost"].value)
    assert table.cost[1] > 1.1 * right.estimates["cost"].value
    assert table.cost_reference[1] == pytest.approx(right.references["cost"])
    assert sigcli.load("out/1").job.model.hurst == 0.1


def test_another_rate_leaves_the_decisions_unchanged(cli):
    fitted = sigcli.load(sigcli.run(*FEW_DATES.split(), *TINY.split()).folder)
    other = fitted.job.solver.plan(fitted.job.model_copy(update={"model": sigcli.GBM(rate=0.5)}))
    batch = fitted.rule.setup.sampler.sample(Stream.TEST, 500)
    scenarios = [fitted.rule.module.scenarios(setup)[0] for setup in (fitted.rule.setup, other)]
    stops = [Replay(each, batch, restarts=True).made("exercise") for each in scenarios]
    assert stops[0][:-1].any()
    assert np.array_equal(*stops)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("payoff.strike=90", "payoff.strike=90.0: the stored rule was fitted with 100.0"),
        ("horizon=2", "horizon=2.0: the stored rule"),
        ("signature.depth=3", "signature.depth=3: the stored rule"),
        ("paths.train=1000", "paths.train=1000: the stored rule"),
        ("solver=primal", "the stored rule"),
        ("model=heston", "has other innovations"),
    ],
)
def test_overrides_that_a_rule_cannot_serve(cli, overrides, message):
    cli(f"run {FEW_DATES} {TINY} hydra.run.dir=fit")
    assert message in cli(f"evaluate fit {overrides}", status=2).err
    assert not Path("outputs").exists()


def test_damaged_and_newer_files(cli):
    cli(f"run {FEW_DATES} {TINY} hydra.run.dir=fit")
    file = Path("fit/rule.safetensors")
    file.write_bytes(file.read_bytes()[:-10])
    assert "truncated" in cli("evaluate fit", status=2).err
    save_file({"weights": np.zeros(1)}, file, {"format": "99"})
    assert "newer release" in cli("evaluate fit", status=2).err
    Path("fit/result.json").write_text(json.dumps({"format": 99}))
    assert "newer release" in cli("resume fit", status=2).err


def test_apply_gives_payoff_continuation_and_decision(cli):
    cli(
        "run payoff.exercise_dates=4 steps=4 paths.train=8192 paths.test=64 plots=false hydra.run.dir=fit"
    )
    Path("seen.csv").write_text("Prices\nTime;Price\n0,5;75\n0;100\n0,25;97,5\n")
    table = pd.read_csv(io.StringIO(cli("apply fit seen.csv").out))
    assert table.decision.tolist() == ["hold", "hold", "exercise"]
    assert table.payoff.tolist() == pytest.approx([0, 2.5, 25])
    assert not np.signbit(table.payoff).any()
    rest = oracles.bermudan(sigcli.GBM(spot=75), sigcli.Put(exercise_dates=2), 0.5)
    assert table.continuation[2] == pytest.approx(rest.NPV(), abs=0.05)
    for text, message in {
        "time,price\n0,100\n0.5,90\n": "needs a row every 0.25 years",
        "price\n100\nabc\n": "row 3, column 1 (price): 'abc'",
        "price\n100\n\n90\n": "row 3: is an empty row",
        "price\n100\n-3\n": "cannot",
        "time,price\n0,100\n0,101\n": "second row with that time",
        "\n".join(map(str, gbm_paths(1, 9)[0])): "has 10 rows",
    }.items():
        Path("seen.csv").write_text(text)
        assert message in cli("apply fit seen.csv", status=2).err


def test_apply_names_the_option_to_refit_with(cli):
    np.save("prices.npy", gbm_paths(1, 8)[0])
    cli(f"run model=rough_heston {FEW_DATES} {TINY} hydra.run.dir=full")
    remedy = "signature.with_state=false 'signature.channels=[price]'"
    assert remedy in cli("apply full prices.npy", status=2).err
    cli(f"run model=rough_heston {FEW_DATES} {TINY} {remedy} hydra.run.dir=plain")
    assert len(cli("apply plain prices.npy").out.splitlines()) == 6
