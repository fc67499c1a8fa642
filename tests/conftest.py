import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from sigcli.cli.main import main
from tests import standin

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--standin", action="store_true", help="let tests/standin.py pose as a GPU")


def pytest_configure(config):
    if config.getoption("standin"):
        standin.install()


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("gpu")
    if item.config.getoption("standin") and (not marker or marker.kwargs.get("real")):
        pytest.skip("is not for the stand-in, which changes torch for the whole process")
    if marker and not torch.cuda.is_available():
        pytest.skip("no GPU; --standin gives one")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Gives a numerical test its twin on the GPU."""
    return request.param


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line, status=0):
        outcome = Outcome(main(shlex.split(line)), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent
