import math
import os
import random
import subprocess
import sys
import tracemalloc
from importlib import import_module

import pytest
import torch

import sigcli
from sigcli.signatures import backends, cpu, differentiable
from sigcli.signatures.adjoint import differentiate
from sigcli.signatures.program import compile_program
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words, lyndon_words
from tests.helpers import estimates

INTERPRETED = """
from sigcli.signatures import cuda
from tests.signatures.test_backends import assert_kernels_agree_with_torch

assert_kernels_agree_with_torch(cuda, "cpu", 2, 2, False, None, 70, 3, 1, False)
cuda.SEGMENT_BYTES = 0
assert_kernels_agree_with_torch(cuda, "cpu", 2, 3, True, 2.0, 3, 11, 5, True)
assert_kernels_agree_with_torch(cuda, "cpu", 1, 1, False, None, 3, 4, 4, False)
"""


def assert_kernels_agree_with_torch(
    kernels, device, channels, depth, logarithm, half_life, paths, steps, every, resumed
):
    def random(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(device)

    generator = torch.Generator().manual_seed(0)
    words = (lyndon_words if logarithm else all_words)(channels, depth)
    program = compile_program(channels, words, logarithm, half_life and (half_life,) * len(words))
    path, initial = random(paths, steps + 1, channels).permute(1, 2, 0) / 4, None
    if resumed:
        path, initial = path.contiguous(), random(len(program.terms), paths)
    arguments = program, path, initial, every
    expected = differentiable.run(*arguments, int(not resumed))
    found = kernels.run(*arguments, int(not resumed))
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
    seeds = random(paths, len(words), steps // every).permute(2, 1, 0)
    expected = differentiable.gradients(*arguments, seeds, 1e9)[: 1 + resumed]
    found = kernels.gradients(*arguments, seeds)[: 1 + resumed]
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)


# Between them these reach each mode of the CPU kernels, with ragged tiles, blocks and pieces.
@pytest.mark.parametrize(
    ("paths", "steps", "every"),
    [(37, 7, 1), (37, 7, 3), (21, 70, 70), (18, 131, 65), (2, 700, 333), (17, 334, 333)],
)
@pytest.mark.parametrize(
    "kind", [(1, 1, False, None), (5, 3, False, None), (2, 4, True, None), (2, 4, False, 90.0)]
)
@pytest.mark.parametrize("resumed", [False, True])
def test_the_kernels_agree_with_torch(device, kind, paths, steps, every, resumed):
    if device == "cuda":
        pytest.importorskip("triton")
    kernels = import_module(f"sigcli.signatures.{device}")
    assert_kernels_agree_with_torch(kernels, device, *kind, paths, steps, every, resumed)


@pytest.mark.parametrize("seed", range(40))
def test_the_cpu_kernels_on_any_words_layout_and_threads(seed, monkeypatch):
    """Which operations share a row, and which paths a mode, depends on all of these."""
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    channels, depth = draw.choice([(1, 4), (2, 5), (3, 4), (4, 3), (6, 3)])
    share, lives = draw.choice([0.3, 0.9, 1]), draw.choice([[math.inf], [math.inf, 50.0]])
    words = ((0,), *(word for word in all_words(channels, depth) if draw.random() < share))
    half_lives = tuple(draw.choice(lives) for _ in words)
    program = compile_program(channels, words, draw.random() < 0.3, half_lives)
    every, rows = draw.choice([(1, 9), (5, 1), (70, 2), (301, 1), (600, 1)])
    shape, order = (rows * every + 1, channels, draw.randint(1, 36)), draw.sample(range(3), 3)
    path = torch.randn([shape[axis] for axis in order], generator=generator, dtype=torch.float64)
    path = path.permute(*map(order.index, range(3))) / 8
    seeds = torch.randn(rows, len(words), shape[2], generator=generator, dtype=torch.float64)
    monkeypatch.setattr(cpu, "PART_OPERATIONS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 3)
    arguments = program, path, None, every
    found = cpu.run(*arguments, 0), cpu.gradients(*arguments, seeds)[0]
    gradient = differentiable.gradients(*arguments, seeds, 1e9)[0]
    expected = differentiable.run(*arguments, 0), gradient
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)


def test_the_gpu_kernels_in_tritons_interpreter(repository):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", INTERPRETED]
    run = subprocess.run(command, cwd=repository, env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


@pytest.mark.parametrize(("real", "ones"), [("fp32", ()), ("fp64", ("paths", "path_stride"))])
def test_the_gpu_kernels_compile_for_an_h100(real, ones, tmp_path, monkeypatch):
    """The interpreter cannot run their PTX. Triton turns an argument that is 1 into a constant."""
    triton = pytest.importorskip("triton")
    from sigcli.signatures import cuda_source

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program = compile_program(2, lyndon_words(2, 2), True, (2.0,) * 3)
    constants = {"BLOCK": 64} | dict.fromkeys(ones, 1)
    kinds = dict.fromkeys(("path", "initial", "terms", "seeds", "carry", "out"), f"*{real}")
    kinds |= dict.fromkeys(constants, "constexpr")
    for kernel in (
        cuda_source.forward(program, True),
        cuda_source.backward(differentiate(program)),
    ):
        arguments = {name: kinds.get(name, "i32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, arguments, constants)
        target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
        compiled = triton.compile(source, target, {"num_warps": 2, "enable_fp_fusion": True})
        assert f"st.global.f{real[2:]}" in compiled.asm["ptx"]


def test_without_a_kernel_both_passes_keep_to_the_budget(device, monkeypatch):
    def results():
        values = stream(path, all_words(2, 4), every=8, memory_gb=0.01)
        return values, torch.autograd.grad(values.square().sum(), path)

    def watched(program, part, *arguments, **options):
        held.append(program.registers * part[:, 0].numel() * part.itemsize)
        return run(program, part, *arguments, **options)

    path = torch.randn(17, 2, 1000, generator=torch.Generator().manual_seed(0)).double() / 4
    path = path.to(device).requires_grad_()
    expected, run, held = results(), differentiable.run, []
    monkeypatch.setattr(backends, "_kernels", lambda device: None)
    monkeypatch.setattr(differentiable, "run", watched)
    torch.testing.assert_close(results(), expected)
    assert sum(held) > 1e7 and max(held) <= 1e7 / 4


@pytest.mark.parametrize(
    "parts",
    [
        (sigcli.GBM(), sigcli.Put(exercise_dates=5), sigcli.Primal()),
        (sigcli.FBM(hurst=0.4), sigcli.Harvest(), sigcli.LinearControl()),
    ],
)
def test_a_job_hands_its_budget_to_the_signatures(parts, monkeypatch):
    run, budgets = backends.run, set()
    monkeypatch.setattr(backends, "run", lambda *given: budgets.add(given[-1]) or run(*given))
    estimates(*parts, train=128, test=128, steps=5, hardware=sigcli.Hardware(memory_gb=0.75))
    assert budgets == {0.75}


@pytest.mark.parametrize(
    ("shape", "depth"), [((512, 100, 3), 4), ((1, 100_000, 3), 4), ((16, 5000, 2), 8)]
)
def test_the_backward_pass_needs_memory_of_the_order_of_its_input(shape, depth, monkeypatch):
    def gradient():
        return torch.autograd.grad(sigcli.signature(path, depth).sum(), path)

    path = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    # tracemalloc sees what NumPy and numba allocate, but not the torch version's registers.
    monkeypatch.delattr(differentiable, "run")
    gradient()
    tracemalloc.start()
    gradient()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert path.nbytes <= peak < 4 * path.nbytes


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
