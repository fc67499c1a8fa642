"""Policies: controls as functions of the signature and, in closed loop, of the state."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from sigcli.control.dynamics import Dynamics, Feedback, Trajectory
from sigcli.control.problem import ControlProblem
from sigcli.core.linalg import gram, inverse_root, whitening, with_constant
from sigcli.solving.approximators.base import Network, network_inputs, standard_clock
from sigcli.solving.features import Features
from sigcli.solving.setup import Setup

WHITENING_RIDGE = 1e-7
SPECTRAL_CUTOFF = 1e-13
CLOCK_GAIN = 3
"""A policy is smooth in its features but steep in time, most of all near the two ends."""


class Policy(nn.Module, ABC):
    """U = offset + scale · (a function of order one), then clipped to the bounds."""

    footprint: int
    """About how many numbers a path and step need at once."""
    weights: Tensor
    """If the policy is linear: its coefficients on (1, features) and then on the state, as one
    parameter, so that descent sees how they stand in for each other."""
    offset: Tensor
    scale: Tensor
    state_centres: Tensor
    state_scales: Tensor

    def __init__(self, dynamics: Dynamics, features: Features, closed_loop: bool) -> None:
        super().__init__()
        self.dynamics, self.features, self.closed_loop = dynamics, features, closed_loop
        self.columns = [1 + features.size, closed_loop * dynamics.states]
        self.register_buffer("offset", torch.zeros(dynamics.controls, 1))
        self.register_buffer("scale", torch.ones(dynamics.controls, 1))
        self.register_buffer("state_centres", torch.zeros(dynamics.states, 1))
        self.register_buffer("state_scales", torch.zeros(dynamics.states, 1))

    @abstractmethod
    def fit_scaling(self, channels: Tensor) -> None:
        """Fix how the features are scaled, from a sample of training paths."""

    @property
    def is_stepwise(self) -> bool:
        """Whether its trajectory takes a loop over the steps."""
        return self.closed_loop or not self.dynamics.integrable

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
        return features

    def controls(self, inputs: Tensor, states: Tensor | None = None) -> Tensor:
        """The (steps, controls, paths) control, within its bounds. A closed loop needs the
        (steps, states, paths) states."""
        if self.closed_loop:
            assert states is not None
            inputs = torch.cat([inputs, self._standardised(states)], 1)
        return self.dynamics.admissible(self.offset.addcmul(self.scale, self.outputs(inputs)))

    def steer(self, inputs: Tensor, start: Tensor, moves: Tensor) -> Trajectory:
        if not self.closed_loop:
            return self.dynamics.run(start, moves, self.controls(inputs).transpose(0, 1))
        respond = self.feedback(inputs)

        def control(step: int, state: Tensor) -> Tensor:
            return self.offset.addcmul(self.scale, respond(step, self._standardised(state)))

        return self.dynamics.run(start, moves, control)

    def forward(self, channels: Tensor) -> Trajectory:
        """From (simulated steps + 1, channels, paths) to the states, controls and costs."""
        return self.steer(self.inputs(channels), *self.dynamics.drive(channels))

    def _standardised(self, states: Tensor) -> Tensor:
        return (states.to(self.offset.dtype) - self.state_centres) * self.state_scales


class _Whitener(nn.Module):
    """Centres and decorrelates the features, separately at each step."""

    centres: Tensor
    matrices: Tensor

    def __init__(self, steps: int, size: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(steps, size, 1))
        self.register_buffer("matrices", torch.zeros(steps, size, size))

    def fit(self, features: Features, channels: Tensor) -> None:
        values = features(channels).double()
        centres = values.mean(2, keepdim=True)
        values -= centres
        covariance = values @ values.mT / values.shape[2]
        floor = features.resolution(channels).square()
        varies = (covariance.diagonal(dim1=1, dim2=2) > floor).double()
        covariance = (covariance + floor.diag_embed()) * varies[:, None] * varies[:, :, None]
        self.centres.copy_(centres)
        self.matrices.copy_(whitening(covariance, WHITENING_RIDGE))

    def forward(self, features: Tensor) -> Tensor:
        return self.matrices @ (features - self.centres)


class LinearPolicy(Policy):
    """U = ⟨ℓ, (1, features)⟩, plus a gain on the state in closed loop.

    The terms of a deep signature are so nearly dependent that good coefficients are large and
    cancel. That needs float64, whatever the job's dtype.
    """

    required_dtype = torch.float64
    basis: Tensor
    """The coefficients are `weights @ basis`. Descent needs it to decorrelate the features."""

    def __init__(self, dynamics: Dynamics, features: Features, closed_loop: bool) -> None:
        super().__init__(dynamics, features, closed_loop)
        self.footprint = 2 * features.size + 16
        self.weights = nn.Parameter(torch.zeros(dynamics.controls, sum(self.columns)))
        self.register_buffer("basis", torch.eye(1 + features.size))

    def fit_scaling(self, channels: Tensor) -> None:
        values = with_constant(self.inputs(channels))
        moments = gram(values) / (len(values) * values.shape[2])
        self.basis.copy_(inverse_root(moments, 1e3 * SPECTRAL_CUTOFF).T)

    def outputs(self, inputs: Tensor) -> Tensor:
        own, gain = self.weights.split(self.columns, 1)
        coefficients = torch.cat([own @ self.basis, gain], 1)
        return _affine(coefficients.expand(len(inputs), -1, -1), inputs)

    def feedback(self, inputs: Tensor) -> Feedback:
        planned, gain = self.outputs(inputs).unbind(), self.weights[:, self.columns[0] :]
        return lambda step, state: planned[step].addmm(gain, state)


class TimeVaryingPolicy(Policy):
    """A linear policy with its own coefficients at each step."""

    required_dtype = torch.float64

    def __init__(self, dynamics: Dynamics, features: Features, closed_loop: bool) -> None:
        super().__init__(dynamics, features, closed_loop)
        shape = dynamics.grid.steps, dynamics.controls
        self.footprint = 4 * features.size + 16
        self.whitener = _Whitener(dynamics.grid.steps, features.size)
        self.weights = nn.Parameter(torch.zeros(*shape, sum(self.columns)))

    def fit_scaling(self, channels: Tensor) -> None:
        self.whitener.fit(self.features, channels.double())

    def inputs(self, channels: Tensor) -> Tensor:
        whitened: Tensor = self.whitener(super().inputs(channels))
        return whitened

    def outputs(self, inputs: Tensor) -> Tensor:
        return _affine(self.weights, inputs)

    def feedback(self, inputs: Tensor) -> Feedback:
        planned = self.outputs(inputs).unbind()
        gains = self.weights[:, :, self.columns[0] :].unbind()
        return lambda step, state: planned[step].addmm(gains[step], state)


class DeepPolicy(Policy):
    """A network of the time and the whitened features. Time is a term of the log-signature, so
    whitening step by step keeps the policy a function of the log-signature."""

    clock: Tensor

    def __init__(self, setup: Setup[ControlProblem], features: Features, closed_loop: bool) -> None:
        super().__init__(Dynamics(setup), features, closed_loop)
        network, steps = setup.approximator, setup.grid.steps
        assert isinstance(network, Network) and network.width
        self.footprint = network.width + features.size + 16
        self.whitener = _Whitener(steps, features.size)
        elapsed = torch.arange(steps) / steps
        clock = standard_clock(elapsed, (elapsed + 1 / steps).log(), (1 - elapsed).log())
        self.register_buffer("clock", CLOCK_GAIN * clock)
        inputs = clock.shape[1] + features.size + closed_loop * self.dynamics.states
        self.network = network.build(inputs, self.dynamics.controls)

    def fit_scaling(self, channels: Tensor) -> None:
        self.whitener.fit(self.features, channels)

    def inputs(self, channels: Tensor) -> Tensor:
        whitened: Tensor = self.whitener(super().inputs(channels))
        return whitened

    def outputs(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(network_inputs(self.clock, inputs).flatten(0, 1))
        return outputs.view(len(inputs), inputs.shape[2], -1).mT

    def feedback(self, inputs: Tensor) -> Feedback:
        known = network_inputs(self.clock, inputs).unbind()
        return lambda step, state: self.network(torch.cat([known[step], state.T], dim=1)).T


def _affine(coefficients: Tensor, features: Tensor) -> Tensor:
    """Coefficients beyond those of the features are left out."""
    return coefficients[:, :, :1] + coefficients[:, :, 1 : 1 + features.shape[1]] @ features
