"""Shares whole tasks among forked processes. Small jobs spend much of their time in Python, where
threads would wait for each other."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from typing import Any, TypeVar

import torch

Found = TypeVar("Found")

CAN_FORK = sys.platform == "linux"
_work: Callable[[int], Any]


def in_order_of_need(
    work: Callable[[int], Found], needs: Mapping[int, int | None], workers: int
) -> Iterator[tuple[int, Found]]:
    """Each task with its outcome, as it ends. A task waits for the one that it `needs`, if that is
    among them, and is listed after it."""
    if workers < 2 or not CAN_FORK or multiprocessing.current_process().daemon:
        yield from ((task, work(task)) for task in needs)
        return
    awaited, waiting = {*needs.values()}, dict(needs)
    running: dict[Future[Found], int] = {}
    context, others = multiprocessing.get_context("fork"), multiprocessing.active_children()
    with ProcessPoolExecutor(workers, context, _become_worker, (work,)) as pool:
        try:
            while waiting or running:
                open_tasks = {*waiting, *running.values()}
                ready = [task for task, need in waiting.items() if need not in open_tasks]
                # Those that others wait for go first, so that no worker is idle at the end.
                ready.sort(key=lambda task: task not in awaited)
                for task in ready[: workers - len(running)]:
                    running[pool.submit(_do, task)] = task
                    del waiting[task]
                for ended in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(ended), ended.result()
        except BaseException:
            for worker in {*multiprocessing.active_children()} - {*others}:
                worker.terminate()
            raise


def _become_worker(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    # OpenMP's threads do not survive a fork, and a team of one never calls on them.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(task: int) -> Any:
    return _work(task)
