"""The folders that format 2 stored. Never regenerate them: add folders for each new format."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from tests.storage.release import EXAMPLES, RUNS, STUDIES

STORED = Path(__file__).parent / "released/format2"


def assert_answers_as_stored(found, file):
    """Wherever the release gave an answer."""
    expected = pd.read_csv(file).drop(columns="note", errors="ignore")
    found = pd.read_csv(io.StringIO(found))[expected.columns].where(expected.notna())
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-3, atol=5e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_rule_answers_as_it_did(cli, name):
    shutil.copytree(STORED / name, "old")
    assert sigcli.Result.load("old").status == "ok"
    applied = cli(f"apply old old/observed.csv --config-dir {EXAMPLES}").out
    assert_answers_as_stored(applied, "old/applied.csv")
    if Path("old/paths.npy").exists():
        answers = sigcli.load("old", EXAMPLES).batch(np.load("old/paths.npy"))
        assert_answers_as_stored(answers.to_csv(), "old/batch.csv")


@pytest.mark.parametrize("name", [*STUDIES, "chain_linear", "swing_mlp", "hedge", "own_family"])
def test_a_folder_is_reported_and_counts_as_done(cli, name):
    shutil.copytree(STORED / name, "old")
    stored = Path("old/result.json").read_bytes()
    cli("report old")
    assert list(Path("old").glob("*.png"))
    cli(f"resume old --config-dir {EXAMPLES}")
    assert Path("old/result.json").read_bytes() == stored
