"""From format 2, whose rules kept all their terms in one `layout`, and some only in the code."""

from typing import Any

Stored = dict[str, Any]


def rule(arrays: Stored, description: Stored) -> tuple[Stored, Stored]:
    from sigcli.runs.config import job_from

    job, layout = job_from(description["config"]), dict(description["layout"])
    powers = layout.pop("powers", None) or [1.0] * len(description["channels"])
    if layout.pop("logarithmic", False):
        powers[: job.model.underlyings] = [0.0] * job.model.underlyings
    encoding = {
        "powers": powers,
        "bounded": layout.pop("bounded", False),
        "memory": layout.pop("memory", {}) | {"finer": 4},
    }
    return arrays, description | {"layout": layout, "encoding": encoding}
