"""Files of released formats, turned into those of the present format as they are read.

Nothing outside this package knows what an earlier format held.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sigcli.core.figures import Figures
from sigcli.runs.migrations import format1, format2

Stored = dict[str, Any]


def config(content: Any, version: int) -> None:
    """Changes a job's config in place."""
    if version == 1:
        format1.config(content)


def planned_job(job: Any, version: int) -> Any:
    config(job.config, version)
    if version == 1 and job.config["model"].get("_target_") == "sigcli.Recorded":
        return replace(job, data=job.data or "")
    return job


def lacks_checksum(metadata: dict[str, str]) -> bool:
    return metadata["format"] == "1" and "sha256" not in metadata


def figures(arrays: Stored, description: Stored, estimates: Stored) -> Figures | None:
    """None if they are stored as in the present format."""
    if description["format"] == 1:
        return format1.figures(arrays, description, "gap" in estimates)
    return None


def result(content: Stored, version: int) -> Stored:
    if version == 1:
        content = format1.result(content)
    config(content.get("config"), version)
    return content


def rule(
    arrays: Stored, description: Stored, samples: Callable[[], Stored]
) -> tuple[Stored, Stored]:
    """`samples` reads the arrays behind the job's plots."""
    version = description["format"]
    config(description["config"], version)
    if version == 1:
        arrays, description = format1.rule(arrays, description, samples)
    if version <= 2:
        arrays, description = format2.rule(arrays, description)
    return arrays, description
