"""One job: fit, evaluate, store."""

import math
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from sigcli.core.dates import YEAR, in_years
from sigcli.core.errors import NumericalError
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress, silent
from sigcli.core.settings import Settings
from sigcli.data.dataset import DataSet
from sigcli.runs.config import config_of
from sigcli.runs.fitted import FittedRule, seen_by
from sigcli.runs.provenance import provenance
from sigcli.runs.results import Result
from sigcli.runs.starts import start_of
from sigcli.runs.tensors import save_figures
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.features import Signature
from sigcli.solving.job import Job
from sigcli.solving.rule import References, Rule
from sigcli.solving.scoring import Evaluation
from sigcli.solving.setup import Setup
from sigcli.solving.training_range import TrainingRange


def settle(job: Job) -> tuple[Job, Setup[Any]]:
    """The job with the defaults that are known before the fit, and its setup. Bad input is refused
    here."""
    job = in_years(job, job.valuation_date).with_horizon().with_settled_payoff()
    job.check_own_classes()
    setup = job.solver.plan(job)
    if not job.has_budget:
        return _as_run(job, setup), setup
    paths = job.paths.model_copy(update={"max_test": setup.paths.max_test})
    return job.model_copy(update={"paths": paths}), setup


def _as_run(job: Job, setup: Setup[Any]) -> Job:
    parts = {key: getattr(setup, key) for key in ("approximator", "paths", "claim", "objective")}
    settled = {"signature": Signature(**dict(setup.signature)), "solver": (setup.job or job).solver}
    return job.on(setup.grid).model_copy(update=parts | settled)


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
        job, setup = settle(rule.adapt(job) if rule else job)
        curve: LearningCurve = []
        scored_only, started = rule is not None, dict[str, str]()
        if rule is None:
            scored = job.solver.new_rule(setup)
            curve, started = _fit(job, scored, progress)
            scored.module.eval()
            job = _as_run(job, setup := scored.setup)
            rule = FittedRule(job, scored, seen_by(job), TrainingRange.of(scored.training_sampler))
        else:
            rule.check_serves(job, setup)
            job, scored = _as_run(job, setup), rule.rule.under(setup)
        fitted = perf_counter()
        with torch.no_grad():
            found = scored.evaluate(progress)
            evaluated = perf_counter()
            references = _references(job, setup)
            _check_plausible(found, references)
            figures = scored.figures(curve, references) | found.figures
        if job.has_budget:
            job = job.model_copy(
                update={"paths": job.paths.model_copy(update={"test": found.paths})}
            )
            rule = rule if scored_only else replace(rule, job=job)
        on_reuse = _other_rate(rule, job) + _strangeness(rule, setup) if scored_only else []
        result = Result(
            status="ok",
            problem=_statement(job, scored.setup, rule) | started,
            estimates=found.estimates,
            quantities={name: found.quantities[name] for name in found.estimates},
            interval=found.interval,
            method=job.solver.method(setup),
            references=references.exact,
            published={} if scored_only else references.published,
            notes=found.notes + on_reuse,
            tables=found.tables,
            paths={"train": rule.rule.setup.training_paths, "test": found.paths},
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
        save_figures(folder, figures)
        rule.save(folder)
        result.save(folder)
    return replace(result, folder=folder), rule


def _fit(
    job: Job, rule: Rule[Any, Any], progress: Progress
) -> tuple[LearningCurve, dict[str, str]]:
    """With a line on what became of any `start`."""
    if job.start is None:
        return job.solver.fit_rule(rule, progress), {}
    folder, start = start_of(job)
    stored = start.rule.setup
    moved = start.rule.under(replace(stored, hardware=job.hardware))
    if (curve := job.solver.adapt_rule(rule, moved, progress)) is not None:
        return curve, {"start": f"adapted from {folder}"}
    unused = f"fitted anew, since only the network of a like contract can start from {folder}"
    return job.solver.fit_rule(rule, progress), {"start": unused}


def _references(job: Job, setup: Setup[Any]) -> References:
    if job.payoff.references is None:
        return References({}, {})
    references: References = import_module(job.payoff.references).compare(setup, job.solver)
    return references


def _check_plausible(found: Evaluation, references: References) -> None:
    for name, (low, high) in found.plausible.items():
        if not low <= (exact := references.exact.get(name, low)) <= high:
            own = next((q for q in found.estimates if name in found.quantities[q].references), name)
            raise NumericalError(
                f"the job fails its own check: {own} is {found.estimates[own]}, which cannot be "
                f"right beside the exact {exact:.6g}; no figure of it can be trusted"
            )


def _other_rate(rule: FittedRule, job: Job) -> list[str]:
    """Another kind of model brings its own default, which is easily overlooked."""
    fitted, model = rule.job.model, job.model
    if type(model) is type(fitted) or model.discount_rate == fitted.discount_rate:
        return []
    return [f"the rate here is {model.discount_rate}, and was {fitted.discount_rate} in the fit"]


def _strangeness(rule: FittedRule, setup: Setup[Any]) -> list[str]:
    """A rule's score on paths that are unlike its training paths says little of the problem."""
    names, paths = rule.rule.setup.channel_names, min(setup.paths.count(Stream.TEST), 64)
    channels = setup.sampler.sample(Stream.TEST, paths).channels[:, : len(names)].cpu()
    reasons = rule.training_range.reasons(channels, names, rule.rule.features.used).ravel()
    if len(beyond := reasons[reasons.astype(bool)]) < 0.2 * len(reasons):
        return []
    return [f"these paths are unlike the training paths: {beyond[0]}; a new fit would do better"]


def _named(part: Settings) -> str:
    """With the keys that have a meaning for a claim."""
    keys = part.summary("exercise_dates", "first_exercise", "rights", "waiting", "rebate")
    return ": ".join(filter(None, [part.label(), keys]))


def _ex_dividend_days(job: Job) -> dict[str, str]:
    """A dividend is dated by the last close with it, and users may have typed the day after."""
    if not (today := job.valuation_date) or not (times := job.model.event_times(job.horizon)):
        return {}
    days = [str(today + timedelta(math.floor(time * YEAR + 1e-6) + 1)) for time in times]
    return {"ex-dividend": f"the share first trades without a dividend on {', '.join(days)}"}


def _statement(job: Job, setup: Setup[Any], rule: FittedRule) -> dict[str, str]:
    method = [
        job.solver.describe(setup),
        setup.signature.describe(),
        f"{setup.grid.steps} {'uneven ' * bool(setup.grid.ends)}steps",
    ]
    terms = {"claim": setup.claim, "objective": setup.objective}
    data = {}
    if isinstance(job.model, DataSet):
        data = {"data": job.model.describe()} | job.model.periods(job.paths.counts)
    statement = {
        "problem": setup.payoff.describe(setup.grid),
        **{name: _named(part) for name, part in terms.items() if part},
        "model": f"{job.model.label()}: {job.model.summary()}",
        **data,
        **_ex_dividend_days(job),
        "method": ", ".join(method),
    }
    if rule.job.model != job.model:
        statement["fitted on"] = f"{rule.job.model.label()}: {rule.job.model.summary()}"
    return statement
