"""No path is both fitted on and scored, and none counts twice in a standard error."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from sigcli import InputError, Recorded
from sigcli.report.pooling import cells_of
from sigcli.runs.tensors import load_rule, save_arrays
from tests.helpers import gbm_paths

RUN = "model=recorded plots=false payoff.exercise_dates=2 model.file="
CLEAN = gbm_paths(400, 20)


def fit(file, *keys):
    return sigcli.run(*f"{RUN}{file}".split(), *keys)


def size_of(tmp_path, values):
    np.save(tmp_path / "paths.npy", values)
    return Recorded(file=tmp_path / "paths.npy").size


def walks(moves):
    return np.pad(moves.cumsum(1), [(0, 0), (1, 0)])


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w,
        lambda w: (100 * w / w[:, :1]).astype(np.float32),
        lambda w: w - w[:, :1],
        lambda w: np.log(w / w[:, :1]),
    ],
    ids=["raw", "ratio", "difference", "logarithm"],
)
@pytest.mark.parametrize(
    ("steps", "stride"), [(50, 1), (50, 25), (50, 44), (50, 49), (4, 1), (2, 1)]
)
def test_overlapping_windows_are_refused(tmp_path, steps, stride, change):
    history = gbm_paths(1, 300 * stride, horizon=stride)[0]
    windows = np.lib.stride_tricks.sliding_window_view(history, steps + 1)[::stride]
    with pytest.raises(InputError, match="overlapping windows"):
        size_of(tmp_path, change(np.random.default_rng(0).permutation(windows)))


def test_windows_in_cents_among_very_many_and_rescaled_copies_are_refused(tmp_path):
    windows = np.lib.stride_tricks.sliding_window_view(gbm_paths(1, 500_000, 2000)[0], 21)[::10]
    for values in (
        (100 * windows / windows[:, :1]).round(2),
        np.vstack([CLEAN, 2 * CLEAN]),
        np.vstack([CLEAN, CLEAN.round(2)]),
    ):
        with pytest.raises(InputError, match="share stretches"):
            size_of(tmp_path, values)


NORMALS = np.random.default_rng(3).standard_normal((3000, 10))
INDEPENDENT = {
    "windows that only touch": gbm_paths(1, 30_000, 100)[0, np.arange(3000)[:, None] * 10 + np.arange(11)],
    "one step in cents": gbm_paths(3000, 1).round(2),
    "two steps in whole dollars": gbm_paths(3000, 2).round(),
    "a binomial tree": 100 * np.exp(0.05 * walks(np.sign(NORMALS))),
    "rare jumps": walks(1.0 * (NORMALS > 1.7)),
    "defaults": gbm_paths(3000, 10) * (walks(NORMALS > 1.7) == 0),
    "a season": walks(NORMALS) + 200 * np.sin(np.arange(11)),
    "a steep trend": walks(NORMALS + 100),
    "smooth paths": walks(NORMALS.cumsum(1)),
    "straight lines": walks(NORMALS[:, :1] + 0 * NORMALS),
    "white noise": NORMALS.reshape(1000, 30),
    "antithetic pairs": walks(np.vstack([NORMALS, -NORMALS])),
}  # fmt: skip


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_paths_that_agree_by_chance_are_all_kept(tmp_path, kind):
    assert size_of(tmp_path, INDEPENDENT[kind]) == len(INDEPENDENT[kind])


def test_equal_draws_from_a_tree_are_dealt_at_random(tmp_path):
    """Dealt in clusters, each half would lack half of the 32 kinds of path."""
    size_of(tmp_path, walks(np.sign(NORMALS[:, :5])))
    first_half = Recorded(file=tmp_path / "paths.npy").read(0, 1500)
    assert first_half.unique(dim=2).shape[2] == 32


def test_repeats_count_once(cli, tmp_path):
    np.save("clean.npy", CLEAN)
    np.save("repeated.npy", np.tile(CLEAN, (50, 1)))
    repeated = fit("repeated.npy")
    assert repeated.estimates == fit("clean.npy").estimates
    assert "19,600 repeats left out" in repr(repeated)
    with pytest.raises(InputError, match="as after resampling"):
        size_of(tmp_path, np.random.default_rng(0).choice(CLEAN, 400))


def scored(rule, values):
    np.save("other.npy", values)
    job = rule.adapt(rule.job.model_copy(update={"model": Recorded(file="other.npy")}))
    return job.model.read(0, job.model.size)[:, 0].T.numpy()


@pytest.mark.parametrize(
    "change",
    [
        lambda paths: np.vstack([paths, gbm_paths(100, 20, seed=1)]),
        lambda paths: paths[100:][::-1],
        lambda paths: paths.round(2),
        lambda paths: paths.round(),
        lambda paths: np.char.mod("%.3g", paths).astype(float),
    ],
    ids=["appended", "a subset", "cents", "dollars", "three digits"],
)
def test_paths_of_the_fit_are_never_scored_and_all_others_are(cli, change):
    np.save("clean.npy", CLEAN)
    rule = sigcli.load(fit("clean.npy", "paths.validation=20").folder)
    fitted = rule.job.model.read(0, 220)[:, 0].T.numpy()
    Path("clean.npy").unlink()

    def known(paths):
        return (abs(paths[:, None] - fitted).max(2) <= 0.5).any(1)

    other = change(CLEAN)
    found = scored(rule, other)
    assert not known(found).any()
    assert len(found) == (~known(other)).sum() < len(other)


def test_evaluate_says_what_it_left_out(cli):
    np.save("clean.npy", CLEAN)
    fit("clean.npy", "paths.validation=20", "hydra.run.dir=fit")
    np.save("training.npy", Recorded(file="clean.npy").read(0, 100)[:, 0].T)
    assert "leaves too few" in cli("evaluate fit model.file=training.npy", status=2).err
    np.save("clean.npy", np.vstack([CLEAN, gbm_paths(100, 20, seed=1)]))
    for source, folder in (("fit", "again"), ("again", "once_more")):
        out = cli(f"evaluate {source} plots=false hydra.run.dir={folder}").out
        assert "220 paths of the fit left out" in out
        assert "276 test" in out


def test_paths_too_coarse_to_tell_apart_are_not_scored(cli):
    np.save("clean.npy", gbm_paths(400, 2))
    rule = sigcli.load(fit("clean.npy").folder)
    with pytest.raises(InputError, match="cannot be told"):
        scored(rule, gbm_paths(400, 2).round())


def test_a_rule_of_format_1_needs_its_file_as_it_was(cli, repository):
    shutil.copytree(repository / "tests/storage/released/format1/recorded", "old")
    paths = gbm_paths(2000, 8)
    np.save("paths.npy", paths)
    np.save("more.npy", np.vstack([paths, gbm_paths(10, 8, seed=1)]))
    assert (
        "no record of its training paths" in cli("evaluate old model.file=more.npy", status=2).err
    )
    # The released rule, as if it had been fitted on this file.
    arrays, description = load_rule(Path("old"))
    first = Recorded(file="paths.npy").read(0, 20).permute(2, 0, 1).numpy()
    description["model"]["content"] = hashlib.sha256(first.tobytes()).hexdigest()
    description["config"]["model"]["file"] = str(Path("paths.npy").absolute())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigcli.runs.tensors.FORMAT", 1)
        save_arrays(Path("old/rule.safetensors"), arrays, description)
    assert "128 test" in cli("evaluate old plots=false").out
    assert (
        "1,026 paths of the fit left out" in cli("evaluate old model.file=more.npy plots=false").out
    )
    shutil.copy("more.npy", "paths.npy")
    assert "no record of its training paths" in cli("evaluate old", status=2).err


def test_seeds_on_the_same_test_paths_do_not_shrink_the_error(cli):
    np.save("clean.npy", CLEAN)
    sweep = fit("clean.npy", "-m", "seed=range(4)")
    (cell,) = cells_of(sweep)
    assert cell.result.estimates["lower"].stderr == pytest.approx(
        sweep[0].estimates["lower"].stderr
    )


def test_resume_refuses_a_file_that_has_changed(cli):
    pd.DataFrame(CLEAN).to_csv("paths.csv")
    fit("paths.csv", "-m", "payoff.strike=90,100", "hydra.sweep.dir=sweep")
    Path("sweep/1/result.json").unlink()
    pd.DataFrame(np.vstack([CLEAN[1:], gbm_paths(1, 20, seed=1)])).to_csv("paths.csv")
    assert "paths.csv: has changed" in cli("resume sweep --mix-versions", status=2).err
    pd.DataFrame(CLEAN[::-1]).to_csv("paths.csv")
    cli("resume sweep")
