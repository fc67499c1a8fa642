"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""Where versions 2 and 1 of cgroups keep a container's share of the processor's time."""


def visible_cores() -> int:
    """Those of the affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def granted_cores() -> int:
    """The least of the affinity mask, a container's quota and Slurm's allocation."""
    limits = [visible_cores()]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    for files in QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = " ".join((CGROUP / name).read_text() for name in files).split()
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)
