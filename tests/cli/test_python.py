"""The Python API, and the text that explains it."""

import inspect
import pydoc
import runpy
from pathlib import Path

import numpy as np
import pytest

import sigcli
from sigcli.core.keys import keys_of
from sigcli.core.settings import Settings
from tests.helpers import TINY, gbm_paths


def test_every_key_has_a_sentence():
    classes = [getattr(sigcli, name) for name in sigcli.__all__]
    assert not [
        f"{cls.__name__}.{key.name}"
        for cls in classes
        if isinstance(cls, type) and issubclass(cls, Settings)
        for key in keys_of(cls)
        if not key.sentence.endswith(".")
    ], "write a docstring on the line after each of these fields"


def test_help_is_short_and_shows_the_keys():
    text = pydoc.render_doc(sigcli.Put, renderer=pydoc.plaintext)
    assert len(text.splitlines()) < 60
    assert inspect.signature(sigcli.Put).parameters["strike"].default == 100.0
    assert "first_exercise: float = 0.0" in text
    assert " strike: " in text
    assert "The strike price" in text
    assert inspect.signature(sigcli.Heston).parameters["v0"].default == 0.04


def test_list_explains_the_keys_of_a_name(cli):
    assert "rights=1: an integer in [1, 100000]\n    How many" in cli("list identity").out
    assert "device=cuda" in cli("list hardware=cuda").out
    assert "truncation level" in cli("list signature").out
    assert "sweeps:" in cli("list table1").out
    Path("model").mkdir()
    Path("model/tilted.yaml").write_text("_target_: tilted.Tilted\nspot: 7\n")
    Path("tilted.py").write_text(
        'import sigcli\nclass Tilted(sigcli.GBM):\n    tilt: float = 1.0\n    """How far."""\n'
    )
    text = cli("list tilted --config-dir .").out
    assert "spot=7: " in text
    assert "tilt=1.0: a number\n    How far." in text


def test_the_reference_is_up_to_date(repository):
    writer = runpy.run_path(str(repository / "docs/reference.py"))
    is_current = writer["page"]() == writer["PAGE"].read_text(encoding="utf-8")
    assert is_current, "run `make reference`, or `python docs/reference.py`"


def test_overrides_as_a_dict(cli):
    keys = {
        "model": "heston",
        "payoff": "tracking",
        "payoff.control_bounds": [np.float64(-1e-7), None],
        "signature": {"channels": ("price",), "with_state": True, "depth": np.int64(1)},
        "horizon": "0.5/365",
        "tolerance": None,
    }
    config = sigcli.run(keys, "steps=2", "solver.updates=1", *TINY.split()).config
    assert config["model"]["_target_"] == "sigcli.Heston"
    assert config["payoff"]["control_bounds"] == [-1e-7, None]
    assert config["signature"].items() >= {"depth": 1, "with_state": True}.items()
    assert (config["signature"]["channels"], config["horizon"]) == (["price"], 0.5 / 365)
    with pytest.raises(sigcli.InputError, match="must be text such as"):
        sigcli.run(["seed=1"])


@pytest.mark.parametrize("name", ["a (1), b=[2]", 'it\'s "é" #1\\', "${seed} \\${ {x}"])
def test_a_dict_takes_any_path(cli, name):
    (folder := Path(name)).mkdir()
    np.save(folder / "paths.npy", gbm_paths(400, 2))
    keys = {"model": "recorded", "model.file": folder / "paths.npy", "hydra.run.dir": f"{name}/fit"}
    result = sigcli.run(keys, "payoff.exercise_dates=2", "plots=false")
    assert result.folder == folder / "fit"
    (folder / "fit").rename("fit")
    cli("evaluate fit plots=false")
