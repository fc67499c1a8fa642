"""Jobs through submitit, on Slurm or on this machine.

Hydra's plugin supplies the keys. Its own launch would submit all jobs at once, as one array, and
give up at the first that dies.
"""

import math
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import submitit
import torch
from submitit.slurm.slurm import SlurmInfoWatcher

from sigcli.core.cores import granted_cores
from sigcli.core.hardware import CPU_MEMORY_GB, Hardware

OVERHEAD_GB = 2.5
"""Asked for beside the budget: Python, torch, numba's compiler and the plots, with a margin."""
DEFAULT_CORES = 2
DEFAULT_ARRAY_SIZE = 1001
POLL_SECONDS = 0.5
SACCT_SECONDS = 600
"""The longest pause between two questions to Slurm's accounting, which is submitit's own."""
COMMON_KEYS = (
    *("name", "timeout_min", "mem_gb", "nodes", "stderr_to_stdout"),
    *("cpus_per_task", "gpus_per_node", "tasks_per_node"),
)
"""submitit takes the other keys with the name of the cluster in front."""
ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE", "REVOKED"),
}
"""The states that a Slurm job does not leave."""
ARRIVAL_SECONDS = {"slurm": 90, "local": 0}
"""How long a finished job's files may take to show here. NFS caches a folder for 60 seconds."""

Job = submitit.Job[None]


class _SlurmWatcher(SlurmInfoWatcher):
    """submitit's own takes any state that it does not know, such as SUSPENDED, for an end."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode).split()[0] in ENDED


@dataclass(frozen=True)
class _Task(submitit.helpers.Checkpointable):
    """One that can be requeued after a timeout or a preemption."""

    run: Callable[[int], None]
    threads: int
    gpu: str | None

    def __call__(self, number: int) -> None:
        if self.gpu is not None:
            # submitit's local launcher names GPU 0, whichever GPUs the user was given.
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        torch.set_num_threads(self.threads)
        self.run(number)


def run_queued(
    cluster: str,
    settings: dict[str, Any],
    run: Callable[[int], None],
    has_result: Callable[[int], bool],
    jobs: dict[int, Hardware],
) -> Iterator[tuple[int, Job]]:
    """Calls `run` with each job's number in a process of its own, and yields the jobs as they end.

    If a submission is refused, that error is raised once the jobs before it have ended.
    """
    hardware, waiting = list(jobs.values()), list(jobs)
    threads = settings["cpus_per_task"] or max(each.threads or 0 for each in hardware)
    settings = settings | _requests(settings, hardware, threads or DEFAULT_CORES)
    if cluster == "slurm":
        threads = threads or settings["cpus_per_gpu"] or DEFAULT_CORES
        array_size, free = _array_size(), [_Task(run, threads, None)] * len(jobs)
    else:
        array_size, free = 1, _local_slots(run, threads, hardware)
    executor, watcher = _executor(cluster, settings), _SlurmWatcher(SACCT_SECONDS)
    running: dict[int, tuple[Job, _Task]] = {}
    deadlines: dict[int, float] = {}
    refusal = None
    while waiting or running:
        while waiting and free:
            numbers, waiting, task = waiting[:array_size], waiting[array_size:], free.pop(0)
            try:
                for number, job in zip(numbers, executor.map_array(task, numbers), strict=True):
                    job.watcher = watcher
                    watcher.register_job(job.job_id)
                    running[number] = job, task
            except Exception as error:
                refusal, waiting = error, []
        time.sleep(POLL_SECONDS)
        for number, (job, task) in list(running.items()):
            if number not in deadlines and job.done():
                survived = job.paths.result_pickle.exists() or job.state == "COMPLETED"
                deadlines[number] = time.monotonic() + (ARRIVAL_SECONDS[cluster] if survived else 0)
            if number in deadlines and (
                has_result(number) or time.monotonic() >= deadlines[number]
            ):
                del running[number]
                free.append(task)
                yield number, job
    if refusal:
        raise refusal


def _local_slots(run: Callable[[int], None], threads: int, jobs: list[Hardware]) -> list[_Task]:
    """A task for each job that may run at one time. Each has its own cores, and its own GPU,
    since a job takes half of the memory that it finds free there."""
    count = min(max(granted_cores() // (threads or 1), 1), len(jobs))
    gpus: list[str | None] = [None] * count
    if any(each.device == "cuda" for each in jobs):
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = given.split(",") if given else range(torch.cuda.device_count())
        gpus = [str(name).strip() for name in names[:count]]
    return [_Task(run, threads or granted_cores() // len(gpus), gpu) for gpu in gpus]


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
