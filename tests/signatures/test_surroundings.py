"""Signatures in the places where users call them: workers, threads and GPUs."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import sigcli
from sigcli.core.threads import share
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words

CORNER = """
import sys, torch, sigcli
path = torch.tensor([[[0.0, 0], [1, 0], [1, 1]]], device=sys.argv[1])
print(sigcli.__file__, sigcli.signature(path, 2).tolist())
"""


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def batches():
    return list(torch.randn(4, 1024, 50, 3, generator=torch.Generator().manual_seed(0)))


def depth_four(path):
    return sigcli.signature(path, 4)


def corner(device, folder, **variables):
    command = [sys.executable, "-c", CORNER, device]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert "[[1.0, 1.0, 0.5, 1.0, 0.0, 0.5]]" in run.stdout, run.stderr
    return run


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_data_loader_worker(two_threads, batches):
    expected = [depth_four(batch) for batch in batches]
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader(batches, batch_size=None, collate_fn=depth_four, **options)
    torch.testing.assert_close(list(loader), expected)


def test_two_python_threads_at_once(two_threads, batches):
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(depth_four, batches * 4))
    torch.testing.assert_close(found, [depth_four(batch) for batch in batches] * 4)
    assert torch.get_num_threads() == 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_inside_a_compiled_function(batches):
    compiled = torch.compile(lambda path: depth_four(2 * path), backend="eager")
    torch.testing.assert_close(compiled(batches[0]), depth_four(2 * batches[0]))


def test_a_thread_that_outlives_the_main_one():
    script = """
import threading
from sigcli.core.threads import share
threading.Thread(target=lambda: (threading.main_thread().join(), share(print, [1, 2], 2))).start()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert sorted(run.stdout.split()) == ["1", "2"], run.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_work_is_done_once_on_no_more_threads_than_allowed(threads):
    done = []

    def work(item):
        time.sleep(0.001)
        done.append((item, threading.get_ident()))

    share(work, range(20), threads)
    items, workers = zip(*done, strict=True)
    assert sorted(items) == list(range(20)) and len(set(workers)) <= threads


@pytest.mark.gpu(real=True)
def test_a_gpu_without_a_c_compiler(tmp_path, repository):
    run = corner("cuda", repository, CC=tmp_path / "missing", TRITON_CACHE_DIR=tmp_path)
    assert "signatures run in torch" in run.stderr


@pytest.mark.gpu(real=True)
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(batches):
    path = batches[0].double()
    torch.testing.assert_close(depth_four(path.to("cuda:1")).cpu(), depth_four(path))


@pytest.mark.gpu(real=True)
def test_a_program_too_long_for_the_gpu_kernel_keeps_to_the_budget():
    path = torch.randn(101, 2, 2048, device="cuda") / 10
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    stream(path, all_words(2, 8), every=100, memory_gb=0.2)
    assert torch.cuda.max_memory_allocated() - before < 0.2e9
