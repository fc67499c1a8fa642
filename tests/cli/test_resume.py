"""Interruptions, faults and launchers: no finished result is lost, and all give the same numbers."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from sigcli.runs import files

SWEEP = "run -m model=fragile --config-dir . model.spot=90,95,100,105 payoff.exercise_dates=4 steps=4 paths.train=512 paths.test=512 hardware.dtype=float64"  # fmt: skip
FRAGILE = '''
import os, pathlib, signal, time
import sigcli

class Fragile(sigcli.GBM):
    """GBM, whose job at spot 100 hangs or dies while a marker file exists."""

    def simulate(self, noise, grid):
        if self.spot == 100 and noise.stream.name == "TEST":
            if pathlib.Path("die").exists():
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGKILL)
            while pathlib.Path("hang").exists():
                pathlib.Path("hanging").touch()
                time.sleep(0.05)
        return super().simulate(noise, grid)
'''
NUMBERS = ["lower", "lower_stderr", "upper", "upper_stderr"]


@pytest.fixture
def serial(cli):
    """The numbers of the uninterrupted sweep."""
    Path("model").mkdir()
    Path("model/fragile.yaml").write_text("_target_: fragile.Fragile\nspot: 100\n")
    Path("fragile.py").write_text(FRAGILE)
    sys.modules.pop("fragile", None)
    cli(f"{SWEEP} hydra.sweep.dir=serial")
    return pd.read_csv("serial/results.csv")[NUMBERS]


def start(line):
    command = [sys.executable, "-m", "sigcli", *line.split()]

    # A shell may have started the tests with Ctrl-C ignored, which children would inherit.
    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=listen
    )


def wait_for(name):
    deadline = time.monotonic() + 120
    while not Path(name).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(serial, folder="out"):
    pd.testing.assert_frame_equal(pd.read_csv(f"{folder}/results.csv")[NUMBERS], serial, rtol=1e-7)


def starts(folder="out"):
    return [
        Path(folder, str(n), "run.log").read_text(encoding="utf-8").count("started")
        for n in range(4)
    ]


@pytest.mark.parametrize(("interruption", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_sweep_resumes(cli, serial, interruption, status):
    Path("hang").touch()
    run = start(f"{SWEEP} hydra.sweep.dir=out")
    wait_for("hanging")
    run.send_signal(interruption)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == status
    if interruption == signal.SIGINT:
        assert pd.read_csv("out/results.csv").status.tolist() == ["ok", "ok", "not run", "not run"]
    Path("hang").unlink()
    cli("resume out --config-dir .")
    assert_same(serial)
    assert starts() == [1, 1, 2, 1]


def test_two_resumes_at_once_run_each_job_once(serial):
    for number in (1, 2, 3):
        Path(f"serial/{number}/result.json").unlink()
    Path("hang").touch()
    runs = [start("resume serial --config-dir .") for _ in range(2)]
    wait_for("hanging")
    time.sleep(1)
    Path("hang").unlink()
    assert [run.communicate() and run.returncode for run in runs] == [0, 0]
    assert_same(serial, "serial")
    assert starts("serial") == [1, 2, 2, 2]


def test_a_partial_file_does_not_pass_for_a_whole_one(cli, serial):
    for file in (Path("serial/1/result.json"), Path("serial/3/rule.safetensors")):
        file.write_bytes(file.read_bytes()[:-40])
    cli("resume serial --config-dir .")
    assert_same(serial, "serial")
    assert starts("serial") == [1, 2, 1, 2]


def test_a_full_disk(cli, serial, monkeypatch):
    def full_after_the_first_job(descriptor):
        if Path("out/0/result.json").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full_after_the_first_job)
        assert "No space left" in cli(f"{SWEEP} hydra.sweep.dir=out", status=1).err
    assert [file.parent.name for file in Path("out").rglob("result.json")] == ["0"]
    assert not list(Path("out").rglob("*.partial"))
    cli("resume out --config-dir .")
    assert_same(serial)


def test_code_versions_are_never_mixed_silently(cli, serial):
    content = json.loads(Path("serial/0/result.json").read_bytes())
    assert set(content["provenance"]["code"]) == {"sigcli", "fragile"}
    content["provenance"]["code"]["fragile"] = "older"
    Path("serial/0/result.json").write_text(json.dumps(content))
    Path("serial/1/result.json").unlink()
    assert "--mix-versions" in cli("resume serial --config-dir .", status=2).err
    assert "mix code versions" in cli("resume serial --config-dir . --mix-versions").out
    assert pd.read_csv("serial/results.csv").code_fragile[0] == "older"


def test_a_dead_joblib_worker(cli, serial):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    Path("die").touch()
    run = start(f"{SWEEP} hydra.sweep.dir=out hydra/launcher=joblib hydra.launcher.n_jobs=2")
    assert "sigcli resume out" in run.communicate()[1]
    assert run.returncode == 1
    assert "ok" in pd.read_csv("out/results.csv").status.tolist()
    Path("die").unlink()
    cli("resume out --config-dir .")
    assert_same(serial)


@pytest.mark.parametrize(
    ("launcher", "plugin"), [("joblib", "joblib"), ("submitit_local", "submitit")]
)
def test_launchers_give_the_serial_numbers_and_files(serial, launcher, plugin):
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    run = start(f"{SWEEP} hydra.sweep.dir=out hydra/launcher={launcher}")
    assert run.communicate() and run.returncode == 0
    assert_same(serial)

    def listing(folder):
        return {
            file.relative_to(folder)
            for file in Path(folder).rglob("*")
            if ".submitit" not in file.parts
        }

    assert listing("out") == listing("serial")
