"""One job: fit, evaluate, store."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from sigcli import samples
from sigcli.approximators.training import LearningCurve
from sigcli.config import config_of
from sigcli.conformance import check_own_classes
from sigcli.control import evaluation
from sigcli.control.policies import Policy
from sigcli.core.estimate import Estimate, main_error
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress, silent
from sigcli.fitted import FittedRule
from sigcli.job import Job
from sigcli.problem import Problem
from sigcli.references.exact import control_references, stopping_references
from sigcli.references.grid_optimum import grid_optimum
from sigcli.references.published import published
from sigcli.stopping import bounds
from sigcli.stopping.rule import StoppingRule
from sigcli.storage.provenance import provenance
from sigcli.storage.results import Result
from sigcli.storage.tensors import SAMPLES_FILE, save_arrays


def settle(job: Job) -> tuple[Job, Problem[Any]]:
    """The job with every default filled in, and its problem. Bad input is refused here."""
    check_own_classes(job)
    problem = job.solver.plan(job)
    parts = {name: getattr(problem, name) for name in ("approximator", "signature", "paths")}
    return job.model_copy(update=parts | {"steps": problem.grid.steps}), problem


def solve(
    job: Job,
    folder: str | Path | None = None,
    rule: FittedRule | None = None,
    progress: Progress = silent,
) -> tuple[Result, FittedRule]:
    """Fit a rule, or take the given one, and score it on fresh paths.

    With a folder, the rule and the result are stored there: the result last, so that a folder with
    a result is whole.
    """
    start = perf_counter()
    job.hardware.check_available()
    with job.hardware.activate():
        job, problem = settle(rule.adapt(job) if rule else job)
        curve: LearningCurve = []
        scored_only = rule is not None
        if rule is None:
            module: Any = job.solver.new_rule(problem)
            curve = job.solver.fit_rule(problem, module, progress)
            rule = FittedRule(job, problem, module.eval(), job.model.stored_facts())
        else:
            module = rule.scoring(job, problem)
        fitted = perf_counter()
        evaluate: Any = evaluation.evaluate if isinstance(module, Policy) else bounds.evaluate
        estimates, tested = evaluate(problem, module, progress)
        evaluated = perf_counter()
        references, drawn = _references_and_samples(problem, module)
        result = Result(
            status="ok",
            problem=_statement(job, problem, rule),
            estimates=estimates,
            references=references,
            published={} if scored_only else published(problem, job.solver),
            notes=_notes(job, estimates, tested),
            paths={"train": rule.job.paths.count(Stream.TRAIN), "test": tested},
            provenance=provenance(job),
            config=config_of(job),
            seconds={
                "fit": fitted - start,
                "evaluate": evaluated - fitted,
                "total": perf_counter() - start,
            },
        )
    if folder is not None:
        folder = Path(folder)
        drawn |= {"learning_curve": torch.tensor(curve)} if curve else {}
        arrays = {name: values.cpu().numpy() for name, values in drawn.items()}
        save_arrays(folder / SAMPLES_FILE, arrays, samples.labels(job.payoff))
        rule.save(folder)
        result.save(folder)
    return replace(result, folder=folder), rule


def _references_and_samples(
    problem: Problem[Any], module: StoppingRule | Policy
) -> tuple[dict[str, float], dict[str, Tensor]]:
    if isinstance(module, StoppingRule):
        return stopping_references(problem), samples.stopping_samples(problem, module)
    batch = samples.control_batch(problem)
    optimum = grid_optimum(problem, None if batch.normals is None else batch.normals.cpu().double())
    drawn = samples.control_samples(problem, module, batch, optimum.control if optimum else None)
    return control_references(problem, optimum), drawn


def _statement(job: Job, problem: Problem[Any], rule: FittedRule) -> dict[str, str]:
    signature = problem.signature
    method = [
        job.solver.describe(problem),
        f"{signature.kind} of depth {signature.depth}{' and state' * bool(signature.with_state)}",
        f"{problem.grid.steps} steps",
    ]
    statement = {
        "problem": problem.payoff.describe(problem.grid),
        "model": f"{job.model.label()}: {job.model.summary()}",
        "method": ", ".join(method),
    }
    if rule.job.model != job.model:
        statement["fitted on"] = f"{rule.job.model.label()}: {rule.job.model.summary()}"
    return statement


def _notes(job: Job, estimates: dict[str, Estimate], tested: int) -> list[str]:
    error = main_error(estimates)
    if job.tolerance and error > job.tolerance:
        return [
            f"tolerance={job.tolerance:g} was not reached: the standard error is {error:.2g} at "
            f"the cap of {tested:,} test paths (paths.max_test)"
        ]
    return []
