"""The files of format 1, turned into those of the present format as they are read.

Format 1 knew two families, and left to the code what later formats store.
"""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sigcli.control.display import controls_figure, quantities
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.stopping.display import QUANTITIES, exercise_figure

if TYPE_CHECKING:
    from sigcli.data.seen import Seen
    from sigcli.solving.job import Job

METHODS = {
    "LinearControl": "linear",
    "DeepControl": "deep",
    "ExpectedSignature": "expected_signature",
}
WINDOWS = [0, 1 / 3, 2 / 3, 1]


def result(content: dict[str, Any]) -> dict[str, Any]:
    estimates, solver = content["estimates"], content["config"]["solver"]
    known = QUANTITIES | quantities("improvement" in estimates)
    name = solver["_target_"].removeprefix("sigcli.")
    content["method"] = (
        "time_varying" if solver.get("time_varying") else METHODS.get(name, name.lower())
    )
    content["quantities"] = {name: asdict(known[name]) for name in estimates}
    if "upper" in estimates:
        content["interval"] = {
            end: estimates[bound]["value"] + errors * estimates[bound]["stderr"]
            for end, bound, errors in (("low", "lower", -1.96), ("high", "upper", 1.96))
        }
    return content


def figures(samples: dict[str, Any], labels: dict[str, Any], has_gap: bool) -> Figures:
    curve = samples.pop("learning_curve", [])
    if "stop" not in samples:
        controls = controls_figure(labels["benchmark"], samples)
        return {"controls": controls} | learning_figure(curve, "cost")
    learning = learning_figure(curve, *(("gap", 1) if has_gap else ("lower bound", -1)))
    return {"exercise": exercise_figure(labels["level"], **samples)} | learning


def rule(arrays: dict[str, Any], stored: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    from sigcli.runs.config import job_from

    config, facts = stored["config"], stored["model"]
    job = job_from(config)
    if hasattr(job.model, "windows"):
        config["model"]["windows"] = WINDOWS[hasattr(job.model, "kappa") :]
    if hasattr(job.approximator, "reach"):
        config["approximator"]["reach"] = 4.0
    layout = {"terms": 0, "normals": 0}
    if hasattr(job.solver, "martingale"):
        anywhere = job.hardware.model_copy(update={"device": "cpu", "memory_gb": 1e5})
        native = job.signature.model_copy(update={"backend": "native"})
        layout = job.solver.plan(
            job.model_copy(update={"hardware": anywhere, "signature": native})
        ).layout
    return arrays, {
        "config": config,
        "channels": facts.get("channels") or job.model.channel_names,
        "layout": layout | {"clip": 5.0},
        "fingerprint": facts.get("content"),
    }


def seen(fingerprint: str, fitted: "Job", asked: "Job") -> "Seen":
    """Format 1 kept only a hash of the first 20 paths, so the rest must come from their file."""
    from sigcli.data.dataset import DataSet

    known = (fitted.paths.train or 0) + (fitted.paths.validation or 0)
    for model in (asked.model, fitted.model):
        with suppress(InputError):
            if isinstance(model, DataSet) and model.size == known + fitted.paths.max_test:
                first = model.read(0, 20).permute(2, 0, 1).numpy()
                if hashlib.sha256(first.tobytes()).hexdigest() == fingerprint:
                    return model.seen(known)
    raise InputError(
        f"the rule is from release 0.1.0 and has no record of its training paths, so it is scored "
        f"on a file only while {dict(fitted.model)['file']} is as it was; restore that, or refit"
    )
