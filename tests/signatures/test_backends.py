import os
import subprocess
import sys

import pytest
import torch

import sigcli
from sigcli.signatures import differentiable
from sigcli.signatures.program import compile_program
from sigcli.signatures.words import all_words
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


def test_a_long_program_runs_in_parts_that_fit_its_budget(device, monkeypatch):
    path = torch.randn(9, 2, 50, generator=torch.Generator().manual_seed(0)).double()
    program, run, held = compile_program(2, all_words(2, 6), False), differentiable.run, []

    def watched(program, part, every):
        held.append(program.registers * part[:, 0].nbytes)
        return run(program, part, every)

    monkeypatch.setattr(differentiable, "run", watched)
    found = differentiable.run_in_parts(program, path.to(device), 8, budget_bytes=3e5)
    torch.testing.assert_close(found[1].T.cpu(), sigcli.signature(path.permute(2, 0, 1), 6))
    assert len(held) > 1 and max(held) <= 3e5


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
