"""submitit's launchers. Slurm's commands are stand-ins that note what they are asked."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
import torch

import sigcli
from tests.helpers import TINY

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")

from sigcli.cli import queues

SWEEP = f"run -m hydra/launcher=submitit_slurm payoff.exercise_dates=2 {TINY} hydra.sweep.dir=out"
COMMANDS = {
    "sbatch": '[ -e full ] && [ -e asked ] && exit 1; cat "$1" >> asked; echo Submitted job $$',
    "scontrol": "echo 'MaxArraySize            = 3'",
    "srun": "",
}


@pytest.fixture
def slurm(cli, monkeypatch):
    """Gives the requests of each submission. Every job dies as soon as it is submitted."""
    Path("bin").mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.setattr(queues.submitit.Job, "done", lambda job: True)
    monkeypatch.setattr(queues, "POLL_SECONDS", 0)

    def requests():
        scripts = Path("asked").read_text().split("#!/bin/bash")[1:]
        return [dict(re.findall(r"#SBATCH --([\w-]+)=(\S+)", script)) for script in scripts]

    return requests


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", {"mem": "4GB", "cpus-per-task": "2", "time": "720", "gpus-per-node": None}),
        ("hardware.memory_gb=2,20 hardware.threads=8", {"mem": "23GB", "cpus-per-task": "8"}),
        ("hardware.memory_gb=20 hydra.launcher.mem_gb=30", {"mem": "30GB"}),
        ("hydra.launcher.mem_per_cpu=3G", {"mem": None, "mem-per-cpu": "3G"}),
        ("+hydra.launcher.additional_parameters.mem-per-gpu=3G", {"mem": None}),
        ("hardware=cuda hardware.memory_gb=60", {"mem": "4GB", "gpus-per-node": "1"}),
        ("hardware=cuda hydra.launcher.gpus_per_task=1 hydra.launcher.cpus_per_gpu=4", {"gpus-per-node": None, "cpus-per-task": None}),
    ],
)  # fmt: skip
def test_requests_follow_the_hardware_and_never_clash(cli, slurm, overrides, expected):
    cli(f"{SWEEP} {overrides}", status=1)
    (asked,) = slurm()
    assert {key: asked.get(key) for key in expected} == expected


def test_a_large_sweep_is_several_arrays_and_each_dead_job_is_named(cli, slurm):
    errors = cli(f"{SWEEP} seed=range(5)", status=1).err
    assert [asked["array"] for asked in slurm()] == ["0-2%3", "0-1%2"]
    assert re.findall(r"seed=(\d): ended without a result", errors) == list("01234")


def test_a_refused_array_does_not_abandon_the_one_before(cli, slurm):
    Path("full").touch()
    errors = cli(f"{SWEEP} seed=range(5)", status=1).err
    assert errors.index("seed=2: ended") < errors.index("error: hydra/launcher=submitit_slurm")
    assert "sigcli resume out" in errors


def test_local_jobs_keep_to_the_cores_and_outlive_a_dead_one(tmp_path, monkeypatch):
    def job(number):
        if number == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.5)
        (tmp_path / f"done{number}").write_text(str(torch.get_num_threads()))

    monkeypatch.setattr(queues, "granted_cores", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    settings = {"submitit_folder": str(tmp_path / "jobs/%j"), "cpus_per_task": None}
    ending = queues.run_queued("local", settings, job, dict.fromkeys(range(3), sigcli.Hardware()))
    next(ending)
    assert len(list(tmp_path.glob("jobs/[0-9]*"))) == 2
    assert len(list(ending)) == 2
    assert [(tmp_path / f"done{number}").read_text() for number in (1, 2)] == ["1", "1"]
