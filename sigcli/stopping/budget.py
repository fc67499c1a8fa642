"""Spends work where the interval is widest, until it is narrow enough or the work is used up.

Every decision about the fit rests on validation paths. The test paths decide only how many of them
are drawn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sigcli.core.errors import InputError
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.job import MAX_DEFAULT_STEPS, Job
from sigcli.solving.scoring import paths_for_tolerance
from sigcli.stopping.chain import Chain
from sigcli.stopping.effort import STATES_PER_PASS, first_effort
from sigcli.stopping.estimators.price import Price, Pricer
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.grids import finer, has_own_steps, orders, second_setup
from sigcli.stopping.layout import StoppingSetup

AIM = 0.9
"""A fit aims at this share of the accuracy, since its own measure of the width has noise."""
USABLE_GAP, USABLE_GRID = 0.01, 0.02
"""A job without a target goes on only while the gap or the grid costs more than this."""
DEFAULT_WORK, MOST_WORK = 4, 100
"""In default efforts: what a job without a target may take in all, and one with a target."""
LEAST_GAIN = 0.15
"""A change that narrows the interval by a smaller share is not made again."""
FINEST = 3e-5
"""No default job narrows its interval further than this."""
SAMPLING_SHARE = 0.12
"""Test paths are enough once their error adds this share to the rest of the interval."""
START_SHARE = 1 / 8
"""Of a new fit's effort, for one that has a start."""
NEAR_ENOUGH = 2.5
"""Times the gap that the start has on its own problem."""
TEST_WORK = 4
"""Times the default test paths: they then take about as much work as a default fit."""
JUDGED_STRIKES = 5
FIRST_TEST = 2048
MOST_TEST = 32
"""Times the default."""

Planner = Callable[[Job, float | None], StoppingSetup]


@dataclass(frozen=True)
class Attempt:
    """A fit, and what it came to on validation paths."""

    job: Job
    """With any steps or approximator that the budget has chosen."""
    effort: float
    chain: Chain
    curve: LearningCurve
    excess: float
    """How many times too wide its interval is, at the worst strike."""
    is_gap: bool
    """Whether that is more for the gap than for the grid."""
    gap: float


def fit_within_budget(chain: Chain, plan: Planner, progress: Progress) -> Attempt:
    stated = chain.setup.job
    assert stated is not None
    first = _attempt(stated, first_effort(chain.setup), chain, None, progress)
    return _improved(stated, first, plan, progress)


def adapt_within_budget(
    chain: Chain, start: Chain, plan: Planner, progress: Progress
) -> Attempt | None:
    """With the start's kind of network, unless the job names its own. None if it cannot serve."""
    stated, network = chain.setup.job, start.setup.approximator
    assert stated is not None
    if not isinstance(network, Network):
        return None
    own = stated.approximator or network.model_copy(update={"updates": None})
    if isinstance(own, Network):
        own = own.with_defaults(width=network.width, layers=network.layers)
    job = stated.model_copy(update={"approximator": own, "steps": _steps_of(start, chain)})
    effort = START_SHARE * first_effort(replace(chain.setup, approximator=own))
    chain = chain.anew(plan(job, effort))
    if not chain.valuers[0].can_start_from(start.valuers[0]):
        return None
    first = _attempt(job, effort, chain, start, progress)
    if chain.hedged and not (stated.accuracy or stated.target_gap):
        # Without a target, a start that is not near must not leave a wider gap than a new fit.
        usual = max(_gap(each, progress) for each in _some(start.scenarios(start.setup)))
        if first.gap > NEAR_ENOUGH * max(usual, FINEST):
            first = _attempt(job, 1, chain.anew(plan(job, 1)), None, progress)
    return _improved(stated, first, plan, progress)


def _steps_of(start: Chain, chain: Chain) -> int | None:
    """The start's own budget may have found that such a contract needs more steps."""
    stated, grid, earlier = chain.setup.job, chain.setup.grid, start.setup.grid
    assert stated is not None
    is_open = not (stated.steps or stated.step_times or has_own_steps(chain.setup))
    is_alike = stated.accuracy and math.isclose(grid.horizon, earlier.horizon, rel_tol=0.1)
    factor = round(earlier.steps / grid.steps) if is_open and is_alike else 1
    return factor * grid.steps if factor > 1 else stated.steps


def _improved(stated: Job, best: Attempt, plan: Planner, progress: Progress) -> Attempt:
    """Each further attempt changes one thing in the last one that helped. The best is kept."""
    latest, chain = best, best.chain
    first_steps, exhausted = chain.setup.fine_grid.steps, set[str]()
    work = (MOST_WORK if stated.accuracy or stated.target_gap else DEFAULT_WORK) - best.effort
    while best.excess > 1:
        changes = _changes(stated, latest)
        name = next((name for name in changes if name not in exhausted), None)
        if name is None:
            break
        job, effort = changes[name]
        try:
            setup = plan(job, effort)
        except InputError:
            # The memory budget has no room for it.
            setup = latest.chain.setup
        effort = effort or first_effort(setup)
        cost = effort * setup.fine_grid.steps / first_steps
        if isinstance(setup.approximator, Network):
            # A network has outputs for each state, which its updates do not allow for.
            cost *= max(len(setup.payoff.states_on(setup.grid)) // STATES_PER_PASS, 1)
        if cost > work or _sizes(setup) == _sizes(latest.chain.setup):
            exhausted.add(name)
            continue
        work -= cost
        found = _attempt(job, effort, latest.chain.anew(setup), latest.chain, progress)
        # A new learner starts small, and must be given its chance to grow.
        helps = name == "learner" or found.excess <= max((1 - LEAST_GAIN) * latest.excess, 1)
        if helps:
            # What did not help before may do so now that something else no longer holds it back.
            latest, exhausted = found, set()
        else:
            exhausted.add(name)
        if found.excess < best.excess and (helps or name == "effort"):
            best = found
    return best


def priced_within_budget(pricer: Pricer, progress: Progress) -> Price:
    setup = pricer.scenario.setup
    is_open = setup.job is not None and setup.job.paths.test is None
    is_open = is_open and pricer.scenario.valuer.hedged
    usual = setup.paths.count(Stream.TEST)
    first = FIRST_TEST if setup.accuracy else max(FIRST_TEST, usual // 4096 * 1024)
    paths, wanted = 0, min(first, usual, setup.paths.max_test) if is_open else usual
    while paths < wanted:
        price = pricer.price(paths := wanted, progress)
        wanted = paths_for_tolerance(setup, paths, price.error)
        if is_open:
            wanted = max(wanted, _enough_paths(price, usual))
    return price


def _enough_paths(price: Price, usual: int) -> int:
    """An accuracy that is out of reach gets no more work than a fit."""
    setup, paths = price.scenario.setup, price.paths
    aim, most = max(FINEST, (1 + SAMPLING_SHARE) * price.width(math.inf)), usual
    if setup.accuracy:
        is_within_reach = price.width(MOST_TEST * usual) <= setup.accuracy
        aim = setup.accuracy if is_within_reach else max(aim, setup.accuracy)
        most = usual * (MOST_TEST if is_within_reach else TEST_WORK)
    # A small sample says little of its own error, so it grows at most eightfold.
    most = min(most, setup.paths.max_test, 8 * paths)
    # The width is itself an estimate, so further paths aim a little past it.
    while paths < most and price.width(paths) > (aim if paths == price.paths else 0.97 * aim):
        paths = min(1024 * math.ceil(1.15 * paths / 1024), most)
    return paths


def _attempt(
    job: Job, effort: float, chain: Chain, start: Chain | None, progress: Progress
) -> Attempt:
    curve = chain.fit(progress, start)
    scenarios = _some(chain.scenarios(chain.setup)) if chain.hedged else []
    found = [_excess(scenario, effort, progress) for scenario in scenarios]
    excess, is_gap, _ = max(found, default=(0.0, True, 0.0))
    gap = max((gap for *_, gap in found), default=0.0)
    return Attempt(job, effort, chain, curve, excess, is_gap, gap)


def _some(scenarios: list[Scenario]) -> list[Scenario]:
    """Neighbouring strikes of one fit fare alike."""
    is_shared = scenarios[0].valuer is scenarios[-1].valuer
    return scenarios[:: math.ceil(len(scenarios) / JUDGED_STRIKES)] if is_shared else scenarios


def _gap(scenario: Scenario, progress: Progress) -> float:
    return _validated(scenario, progress).parts[0]


def _validated(scenario: Scenario, progress: Progress) -> Price:
    paths = scenario.setup.paths.count(Stream.VALIDATION)
    return Pricer(scenario, Stream.VALIDATION, in_the_limit=False).price(paths, progress)


def _excess(scenario: Scenario, effort: float, progress: Progress) -> tuple[float, bool, float]:
    """The figures of an `Attempt`, for one strike."""
    setup, price = scenario.setup, _validated(scenario, progress)
    paths, usual = price.paths, max(effort, first_effort(setup)) * setup.paths.count(Stream.TEST)
    of_gap = price.parts[0] / (setup.accuracy or USABLE_GAP)
    if setup.target_gap:
        noise = 2 * price.estimates["gap"].stderr / price.scale
        of_gap = max(of_gap, (price.relative_gap + noise) / setup.target_gap)
    # While the gap is too wide, the grid's cost cannot be told from the rule's.
    if of_gap < 1 and orders(setup):
        pricer = Pricer(scenario, Stream.VALIDATION)
        price = pricer.price(paths, progress)
        if setup.accuracy and price.width(TEST_WORK * usual) > AIM * setup.accuracy:
            # On fewer paths, the change between the two grids would be lost in their noise.
            enough = min(paths * (price.parts[2] / setup.accuracy) ** 2, usual)
            price = pricer.price(max(1024 * round(enough / 1024), paths), progress)
    gap, grid, _ = price.parts
    of_width = grid / USABLE_GRID
    if setup.accuracy:
        of_width = price.width(TEST_WORK * usual) / AIM / setup.accuracy
    return max(of_gap, of_width), of_gap > of_width or 2 * gap > grid, gap


def _changes(stated: Job, best: Attempt) -> dict[str, tuple[Job, float | None]]:
    """What the job leaves open, with the likeliest help first. An effort of None starts anew."""
    job, setup, has_target = best.job, best.chain.setup, stated.accuracy or stated.target_gap
    for_the_gap: dict[str, tuple[Job, float | None]] = {}
    # The gap falls about as fast as the effort grows, until something else holds it.
    if has_target or best.excess < DEFAULT_WORK - 1:
        growth = min(max(1.2 * best.excess, 2), 6 if has_target else DEFAULT_WORK - 1)
        for_the_gap["effort"] = job, growth * best.effort
    if stated.approximator is None and not isinstance(setup.approximator, Network):
        for_the_gap["learner"] = job.model_copy(update={"approximator": MLP()}), None
    for_the_grid: dict[str, tuple[Job, float | None]] = {}
    # If the second grid is the finer one, twice the steps would only make the two trade places.
    second = second_setup(setup)
    refined = finer(second if second and second.fine_grid.steps > setup.fine_grid.steps else setup)
    if has_own_steps(setup):
        signature = job.signature.model_copy(update={"refinement": refined.signature.refinement})
        update: dict[str, Any] = {"signature": signature}
        is_open = bool(has_target and orders(setup)) and stated.signature.refinement == 1
    else:
        # Other steps change what `apply` needs, so a job without a target takes them only if one
        # doubling can make it usable.
        update = {"steps": refined.grid.steps, "step_times": refined.grid.ends}
        is_open = not (stated.steps or stated.step_times) and bool(has_target or best.excess < 1.5)
    if is_open and refined.fine_grid.steps <= MAX_DEFAULT_STEPS:
        # A start for another grid saves little.
        effort = max(best.effort, first_effort(setup) / 2)
        for_the_grid["steps"] = job.model_copy(update=update), effort
    if best.is_gap:
        return for_the_gap | for_the_grid
    return for_the_grid | for_the_gap if has_target else for_the_grid


def _sizes(setup: StoppingSetup) -> tuple[Any, ...]:
    """What a fit can do. A network's paths count only as far as its updates reach."""
    if isinstance(network := setup.approximator, Network):
        updates = min(network.updates or 0, setup.paths.count(Stream.TRAIN))
        return network.label(), updates, setup.fine_grid
    return setup.approximator.label(), setup.paths.train, setup.fine_grid
