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
