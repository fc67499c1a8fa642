"""Notes on a gap that is wide or misses its target, with what to change."""

from typing import Any

from sigcli.core.estimate import Estimate
from sigcli.solving.setup import Setup

WIDE = 0.02
WIDE_BESIDE_GAIN = 0.25
"""Where most of a cost is beyond any control, the gain over the benchmark is the yardstick."""


def advice(setup: Setup[Any], estimates: dict[str, Estimate], remedies: list[str]) -> list[str]:
    name = "risk" if "risk" in estimates else "cost"
    gap, size = estimates["gap"].value, abs(estimates[name].value)
    found = f"the gap is {100 * gap / size:.3g}% of the {name}" if size else f"the gap is {gap:.3g}"
    targets = {
        key: getattr(setup, key) for key in ("accuracy", "target_gap") if getattr(setup, key)
    }
    remedies = [*filter(None, remedies), "raise solver.penalty_updates"]
    remedy = ", or ".join(remedies if targets else [f"set accuracy={WIDE / 2:.0%}", *remedies])
    if targets:
        missed = (f"{key}={target:g}" for key, target in targets.items() if gap > target * size)
        return [f"{target} was not reached: {found}; {remedy}" for target in missed]
    if gap > WIDE * size + 1e-12:
        return [f"{found}; {remedy}"]
    gain = estimates["improvement"].value / 100 * size if "improvement" in estimates else 0
    if gap > WIDE_BESIDE_GAIN * gain > 0:
        return [f"the gap is {gap / gain:.0%} of the gain over the benchmark; {remedies[0]}"]
    return []
