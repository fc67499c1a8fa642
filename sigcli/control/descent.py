"""Fits any policy to any problem by stochastic gradient descent through the dynamics."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from sigcli.control import linearised
from sigcli.control.dynamics import Dynamics
from sigcli.control.evaluation import batch_footprint, risk_measure
from sigcli.control.hindsight import Hindsight
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlProblem
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.approximators.soap import OptimiserSettings
from sigcli.solving.approximators.training import LearningCurve, Sample, Training, train
from sigcli.solving.setup import Setup

SEARCH_PATHS = 16
NO_STEP = 1e-9
UPDATES_A_GUESS, WIDE = 4, 512
"""One loop over the steps gives the states of so many minibatches, or of fewer that make so many
paths. On more paths its overhead no longer matters."""
FEW_TERMS = 32
"""More have tails that a short, bold descent does not see. They also cost more than the loop over
the steps, so that a guess of the states saves nothing."""
QUIET = OptimiserSettings(momentum=0.85, memory=0.95)
"""Gradients with little noise shrink fast, and a long memory of them would stall the descent."""
BOOSTED = OptimiserSettings(momentum=0.8, memory=0.95, boost=0.15, clip=2, refresh_every=40)
"""For a network whose steps no feedback amplifies."""


def is_gaussian(setup: Setup[ControlProblem]) -> bool:
    """Whether the driver is linear in its normals, so that control variates take out most noise."""
    return getattr(type(setup.model), "gaussian_law", Model.gaussian_law) is not Model.gaussian_law


def _has_few_terms(setup: Setup[ControlProblem]) -> bool:
    return len(setup.signature.words) <= FEW_TERMS


def default_training(
    setup: Setup[ControlProblem], closed_loop: bool, rate: float, is_deep: bool
) -> Training:
    """A loop over the steps costs the same for few paths as for many, so it takes fewer, larger
    minibatches, at twice the learning rate. `Hindsight` allows both fewer and smaller ones."""
    steps, dynamics, payoff = setup.grid.steps, Dynamics(setup), setup.payoff
    is_stepwise = closed_loop or not dynamics.integrable
    if objective := risk_measure(setup):
        return Training(400, 2 * rate, objective.least_paths)
    if (
        is_gaussian(setup)
        and _has_few_terms(setup)
        and (linearised.suits(dynamics) or not is_stepwise)
    ):
        samples = 2**13 if payoff.linear_quadratic and not payoff.control_bounds else 2**14
        # Feedback amplifies a step, which the guess of the states then lags behind.
        rate *= 1.5 if closed_loop else 3
        optimiser = QUIET if is_stepwise or not is_deep else BOOSTED
        return Training(500, rate, Training.paths_for(samples, steps), optimiser, validations=4)
    if is_stepwise:
        return Training(400, 2 * rate, 512 if steps <= 256 else 128)
    return Training(1200, rate, Training.paths_for(2**14, steps))


def descend(
    setup: Setup[ControlProblem], policy: Policy, training: Training, progress: Progress
) -> LearningCurve:
    dynamics, objective = policy.dynamics, risk_measure(setup)
    with torch.no_grad():
        scale = _start(setup, policy)
    hindsight = Hindsight(setup, dynamics.controls)
    training = training.limited_to(setup.paths.count(Stream.TRAIN))
    from_guess = policy.is_stepwise and linearised.suits(dynamics) and _has_few_terms(setup)
    guessed = max(min(UPDATES_A_GUESS * training.batch_paths, WIDE), training.batch_paths)

    def epoch() -> Iterator[Sample]:
        for whole in setup.sampler.batches(Stream.TRAIN, policy.features.size):
            for batch in whole.split(guessed if from_guess else len(whole)):
                inputs = policy.inputs(batch.channels)
                start, moves = dynamics.drive(batch.channels)
                if from_guess:
                    with torch.no_grad():
                        start = policy.steer(inputs, start, moves).states
                yield inputs, hindsight.news(batch), start, moves

    def validate() -> Tensor:
        batches = setup.sampler.batches(Stream.VALIDATION, batch_footprint(policy))
        costs = torch.cat([policy(batch.channels).cost for batch in batches])
        return objective.contributions(costs) if objective else costs

    def loss(inputs: Tensor, news: Tensor, start: Tensor, moves: Tensor) -> Tensor:
        """`start` is X_0, or a guess at all the states."""
        hook = partial(hindsight.follow, news)
        if from_guess:
            costs = linearised.costs_near(policy, inputs, moves, start, hook)
        elif policy.closed_loop:
            costs = policy.steer(inputs, start, moves).cost
        else:
            (controls := policy.controls(inputs)).register_hook(hook)
            costs = dynamics.run(start, moves, controls.transpose(0, 1)).cost
        return objective.of(costs) if objective else costs.mean()

    return train(policy, epoch, loss, validate, training, progress, scale)


def _start(setup: Setup[ControlProblem], policy: Policy) -> float:
    """Set the policy's offset and scales, so that one learning rate suits problems in any units.

    The offset is a good constant control. The scale is the size of the best step from there along
    each path's own gradient. That step sees the future, but only its size is kept.
    Gives the size of the cost of a control on that scale.
    """
    dynamics, objective = policy.dynamics, risk_measure(setup)
    steers_noise = setup.payoff.steers_noise
    start, moves = dynamics.drive(setup.sampler.scaling_sample(64).channels[..., :256])

    def step_size(control: Tensor, direction: Tensor) -> float:
        """The multiple of `direction` that lowers the cost most."""

        def costs(sizes: Tensor) -> Tensor:
            trials = control[..., None] + direction[..., None] * sizes.to(control)
            starts, paths = (part.repeat_interleave(len(sizes), -1) for part in (start, moves))
            cost = dynamics.run(starts, paths, trials.flatten(2)).cost.view(-1, len(sizes))
            cost = torch.stack([*map(objective.of, cost.T)]) if objective else cost.mean(0)
            return cost.nan_to_num(math.inf, math.inf, math.inf)

        return search(costs)

    control = dynamics.admissible(dynamics.constant(0.0, start))
    mean_slope = dynamics.gradient(start, moves, control).mean((1, 2), keepdim=True)
    if not (objective or steers_noise):
        start, moves, control = (part[..., :SEARCH_PATHS] for part in (start, moves, control))
    downhill = _unit(-mean_slope).expand_as(control)
    control = dynamics.admissible(control + step_size(control, downhill) * downhill)
    gradient = dynamics.gradient(start, moves, control)
    # Most of a gradient can lie along constants, where a terminal penalty allows only tiny steps.
    varying = gradient - gradient.mean(1, keepdim=True) if dynamics.grid.steps > 1 else gradient
    if steers_noise:
        # Whoever sees the next move gains without limit, so that step has no size to go by.
        size = float(control.abs().mean())
        scale = size if size > NO_STEP else 1.0
    else:
        scale = step_size(control, _unit(-varying))
    low, high = setup.payoff.control_bounds or (None, None)
    if low is not None and high is not None:
        scale = min(scale, (high - low) / 2)
    policy.offset.copy_(control[:, 0, :1])
    policy.scale.fill_(scale)
    states = dynamics.run(start, moves, control).states.flatten(1)
    spread = states.std(1, keepdim=True)
    policy.state_centres.copy_(states.mean(1, keepdim=True))
    policy.state_scales.copy_(torch.where(spread > 0, 1 / spread, 1))
    return float(dynamics.run(start, moves, control + scale).cost.abs().mean().nan_to_num(0, 0, 0))


def search(costs: Callable[[Tensor], Tensor]) -> float:
    """The positive size with the lowest cost, to about 10%: a coarse scan, then a fine one."""
    best = 1.0
    for decades, points in ((12.0, 25), (1.0, 21)):
        sizes = best * torch.logspace(-decades, decades, points, dtype=torch.float64)
        best = float(sizes[int(costs(sizes).argmin())])
    return best


def _unit(direction: Tensor) -> Tensor:
    return (direction / direction.square().mean().sqrt()).nan_to_num(0, 0, 0)
