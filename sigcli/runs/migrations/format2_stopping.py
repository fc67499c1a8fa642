"""A stopping rule of format 2, which left some of its terms to the constants of that release."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from sigcli.solving.job import Job
from sigcli.stopping.layout import Layout
from sigcli.stopping.learners.encoder import step_noise
from sigcli.stopping.solvers import StoppingSolver
from sigcli.stopping.survey import remembers

Stored = dict[str, Any]

OF_THE_HEADS = r"network\.|clock|log_gains|term_scales|value_|hinge_start|scaler\."


def is_stopping(job: Job) -> bool:
    return isinstance(job.solver, StoppingSolver)


def rule(job: Job, arrays: Stored, old: Stored, channels: list[str]) -> tuple[Stored, Stored]:
    """The arrays under their new names, and the layout."""
    is_network = "clock" in arrays
    layout = {
        "deviation": old.get("deviation", 0.0),
        "positive": old.get("positive", False),
        "start_spread": old["start_spread"],
        "one_fit": "unit_spread" in old,
        "nets_shares": bool(old["shares"]),
        "terms": old.get("terms", 0),
        "normals": old.get("normals", 0),
        "crossed_normals": 5,
        "jump_terms": False,
        "tempered": False,
        "noise_knots": 7,
        "state_rank": None,
        "clip": old["clip"],
        "hinge_shifts": (-2.0, -2.0, 0.0),
        "hedge_bump": 0.15,
        "payoff_bump": 1e-3,
    }
    if pooling := old.get("pooling"):
        constants = {
            "leaders": 10 if is_network else 4,
            "contenders": 3,
            "pool_levels": (0, 1.5),
            "far": 3,
        }
        is_built_in = type(job.payoff).__module__.startswith("sigcli.")
        layout["view"] = pooling | constants | {"with_reward": not is_built_in}
    renamed = {_renamed(name, is_network): array for name, array in arrays.items()}
    if is_network:
        renamed["fits.0.heads.limits"] = np.full_like(arrays["scales"], math.inf)
    return renamed, layout | _from_paths(job, channels, counts_noise="terms" not in old)


def _renamed(name: str, is_network: bool) -> str:
    if name in ("training_range", "seen"):
        return name
    name = re.sub(r"^(centres|scales)$", r"scaler.\1", name)
    name = re.sub(r"^features\.(?=view\.)", "", name)
    if name.startswith(("features.", "view.")):
        return f"fits.0.encoder.{name}"
    is_of_heads = is_network and re.match(OF_THE_HEADS, name)
    return f"fits.0.heads.{name}" if is_of_heads else f"fits.0.{name}"


def _from_paths(job: Job, channels: list[str], counts_noise: bool) -> Stored:
    """What the release worked out anew on each use. A rule on a file needs none of it."""
    assert isinstance(job.solver, StoppingSolver) and job.steps and job.approximator
    if job.solver.increments == "none":
        return {}
    contract: Any = job.payoff
    setup = job.setup(
        contract.middle(), job.steps, job.signature, job.approximator, tuple(channels)
    )
    setup = replace(setup, layout=Layout(crossed_normals=5, jump_terms=False, tempered=False))
    example = setup.sampler.example()
    found = {
        "innovations": example.sources,
        "memoryless": contract.memoryless or not remembers(setup),
    }
    if counts_noise:
        terms, normals = step_noise(setup, setup.model, example, job.solver.increments)
        found |= {"terms": terms.shape[1], "normals": normals.shape[1]}
    return found
