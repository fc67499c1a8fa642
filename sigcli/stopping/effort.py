"""The sizes of a fit, from the effort that it is given and the work that its parts take.

Work is counted in path-steps through the learner, and never read off a clock, so that a seed gives
the same numbers on any machine.
"""

import math
from dataclasses import replace

import torch

from sigcli.core.errors import InputError
from sigcli.core.noise import Stream
from sigcli.solving.approximators.base import Basis, Network
from sigcli.solving.approximators.linear import Linear
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.grids import second_setup
from sigcli.stopping.layout import Layout, StoppingSetup
from sigcli.stopping.learners.encoder import Martingale
from sigcli.stopping.learners.network import (
    ADAPTING_SHARE,
    COARSE_SHARE,
    UPDATES,
    batch_paths,
    first_setup,
)
from sigcli.stopping.learners.regression import RegressionValuer
from sigcli.stopping.learners.valuer import Valuer
from sigcli.stopping.recursion import ISSUER

NOISY_UPDATES = 2
"""Times as many without one, since the targets are then noisy."""
NETWORK_WORK, REGRESSION_WORK = 40e6, 7e6
"""What a default job may spend on its network, and what on scoring a regression."""
NETWORK_ACCURACY = 0.0025
"""About what a default network reaches. Its gap falls as fast as its updates grow."""
BACKWARD = 3
"""A path-step in training counts as this many."""
CHANNELS_PER_PASS = 30
"""Simulating and viewing this many channels takes as long as a pass through the learner."""
STATES_PER_PASS = 8
LEAST_UPDATES = 800
"""Of a default job, however dear its paths."""
HELD_BYTES = 2**30
"""A bound on the training set that a regression holds by default."""
PATHS_PER_KNOT = 512
LEAST_TEST, MOST_TEST = 2**13, 2**15
NETWORK_STATES = 501
"""A network has outputs of its own for each state."""


def sized(setup: StoppingSetup, martingale: Martingale, effort: float) -> StoppingSetup:
    """With the approximator's keys and the paths that the job leaves out. The default effort is 1.
    The test paths are the most that a default job takes."""
    if isinstance(setup.approximator, Network):
        return _sized_network(setup, setup.approximator, martingale, effort)
    assert isinstance(setup.approximator, Basis)
    return _sized_regression(setup, setup.approximator, martingale, effort)


def first_effort(setup: StoppingSetup) -> float:
    """A job with an `accuracy` starts small, unless one fit has many strikes to serve. A network
    learns little from fewer updates."""
    if not setup.accuracy or not setup.job:
        return 1.0
    strikes = max(len(setup.job.payoff_as(Instrument).strikes), 1)
    if isinstance(setup.approximator, Network):
        return min(max(strikes / 4, NETWORK_ACCURACY / setup.accuracy), 1)
    return min(strikes / 12, 1)


def variables(valuer: Valuer) -> int:
    """What the value is a function of. Each fading term counts, and a view as two."""
    return valuer.encoder.states + len(valuer.setup.signature.fading or ())


def _sized_network(
    setup: StoppingSetup, network: Network, martingale: Martingale, effort: float
) -> StoppingSetup:
    hedged, is_full = martingale != "none", martingale == "full"
    shape = _unfitted(replace(setup, approximator=Linear(knots=0)), martingale)
    rate = 0.018 if is_full else 0.005
    network = network.with_defaults(width=_width(setup, shape), layers=3, learning_rate=rate)
    if (states := shape.machine.own_states) > NETWORK_STATES:
        raise InputError(
            f"approximator={network.label()}: takes at most {NETWORK_STATES} states, and "
            f"payoff={setup.payoff.label()} has {states:,}; use approximator=linear"
        )
    rows, first, second = shape.machine.rows, first_setup(setup, hedged), second_setup(setup)
    setup.hardware.require(*network.training_memory(rows * batch_paths(rows)))
    first_rows = first.fine_grid.steps if first else rows
    second_rows = second.fine_grid.steps if second and hedged else 0
    shares = {first_rows: COARSE_SHARE}, {rows: 1 - COARSE_SHARE}, {second_rows: ADAPTING_SHARE}
    pass_work = 1 + len(setup.channel_names) / CHANNELS_PER_PASS
    update_work = (
        BACKWARD
        * pass_work
        * sum(
            share * count * batch_paths(count)
            for part in shares
            for count, share in part.items()
            if count
        )
    )
    # An update on a coarser first grid teaches more.
    wanted = UPDATES * (max(variables(shape), 2) / 2) ** (0.25 if first else 0.6)
    wanted = min(wanted, 2 * UPDATES) if is_full else NOISY_UPDATES * min(wanted, 1.5 * UPDATES)
    # A barrier and an issuer's rule are each one more boundary to learn.
    sides = 1 + (ISSUER in shape.machine.terms.sides)
    usual, work = wanted, sides * NETWORK_WORK
    if is_full:
        wanted *= sides + bool(setup.payoff.jumps(setup.grid))
        usual = min(wanted, max(0.75 * work / update_work, LEAST_UPDATES))
    network = network.with_defaults(updates=math.ceil(effort * usual))
    assert network.updates
    train = network.updates * batch_paths(first_rows)
    setup = replace(setup, approximator=network)
    if not hedged:
        return setup.with_paths(train, _rounded(2**14 / pass_work), _rounded(2**19 / pass_work))
    left = (work - usual * update_work) / (1.6 * rows + second_rows)
    test = min(max(left, 1.5 * LEAST_TEST), MOST_TEST) if second else MOST_TEST
    return setup.with_paths(train, 1024, _thinned(test, shape))


def _width(setup: StoppingSetup, shape: Valuer) -> int:
    """One smooth value of known state variables is learnt as well by a narrower network, in three
    quarters of the time. Only a long fit can tell the two apart."""
    signature, is_long = setup.signature, setup.target_gap or setup.accuracy
    has_jumps = getattr(setup.model, "jumps", False) or setup.payoff.jumps(setup.grid)
    is_plain = shape.machine.own_states == 1 and not has_jumps
    is_plain &= signature.with_state and not (signature.fading or setup.layout.view)
    return 48 if is_plain and (not is_long or (setup.job and setup.job.is_loose)) else 64


def _sized_regression(
    setup: StoppingSetup, basis: Basis, martingale: Martingale, effort: float
) -> StoppingSetup:
    hedged = martingale != "none"
    shape = _unfitted(replace(setup, approximator=Linear(knots=0)), martingale)
    test = (
        min(max(REGRESSION_WORK / shape.machine.rows, 2 * LEAST_TEST), 2**16) if hedged else 2**20
    )
    # The gap falls as fast as the paths grow, so the fit gives up fewer of them than the test.
    wanted = 0.75 * test if hedged else 2**18
    passes = max(shape.fitted_functions // STATES_PER_PASS, 1)
    train = _rounded(
        effort * max(wanted / (passes**0.5 if hedged else passes), min(wanted, 2 * LEAST_TEST))
    )
    available = setup.with_paths(train, 2, 2).paths.count(Stream.TRAIN)
    if isinstance(basis, Linear):
        states = max(shape.encoder.states, 1)
        # A noisy target supports fewer splines than one that the martingale has cleaned.
        # Each spline has a coefficient for each hinge, so more hinges leave room for fewer.
        least = 64 if setup.layout.noise_knots <= Layout.noise_knots else 32
        finest = min(max(available // PATHS_PER_KNOT, least), 96 * math.ceil(effort**0.25))
        knots = (finest if states == 1 else 64) if martingale == "full" else 8
        knots = min(max(knots // states, 4), available // (16 if hedged else PATHS_PER_KNOT))
        basis = basis.with_defaults(knots=knots)
    setup = replace(setup, approximator=basis)
    each = _unfitted(setup, martingale).bytes_per_training_path
    room = min(HELD_BYTES * max(effort, 1), setup.hardware.budget_bytes()) // each
    train = min(train, max(int(room) // 1024, 4) * 1024)
    cause = f"paths.train={setup.paths.train}" if setup.paths.train else f"steps={setup.grid.steps}"
    setup = setup.with_paths(train, 4096 if hedged else 2**15, _thinned(test, shape))
    setup.hardware.require(
        setup.paths.count(Stream.TRAIN) * each,
        cause,
        "a regression holds all steps of its training paths at once, so use fewer",
    )
    return setup


def _unfitted(setup: StoppingSetup, martingale: Martingale) -> RegressionValuer:
    """To read sizes from. It stays on the processor, since a cluster's login node has no GPU."""
    with torch.random.fork_rng(devices=[]):
        return RegressionValuer(setup, martingale)


def _thinned(paths: float, shape: Valuer) -> int:
    """Each state costs as much again, while a sum over many rights is the steadier for it."""
    passes = max(shape.machine.own_states // STATES_PER_PASS, 1)
    return _rounded(max(paths / passes, min(paths, LEAST_TEST)))


def _rounded(paths: float) -> int:
    """To whole blocks of noise."""
    return max(round(paths / 1024), 1) * 1024
