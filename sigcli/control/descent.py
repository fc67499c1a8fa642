"""Fits any policy to any problem by stochastic gradient descent through the dynamics."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from sigcli.control import linearised
from sigcli.control.dynamics import Dynamics
from sigcli.control.gradient_variate import GradientVariate, StepVariate
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlSetup, risk_measure
from sigcli.control.start import set_start
from sigcli.control.variates import has_gaussian_variates
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.soap import OptimiserSettings
from sigcli.solving.approximators.training import LearningCurve, Sample, Training, train
from sigcli.solving.steered import LeakyBounds

UPDATES_A_GUESS, WIDE = 4, 512
"""One loop over the steps gives the states of this many minibatches, or of fewer that make WIDE
paths. On more paths its overhead no longer matters."""
FEW_TERMS = 32
"""More signature terms have tails that small minibatches do not show. They also cost more than
the loop over the steps, so that a guess of the states saves nothing."""
PLAIN_STEPS = OptimiserSettings(momentum=0.85, memory=0.95)
"""Gradients with little noise shrink fast, and a long memory of them would stall the descent."""
BOOSTED_STEPS = OptimiserSettings(momentum=0.8, memory=0.95, boost=0.15, clip=2, refresh_every=40)
"""For a policy whose steps no feedback amplifies."""


def default_training(setup: ControlSetup, closed_loop: bool, rate: float) -> Training:
    """Where the gradient's control variate leaves little noise, minibatches are small and steps
    long. `rate` is the learning rate for noisy gradients."""
    steps, dynamics, payoff = setup.grid.steps, Dynamics(setup), setup.payoff
    is_stepwise = closed_loop or not dynamics.integrable
    optimiser = PLAIN_STEPS if is_stepwise else BOOSTED_STEPS
    is_small = _suits_a_guess(setup, dynamics) if is_stepwise else _has_few_terms(setup)
    if is_stepwise and not is_small:
        # A loop that is differentiated has the noisiest gradients, which need a long memory.
        optimiser = OptimiserSettings()
    if is_small and has_gaussian_variates(setup):
        is_linear = payoff.linear_quadratic and not (payoff.control_bounds or dynamics.limited)
        paths = Training.paths_for(2**13 if is_linear else 2**14, steps)
        # Feedback amplifies a step, which the guess of the states then lags behind.
        rate *= 0.75 if closed_loop else 1.5
        return Training(500, rate, paths, optimiser, validations=4)
    paths = min(Training.paths_for(2**15, steps), WIDE)
    if objective := risk_measure(setup):
        paths = objective.least_paths
    elif is_stepwise:
        # Feedback amplifies the noise of a small minibatch, and a loop is slow on few paths.
        paths = min(max(2 * paths, WIDE // UPDATES_A_GUESS), WIDE)
    return Training(400, rate, paths, optimiser, validations=4)


def _has_few_terms(setup: ControlSetup) -> bool:
    return len(setup.signature.words) <= FEW_TERMS


def _suits_a_guess(setup: ControlSetup, dynamics: Dynamics) -> bool:
    return linearised.suits(dynamics) and _has_few_terms(setup)


def descend(
    setup: ControlSetup, policy: Policy, training: Training, progress: Progress
) -> LearningCurve:
    dynamics, objective = policy.dynamics, risk_measure(setup)
    cost_size = set_start(setup, policy)
    is_own = setup.payoff.steers_noise and setup.sampler.example().sources
    variate = (StepVariate if is_own else GradientVariate)(setup, dynamics.controls)
    training = training.limited_to(setup.paths.count(Stream.TRAIN))
    from_guess = policy.is_stepwise and _suits_a_guess(setup, dynamics)
    guessed = max(min(UPDATES_A_GUESS * training.batch_paths, WIDE), training.batch_paths)
    if policy.closed_loop and (setup.payoff.control_bounds or dynamics.limited):
        # An older policy met the bounds on other steps, which one Newton step cannot put right.
        guessed = training.batch_paths
    bounds = LeakyBounds(setup.payoff, policy.scale, training.updates)

    def epoch() -> Iterator[Sample]:
        for whole in setup.sampler.batches(Stream.TRAIN, policy.features.size):
            for batch in whole.split(guessed if from_guess else len(whole)):
                inputs = policy.inputs(batch.channels)
                start, moves = dynamics.drive(batch.channels)
                if from_guess:
                    with torch.no_grad():
                        start = policy.steer(inputs, start, moves).states
                yield inputs, variate.noise(batch), start, moves

    def validate() -> Tensor:
        batches = setup.sampler.batches(Stream.VALIDATION, policy.footprint)
        costs = torch.cat([policy(batch.channels).cost for batch in batches])
        return objective.contributions(costs) if objective else costs

    def loss(inputs: Tensor, noise: Tensor, start: Tensor, moves: Tensor) -> Tensor:
        """`start` is X_0, or a guess at all the states."""
        bounds.fade()

        def clip(wanted: Tensor, allowed: Tensor) -> Tensor:
            controls = bounds.clip(wanted, allowed)
            # A closed loop that is differentiated step by step has no gradient for all the steps.
            if controls.ndim == 3:
                controls.register_hook(partial(variate.follow, noise))
            return controls

        if from_guess:
            costs = linearised.costs_near(policy, inputs, moves, start, clip)
        else:
            costs = policy.steer(inputs, start, moves, clip).cost
        return objective.of(costs) if objective else costs.mean()

    return train(policy, epoch, loss, validate, training, progress, cost_size)
