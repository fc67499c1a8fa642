"""Derivatives of the price, from what the frozen rule earns at neighbouring points on common noise.

The rule answers each bump, so its own error enters only in the second order, and the reward may
jump. The differences are those of the branches, which are smooth. Today's choice between them adds
a kink, and is dealt with apart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.progress import Progress
from sigcli.core.vectors import LANES
from sigcli.solving.scoring import Means, Samples
from sigcli.solving.variates import ControlVariates
from sigcli.stopping.estimators.findings import Note
from sigcli.stopping.estimators.points import Point, valuation
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Opening
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import HOLDER, PATH, Array

NUDGES = (-1e-3, 0.0, 1e-3)
"""In bumps. Today's cash has no noise, and is differenced over these places."""
JUMP = 0.01
"""A share of the price that no nudge moves it by, unless it jumps."""
LEAST_PATHS = 128

Slopes = list[Estimate]
"""The first derivative, and any higher ones."""


class NoDerivativeError(Exception):
    """Its arguments are why a derivative cannot be trusted, and any remedy."""

    def note(self, subject: str) -> Note:
        cause, *remedy = self.args
        return Note(f"{subject} left out, since {cause}", *remedy)


@dataclass(frozen=True)
class Stencil:
    """Points at several values of one input."""

    bump: float
    places: Sequence[float]
    """In bumps from the input's own value."""
    points: Sequence[Point]
    span: float
    """In bumps: the distance over which an error in the price can come or go."""
    rough: Sequence[float]
    """The places of its first few points, which alone give a cruder derivative."""
    missed: float = 1 / 3
    """The share of that one's error which the further points leave."""
    orders: int = 1


class Way(NamedTuple):
    """What may be done today."""

    branch: int | None
    """Where it leads, unless it ends the contract."""
    slopes: Sequence[float] = (0.0, 0.0)
    """Those of its cash."""

    def derivative(self, held: Sequence[Slopes], order: int) -> Estimate:
        own = self.slopes[order - 1]
        rest = Estimate(0.0, 0.0) if self.branch is None else held[self.branch][order - 1]
        return Estimate(own + rest.value, rest.stderr, rest.allowance).allowing(1e-6 * own)


def derivative(ways: Sequence[Way], held: Sequence[Slopes], order: int = 1) -> Estimate:
    """That of the first way, with an error that covers the others."""
    best, *others = (way.derivative(held, order) for way in ways)
    best = replace(best, stderr=math.hypot(best.stderr, *(o.sampling for o in others)))
    return best.allowing(*(math.hypot(o.value - best.value, o.allowance) / 2 for o in others))


def likely_ways(price: Price, cash: Array | None, bump: float) -> list[Way]:
    """Today's best moves, and then any others that the intervals do not rule out. `cash` has a
    column for each of the `NUDGES`, if all paths start alike."""
    if cash is None:
        return [Way(0)]
    ends, scenario = price.ends(), price.scenario
    cases = [[(low + high) / 2 for low, high in ends]]
    for odd in range(len(ends)):
        for side in (0, 1):
            cases.append([pair[side if n == odd else 1 - side] for n, pair in enumerate(ends)])
    openings = list(dict.fromkeys(map(scenario.opening, cases)))
    for nudged in (cash[:, :1], cash[:, 2:]):
        nearby = scenario.opening(cases[0], nudged)
        if abs(nearby.worth(cases[0]) - openings[0].worth(cases[0])) > JUMP * price.scale:
            raise NoDerivativeError("the price jumps at these very inputs")
    return [_way(opening, cash, bump) for opening in openings]


def _way(opening: Opening, cash: Array, bump: float) -> Way:
    down, now, up = cash[list(opening.slots)].sum(0).tolist()
    slope, bend, nudge = (up - down) / 2, up - 2 * now + down, NUDGES[-1] * bump
    if not abs(bend) <= 1e-2 * abs(slope) + 1e-14 * abs(now):
        raise NoDerivativeError("today's cash has a kink or a jump at these very inputs")
    bend = bend if abs(bend) > 1e-13 * abs(now) + 1e-9 * abs(slope) else 0.0
    return Way(opening.branch, (slope / nudge, bend / nudge**2))


def held_slopes(
    price: Price, stencils: Sequence[Stencil], progress: Progress
) -> Callable[[float], list[list[Slopes]]]:
    """From the paths that all points may take together, to the slopes of each stencil and branch.
    A later call adds to the paths of the earlier ones."""
    scenario, machine = price.scenario, price.scenario.valuer.machine
    points = list(dict.fromkeys(point for stencil in stencils for point in stencil.points))
    groups = [[*group] for _, group in groupby(points, key=lambda point: id(point.scenario))]
    sources = [point.source for point in points]
    distinct = [source for place, source in enumerate(sources) if sources.index(source) == place]
    origins = dict(zip(points, map(distinct.index, sources), strict=True))
    weights = [_weights(stencil, points) for stencil in stencils]
    # The rule's martingale was fitted for one model. In another, it leaves a gap of the first order
    # in the bump, and noise of which its own end explains most.
    is_fitted = len(groups) == 1

    def ends(found: Valuation) -> Array:
        # The martingale has a mean of 0 only where neither side stops it with foresight.
        rows = [scenario.held(machine.induct(found, side)) for side in (PATH, HOLDER)]
        if not is_fitted:
            found.fitted[1] = 0
            rows.append(scenario.held(machine.induct(found, PATH)) - rows[0])
        return np.stack(rows)

    def measure(*batches: Batch) -> Samples:
        found = (valuation(group, [batches[origins[p]] for p in group]) for group in groups)
        joined = torch.from_numpy(np.concatenate([*map(ends, found)], axis=-1))
        earned, upper, *hedges = joined.unflatten(-1, (len(points), -1))
        samples: Samples = {}
        for n, rows in enumerate(weights):
            for branch, own in enumerate(torch.cat([rows @ earned, rows @ upper], dim=1)):
                samples |= {f"{n} {branch} {row}": values for row, values in enumerate(own)}
        for hedge in hedges:
            own = torch.cat([rows[0] @ hedge for rows in weights])
            samples |= {f"hedge {n}": values for n, values in enumerate(own)}
        return samples

    def controlled(samples: Samples) -> Samples:
        variates = torch.stack([own for name, own in samples.items() if "hedge" in name])
        return ControlVariates(variates, samples).subtracted(variates, samples)

    footprint = scenario.valuer.footprint * max(map(len, groups))
    pool = None if is_fitted else controlled
    means = Means(scenario.setup, measure, footprint, sources=distinct, pool=pool)

    def slopes(work: float) -> list[list[Slopes]]:
        paths = min(max(round(work / len(points) / LANES) * LANES, LEAST_PATHS), price.paths)
        found = iter(means.over(paths, lambda _, done: progress("derivatives", done)).values())
        branches = range(len(price.held))
        return [[_slopes(price, each, b, found, is_fitted) for b in branches] for each in stencils]

    return slopes


def _weights(stencil: Stencil, points: list[Point]) -> torch.Tensor:
    """(1 + 2 · orders, points): what gives the value, each derivative in units of the bump, and how
    far the outer points move each."""

    def derivatives(places: Sequence[float]) -> Array:
        rows = np.linalg.inv(np.vander(places, increasing=True))[: stencil.orders + 1]
        rows *= [[math.factorial(order)] for order in range(len(rows))]
        return np.pad(rows, ((0, 0), (0, len(stencil.places) - len(places))))

    whole, inner = derivatives(stencil.places), derivatives(stencil.rough)
    weights = np.zeros((1 + 2 * stencil.orders, len(points)))
    weights[:, [*map(points.index, stencil.points)]] = np.vstack([whole, (whole - inner)[1:]])
    return torch.from_numpy(weights)


def _slopes(
    price: Price, stencil: Stencil, branch: int, found: Iterator[Estimate], is_fitted: bool
) -> Slopes:
    """From its `_weights`' means of what the rule earns, and of the upper bound. Beside sampling,
    each error allows for the bump, for the rule, and for the grid."""
    setup, orders = price.scenario.setup, stencil.orders
    earned, upper = ([next(found) for _ in range(1 + 2 * orders)] for _ in range(2))
    value, gap = abs(earned[0].value), abs(price.held[branch].gap.value)
    bias = price.biases[branch].estimate if price.biases else Estimate(0, 0)
    off = math.hypot(bias.value, bias.stderr, price.unseen_value)
    # Where an American's value falls off steeply, dates cost a share of it, and of its slopes.
    share = off / max(value, off) if off and setup.payoff.is_american else 0
    # Today's price is rounded alike on all paths.
    rounding = torch.finfo(setup.hardware.torch_dtype).eps * max(4 * value, price.size / 2)
    refinements = [abs(estimate.value) for estimate in earned[1 + orders :]]
    missed = stencil.missed * math.hypot(*refinements)
    slopes = []
    for order in range(1, orders + 1):
        # What a rule loses is a square in the bump, around a place that its gap bounds.
        of_rule = math.sqrt(gap * refinements[0]) / 2
        estimate = earned[order].allowing(
            missed,
            (upper[order].value - earned[order].value) / 2,
            0 if is_fitted else of_rule,
            order * share * earned[order].value,
            rounding,
            math.hypot(gap / 2, off) / stencil.span**order,
        )
        slopes.append(estimate.scaled(stencil.bump**-order))
    return slopes
