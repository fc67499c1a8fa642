"""Fits a band policy to the objective, by stochastic gradient descent."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.hedging.layout import HedgingSetup
from sigcli.hedging.market import Ledger, Market
from sigcli.hedging.policies import BandPolicy, NetworkPolicy
from sigcli.hedging.rule import contributions, measure
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.training import LearningCurve, Sample, Training, train
from sigcli.solving.objectives import Objective
from sigcli.solving.scoring import joined
from sigcli.solving.steered import LeakyBounds, allowed_only, best_size

LINEAR_UPDATES, LINEAR_RATE = 100, 0.03
FREE_UPDATES = 15
STEEPNESS = 10
FIRST_WIDTHS = (-4.0, -3.0, -2.0, -1.25, -0.5)
"""Training starts from the best of these raw widths: 2% to half of a typical position."""
SQUEEZE, SQUEEZED_SHARE = 0.3, 0.6
"""An edge that no path meets has no gradient, so a band that overshoots would stay too wide. Its
width therefore costs this share of a fee at first, and nothing after this share of the updates."""


def descend(market: Market, policy: BandPolicy, progress: Progress) -> LearningCurve:
    setup, objective = market.setup, market.setup.objective
    assert objective
    training = _training(setup, objective)
    with torch.no_grad():
        channels = setup.sampler.scaling_sample(policy.features.size).channels
        policy.features.fit(channels)
        policy.features.fit_forecasts(setup.sampler)
        policy.fit_inputs(market, channels)
        policy.scale.fill_(_scale(market, objective, policy, channels))
        ledger = market.ledger(channels)
        losses = ledger.losses(policy.benchmark(channels))
        size = float(objective.of(ledger.gains(policy.scale)).abs())
        # What a sure loss of 1 adds to the risk: 1, or 0 for a variance.
        slope = float(objective.of(losses + 1) - objective.of(losses))

    def risk(ledger: Ledger, positions: Tensor) -> Tensor:
        gains = ledger.gains(positions)
        costs = ledger.costs(positions) if policy.has_band else 0
        # In a fair market the mean gain is 0, and most of the noise in the risk's gradient.
        luck = gains.mean() if market.is_fair else 0
        return objective.of(ledger.owed - gains + costs) + slope * luck

    squeeze = policy.scale.new_full((), SQUEEZE)
    bounds = LeakyBounds(setup.payoff, policy.scale, training.updates)
    # A linear policy has too few parameters to follow both the leak and the true gradient.
    clip = bounds.clip if isinstance(policy, NetworkPolicy) else allowed_only

    def epoch() -> Iterator[Sample]:
        for batch in setup.sampler.batches(Stream.TRAIN, policy.features.size):
            with torch.no_grad():
                delta = policy.benchmark(batch.channels)
                inputs = policy.inputs(batch.channels, delta)
            yield inputs, delta, policy.alive(batch.channels), *market.ledger(batch.channels)

    def loss(inputs: Tensor, delta: Tensor, alive: Tensor, *entries: Tensor) -> Tensor:
        bounds.fade()
        positions, low, high = policy.within(policy.outputs(inputs), delta, alive, clip)
        ledger = Ledger(*entries)
        if not policy.has_band:
            return risk(ledger, positions)
        weight = slope * squeeze.sub_(SQUEEZE / (SQUEEZED_SHARE * training.updates)).relu()
        return risk(ledger, positions) + weight * ((high - low) * ledger.fees).mean()

    def validate() -> Tensor:
        batches = setup.sampler.batches(Stream.VALIDATION, policy.footprint)
        return contributions(market, joined([measure(market, policy, b) for b in batches]))["risk"]

    if policy.has_band and policy.delta is None:
        # About a centre of 0, no position ever meets an edge. A few free trades move it off.
        policy.has_band = False
        train(
            policy, epoch, loss, validate, replace(training, updates=FREE_UPDATES), progress, size
        )
        policy.has_band = True
    if policy.has_band:
        _choose_width(policy, channels, partial(risk, ledger))
    return train(policy, epoch, loss, validate, training, progress, size)


@torch.no_grad()
def _choose_width(policy: BandPolicy, channels: Tensor, risk: Callable[[Tensor], Tensor]) -> None:
    delta, alive = policy.benchmark(channels), policy.alive(channels)
    outputs = policy.outputs(policy.inputs(channels, delta))

    def risk_at(width: float) -> float:
        policy.first_width.fill_(width)
        return float(risk(policy.within(outputs, delta, alive).position))

    policy.first_width.fill_(min(FIRST_WIDTHS, key=risk_at))


def _training(setup: HedgingSetup, objective: Objective) -> Training:
    network, paths = setup.approximator, setup.paths.count(Stream.TRAIN)
    if not isinstance(network, Network):
        # So few parameters memorise nothing, however often they see the paths.
        return Training(LINEAR_UPDATES, LINEAR_RATE, min(4 * objective.least_paths, paths))
    assert network.updates and network.learning_rate
    return Training(network.updates, network.learning_rate, objective.least_paths).limited_to(paths)


def _scale(market: Market, objective: Objective, policy: BandPolicy, channels: Tensor) -> float:
    """A typical size of a position, so that one learning rate suits any claim and any bounds."""
    ledger, room = market.ledger(channels), policy.payoff.control_range / 2
    if policy.delta is not None:
        # Weighted by itself, since the delta of an option far out of the money is mostly 0.
        sizes = policy.benchmark(channels).abs()
        return min(float((sizes.square().sum() / sizes.sum()).nan_to_num(0)), room)
    totals = ledger.moves.sum(0).double()
    if market.setup.claim:
        return float((ledger.owed.std() / totals.std()).nan_to_num(0, 0, 0))
    if room < torch.inf:
        # The best mean jumps from bound to bound, which takes a network a steep output.
        is_steep = objective.is_mean and isinstance(policy, NetworkPolicy)
        return room * (STEEPNESS if is_steep else 1)
    # The best size of a bet that gains half its standard deviation.
    bets = totals[0] - totals[0].mean() + totals[0].std() / 2
    return best_size(
        lambda sizes: torch.stack([objective.of(-size * bets) for size in sizes.tolist()])
    )
