"""Which code, on which libraries and device, produced a result."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import torch

import sigcli
from sigcli.job import Job


def provenance(job: Job) -> dict[str, Any]:
    details = {
        "sigcli": sigcli.__version__,
        "code": fingerprint([job]),
        "torch": str(torch.__version__),
        "device": job.hardware.device,
        "threads": torch.get_num_threads(),
        "seed": job.seed,
    }
    if job.hardware.device == "cuda":
        details["gpu"] = torch.cuda.get_device_name()
    return details


def fingerprint(jobs: Iterable[Job]) -> str:
    """A short hash of this package's source, and of the files of the user's own classes."""
    classes = {type(part) for job in jobs for part in (job.model, job.payoff, job.approximator)}
    modules = {cls.__module__ for cls in classes if not cls.__module__.startswith("sigcli.")}
    files = [getattr(sys.modules.get(module), "__file__", None) for module in sorted(modules)]
    return "+".join(_hash(Path(file)) for file in [Path(sigcli.__file__).parent, *files] if file)


@cache
def _hash(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
