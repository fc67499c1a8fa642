import os
import subprocess
import sys

import pytest

import sigcli
from tests.helpers import estimates

INTERPRETED = """
import torch
from sigcli.signatures import cuda, differentiable
from sigcli.signatures.program import compile_program
from sigcli.signatures.words import all_words, lyndon_words

torch.manual_seed(0)
path = torch.randn(70, 7, 3, dtype=torch.float64).permute(1, 2, 0)
for words, logarithm, every in ((all_words, False, 1), (lyndon_words, True, 3)):
    program = compile_program(3, words(3, 3), logarithm)
    expected = differentiable.run(program, path, every)
    torch.testing.assert_close(cuda.run(program, path, every), expected, rtol=1e-12, atol=1e-12)
"""


def test_the_gpu_kernel_in_tritons_interpreter():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    run = subprocess.run([sys.executable, "-c", INTERPRETED], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


@pytest.mark.parametrize(
    ("model", "payoff", "solver", "kind"),
    [
        (sigcli.GBM(), sigcli.Put(exercise_dates=5), sigcli.Dual(), "signature"),
        (sigcli.GBM(), sigcli.Put(exercise_dates=5), sigcli.Primal(), "logsignature"),
        (sigcli.FBM(), sigcli.Tracking(), sigcli.LinearControl(), "signature"),
        (sigcli.FBM(), sigcli.Tracking(), sigcli.ExpectedSignature(), "signature"),
    ],
)
def test_signatory_gives_the_same_estimates(model, payoff, solver, kind):
    pytest.importorskip("signatory")
    native, other = (
        estimates(
            *(model, payoff, solver),
            **{"train": 2048, "test": 1024, "steps": 10, "dtype": "float64"},
            signature=sigcli.Signature(depth=2, kind=kind, backend=backend),
        )
        for backend in ("native", "signatory")
    )
    for name, estimate in native.items():
        assert other[name].value == pytest.approx(estimate.value, rel=1e-7)


def test_without_signatory_the_error_names_the_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "signatory", None)
    assert "make signatory" in cli("run signature.backend=signatory", status=2).err
