"""What a network for the values and the martingales minimises, and its gradient."""

import math

import numpy as np
from torch import Tensor

from sigcli.core.compiling import compiled_loop
from sigcli.solving.approximators.training import Gradient
from sigcli.stopping.learners.heads import Backend
from sigcli.stopping.learners.valuer import Example, Valuer
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import HOLDER, ISSUER, Array

MOST_SAMPLES = 2**16
"""In a minibatch."""
TWIN_WEIGHT = 0.1
GROUP_PATHS = 4
"""The errors of a full martingale count by their root mean square over this many paths, so that a
wild path cannot outweigh the rest. Noisier targets are skewed, and need the plain mean square."""
LOOK_AHEAD = {"full": 0.03, "brownian": 0.05, "none": 0.1}
"""The share of the horizon over which a target follows the path before it trusts the network.
The better the martingale, the more a short reach gains from being free of other steps' errors."""
GAP_WEIGHT = {"full": 0.12, "brownian": 5.0, "none": 0.0}
"""α·ΔW cannot hedge a step well, and the coefficients that fit best then do not bound best."""
PARTIAL_GAP_WEIGHT = 0.4
"""For a full martingale whose features only approximate the state, which has the same trouble."""


def assembled(valuer: Valuer, outputs: Array) -> Array:
    """From those of the heads to `Valuer.fitted`, in place."""
    valuer.add_margins(outputs[:2])
    outputs[1] += outputs[2]
    return outputs[:2]


class Loss(Gradient):
    """How far each value plus its martingale's increment misses the next value, and the gap.

    Every step of every path is a regression target, which teaches far faster than the one maximum
    a path of the dual objective.
    """

    def __init__(
        self, valuer: Valuer, backend: Backend, scale: float, hingeless_updates: int
    ) -> None:
        self._valuer, self._backend, self.parameters = valuer, backend, backend.parameters
        self._hingeless_updates = hingeless_updates
        backend.start_learning()
        machine = valuer.machine
        self._decay = math.exp(-1 / (LOOK_AHEAD[valuer.martingale] * machine.rows))
        self._gap_weight, signature = GAP_WEIGHT[valuer.martingale], valuer.setup.signature
        if valuer.martingale == "full" and (signature.fading or not signature.with_state):
            self._gap_weight = PARTIAL_GAP_WEIGHT
        self._group = GROUP_PATHS if valuer.martingale == "full" else MOST_SAMPLES
        self._scale = scale
        self._weights = np.full(machine.fitted_states, TWIN_WEIGHT / self._scale)
        self._weights[: machine.own_states] = 1 / machine.own_states / self._scale

    def set(self, *minibatch: Tensor) -> None:
        valuer, machine, example = self._valuer, self._valuer.machine, Example(*minibatch)
        outputs = self._backend.forward(example.encoded, learns=True)
        fitted = valuer.with_shares(assembled(valuer, outputs), example.share.numpy())
        valuation = Valuation(np.ascontiguousarray(example.cash.numpy()), fitted)
        targets = machine.induct(valuation, decay=self._decay, record=True).held
        slopes, live = np.empty_like(outputs), np.ascontiguousarray(example.live.numpy())
        compiled_loop(_slopes_of_errors)(
            fitted[0], targets, live, machine.holdable, self._weights, self._group, slopes
        )
        for side in (ISSUER, HOLDER) if self._gap_weight else ():
            states = machine.follow(machine.induct(valuation, side, record=True).taken).states
            slope = -side * self._gap_weight / self._scale / live.shape[1]
            compiled_loop(_add_slopes_of_bound)(states, slope, slopes)
        valuer.add_margins(slopes[:2], transposed=True)
        if self._hingeless_updates:
            self._hingeless_updates -= 1
            slopes[2] = 0
        self._backend.backward(slopes)


def _slopes_of_errors(
    values: Array,
    targets: Array,
    live: Array,
    holdable: Array,
    weights: Array,
    group: int,
    slopes: Array,
) -> None:
    rows, states, paths = values.shape
    squares = np.empty(paths)
    for state in range(states):
        squares[:] = 1e-60
        for row in range(rows):
            for path in range(paths):
                counts = live[row, path] & holdable[row, state]
                error = (values[row, state, path] - targets[row, state, path]) * counts
                squares[path] += error * error
                targets[row, state, path] = error
        for first in range(0, paths, group):
            own = squares[first : first + group]
            own[:] = weights[state] / (math.sqrt(own.mean() * rows) * paths)
        for part in range(len(slopes)):
            for row in range(rows):
                for path in range(paths):
                    slopes[part, row, state, path] = squares[path] * targets[row, state, path]


def _add_slopes_of_bound(states: Array, slope: float, slopes: Array) -> None:
    """A bound has the increments of the states that it passes through."""
    _, rows, fitted, paths = slopes.shape
    for row in range(rows):
        for path in range(paths):
            state = states[row, path]
            if state < fitted:
                slopes[1, row, state, path] += slope
                slopes[2, row, state, path] += slope
