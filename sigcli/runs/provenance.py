"""Which code, on which libraries and device, produced a result."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

import sigcli
from sigcli.solving.job import Job


def provenance(job: Job) -> dict[str, Any]:
    details = {
        "sigcli": sigcli.__version__,
        "code": code_versions(job),
        "torch": str(torch.__version__),
        "device": job.hardware.device,
        "threads": torch.get_num_threads(),
        "seed": job.seed,
    }
    if job.hardware.device == "cuda":
        details["gpu"] = torch.cuda.get_device_name()
    return details


def code_versions(job: Job) -> dict[str, str]:
    """Short hashes of this package's source, and of each module with a class of the user's."""
    versions = {"sigcli": _hash(Path(sigcli.__file__).parent)}
    for part in (job.model, job.payoff, job.claim, job.objective, job.solver, job.approximator):
        module = type(part).__module__
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and Path(file).is_file() and not module.startswith("sigcli."):
            versions[module] = _hash(Path(file))
    return versions


@cache
def _hash(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
