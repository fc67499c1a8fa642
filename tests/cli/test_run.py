import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import sigcli
from sigcli.cli.catalogue import Catalogue, read
from sigcli.cli.composer import Composer, job_config
from sigcli.cli.sweeps import expand
from sigcli.runs import jobs
from sigcli.runs.config import GROUPS, config_of, job_from
from tests.helpers import TINY


def job_of(line):
    return job_from(job_config(Composer(None).compose(line.split())))


def test_a_run_leaves_its_folder(cli):
    outcome = cli(f"run {TINY} model.spot=95")
    (folder,) = Path("outputs").iterdir()
    result = json.loads((folder / "result.json").read_bytes())
    assert (result["format"], result["status"], result["provenance"]["seed"]) == (3, "ok", 0)
    assert list(result["estimates"]) == [
        "lower",
        "upper",
        "gap",
        "european",
        "delta",
        "gamma",
        "theta",
    ]
    assert set(result["seconds"]) == {"fit", "evaluate", "total"}
    config = yaml.safe_load((folder / ".hydra/config.yaml").read_text())
    assert (config["model"]["spot"], config["steps"], config["signature"]["depth"]) == (95, 50, 2)
    assert "finished" in (folder / "run.log").read_text(encoding="utf-8")
    assert "Bermudan put, strike 100, horizon 1, 50 exercise dates and today" in outcome.out
    assert str(folder) in outcome.out


def test_a_folder_with_a_run_is_never_overwritten(cli):
    cli(f"run {TINY} hydra.run.dir=out")
    before = Path("out/result.json").read_bytes()
    assert "already holds a run" in cli(f"run {TINY} seed=1 hydra.run.dir=out", status=2).err
    assert Path("out/result.json").read_bytes() == before


def test_four_runs_at_once_get_four_folders_and_the_same_numbers(tmp_path):
    command = [sys.executable, "-m", "sigcli", "run", *TINY.split(), "hardware.threads=1"]
    runs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    found = [sigcli.Result.load(folder).estimates for folder in (tmp_path / "outputs").iterdir()]
    assert found[0] and found == [found[0]] * 4


def test_a_failed_job_does_not_stop_a_sweep(cli):
    sweep = (
        "run solver=deep_control steps=8 approximator.learning_rate=1e5,0.01 -m model.hurst=1/4,0.5"
    )
    outcome = cli(f"{sweep} {TINY} hydra.sweep.dir=out", status=1)
    table = pd.read_csv("out/results.csv")
    assert table.status.tolist() == ["failed", "failed", "ok", "ok"]
    assert table["model.hurst"].tolist() == [0.25, 0.5] * 2
    assert (table.cost_stderr[2:] > 0).all()
    assert "training diverged" in json.loads(Path("out/0/result.json").read_bytes())["error"]
    assert "training diverged" in outcome.err


@pytest.mark.parametrize(
    ("overrides", "solver", "model", "payoff"),
    [
        ("", sigcli.Dual(), sigcli.GBM(), sigcli.Put()),
        ("model=rough_heston", sigcli.Dual(), sigcli.RoughHeston(), sigcli.Put()),
        ("solver=dual model=fbm", sigcli.Dual(), sigcli.FBM(), sigcli.Identity()),
        ("solver=deep_control", sigcli.DeepControl(), sigcli.FBM(), sigcli.Tracking()),
        (
            "solver=linear_control model=fbm",
            sigcli.LinearControl(),
            sigcli.FBM(),
            sigcli.Tracking(),
        ),
        (
            "payoff=execution",
            sigcli.LinearControl(),
            sigcli.FBM(start=1, scale=0.02),
            sigcli.Execution(),
        ),
        ("payoff=execution model=gbm", sigcli.LinearControl(), sigcli.GBM(), sigcli.Execution()),
        ("payoff=max_call", sigcli.Dual(), sigcli.GBM(assets=2), sigcli.MaxCall()),
        (
            "experiment=gbm_put solver=primal model=heston model.rate=0 horizon=2",
            *(
                sigcli.Primal(),
                sigcli.Heston(spot=36, rate=0),
                sigcli.Put(strike=40, exercise_dates=100),
            ),
        ),
    ],
)
def test_partners_and_precedence(overrides, solver, model, payoff):
    job = job_of(overrides)
    assert (job.solver, job.model, job.payoff) == (solver, model, payoff)
    assert job_from(config_of(job)) == job


def test_yaml_files_state_the_classes_own_defaults():
    for group in GROUPS.keys() - {"claim"}:
        for name, file in Catalogue(None).files[group].items():
            values = read(file)
            if name not in ("auto", "recorded", "history"):
                cls = getattr(sigcli, values.pop("_target_").removeprefix("sigcli."))
                assert (cls.label(), cls(**values)) == (name, cls())


def test_list_shows_every_option(cli):
    words = cli("list").out.split()
    assert all(name in words for options in Catalogue(None).files.values() for name in options)


def test_hydras_flags(cli, monkeypatch):
    assert yaml.safe_load(cli("run payoff=execution --cfg job").out)["model"]["scale"] == 0.02
    launcher = yaml.safe_load(cli("run hydra/launcher=basic --cfg hydra").out)["hydra"]["launcher"]
    assert launcher["_target_"].endswith("BasicLauncher")
    assert "complete" in cli("-sc install=bash").out
    monkeypatch.setenv("COMP_LINE", "sigcli run model=fbm model.hu")
    assert cli("-sc query=bash").out.split() == ["model.hurst="]


def test_the_command_line_narrows_an_experiment():
    sweeps = [{"solver": ["a"], "n": ["1/2", "1"]}, {"solver": ["b"], "n": ["1"], "extra": ["x"]}]

    def jobs(**command):
        return [" ".join(job.values()) for job in expand(sweeps, command)]

    assert jobs() == ["a 1/2", "a 1", "b 1 x"]
    assert jobs(solver=["b"]) == jobs(extra=["x"]) == ["b 1 x"]
    assert jobs(n=["0.5"]) == ["a 0.5"]
    assert jobs(n=["7"], seed=["3"]) == ["a 7 3", "b 7 x 3"]


def test_python_runs_many_times(cli):
    first, second = (sigcli.run("solver=primal", *TINY.split()) for _ in range(2))
    assert first.estimates == second.estimates
    assert first.folder != second.folder
    assert first.to_frame().loc["european", "reference"] == pytest.approx(5.5735, abs=1e-4)
    assert str(first.estimates["lower"]) in repr(first)
    with pytest.raises(sigcli.InputError, match="no such model"):
        sigcli.run("model=gmb")


def test_the_shown_config_takes_a_key_that_its_yaml_file_leaves_out(cli):
    assert "rights: 2" in cli("run payoff.rights=2 --cfg job").out


def test_a_folders_name_may_come_from_the_jobs_keys(cli):
    cli(f"run {TINY} model.spot=95 'hydra.run.dir=at${{model.spot}}'")
    assert Path("at95/result.json").exists()
    folders = "hydra.sweep.dir=out 'hydra.sweep.subdir=${hydra.job.override_dirname}'"
    cli(f"run -m {TINY} solver=primal payoff.rights=1,2 {folders}")
    first, second = (job.folder for job in sigcli.Sweep.load("out").plan.jobs)
    assert "payoff.rights=1" in first and "payoff.rights=2" in second


def test_jobs_that_share_their_files_do_not_share_their_values():
    composer = Composer(None)
    changed = job_config(composer.compose(["payoff.rights=2", "model.spot=7", "seed=3"]))
    assert (changed["payoff"]["rights"], changed["model"]["spot"]) == (2, 7)
    assert job_config(composer.compose([])) == job_config(Composer(None).compose([]))


def test_defaults_may_be_settled_only_as_the_job_runs(cli, monkeypatch):
    def open_ended(*arguments, **keys):
        planned = settled(*arguments, **keys)
        planned.config.update(steps=None, approximator=None)
        planned.config["paths"]["validation"] = None
        return planned

    settled = jobs.settled
    monkeypatch.setattr(jobs, "settled", open_ended)
    sweep = "experiment=table1 solver=deep_control model.hurst=1/2 signature.depth=1"
    assert " on 1000 steps" in cli(f"run {sweep} {TINY} hydra.sweep.dir=out").out
    config = yaml.safe_load(Path("out/0/.hydra/config.yaml").read_text())
    assert config == sigcli.Sweep.load("out")[0].config
    assert config["steps"] == 1000 and config["approximator"]["updates"]
    cli("resume out")


@pytest.mark.parametrize(
    "keys",
    [
        "signature.fading=true",
        "tolerance=0.05",
        "target_gap=0.001 approximator=mlp approximator.updates=1000",
        "payoff.exercise_dates=american",
    ],
)
def test_a_result_that_settles_a_stated_key_further_belongs_to_its_plan(cli, keys):
    cli(f"run solver=dual steps=4 payoff.exercise_dates=4 {keys} {TINY} hydra.run.dir=out")
    assert sigcli.Sweep.load("out")[0].status == "ok"
