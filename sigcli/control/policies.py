"""Policies: controls as functions of the signature and, in closed loop, of the state."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from sigcli.control.dynamics import Dynamics, Feedback, Trajectory
from sigcli.control.problem import ControlSetup
from sigcli.core.linalg import gram, inverse_root, with_constant
from sigcli.solving.approximators.base import Network, network_inputs, standard_clock
from sigcli.solving.features import Features
from sigcli.solving.scaling import Scaler, Whitener
from sigcli.solving.steered import Clip, allowed_only

SPECTRAL_CUTOFF = 1e-13
CLOCK_GAIN = 3
"""A policy is smooth in its features but steep in time, most of all near the two ends."""


class Policy(nn.Module, ABC):
    """U = offset + scale · (a function of order one), then clipped to the bounds."""

    whitens: ClassVar[bool] = True
    """Whether the function sees features that are whitened at each step."""
    weights: Tensor
    """If the policy is linear: its coefficients on (1, features) and then on the state, as one
    parameter, so that descent sees how they stand in for each other."""
    offset: Tensor
    scale: Tensor

    def __init__(self, setup: ControlSetup, features: Features, closed_loop: bool) -> None:
        super().__init__()
        self.dynamics, self.features, self.closed_loop = Dynamics(setup), features, closed_loop
        self.seen_states = self.dynamics.states if closed_loop else 0
        self.state_scaler = Scaler(self.dynamics.states)
        self.whitener = Whitener(features.size, setup.grid.steps) if self.whitens else None
        self.register_buffer("offset", torch.zeros(self.dynamics.controls, 1))
        self.register_buffer("scale", torch.ones(self.dynamics.controls, 1))
        self.footprint = 2 * features.size + getattr(setup.approximator, "width", 0) + 16
        if self.is_stepwise:
            # A loop over the steps needs wide batches to be fast, and holds only the features.
            self.footprint //= 8

    @property
    def is_stepwise(self) -> bool:
        """Whether its trajectory takes a loop over the steps."""
        return self.closed_loop or not self.dynamics.integrable

    def typical_size(self, controls: Tensor) -> Tensor:
        """Of each control, from the policy's own. It is positive, however idle the policy."""
        sizes = controls.std((1, 2)).maximum(controls.mean((1, 2)).abs() / 2)
        sizes = sizes.maximum(self.scale[:, 0] / 2) if (self.scale != 1).any() else sizes
        room = self.dynamics.payoff.control_range / 2
        return sizes.where(sizes > 0, room if room < torch.inf else 1).clamp(max=room)

    def fit_scaling(self, channels: Tensor) -> None:
        """Fix how the features are scaled, from a sample of training paths."""
        assert self.whitener is not None
        channels = channels.to(self.offset.dtype)
        self.whitener.fit(self.features(channels), self.features.resolution(channels)[..., None])

    @abstractmethod
    def outputs(self, inputs: Tensor) -> Tensor:
        """The unscaled (steps, controls, paths) control, from `inputs` and, in closed loop, the
        standardised states after them."""

    @abstractmethod
    def feedback(self, inputs: Tensor) -> Feedback:
        """From `inputs` to the unscaled control as a function of the standardised state."""

    def inputs(self, channels: Tensor) -> Tensor:
        """(steps, size, paths): all that the policy takes from the paths."""
        features: Tensor = self.features(channels.to(self.offset.dtype))
        return features if self.whitener is None else self.whitener(features)

    def controls(self, inputs: Tensor, states: Tensor | None = None) -> Tensor:
        """The (steps, controls, paths) control, before it is clipped. A closed loop needs the
        (steps, states, paths) states."""
        if self.closed_loop:
            assert states is not None
            inputs = torch.cat([inputs, self.state_scaler(states.to(inputs))], 1)
        return self.offset.addcmul(self.scale, self.outputs(inputs)).double()

    def steer(
        self, inputs: Tensor, start: Tensor, moves: Tensor, clip: Clip = allowed_only
    ) -> Trajectory:
        if not self.closed_loop:
            return self.dynamics.run(start, moves, self.controls(inputs).transpose(0, 1), clip)
        respond = self.feedback(inputs)

        def control(step: int, state: Tensor) -> Tensor:
            outputs = respond(step, self.state_scaler(state.to(inputs)))
            return self.offset.addcmul(self.scale, outputs).double()

        return self.dynamics.run(start, moves, control, clip)

    def forward(self, channels: Tensor) -> Trajectory:
        """From (simulated steps + 1, channels, paths) to the states, controls and costs."""
        return self.steer(self.inputs(channels), *self.dynamics.drive(channels))


class LinearPolicy(Policy):
    """U = ⟨ℓ, (1, features)⟩, plus a gain on the state in closed loop.

    The terms of a deep signature are so nearly dependent that good coefficients are large and
    cancel. That needs float64, whatever the job's dtype.
    """

    required_dtype = torch.float64
    whitens = False
    basis: Tensor
    """The coefficients are `weights @ basis`. Descent needs it to decorrelate the features."""

    def __init__(self, setup: ControlSetup, features: Features, closed_loop: bool) -> None:
        super().__init__(setup, features, closed_loop)
        columns = 1 + features.size + self.seen_states
        self.weights = nn.Parameter(torch.zeros(self.dynamics.controls, columns))
        self.register_buffer("basis", torch.eye(1 + features.size))

    def fit_scaling(self, channels: Tensor) -> None:
        values = with_constant(self.inputs(channels))
        moments = gram(values) / (len(values) * values.shape[2])
        self.basis.copy_(inverse_root(moments, 1e3 * SPECTRAL_CUTOFF).T)

    def outputs(self, inputs: Tensor) -> Tensor:
        own, gain = self.weights.split([len(self.basis), self.seen_states], 1)
        coefficients = torch.cat([own @ self.basis, gain], 1)
        return _affine(coefficients.expand(len(inputs), -1, -1), inputs)

    def feedback(self, inputs: Tensor) -> Feedback:
        planned, gain = self.outputs(inputs).unbind(), self.weights[:, 1 + self.features.size :]
        return lambda step, state: planned[step].addmm(gain, state)


class TimeVaryingPolicy(Policy):
    """A linear policy with its own coefficients at each step."""

    required_dtype = torch.float64

    def __init__(self, setup: ControlSetup, features: Features, closed_loop: bool) -> None:
        super().__init__(setup, features, closed_loop)
        shape = setup.grid.steps, self.dynamics.controls, 1 + features.size + self.seen_states
        self.weights = nn.Parameter(torch.zeros(shape))

    def outputs(self, inputs: Tensor) -> Tensor:
        return _affine(self.weights, inputs)

    def feedback(self, inputs: Tensor) -> Feedback:
        planned = self.outputs(inputs).unbind()
        gains = self.weights[:, :, 1 + self.features.size :].unbind()
        return lambda step, state: planned[step].addmm(gains[step], state)


class DeepPolicy(Policy):
    """A network of the time and the whitened features. Time is a term of the log-signature, so
    whitening step by step keeps the policy a function of the log-signature."""

    clock: Tensor

    def __init__(self, setup: ControlSetup, features: Features, closed_loop: bool) -> None:
        super().__init__(setup, features, closed_loop)
        network, steps = setup.approximator, setup.grid.steps
        assert isinstance(network, Network)
        elapsed = torch.arange(steps) / steps
        clock = standard_clock(elapsed, (elapsed + 1 / steps).log(), (1 - elapsed).log())
        self.register_buffer("clock", CLOCK_GAIN * clock)
        inputs = clock.shape[1] + features.size + self.seen_states
        self.network = network.build(inputs, self.dynamics.controls)

    def outputs(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(network_inputs(self.clock, inputs).flatten(0, 1))
        return outputs.view(len(inputs), inputs.shape[2], -1).mT

    def feedback(self, inputs: Tensor) -> Feedback:
        known = network_inputs(self.clock, inputs).unbind()
        return lambda step, state: self.network(torch.cat([known[step], state.T], dim=1)).T


def _affine(coefficients: Tensor, features: Tensor) -> Tensor:
    """Coefficients beyond those of the features are left out."""
    return coefficients[:, :, :1] + coefficients[:, :, 1 : 1 + features.shape[1]] @ features
