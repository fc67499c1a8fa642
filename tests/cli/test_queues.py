"""submitit's launchers. Slurm's commands are stand-ins that note what they are asked."""

import os
import re
import signal
import time
from pathlib import Path
from types import SimpleNamespace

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
    # Each call gives the next line of `states` for all jobs, and the last line stays.
    "sacct": """echo 'JobID|State|NodeList'; shift 3
        while [ $# -gt 0 ]; do for n in "" _0 _1 _2; do echo "$2$n|$(head -1 states)|"; done; shift 2; done
        sed -i '1{$!d}' states""",
    "srun": "",
}


@pytest.fixture
def slurm(cli, monkeypatch):
    """Gives the requests of each submission. Unless `states` is changed, every job dies at once."""
    Path("bin").mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    Path("states").write_text("OUT_OF_MEMORY\n")
    monkeypatch.setattr(queues, "SACCT_SECONDS", 0)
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


def test_a_suspended_job_has_not_ended(cli, slurm):
    Path("states").write_text("SUSPENDED\n" * 5 + "RESIZING\nRUNNING\nCANCELLED by 7\n")
    assert "ended without a result" in cli(SWEEP, status=1).err
    assert Path("states").read_text() == "CANCELLED by 7\n"


@pytest.mark.parametrize("failed_before", [False, True])
def test_a_result_may_show_after_its_job_has_ended(cli, slurm, monkeypatch, failed_before):
    """As on a network file system."""

    def sleep(seconds):
        polls.append(seconds)
        if len(polls) == 5:
            Path("hidden").rename("out/0/result.json")

    polls = []
    cli(SWEEP.replace("submitit_slurm", "basic"))
    Path("out/0/result.json").rename("hidden")
    if failed_before:
        sigcli.Result("failed", "an earlier attempt").save(Path("out/0"))
    Path("states").write_text("COMPLETED\n")
    monkeypatch.setattr(queues, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))
    assert "error" not in cli("resume out hydra/launcher=submitit_slurm").err


def test_the_wait_for_a_result_ends(cli, slurm, monkeypatch):
    Path("states").write_text("COMPLETED\n")
    monkeypatch.setitem(queues.ARRIVAL_SECONDS, "slurm", 0.1)
    assert "ended without a result" in cli(SWEEP, status=1).err


def test_a_login_node_does_not_guess_the_memory_of_a_gpu(cli, slurm):
    large = "hardware=cuda payoff=max_call model.assets=100 steps=100"
    cli(f"{SWEEP} {large}", status=1)
    assert len(slurm()) == 1


def test_the_memory_check_counts_a_gpus_larger_blocks(cli, slurm):
    long = "steps=1000 hardware.memory_gb=0.3"
    cli(f"{SWEEP} {long} hardware=cpu", status=1)
    assert "steps=1000: needs 0.393 GB" in cli(f"{SWEEP}2 {long} hardware=cuda", status=2).err


def test_local_jobs_each_have_one_of_the_users_gpus_to_themselves(tmp_path, monkeypatch):
    def job(number):
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        (tmp_path / gpu).mkdir()
        time.sleep(0.5)
        (tmp_path / gpu).rmdir()
        (tmp_path / f"done{number}").write_text(f"{gpu} {torch.get_num_threads()}")

    monkeypatch.setattr(queues, "granted_cores", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-8a")
    settings = {"submitit_folder": str(tmp_path / "jobs/%j"), "cpus_per_task": None}
    jobs = dict.fromkeys(range(3), sigcli.Hardware(device="cuda"))
    ending = queues.run_queued("local", settings, job, lambda _: True, jobs)
    next(ending)
    assert len(list(tmp_path.glob("jobs/[0-9]*"))) == 2
    assert len(list(ending)) == 2
    found = [(tmp_path / f"done{number}").read_text() for number in jobs]
    assert found[:2] == ["3 2", "GPU-8a 2"] and found[2] in found[:2]


def test_local_jobs_keep_to_the_cores_and_outlive_a_dead_one(tmp_path, monkeypatch):
    def job(number):
        if number == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.5)
        (tmp_path / f"done{number}").write_text(str(torch.get_num_threads()))

    monkeypatch.setattr(queues, "granted_cores", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    settings = {"submitit_folder": str(tmp_path / "jobs/%j"), "cpus_per_task": None}
    jobs = dict.fromkeys(range(3), sigcli.Hardware())
    ending = queues.run_queued("local", settings, job, lambda _: True, jobs)
    next(ending)
    assert len(list(tmp_path.glob("jobs/[0-9]*"))) == 2
    assert len(list(ending)) == 2
    assert [(tmp_path / f"done{number}").read_text() for number in (1, 2)] == ["1", "1"]
