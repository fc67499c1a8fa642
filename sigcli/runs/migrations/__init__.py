"""Files of released formats, turned into those of the present format as they are read.

Nothing outside this package knows what an earlier format held.
"""

from collections.abc import Callable
from typing import Any

from sigcli.runs.migrations import format1, format2

Stored = dict[str, Any]


def config(content: Any, version: int) -> None:
    """Changes a job's config in place."""
    if version == 1:
        format1.config(content)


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
