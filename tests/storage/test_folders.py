"""Folders that were damaged, edited, mixed up or made by someone else."""

import copy
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import sigcli
from sigcli.report.folder import show
from sigcli.runs.tensors import load_arrays, save_arrays
from tests.helpers import TINY

RUN = f"run payoff.exercise_dates=2 steps=2 {TINY}"
OLD_SWEEP = Path(__file__).parent / "released_sweep/format1"
"""Written by release 0.1.0. Never regenerate it."""


def test_a_sweep_adopts_no_foreign_result(cli):
    cli(f"{RUN} payoff.strike=90 hydra.run.dir=own/0")
    assert (
        "own/0 already holds a run" in cli(f"{RUN} -m seed=0,1 hydra.sweep.dir=own", status=2).err
    )
    cli(f"{RUN} -m seed=0,1 hydra.sweep.dir=out")
    shutil.copytree("own/0", "out/0", dirs_exist_ok=True)
    for command in ("report", "resume"):
        assert "another job, with payoff.strike=90" in cli(f"{command} out", status=2).err


@pytest.mark.parametrize("name", ["rule.safetensors", "samples.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"100.0", b"900.0").replace(b"time", b"tide"),
        None,
    ],
    ids=["zeroed", "a bit", "description", "missing"],
)
def test_damage_is_noticed_and_resume_repairs_it(cli, name, damage):
    cli(f"{RUN} hydra.run.dir=fit")
    file = Path("fit", name)
    whole = load_arrays(file)[1]
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    (line,) = (cli("evaluate fit", 2) if "rule" in name else cli("report fit", 1)).err.splitlines()
    assert name in line
    cli("resume fit")
    assert load_arrays(file)[1] == whole


def edits(content, depth):
    """Copies in which one entry is gone, or is something else."""
    if depth and isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content))[:1]:
            edited = copy.copy(content)
            del edited[key]
            yield edited
            for value in (None, "x", -1, [], {}, float("nan"), *edits(content[key], depth - 1)):
                edited = copy.copy(content)
                edited[key] = value
                yield edited


@pytest.mark.parametrize(("name", "depth"), [("plan.json", 5), ("0/result.json", 3)])
@pytest.mark.parametrize("source", ["stopping", "paper", "format 1"])
def test_no_edit_gives_a_traceback(cli, name, depth, source):
    if source == "stopping":
        cli(f"{RUN} -m model.spot=95,105 hydra.sweep.dir=out")
    elif source == "paper":
        cells = "solver=deep_control model.hurst=1/4,1/2 signature.depth=1 approximator.updates=1"
        cli(f"run experiment=table1 {cells} steps=2 {TINY} hydra.sweep.dir=out")
    else:
        shutil.copytree(OLD_SWEEP, "out")
    file, outcomes = Path("out", name), set()
    for content in [[], *edits(json.loads(file.read_bytes()), depth)]:
        file.write_text(json.dumps(content))
        try:
            sweep = sigcli.Sweep.load("out")
        except sigcli.InputError as error:
            outcomes.add(f"{len(str(error).splitlines())} line")
            continue
        outcomes.add(sweep[0].status)
        show(sweep)
        assert repr(sweep[0])
    assert outcomes == {"1 line", "ok", "not run"}


@pytest.mark.parametrize(
    ("key", "message"), [("model", "the model of job . is"), ("hardware", "hardware=5: is a")]
)
def test_resume_checks_an_edited_config(cli, key, message):
    cli(f"{RUN} hydra.run.dir=fit")
    plan = json.loads(Path("fit/plan.json").read_bytes())
    plan["jobs"][0]["config"][key] = 5
    Path("fit/plan.json").write_text(json.dumps(plan))
    Path("fit/result.json").write_text('{"format": 2, "status": "ok"}')
    (line,) = cli("resume fit", status=2).err.splitlines()
    assert message in line


def test_a_sweep_of_format_1_is_reported_and_resumed(cli):
    shutil.copytree(OLD_SWEEP, "old")
    columns = ["model.spot", "lower", "lower_stderr", "upper", "upper_stderr"]
    released = pd.read_csv("old/results.csv")[columns]
    for command in ("report", "resume"):
        Path("old/results.csv").unlink()
        cli(f"{command} old")
        pd.testing.assert_frame_equal(pd.read_csv("old/results.csv")[columns], released)
    Path("old/1/result.json").unlink()
    assert "--mix-versions" in cli("resume old", status=2).err
    cli("resume old --mix-versions")
    resumed = pd.read_csv("old/results.csv")
    assert resumed.lower[0] == released.lower[0]
    assert abs(resumed.lower[1] - released.lower[1]) < 4 * released.lower_stderr[1]


@pytest.fixture
def stranger(cli):
    """A folder whose files name a module that leaves a mark when it is imported."""
    cli(f"{RUN} hydra.run.dir=fit")
    Path("marking.py").write_text("from sigcli import GBM\nopen('mark', 'w').close()\n")
    arrays, description = load_arrays(file := Path("fit/rule.safetensors"))
    description["config"]["model"]["_target_"] = "marking.GBM"
    save_arrays(file, arrays, description)
    plan = Path("fit/plan.json")
    plan.write_text(plan.read_text(encoding="utf-8").replace("sigcli.GBM", "marking.GBM"))
    Path("fit/result.json").unlink()
    Path("other/model").mkdir(parents=True)
    yield
    sys.modules.pop("marking", None)


def test_a_stored_file_cannot_have_a_module_imported(cli, stranger):
    for command in ("evaluate fit", "apply fit path.csv", "resume fit", "evaluate fit -cd other"):
        assert "may not import 'marking'" in cli(command, status=2).err
    with pytest.raises(sigcli.InputError, match="config_dir="):
        sigcli.load("fit")
    assert not Path("mark").exists()


@pytest.mark.parametrize("permission", ["folder", "option", "import"])
def test_the_user_can_allow_a_module(stranger, permission):
    Path("other/model/mine.yaml").write_text("_target_: marking.GBM\n")
    if permission == "import":
        __import__("marking")
    sigcli.load("fit", {"folder": ".", "option": "other"}.get(permission))
    assert Path("mark").exists()
