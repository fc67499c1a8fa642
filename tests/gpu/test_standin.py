"""The stand-in refuses what a GPU refuses. On a real GPU, these tests check that list."""

import subprocess
import sys

import numpy as np
import pytest
import torch

MISTAKES = {
    "sum": lambda there, here: there + here,
    "concatenation": lambda there, here: torch.cat([there, here]),
    "index": lambda there, here: here[there.long()],
    "assignment by index": lambda there, here: there.index_put_((there.long(),), here),
    "sum into a number": lambda there, here: here.sum().add_(there.sum()),
    "array": lambda there, here: np.asarray(there),
    "generator": lambda there, here: torch.randn(3, generator=torch.Generator(), device="cuda"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("mistake", MISTAKES)
def test_devices_do_not_mix(mistake):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        MISTAKES[mistake](torch.ones(3, device="cuda"), torch.ones(3))


@pytest.mark.gpu
def test_a_graph_repeats_its_operations_and_not_their_python():
    total, step, factor = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda"), 2
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += step * factor
    assert total.tolist() == [0, 0]
    graph.replay()
    factor = 100
    step.fill_(5)
    graph.replay()
    assert total.tolist() == [12, 12]


@pytest.mark.gpu
@pytest.mark.parametrize("wait", [lambda x: bool(x.any()), lambda x: x[x > 0], torch.Tensor.cpu])
def test_a_graph_cannot_wait_for_a_value(wait, request):
    if not request.config.getoption("standin"):
        pytest.skip("a failed capture spoils a real GPU for the tests that follow")
    values = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="cannot wait"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(values)


def test_importing_it_changes_nothing(repository):
    script = """
import torch
def state():
    names = [dict(vars(owner)) for owner in (torch, torch.cuda, torch.Tensor)]
    return names, torch._C._get_privateuse1_backend_name(), torch.autograd.is_multithreading_enabled()
before = state()
import tests.standin
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=repository, check=True)
