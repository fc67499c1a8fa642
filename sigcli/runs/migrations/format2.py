"""From format 2, whose rules kept all their terms in one `layout`, and some only in the code."""

from typing import Any

from sigcli.runs.migrations import format2_control

Stored = dict[str, Any]

CONSTANTS = (("approximator", "squeeze", 4), ("payoff", "means", 12), ("claim", "means", 12))
"""Keys that were constants of the code."""


def rule(arrays: Stored, description: Stored) -> tuple[Stored, Stored]:
    from sigcli.runs.config import job_from
    from sigcli.runs.migrations import format2_stopping

    stated = job_from(config := description["config"])
    for group, key, value in CONSTANTS:
        if hasattr(getattr(stated, group), key) and key not in config[group]:
            config[group][key] = value
    job, layout = job_from(description["config"]), dict(description["layout"])
    powers = layout.pop("powers", None) or [1.0] * len(description["channels"])
    if layout.pop("logarithmic", False):
        powers[: job.model.underlyings] = [0.0] * job.model.underlyings
    encoding = {
        "powers": powers,
        "bounded": layout.pop("bounded", False),
        "memory": layout.pop("memory", {}) | {"finer": 4},
    }
    if format2_stopping.is_stopping(job):
        arrays, layout = format2_stopping.rule(job, arrays, layout, description["channels"])
    arrays, layout = format2_control.policy(job, arrays, layout)
    return arrays, description | {"layout": layout, "encoding": encoding}
