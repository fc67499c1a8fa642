"""Spends work where the interval is widest, until it is narrow enough or the work is used up.

Every decision about the fit rests on validation paths. The test paths decide only how many of them
are drawn.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
from sigcli.stopping.estimators.price import Price, Pricer
from sigcli.stopping.grids import has_own_steps
from sigcli.stopping.layout import StoppingSetup

FIRST_EFFORT = 1 / 6
"""A job with an `accuracy` starts with this share of the default effort."""
FIT_SHARE = 0.7
"""Of the accuracy. The rest is left for the error of sampling."""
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
FIRST_TEST = 2048
MOST_TEST = 32
"""Times the default."""

Planner = Callable[[Job, float], StoppingSetup]


@dataclass(frozen=True)
class Attempt:
    """A fit, and what it came to on validation paths."""

    job: Job
    """With any steps or approximator that the budget has chosen."""
    effort: float
    chain: Chain
    curve: LearningCurve
    gap: float
    grid: float
    """Both are shares of what is allowed for them, at the strike where they are largest."""

    @property
    def excess(self) -> float:
        """Above 1, the fit is not yet good enough."""
        return self.gap + self.grid if self.job.accuracy else max(self.gap, self.grid)


def first_effort(job: Job) -> float:
    return FIRST_EFFORT if job.accuracy else 1.0


def fit_within_budget(chain: Chain, plan: Planner, progress: Progress) -> Attempt:
    """Each further attempt changes one thing, and is kept if it does better."""
    stated = chain.setup.job
    assert stated is not None
    best = _attempt(stated, first_effort(stated), chain, None, progress)
    first_steps, exhausted = chain.setup.grid.steps, set[str]()
    work = (MOST_WORK if stated.accuracy or stated.target_gap else DEFAULT_WORK) - best.effort
    while best.excess > 1:
        changes = _changes(stated, best)
        name = next((name for name in changes if name not in exhausted), None)
        if name is None:
            break
        job, effort = changes[name]
        try:
            setup = plan(job, effort)
        except InputError:
            # The memory budget has no room for it.
            setup = best.chain.setup
        cost = effort * setup.grid.steps / first_steps
        if cost > work or _sizes(setup) == _sizes(best.chain.setup):
            exhausted.add(name)
            continue
        work -= cost
        found = _attempt(job, effort, best.chain.anew(setup), best.chain, progress)
        helps = found.excess <= max((1 - LEAST_GAIN) * best.excess, 1)
        if not helps:
            exhausted.add(name)
        elif name != "effort":
            exhausted.discard("effort")
        if helps or (name == "effort" and found.excess < best.excess):
            best = found
    return best


def priced_within_budget(pricers: list[Pricer], progress: Progress) -> list[Price]:
    """All on the same test paths."""
    setup = pricers[0].scenario.setup
    is_open = setup.job is not None and setup.job.paths.test is None
    is_open = is_open and pricers[0].scenario.valuer.hedged
    usual = setup.paths.count(Stream.TEST)
    most = min(usual * MOST_TEST if setup.accuracy else usual, setup.paths.max_test)
    first = FIRST_TEST if setup.accuracy else max(FIRST_TEST, usual // 4096 * 1024)
    paths, wanted = 0, min(first, most) if is_open else usual
    while paths < wanted:
        prices = [pricer.price(paths := wanted, progress) for pricer in pricers]
        wanted = paths_for_tolerance(setup, paths, max(price.error for price in prices))
        if is_open:
            # A small sample says little of its own error, so it grows at most eightfold.
            enough = (_enough_paths(price, min(most, 8 * paths)) for price in prices)
            wanted = max(wanted, *enough)
    return prices


def _enough_paths(price: Price, most: int) -> int:
    accuracy = price.scenario.setup.accuracy
    aim = max(accuracy or FINEST, (1 + SAMPLING_SHARE) * price.width(math.inf))
    if accuracy and price.width(math.inf) < accuracy:
        aim = accuracy
    paths = price.paths
    # The width is itself an estimate, so further paths aim a little past it.
    while paths < most and price.width(paths) > (aim if paths == price.paths else 0.97 * aim):
        paths = min(1024 * math.ceil(1.15 * paths / 1024), most)
    return paths


def _attempt(
    job: Job, effort: float, chain: Chain, start: Chain | None, progress: Progress
) -> Attempt:
    curve, gap, grid = chain.fit(progress, start), 0.0, 0.0
    for scenario in chain.scenarios(chain.setup) if chain.hedged else ():
        pricer = Pricer(scenario, Stream.VALIDATION)
        price = pricer.price(scenario.setup.paths.count(Stream.VALIDATION), progress)
        if job.accuracy:
            price = _resolved(pricer, price, job.accuracy, progress)
        own_gap, own_grid, _ = price.parts
        allowed = (FIT_SHARE * job.accuracy,) * 2 if job.accuracy else (USABLE_GAP, USABLE_GRID)
        gap, grid = max(gap, own_gap / allowed[0]), max(grid, own_grid / allowed[1])
        if job.target_gap:
            noise = 2 * price.estimates["gap"].stderr / price.scale
            gap = max(gap, (price.relative_gap + noise) / job.target_gap)
    return Attempt(job, effort, chain, curve, gap, grid)


def _resolved(pricer: Pricer, price: Price, accuracy: float, progress: Progress) -> Price:
    """With enough paths that the change between the two grids is not just their noise."""
    gap, _, sampling = price.parts
    if not price.biases or gap > FIT_SHARE * accuracy or sampling < 2 * accuracy:
        return price
    paths = min(
        price.paths * (sampling / 2 / accuracy) ** 2, price.scenario.setup.paths.count(Stream.TEST)
    )
    return pricer.price(max(1024 * math.ceil(paths / 1024), price.paths), progress)


def _changes(stated: Job, best: Attempt) -> dict[str, tuple[Job, float]]:
    """What the job leaves open, with the likeliest help first."""
    job, setup = best.job, best.chain.setup
    changes: dict[str, tuple[Job, float]] = {}
    if best.gap > (best.grid / 2 if job.accuracy else 1):
        # The gap falls about as fast as the effort grows, until something else holds it.
        changes["effort"] = (
            job,
            best.effort * min(max(1.2 * best.excess, 2), 6 if job.accuracy else 3),
        )
        if stated.approximator is None and not isinstance(setup.approximator, Network):
            changes["learner"] = job.model_copy(update={"approximator": MLP()}), min(best.effort, 1)
    steps = 2 * setup.grid.steps
    # Other steps change what `apply` needs, so a job without a target takes them only if one
    # doubling can make it usable.
    is_worth_it = stated.accuracy or stated.target_gap or best.excess < 1.5
    if (
        is_worth_it
        and stated.steps is None
        and not has_own_steps(setup)
        and steps <= MAX_DEFAULT_STEPS
    ):
        finer = {"steps": (job.model_copy(update={"steps": steps}), best.effort)}
        changes = finer | changes if best.grid > best.gap else changes | finer
    return changes


def _sizes(setup: StoppingSetup) -> tuple[Any, ...]:
    """What a fit can do. A network's paths count only as far as its updates reach."""
    if isinstance(network := setup.approximator, Network):
        updates = min(network.updates or 0, setup.paths.count(Stream.TRAIN))
        return network.label(), updates, setup.grid
    return setup.approximator.label(), setup.paths.train, setup.grid
