"""How far from today's price, and for how long, the value is smooth.

The noise of a difference falls about with the square of its bump, so a bump should be as wide as
the nearest kink allows. The value has its kinks where the rule's moves change, and the spread of
the price until then smooths them.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sigcli.core.batch import Batch
from sigcli.solving.sampler import FEW_PATHS
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.recursion import NO_MOVE, PATH, Array

RUNGS = np.linspace(-1, 1, 31) * np.abs(np.linspace(-1, 1, 31))
"""The starts that are tried, as shares of the furthest."""
SPOT = len(RUNGS) // 2
SMOOTHING = 3
"""A kink that is smoothed by some variance is as mild as a normal law with this many times that."""


@dataclass(frozen=True)
class Surroundings:
    """Distances are in the logarithm of one asset's price."""

    move: float
    """The deviation of the first step."""
    bend: float
    """The distance over which the value bends."""
    lasting: float
    """The time in which the price goes half that far."""
    expiry: float
    """When the nearest kink is due. One at a distance counts as due once the price has got there."""
    decay: float
    """The distance over which the value changes by its own size."""
    held: tuple[float, float]
    """The range of starts without a move today that is nearest to the spot. It may be open at
    either end, or be empty at infinity."""
    barrier: float
    """The distance to where the path makes other moves today."""
    first_move: float
    """The first time after today at which a move is made, or a price is fixed."""

    @classmethod
    def of(cls, scenario: Scenario, asset: int, reach: float) -> Self:
        """From the rule's moves on the median path, scaled to starts within the `reach`."""
        setup, machine = scenario.setup, scenario.valuer.machine
        ranked = np.sort(setup.sampler.example(FEW_PATHS).channels.numpy())
        quantiles = np.stack([ranked[..., int(FEW_PATHS * share)] for share in (0.16, 0.5, 0.84)])
        median = quantiles[1]
        logs = np.log(quantiles[..., asset].clip(min=1e-3 * median[0, asset]))
        variances = np.maximum.accumulate((logs[2] - logs[0]) ** 2 / 4)
        starts, channels = reach * RUNGS, median[..., None].repeat(len(RUNGS), axis=2)
        channels[:, asset] *= np.exp(starts)
        batch = Batch(torch.from_numpy(channels).to(setup.hardware.device))
        with torch.no_grad():
            valuation = scenario.valuation(batch)
        taken = machine.induct(valuation, decay=0, record=True).taken[:, : machine.own_states]
        possible = machine.terms.possible[:-1, : machine.own_states, None]
        taken, steps = np.where(possible, taken, NO_MOVE), machine.turn_steps

        # A kink may lie anywhere between two starts, and is taken to be at the nearer.
        nearer = np.minimum(abs(starts[1:]), abs(starts[:-1]))
        kinks = np.where((taken[..., 1:] != taken[..., :-1]).any(1), nearer, math.inf).min(1)
        forced = valuation.cash[(machine.slot_steps == 0) & (machine.slot_sides == PATH)]
        is_crossed = (np.isfinite(forced[:, 1:]) != np.isfinite(forced[:, :-1])).any(0)
        moves = steps[(steps > 0) & (taken[..., SPOT] != NO_MOVE).any(1)]
        first_move, times = int(moves.min(initial=machine.steps)), setup.fine_grid.times().numpy()
        kinks, steps = np.append(kinks[steps > 0], 0), np.append(steps[steps > 0], machine.steps)
        bend = math.sqrt(min((SMOOTHING * variances[steps] + kinks**2).min(), variances[-1]))
        if not setup.layout.memoryless:
            # What is fixed today sets a kink on the first date, which moves along with the spot.
            fixing = setup.payoff.schedule(setup.grid).steps[1] * machine.substeps
            first_move, kinks, steps = (
                min(first_move, fixing),
                np.append(kinks, 0),
                [*steps, fixing],
            )
        room = min((SMOOTHING * variances[steps] + kinks**2).min(), variances[-1]) / 4
        travels = variances + (logs[1] - logs[1, 0]) ** 2
        down, value, up = valuation.fitted[0, 0, machine.leading[0], [SPOT - 5, SPOT, SPOT + 5]]
        return cls(
            math.sqrt(variances[machine.substeps]),
            # A mean or an extreme of the prices moves less than they do.
            bend if setup.layout.memoryless else bend / 2,
            float(np.interp(room, np.maximum.accumulate(travels), times)),
            float((times[steps] * (1 + kinks**2 / (variances[steps] + 1e-30))).min()),
            abs(2 * starts[SPOT + 5] * float(value) / (float(up - down) or 1e-30)),
            _nearest_run(starts, (taken[machine.turn_steps == 0] == NO_MOVE).all((0, 1))),
            float(nearer[is_crossed].min(initial=math.inf)),
            float(times[first_move]),
        )


def _nearest_run(starts: Array, holds: Array) -> tuple[float, float]:
    if not holds.any():
        return math.inf, math.inf
    first = last = int(np.where(holds, abs(starts), math.inf).argmin())
    while first > 0 and holds[first - 1]:
        first -= 1
    while last < len(starts) - 1 and holds[last + 1]:
        last += 1
    ends = [-math.inf, *starts[1:-1].tolist(), math.inf]
    return ends[first], ends[last]
