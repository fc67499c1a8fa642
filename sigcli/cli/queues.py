"""Jobs through submitit, on Slurm or on this machine.

Hydra's plugin supplies the keys. Its own launch would submit all jobs at once, as one array, and
give up at the first that dies.
"""

import math
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import submitit

from sigcli.core.cores import granted_cores
from sigcli.core.hardware import CPU_MEMORY_GB, Hardware

OVERHEAD_GB = 2.5
"""Asked for beside the budget: Python, torch, numba's compiler and the plots, with a margin."""
DEFAULT_CORES = 2
DEFAULT_ARRAY_SIZE = 1001
POLL_SECONDS = 0.5
COMMON_KEYS = (
    *("name", "timeout_min", "mem_gb", "nodes", "stderr_to_stdout"),
    *("cpus_per_task", "gpus_per_node", "tasks_per_node"),
)
"""submitit takes the other keys with the name of the cluster in front."""

Job = submitit.Job[None]


@dataclass(frozen=True)
class _Task(submitit.helpers.Checkpointable):
    """One that can be requeued after a timeout or a preemption."""

    run: Callable[[int], None]
    threads: int

    def __call__(self, number: int) -> None:
        import torch

        torch.set_num_threads(self.threads)
        self.run(number)


def run_queued(
    cluster: str, settings: dict[str, Any], run: Callable[[int], None], jobs: dict[int, Hardware]
) -> Iterator[tuple[int, Job]]:
    """Calls `run` with each job's number in a process of its own, and yields the jobs as they end.

    If a submission is refused, that error is raised once the jobs before it have ended.
    """
    hardware, waiting = list(jobs.values()), list(jobs)
    threads = settings["cpus_per_task"] or max(each.threads or 0 for each in hardware)
    settings = settings | _requests(settings, hardware, threads or DEFAULT_CORES)
    if cluster == "slurm":
        size, at_once = _array_size(), len(waiting)
        threads = threads or settings["cpus_per_gpu"] or DEFAULT_CORES
    else:
        size, at_once = 1, max(granted_cores() // (threads or 1), 1)
        threads = threads or max(granted_cores() // len(waiting), 1)
    executor, task = _executor(cluster, settings), _Task(run, threads)
    running: dict[int, Job] = {}
    refusal = None
    while waiting or running:
        while waiting and len(running) < at_once:
            numbers, waiting = waiting[:size], waiting[size:]
            try:
                running |= zip(numbers, executor.map_array(task, numbers), strict=True)
            except Exception as error:
                refusal, waiting = error, []
        time.sleep(POLL_SECONDS)
        for number in [number for number, job in running.items() if job.done()]:
            yield number, running.pop(number)
    if refusal:
        raise refusal


def _requests(settings: dict[str, Any], hardware: list[Hardware], cores: int) -> dict[str, Any]:
    """What the jobs need and the user has not asked for: Slurm refuses two forms of a request."""
    given = {key for key, value in settings.items() if value is not None}
    given |= {key.replace("-", "_") for key in settings.get("additional_parameters", {})}
    requests: dict[str, Any] = {}
    if not given & {"mem_gb", "mem", "mem_per_cpu", "mem_per_gpu"}:
        # On a GPU the budget is of the device's memory.
        budgets = [(h.device == "cpu" and h.memory_gb) or CPU_MEMORY_GB for h in hardware]
        requests["mem_gb"] = math.ceil(max(budgets) + OVERHEAD_GB)
    if not given & {"cpus_per_task", "cpus_per_gpu"}:
        requests["cpus_per_task"] = cores
    on_gpu = any(each.device == "cuda" for each in hardware)
    if on_gpu and not given & {"gpus_per_node", "gpus_per_task", "gpus", "gres"}:
        requests["gpus_per_node"] = 1
    return requests


def _array_size() -> int:
    """The most jobs that this cluster takes as one array."""
    try:
        config = subprocess.check_output(["scontrol", "show", "config"], text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        config = ""
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return max(min(map(int, limits), default=DEFAULT_ARRAY_SIZE), 1)


def _executor(cluster: str, settings: dict[str, Any]) -> submitit.Executor:
    keys = {
        key if key in COMMON_KEYS else f"{cluster}_{key}": value
        for key, value in settings.items()
        if key not in ("_target_", "submitit_folder") and value is not None
    }
    retries = {key: keys.pop(key) for key in [f"{cluster}_max_num_timeout"] if key in keys}
    executor = submitit.AutoExecutor(settings["submitit_folder"], cluster, **retries)
    executor.update_parameters(**keys)
    return executor
