"""Shares work among plain threads, which sleep when idle.

numba's own pools will not do: GNU OpenMP kills a forked child and spins against other processes,
and the work queue aborts when two Python threads use it.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from sigcli.core.cores import granted_cores, visible_cores

Item = TypeVar("Item")
Found = TypeVar("Found")


def share(work: Callable[[Item], object], items: Sequence[Item], threads: int) -> None:
    """Call `work` on each item, on at most `threads` threads, of which the caller's is one."""
    remaining = iter(items)

    # Each thread takes the next item, so one that has lost its core holds up little.
    def drain() -> None:
        for item in remaining:
            work(item)

    helpers = []
    for _ in range(min(threads, len(items)) - 1):
        try:
            helpers.append(_pool(os.getpid()).submit(drain))
        except RuntimeError as error:
            # Pools close when the main thread ends, and a caller that outlives it works alone.
            if "shutdown" not in str(error):
                raise
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@contextmanager
def alone() -> Iterator[int]:
    """Keeps torch to the caller's thread, and gives the number of threads that it had."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def ahead(work: Callable[[Item], Found], items: Iterable[Item], threads: int) -> Iterator[Found]:
    """`map`, with the next results computed ahead in `threads`, each with torch on one core."""
    pool = ThreadPoolExecutor(threads, "sigcli", _go_alone, (torch.is_grad_enabled(),))
    coming: deque[Future[Found]] = deque()
    try:
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _go_alone(with_gradients: bool) -> None:
    torch.set_grad_enabled(with_gradients)
    _take_threads(1)


def _take_threads(count: int) -> None:
    # torch sets a thread up when it is first asked, which would undo an earlier setting.
    torch.get_num_threads()
    torch.set_num_threads(count)


@contextmanager
def without_spinning(threads: int) -> Iterator[None]:
    """Idle OpenMP threads spin for milliseconds, which slows all the jobs on a shared machine.

    The command prevents that with `GOMP_SPINCOUNT`, which is read when torch loads. After that,
    GNU OpenMP stops only while it has more threads than the process has processors. So an idle
    team joins the caller's `threads`, unless it would outnumber the cores that are granted.
    """

    def form_team() -> None:
        _take_threads(max(visible_cores() - threads, 0) + 2)
        torch.ones(2**16)

    spins = threads > 1 and "GOMP_SPINCOUNT" not in os.environ
    with ThreadPoolExecutor(1, "sigcli") as idler:
        if spins and visible_cores() == granted_cores():
            idler.submit(form_team).result()
        yield


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a fork copies a pool without its threads."""
    return ThreadPoolExecutor(visible_cores(), thread_name_prefix="sigcli")
