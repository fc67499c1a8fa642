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
from sigcli.stopping.recursion import CLOSED, NO_MOVE, PATH, Array

RUNGS = np.linspace(-1, 1, 31) * np.abs(np.linspace(-1, 1, 31))
"""The starts that are tried, as shares of the furthest."""
SPOT = len(RUNGS) // 2
SMOOTHING = 3
"""A kink that is smoothed by some variance is as mild as a normal law with this many times that."""
FELT = 2
"""In deviations: a kink that is further from the price leaves no mark as its date passes."""


@dataclass(frozen=True)
class Surroundings:
    """Distances are in the logarithm of one asset's price."""

    move: float
    """The deviation of the first step."""
    bend: float
    """The distance over which the value bends."""
    lasting: float
    """How long it stays smooth in time."""
    due: float
    """The time of the nearest kink. One at a distance counts as due once the price can be there."""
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
        with torch.no_grad():
            found = scenario.valuation(Batch(torch.from_numpy(channels).to(setup.hardware.device)))
        taken = machine.induct(found, decay=0, record=True).taken[:, : machine.own_states]
        taken = np.where(machine.terms.possible[:-1, : machine.own_states, None], taken, NO_MOVE)
        forced = found.cash[(machine.slot_steps == 0) & (machine.slot_sides == PATH)] == CLOSED

        def nearest_change(moves: Array) -> Array:
            """Along the last axis. Of the two starts that it lies between, the nearer counts."""
            nearer = np.minimum(abs(starts[1:]), abs(starts[:-1]))
            return np.asarray(np.where(np.diff(moves) != 0, nearer, math.inf).min(-1))

        kinks, makes_move = np.full(len(variances), math.inf), (taken != NO_MOVE).any(1)
        np.minimum.at(kinks, machine.turn_steps, nearest_change(taken).min(1))
        kinks[0], kinks[-1] = math.inf, 0
        bend = math.sqrt(min((SMOOTHING * variances + kinks**2).min(), variances[-1]))

        is_later = machine.turn_steps > 0
        first_move = machine.turn_steps[is_later & makes_move[:, SPOT]].min(initial=machine.steps)
        schedule, grid = setup.payoff.schedule(setup.grid), setup.fine_grid
        if setup.payoff.is_american:
            # Its boundary moves smoothly in time, and sets a kink only where it starts or arrives.
            sudden = [*map(grid.step_at, setup.model.event_times(grid.horizon))]
            sudden += [schedule.steps[schedule.first] * machine.substeps]
            kinks[np.isin(range(len(kinks)), sudden, invert=True)] = math.inf
            kinks[[first_move, -1]] = 0
        if not setup.layout.memoryless:
            # A mean or an extreme moves less than the price, and has a kink at the next fixing.
            bend, fixing = bend / 2, schedule.steps[1] * machine.substeps
            first_move, kinks[fixing] = min(first_move, fixing), 0
        times, travels = grid.times().numpy(), variances + (logs[1] - logs[1, 0]) ** 2
        felt = times[kinks**2 <= FELT**2 * travels].min()
        spread = np.interp(variances[-1] / 4, np.maximum.accumulate(travels), times)
        down, value, up = found.fitted[
            0, 0, machine.leading[0], [SPOT - 5, SPOT, SPOT + 5]
        ].tolist()
        return cls(
            move=math.sqrt(variances[machine.substeps]),
            bend=bend,
            lasting=float(min(felt * 2 / 3, spread)),
            due=float((times[1:] * (1 + kinks[1:] ** 2 / (variances[1:] + 1e-30))).min()),
            decay=abs(2 * float(starts[SPOT + 5]) * value / (up - down or 1e-30)),
            held=_nearest_run(starts, ~makes_move[~is_later].any(0)),
            barrier=float(nearest_change(forced).min(initial=math.inf)),
            first_move=float(times[first_move]),
        )

    @property
    def outside(self) -> float:
        """How far the spot is outside the `held` range, in moves. Inside it is negative."""
        return max(self.held[0], -self.held[1]) / (self.move or 1e-30)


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
