"""A job keeps to what it is granted, and takes nothing from its caller."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

import sigcli
from sigcli.core import cores
from tests.helpers import TINY


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def modes():
    defaults = torch.get_default_dtype(), torch.get_default_device()
    switches = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return *defaults, *switches, torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        doubles,
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "dtype", "device"],
)
@pytest.mark.parametrize(
    "problem", ["approximator=mlp payoff.exercise_dates=4", "solver=deep_control"]
)
def test_a_job_ignores_the_callers_modes(cli, mode, problem):
    overrides = f"{problem} steps=4 approximator.updates=3 {TINY}".split()
    path = [100.0, 90.0, 80.0] if "mlp" in problem else [0.0, 0.1]
    with mode():
        before = modes()
        inside = sigcli.run(*overrides)
        applied = sigcli.load(inside.folder)(path)
        assert modes() == before
    outside = sigcli.run(*overrides)
    assert inside.estimates == outside.estimates
    assert applied.equals(sigcli.load(outside.folder)(path))


@pytest.mark.parametrize(
    ("mask", "slurm", "files", "granted"),
    [
        (3, "", {"cpu.max": "max 100000"}, 3),
        (64, "4", {}, 4),
        (64, "", {"cpu.max": "150000 100000"}, 2),
        (64, "", {"cpu/cpu.cfs_quota_us": "500000", "cpu/cpu.cfs_period_us": "100000"}, 5),
        (8, "", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_threads_keep_to_the_granted_cores(tmp_path, monkeypatch, mask, slurm, files, granted):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(mask), raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    with sigcli.Hardware(threads=100).activate():
        assert torch.get_num_threads() == granted


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("fit", ["solver.fit=direct", "solver.fit=sgd solver.updates=1"])
def test_a_deep_signature_keeps_to_the_memory_budget(tmp_path, fit):
    line = (
        f"payoff=tracking signature.depth=9 steps=400 {fit} paths.train=32 paths.test=8 plots=false"
    )
    script = f"import sigcli; sigcli.run(*{line.split()}); print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < (1.5 + 0.5) * 1e9


def test_products_keep_their_full_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        with sigcli.Hardware().activate():
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.skipif(
    sys.platform != "linux" or cores.granted_cores() < 2, reason="has no plot worker"
)
def test_figures_drawn_apart_are_those_drawn_in_place(cli, tmp_path):
    line = "run payoff.exercise_dates=4 steps=4 paths.train=128 paths.test=128 hydra.run.dir=out"
    script = (
        "import multiprocessing, sys; from sigcli.cli.main import main\n"
        f"assert (main(['run', 'sed=1']), main({line.split()})) == (2, 0)\n"
        "assert 'matplotlib' not in sys.modules and not multiprocessing.active_children()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    files = [tmp_path / "out" / f"exercise.{suffix}" for suffix in ("png", "pdf")]
    apart = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    cli("report out")
    assert [file.read_bytes() for file in files] == apart
