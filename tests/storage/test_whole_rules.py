"""A stored rule holds all that its answers depend on, so that any constant can be retuned."""

import dataclasses
import importlib
import pkgutil

import numpy as np
import pandas as pd
import pytest

import sigcli
from tests.storage.release import EXAMPLES, RUNS
from tests.storage.test_format2 import STORED

PACKAGES = ("stopping", "control", "hedging", "solving", "models")
NOT_TUNABLE = {
    # Codes, and the layout of the kernels' memory.
    *("END", "START", "HOLDER", "ISSUER", "PATH", "SIDES", "NO_MOVE", "CLOSED", "TIME"),
    *("TILE", "TILE_ROWS", "LANES", "BLOCK_LANES", "BLOCK_ROWS", "BAND", "GROUP", "CACHE_LINE_BYTES"),
    # What stands for infinity, and the days of a year.
    *("NEVER", "YEAR"),
}  # fmt: skip


def retuned(value):
    if isinstance(value, bool) or not isinstance(value, int | float | tuple | dict):
        return value
    if isinstance(value, dict):
        return {key: retuned(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(retuned, value)) if type(value) is tuple else value
    return value + max(value // 4, 1) if isinstance(value, int) else 0.8 * value


def retune(monkeypatch):
    """Every constant in capitals, and every default of a dataclass. Gives how many it changed."""
    count = 0
    for found in pkgutil.walk_packages(sigcli.__path__, "sigcli."):
        if found.name.split(".")[1] not in PACKAGES:
            continue
        module = importlib.import_module(found.name)
        for name, value in vars(module).copy().items():
            if name.isupper() and name not in NOT_TUNABLE and retuned(value) is not value:
                monkeypatch.setattr(module, name, retuned(value))
                count += 1
            is_own = isinstance(value, type) and value.__module__ == found.name
            if is_own and dataclasses.is_dataclass(value) and name.endswith(("Layout", "Memory")):
                for field in dataclasses.fields(value):
                    monkeypatch.setattr(field, "default", retuned(field.default))
                monkeypatch.setattr(
                    value.__init__, "__defaults__", retuned(value.__init__.__defaults__)
                )
    return count


def test_no_constant_changes_a_stored_rules_answers(tmp_path, monkeypatch):
    names = [name for name in RUNS if (STORED / name / "paths.npy").exists()]
    for name in names:
        sigcli.load(STORED / name, EXAMPLES).save(tmp_path / name)

    def answers(folder, name):
        return sigcli.load(folder / name, EXAMPLES).batch(np.load(STORED / name / "paths.npy"))

    before = {name: answers(STORED, name) for name in names}
    assert retune(monkeypatch) > 100
    for name in names:
        for folder in (STORED, tmp_path):
            pd.testing.assert_frame_equal(answers(folder, name), before[name], rtol=1e-5, obj=name)


def test_retuning_changes_a_new_fit(monkeypatch):
    job = sigcli.Job(
        model=sigcli.GBM(),
        payoff=sigcli.Put(exercise_dates=2),
        solver=sigcli.Dual(),
        steps=4,
        paths=sigcli.Paths(train=512, test=64),
    )
    before = sigcli.solve(job)[1]([100, 98, 97, 96]).continuation[1]
    retune(monkeypatch)
    assert sigcli.solve(job)[1]([100, 98, 97, 96]).continuation[1] != pytest.approx(
        before, rel=1e-5
    )
