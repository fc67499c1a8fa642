"""The one evaluator of policies: the cost on fresh paths, with the policy frozen."""

import copy
import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.control.display import EQUIVALENTS, quantities
from sigcli.control.dynamics import MAX_SCHEME_WORDS, Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import MAX_SCHEME_ORDER, ControlProblem, ControlSetup, risk_measure
from sigcli.control.variates import Measure, has_gaussian_variates, with_variates
from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.comparison import is_convincing, validated_gain
from sigcli.solving.risks import risks, score_risks
from sigcli.solving.scoring import Evaluation, Samples, score

SCHEME_PATHS = 2048
IMPOSSIBLE_ERRORS, CHECKED_PATHS = 6, 1024
"""No honest cost lies this many errors below the optimum, if its error rests on this many paths."""
OPTIMUM_ROUNDING = 1e-5


def costs(policy: Policy, benchmark: float | None, batch: Batch) -> Samples:
    """Each path's `cost` and, with a benchmark, that one's and the `saving`."""
    dynamics = policy.dynamics
    driver = dynamics.drive(batch.channels)
    course = policy.steer(policy.inputs(batch.channels), *driver)
    dynamics.check_limits(course, driver[1])
    cost = course.cost
    if benchmark is None:
        return {"cost": cost}
    plain = dynamics.run(*driver, dynamics.constant(benchmark, cost)).cost
    return {"cost": cost, "benchmark": plain, "saving": plain - cost}


@torch.no_grad()
def keep_the_better(setup: ControlSetup, policy: Policy) -> None:
    """Turn the policy into the benchmark, unless it clearly gains on paths that it has not seen."""
    benchmark, objective = setup.payoff.benchmark(setup.grid.horizon), risk_measure(setup)
    if benchmark is None:
        return

    def gains(samples: Samples) -> Tensor:
        return risks(objective, samples)["risk_reduction"] if objective else samples["saving"]

    measure, most_paths = _measure(setup, policy, benchmark), setup.paths.count(Stream.TEST)
    gain = validated_gain(setup, measure, policy.footprint, most_paths, gains)
    if not is_convincing(gain, setup):
        policy.offset.fill_(benchmark)
        policy.scale.zero_()


def scored(setup: ControlSetup, policy: Policy, progress: Progress) -> Evaluation:
    benchmark = setup.payoff.benchmark(setup.grid.horizon)
    if objective := risk_measure(setup):
        measure, pool = _measure(setup, policy, benchmark), partial(risks, objective)
        return score_risks(setup, measure, policy.footprint, progress, pool)
    return _score_mean(setup, policy, benchmark, progress)


def completed(setup: ControlSetup, policy: Policy, found: Evaluation) -> Evaluation:
    """With the scheme's errors, and any certainty equivalents."""
    if policy.dynamics.calculus == "stratonovich" and policy.dynamics.noise_sees_state:
        found = _with_scheme_error(setup, policy, found)
        if policy.dynamics.drivers > 1 and isinstance(setup.model, Model):
            found = _with_area_error(setup, policy, found)
    if (bound := found.estimates.get("bound")) and "cost" in found.plausible:
        lowest = (
            bound.value - IMPOSSIBLE_ERRORS * bound.stderr - OPTIMUM_ROUNDING * abs(bound.value)
        )
        plausible = found.plausible | {"cost": (lowest, found.plausible["cost"][1])}
        found = replace(found, plausible=plausible)
    found = _with_equivalents(setup, found)
    if type(setup.payoff).doubts is not ControlProblem.doubts:
        some = setup.sampler.sample(Stream.TEST, min(SCHEME_PATHS, found.paths)).channels
        found = replace(found, notes=found.notes + setup.payoff.doubts(policy(some).states))
    if policy.scale.any():
        return found
    return replace(found, notes=[*found.notes, setup.payoff.no_gain_note])


def _measure(setup: ControlSetup, policy: Policy, benchmark: float | None) -> Measure:
    measure = partial(costs, policy, benchmark)
    if has_gaussian_variates(setup):
        return with_variates(setup, measure, policy.footprint)
    return measure


def _score_mean(
    setup: ControlSetup, policy: Policy, benchmark: float | None, progress: Progress
) -> Evaluation:
    """The `cost` and, where the problem has a benchmark, the `improvement` over it in percent."""
    dynamics = policy.dynamics
    if benchmark is not None:
        driver = dynamics.drive(setup.sampler.example(64).channels)
        # There is no percent of a benchmark that costs nothing.
        if not dynamics.run(*driver, dynamics.constant(benchmark, driver[0])).cost.any():
            benchmark = None

    def summarise(means: dict[str, Estimate]) -> dict[str, Estimate]:
        found = {"cost": means["cost"]}
        if setup.objective:
            found["risk"] = means["cost"]
        if benchmark is not None:
            found["improvement"] = means["saving"].percent_of(means["benchmark"])
        return found

    shown = {"risk": Quantity("risk")} | quantities(benchmark is not None)
    measure = _measure(setup, policy, benchmark)
    found = score(setup, measure, policy.footprint, progress, shown, summarise)
    if found.paths < CHECKED_PATHS:
        return found
    # A policy that beats the exact optimum sees the future, or is scored wrongly.
    cost = found.estimates["cost"]
    highest = cost.value + IMPOSSIBLE_ERRORS * cost.stderr + OPTIMUM_ROUNDING * abs(cost.value)
    plausible = dict.fromkeys(["cost", "unconstrained_cost"], (-math.inf, highest))
    return replace(found, plausible=plausible)


def _with_equivalents(setup: ControlSetup, found: Evaluation) -> Evaluation:
    if (equivalent := setup.payoff.certainty_equivalent) is None or risk_measure(setup):
        return found
    estimates, quantities = dict(found.estimates), dict(found.quantities)
    for source, (name, quantity) in EQUIVALENTS.items():
        if cost := estimates.get(source):
            costs = cost.value + cost.stderr * torch.tensor([0, -1, 1], dtype=torch.float64)
            value, *ends = equivalent(costs).tolist()
            if math.isfinite(error := abs(ends[0] - ends[1]) / 2):
                estimates[name], quantities[name] = Estimate(value, error), quantity
    return replace(found, estimates=estimates, quantities=quantities)


def _with_scheme_error(setup: ControlSetup, policy: Policy, found: Evaluation) -> Evaluation:
    """At its least order, the Taylor scheme converges so slowly that its error can dwarf that of
    sampling. The same paths under another order show its size."""
    order, drivers = policy.dynamics.order, policy.dynamics.drivers
    other = copy.copy(policy)
    other.dynamics = Dynamics(
        setup, order + 2 if drivers ** (order + 2) <= MAX_SCHEME_WORDS else order - 1
    )
    paths = range(min(SCHEME_PATHS, setup.paths.count(Stream.TEST)))
    batches = list(setup.sampler.batches(Stream.TEST, policy.footprint, paths))
    ours, others = (torch.cat([rule(b.channels).cost for b in batches]) for rule in (policy, other))
    remedy = "payoff.scheme_order" if order < MAX_SCHEME_ORDER else "steps"
    return _allowing(setup, found, ours, others, f"the scheme of order {order}; raise {remedy}")


def _with_area_error(setup: ControlSetup, policy: Policy, found: Evaluation) -> Evaluation:
    """Straight lines between simulated points miss the areas that several channels enclose. Their
    variance falls with the power 4H − 1 of the step, and paths with twice the points show it."""
    refinement = 2 * setup.signature.refinement
    finer = replace(setup, signature=setup.signature.model_copy(update={"refinement": refinement}))
    dynamics, ours, others = Dynamics(finer), [], []
    paths = range(min(SCHEME_PATHS, setup.paths.count(Stream.TEST)))
    for batch in finer.sampler.batches(Stream.TEST, policy.footprint, paths):
        course = policy(batch.channels[::2])
        ours.append(course.cost)
        others.append(dynamics.run(*dynamics.drive(batch.channels), course.controls).cost)
    factor = 1 / (1 - 2 ** -min(4 * setup.model.roughness - 1, 1))
    cause = "the driver's areas between the steps; raise signature.refinement"
    return _allowing(setup, found, torch.cat(ours), torch.cat(others), cause, factor)


def _allowing(
    setup: ControlSetup,
    found: Evaluation,
    ours: Tensor,
    others: Tensor,
    cause: str,
    factor: float = 1.0,
) -> Evaluation:
    """For a bias that is this multiple of the change from our costs to the others."""
    cost, change = found.estimates["cost"], factor * float((others - ours).mean())
    biases = {"cost": change, "risk": change}
    if objective := risk_measure(setup):
        biases["risk"] = factor * float(objective.of(others) - objective.of(ours))
    biases["bound"] = biases["risk"]
    if improvement := found.estimates.get("improvement"):
        biases["improvement"] = change * (100 + abs(improvement.value)) / cost.value
    estimates = {name: e.allowing(biases.get(name, 0)) for name, e in found.estimates.items()}
    notes = list(found.notes)
    if abs(change) > max(2 * cost.stderr, 1e-3 * abs(cost.value)):
        notes.append(f"most of the error is that of {cause}")
    return replace(found, estimates=estimates, notes=notes)
