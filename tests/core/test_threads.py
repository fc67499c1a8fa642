import os
import subprocess
import sys

import pytest
import torch

from sigcli.core.hardware import Hardware
from sigcli.core.threads import ahead


def test_work_ahead_keeps_its_order_and_passes_on_a_fault():
    with torch.no_grad():
        found = ahead(lambda item: (1 / item, torch.is_grad_enabled()), [4, 2, 1, 0], 2)
        assert [next(found) for _ in range(3)] == [(0.25, False), (0.5, False), (1, False)]
    with pytest.raises(ZeroDivisionError):
        next(found)


def test_a_job_leaves_torchs_threads_as_it_found_them(monkeypatch):
    monkeypatch.setattr("sigcli.core.hardware.granted_cores", lambda: 3)
    before = torch.get_num_threads()
    with Hardware(threads=3).activate():
        assert list(ahead(lambda _: torch.get_num_threads(), range(4), 2)) == [1] * 4
        assert torch.get_num_threads() == 3
    assert torch.get_num_threads() == before


@pytest.mark.parametrize(("mask", "slurm", "team"), [(2, "2", 2), (8, "", 8), (256, "2", None)])
def test_the_idle_team_keeps_to_the_granted_cores(monkeypatch, tmp_path, mask, slurm, team):
    teams = []
    monkeypatch.setattr(os, "cpu_count", lambda: 256)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(mask), raising=False)
    monkeypatch.setattr("sigcli.core.cores.CGROUP", tmp_path)
    monkeypatch.setattr("sigcli.core.threads._take_threads", teams.append)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    with Hardware(threads=2).activate():
        assert teams == ([team] if team else [])


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP is told")
def test_the_commands_threads_do_not_spin(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    command = [sys.executable, "-m", "sigcli", "list", "gbm"]
    assert (
        "GOMP_SPINCOUNT = '100'" in subprocess.run(command, capture_output=True, text=True).stderr
    )
