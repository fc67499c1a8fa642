"""Derivatives of the price, from the bounds in neighbouring scenarios on common noise.

The rule answers each bump, so its own error enters only in the second order, and the reward may
jump. The differences are those of the branches, which are smooth. Today's choice between them adds
a kink, and is dealt with apart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.scoring import Samples
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Bounds, Opening, Scenario, on_common_noise
from sigcli.stopping.recursion import Array

NUDGE = 1e-3
"""In bumps. Today's cash has no noise, and is differenced over this distance."""
JUMP = 0.01
"""A share of the price that no nudge moves it by, unless it jumps."""


class NoDerivativeError(Exception):
    """Its arguments are why a derivative cannot be trusted, and any remedy."""


@dataclass(frozen=True)
class Stencil:
    """Scenarios at several values of one input."""

    bump: float
    places: Sequence[int]
    """In bumps from the input's own value."""
    scenarios: Sequence[Scenario]
    span: float
    """In bumps: the distance over which an error in the price can come or go."""
    todays_cash: Callable[[float], Array]
    """At any place."""
    peers: int = 1
    """How many such stencils share the paths that a job spends on one."""


def derivatives(price: Price, stencil: Stencil, orders: int, progress: Progress) -> list[Estimate]:
    """The first few derivatives. Beside sampling, each error allows for the bump, for the rule,
    and for the grid."""
    openings = _likely_openings(price, stencil)
    held = _of_branches(price, stencil, orders, progress)
    found = []
    for order in range(1, orders + 1):
        best, *others = (
            _of_cash(
                stencil,
                opening,
                order,
                None if opening.branch is None else held[opening.branch][order - 1],
            )
            for opening in openings
        )
        best = best.allowing(*(math.hypot(o.value - best.value, o.stderr) / 2 for o in others))
        found.append(best.scaled(stencil.bump**-order))
    return found


def check_smooth(price: Price) -> None:
    """An American's dates move and blur its exercise boundary, and with it every derivative."""
    scenario, setup = price.scenario, price.scenario.setup
    if not setup.payoff.is_american:
        return
    move = 1.2 * setup.layout.deviation * math.sqrt(setup.grid.time_at(1) / setup.grid.horizon)
    channels = setup.sampler.sample(Stream.PILOT, 2).channels
    batch = Batch(channels).scaled(
        channels.new_tensor([-move, move]).exp(), setup.model.underlyings
    )
    machine = scenario.valuer.machine
    taken = machine.induct(scenario.valuation(batch), decay=0, record=True, steps=range(1)).taken
    below, above = machine.follow(taken, steps=1).states[0]
    if below != above:
        raise NoDerivativeError(
            "the spot is within a step's move of the exercise boundary", "raise steps"
        )


def _of_branches(
    price: Price, stencil: Stencil, orders: int, progress: Progress
) -> list[list[Estimate]]:
    """For each branch and order, in units of the bump."""
    places = torch.tensor(stencil.places, dtype=torch.float64)
    polynomial = torch.linalg.inv(places[:, None] ** torch.arange(len(places)))

    def combine(found: list[Bounds]) -> Samples:
        return {
            f"{end} {branch} {power}": coefficient
            for end in ("lower", "upper")
            for branch, bounds in enumerate(torch.stack([getattr(b, end) for b in found], dim=1))
            for power, coefficient in enumerate(polynomial @ bounds)
        }

    # Differences on common noise need far fewer paths than the price.
    paths = min(price.paths, max(price.paths // 8, 1024 * math.ceil(math.sqrt(price.paths / 2048))))
    paths = min(paths, 512 * math.ceil(paths / stencil.peers / 512))
    means = on_common_noise(stencil.scenarios, combine)
    found = means.over(paths, lambda _, done: progress("derivatives", done))
    setup = price.scenario.setup
    precision = torch.finfo(setup.hardware.torch_dtype).eps

    def derivative(branch: int, order: int) -> Estimate:
        lower, upper = (
            [found[f"{end} {branch} {n}"] for n in range(len(places))] for end in ("lower", "upper")
        )
        bias = price.biases[branch].estimate if price.biases else Estimate(0, 0)
        off = math.hypot(bias.value, bias.stderr, price.unseen_value)
        # Where an American's value falls off steeply, dates cost a share of it, and of its slopes.
        share = off / max(abs(lower[0].value), off) if off and setup.payoff.is_american else 0
        # The next term of the same parity is what a shorter stencil would miss.
        missed = lower[order + 2].value / 2 if order + 2 < len(lower) else lower[-1].value / 3
        estimate = lower[order].allowing(
            missed,
            (upper[order].value - lower[order].value) / 2,
            order * share * lower[order].value,
        )
        return estimate.scaled(math.factorial(order)).allowing(
            # Today's price is rounded alike on all paths.
            precision * max(4 * abs(lower[0].value), price.size / 2),
            math.hypot((upper[0].value - lower[0].value) / 2, off) / stencil.span**order,
        )

    return [
        [derivative(b, order) for order in range(1, orders + 1)] for b in range(len(price.held))
    ]


def _likely_openings(price: Price, stencil: Stencil) -> list[Opening]:
    """Today's best moves, and then any others that the intervals do not rule out."""
    ends, scenario = price.ends(), price.scenario
    cases = [[(low + high) / 2 for low, high in ends]]
    for odd in range(len(ends)):
        for side in (0, 1):
            cases.append([pair[side if n == odd else 1 - side] for n, pair in enumerate(ends)])
    openings = list(dict.fromkeys(map(scenario.opening, cases)))
    for place in (-NUDGE, NUDGE) if scenario.branches is not None else ():
        nearby = scenario.opening(cases[0], stencil.todays_cash(place))
        if abs(nearby.worth(cases[0]) - openings[0].worth(cases[0])) > JUMP * price.scale:
            raise NoDerivativeError("the price jumps at these very inputs")
    return openings


def _of_cash(stencil: Stencil, opening: Opening, order: int, held: Estimate | None) -> Estimate:
    """With what the moves lead to."""
    own = 0.0
    if opening.slots:
        cash = (
            stencil.todays_cash(place)[list(opening.slots)].sum() for place in (-NUDGE, 0, NUDGE)
        )
        down, now, up = map(float, cash)
        slope, bend = (up - down) / 2, up - 2 * now + down
        if not abs(bend) <= 1e-2 * abs(slope) + 1e-14 * abs(now):
            raise NoDerivativeError("today's cash has a kink or a jump at these very inputs")
        bend = bend if abs(bend) > 1e-13 * abs(now) + 1e-9 * abs(slope) else 0.0
        own = slope / NUDGE if order == 1 else bend / NUDGE**2
    held = held or Estimate(0.0, 0.0)
    return Estimate(own + held.value, held.stderr, held.allowance).allowing(1e-6 * own)
