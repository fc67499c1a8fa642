"""The one evaluator of policies: the cost on fresh paths, with the policy frozen."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.control.display import quantities, risk_quantities
from sigcli.control.dynamics import MAX_SCHEME_WORDS, Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import MAX_SCHEME_ORDER, ControlProblem
from sigcli.control.variates import POLYNOMIALS, GaussianVariates, variates_a_channel
from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.objectives import Mean, Objective
from sigcli.solving.scoring import Evaluation, Samples, Tally, joined, score
from sigcli.solving.setup import Setup

Measure = Callable[[Batch], dict[str, Tensor]]

PILOT_PATHS = 2048
MAX_PILOT_PATHS = 8192
PATHS_PER_VARIATE = 8
SCHEME_PATHS = 2048


def risk_measure(setup: Setup[ControlProblem]) -> Objective | None:
    """The objective, unless it is the mean, which exact solves and control variates rely on."""
    return None if type(setup.objective) is Mean else setup.objective


def risks(objective: Objective, samples: Samples) -> Samples:
    """From each path's `cost` and `benchmark` to its part in each estimate."""
    found = {"cost": samples["cost"], "risk": objective.contributions(samples["cost"])}
    if "benchmark" in samples:
        plain = objective.contributions(samples["benchmark"])
        found |= {"benchmark_risk": plain, "risk_reduction": plain - found["risk"]}
    return found


def batch_footprint(policy: Policy) -> int:
    """A loop over the steps needs wide batches to be fast, and holds only the features."""
    return max(policy.footprint // 8, 1) if policy.is_stepwise else policy.footprint


def costs(policy: Policy, benchmark: float | None, batch: Batch) -> dict[str, Tensor]:
    """Each path's `cost` and, with a benchmark, that one's and the `saving`."""
    dynamics = policy.dynamics
    driver = dynamics.drive(batch.channels)
    cost = policy.steer(policy.inputs(batch.channels), *driver).cost
    if benchmark is None:
        return {"cost": cost}
    plain = dynamics.run(*driver, dynamics.constant(benchmark, cost)).cost
    return {"cost": cost, "benchmark": plain, "saving": plain - cost}


@torch.no_grad()
def keep_the_better(setup: Setup[ControlProblem], policy: Policy) -> None:
    """Turn the policy into the benchmark, unless it clearly gains on paths that it has not seen.

    A small gain takes many paths to show, so a model is asked for more while the sign is in doubt.
    """
    benchmark, footprint = setup.payoff.benchmark(setup.grid.horizon), batch_footprint(policy)
    if benchmark is None:
        return
    objective, measure = risk_measure(setup), _measure(setup, policy, benchmark)
    tally, wanted = Tally(0.0, setup.overlap), setup.paths.count(Stream.VALIDATION)
    most = setup.paths.count(Stream.TEST) if isinstance(setup.model, Model) else wanted
    while True:
        batches = setup.sampler.batches(Stream.VALIDATION, footprint, range(tally.count, wanted))
        samples = joined([measure(batch) for batch in batches])
        tally.add({"saving": risks(objective, samples)["risk_reduction"]} if objective else samples)
        saving = tally.estimates()["saving"]
        if abs(saving.value) > 3 * saving.stderr or wanted >= most:
            break
        wanted = min(4 * wanted, most)
    if saving.value <= 2 * saving.stderr:
        policy.offset.fill_(benchmark)
        policy.scale.zero_()


def evaluate(setup: Setup[ControlProblem], policy: Policy, progress: Progress) -> Evaluation:
    """The `cost` and, where the problem has a benchmark, the `improvement` over it in percent."""
    dynamics, benchmark = policy.dynamics, setup.payoff.benchmark(setup.grid.horizon)
    if benchmark is not None and not risk_measure(setup):
        driver = dynamics.drive(setup.sampler.example(64).channels)
        # There is no percent of a benchmark that costs nothing.
        if not dynamics.run(*driver, dynamics.constant(benchmark, driver[0])).cost.any():
            benchmark = None

    def summarise(means: dict[str, Estimate]) -> dict[str, Estimate]:
        found = dict.fromkeys(["cost", "risk"] if setup.objective else ["cost"], means["cost"])
        if benchmark is not None:
            found["improvement"] = means["saving"].percent_of(means["benchmark"])
        return found

    footprint = batch_footprint(policy)
    measure, shown = (
        _measure(setup, policy, benchmark),
        risk_quantities(setup.payoff.benchmark_name),
    )
    if objective := risk_measure(setup):
        found = score(setup, measure, footprint, progress, shown, pool=partial(risks, objective))
    else:
        shown = {"risk": Quantity("risk")} | quantities(benchmark is not None)
        found = score(setup, measure, footprint, progress, shown, summarise)
    found = _with_scheme_error(setup, policy, found) if dynamics.noise_sees_state else found
    if policy.scale.any():
        return found
    note = f"no gain showed on validation paths, so the policy is {setup.payoff.benchmark_name}"
    return replace(found, notes=[*found.notes, note])


def _with_scheme_error(
    setup: Setup[ControlProblem], policy: Policy, found: Evaluation
) -> Evaluation:
    """At its least order, the Taylor scheme converges so slowly that its error can dwarf that of
    sampling. The same paths under another order show its size."""
    order, drivers = policy.dynamics.order, policy.dynamics.drivers
    other = copy.copy(policy)
    other.dynamics = Dynamics(
        setup, order + 2 if drivers ** (order + 2) <= MAX_SCHEME_WORDS else order - 1
    )
    paths = range(min(SCHEME_PATHS, setup.paths.count(Stream.TEST)))
    batches = setup.sampler.batches(Stream.TEST, batch_footprint(policy), paths)
    pairs = [
        torch.stack([rule(batch.channels).cost for rule in (policy, other)]) for batch in batches
    ]
    costs = torch.cat(pairs, dim=1)
    changes = dict.fromkeys(["cost", "risk"], float(costs.diff(dim=0).mean()))
    if objective := risk_measure(setup):
        changes["risk"] = float(
            (objective.contributions(costs[1]) - objective.contributions(costs[0])).mean()
        )
    own = found.estimates
    if "improvement" in own:
        changes["improvement"] = (
            changes["cost"] * (100 + abs(own["improvement"].value)) / own["cost"].value
        )
    widened = {
        name: replace(e, stderr=math.hypot(e.stderr, changes.get(name, 0)))
        for name, e in own.items()
    }
    notes = found.notes
    if abs(changes["cost"]) > max(2 * own["cost"].stderr, 1e-3 * abs(own["cost"].value)):
        remedy = "payoff.scheme_order" if order < MAX_SCHEME_ORDER else "steps"
        notes = [
            *notes,
            f"most of the error is that of the scheme of order {order}; raise {remedy}",
        ]
    return replace(found, estimates=widened, notes=notes)


def _measure(setup: Setup[ControlProblem], policy: Policy, benchmark: float | None) -> Measure:
    measure = partial(costs, policy, benchmark)
    if risk_measure(setup):
        return measure
    return _with_variates(setup, measure, batch_footprint(policy))


def _with_variates(setup: Setup[ControlProblem], measure: Measure, footprint: int) -> Measure:
    """Subtracts control variates. Their coefficients come from other paths, so no mean changes."""
    tests, channels = setup.paths.count(Stream.TEST), setup.model.underlyings
    needed = {n: PATHS_PER_VARIATE * variates_a_channel(n) * channels for n in POLYNOMIALS}
    polynomials = next((n for n in needed if needed[n] <= min(tests, MAX_PILOT_PATHS)), None)
    if polynomials is None or (law := setup.gaussian_law()) is None:
        return measure
    variates = GaussianVariates(law, setup.signature.refinement, polynomials, setup.hardware.device)

    def regressors(batch: Batch) -> Tensor:
        return variates(batch.channels[:, :channels])

    pilot = range(min(max(PILOT_PATHS, 2 * needed[polynomials]), tests))
    pairs = setup.sampler.mapped(
        lambda batch: (regressors(batch), torch.stack(list(measure(batch).values()))),
        Stream.PILOT,
        footprint,
        pilot,
    )
    x, y = (torch.cat(parts, dim=1) for parts in zip(*pairs, strict=True))
    x, y = x - x.mean(1, keepdim=True), y - y.mean(1, keepdim=True)
    root = inverse_root(x @ x.T, 1e-6)
    coefficients = y @ x.T @ root @ root.T

    def sharpened(batch: Batch) -> dict[str, Tensor]:
        explained = coefficients @ regressors(batch)
        return {
            name: value - explained[i] for i, (name, value) in enumerate(measure(batch).items())
        }

    return sharpened
