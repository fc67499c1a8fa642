"""From format 1, which knew two families, and left to the code what format 2 stores."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sigcli.control.display import controls_figure, quantities
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.stopping.display import QUANTITIES, exercise_figure

if TYPE_CHECKING:
    from sigcli.data.training_record import TrainingRecord
    from sigcli.solving.job import Job
    from sigcli.solving.sampler import Sampler

METHODS = {
    "LinearControl": "linear",
    "DeepControl": "deep",
    "ExpectedSignature": "expected_signature",
}
WINDOWS = [0, 1 / 3, 2 / 3, 1]


def config(content: Any) -> None:
    """A key that did not exist must not be left to today's solvers."""
    with suppress(KeyError, TypeError):
        content["signature"]["fading"] = False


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


def rule(
    arrays: dict[str, Any], stored: dict[str, Any], samples: Callable[[], dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """These rules were fitted from their spot alone, and not validated."""
    from sigcli.runs.config import job_from
    from sigcli.stopping.solvers import StoppingSolver

    config, facts = stored["config"], stored["model"]
    job = job_from(config)
    assert job.approximator
    if hasattr(job.model, "windows"):
        config["model"]["windows"] = WINDOWS[hasattr(job.model, "kappa") :]
    if hasattr(job.approximator, "reach"):
        config["approximator"]["reach"] = 4.0
    if isinstance(job.solver, StoppingSolver):
        arrays |= {"correction": np.zeros((), np.float32), "waits": np.zeros((), bool)}
    layout = {"clip": 5.0, "shares": 0.0, "start_spread": 0.0}
    layout = layout if isinstance(job.solver, StoppingSolver) else {}
    if facts:
        arrays["training_range"] = _seen_in_a_file(
            config, facts, arrays["features.channel_sizes"], samples()
        )
    else:
        anywhere = job.hardware.model_copy(update={"device": "cpu"})
        setup = job.setup(
            job.payoff, config["steps"], job.signature, job.approximator, job.model.channel_names
        )
        setup = replace(setup, hardware=anywhere)
        arrays["training_range"] = _simulated_range(setup.sampler)
    return arrays, {
        "config": config,
        "channels": facts.get("channels") or job.model.channel_names,
        "layout": layout,
        "fingerprint": facts.get("content"),
    }


def _simulated_range(sampler: "Sampler") -> Any:
    """By the numbers that the release of format 2 used, so that the rule answers as it did."""
    from sigcli.solving.training_range import TrainingRange

    crowding = max(len(sampler.source.channel_names) / 4, 1)
    paths = min(sampler.paths.counts[0], max(int(8192 / crowding), 1024))
    shares = [share + 0.3 * math.log(crowding) for share in (0.05, 0.05, 0.5, 0.05)]
    rank = 1 + int(paths / crowding) // 2048
    return TrainingRange.measure(sampler, paths, rank, shares).ends.numpy()


def _seen_in_a_file(
    config: dict[str, Any], facts: dict[str, Any], sizes: Any, samples: dict[str, Any]
) -> Any:
    """The file may be gone. Its first values are among the samples, and the rule knows how far the
    channels of its signature moved on average."""
    steps, names = config["steps"] * config["signature"]["refinement"], facts["channels"]
    ends = np.multiply.outer([-np.inf, np.inf], np.ones((steps + 1, 4, len(names))))
    starts = samples["level" if "level" in samples else "driver"][0]
    ends[:, 0, 0, 0] = starts.min() - 1e-3 * sizes[0], starts.max() + 1e-3 * sizes[0]
    reach = 3.5 * np.sqrt(2 * np.arange(steps + 1) / steps)
    for name, size in zip(config["signature"]["channels"], sizes, strict=True):
        ends[:, :, 1, names.index(name)] = np.outer([-size, size], reach)
    return ends


def seen(fingerprint: str, fitted: "Job", asked: "Job") -> "TrainingRecord":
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
