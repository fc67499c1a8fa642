"""Which code, on which libraries and device, produced a result."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

import sigcli
from sigcli.core.settings import Settings
from sigcli.solving.job import Job

if TYPE_CHECKING:
    from sigcli.calibration.study import Study


def provenance(job: "Job | Study") -> dict[str, Any]:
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


def code_versions(job: "Job | Study") -> dict[str, str]:
    """Short hashes of this package's source, and of each module with a class of the user's."""
    versions = {"sigcli": _hash(Path(sigcli.__file__).parent)}
    for _, part in job:
        module = type(part).__module__ if isinstance(part, Settings) else ""
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and Path(file).is_file() and not module.startswith("sigcli."):
            versions[module] = _hash(Path(file))
    return versions


@cache
def _hash(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
