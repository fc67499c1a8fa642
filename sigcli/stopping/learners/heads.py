"""A network whose outputs are values and their martingale increments. It knows of no contract."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from sigcli.solving.approximators.base import Network, network_inputs
from sigcli.solving.scaling import Scaler
from sigcli.stopping.layout import Layout
from sigcli.stopping.learners.encoder import Encoded, Encoder, hinge_mean
from sigcli.stopping.recursion import Array

HINGE_SIZE = 0.3
"""A value is mostly convex in the noise. From 0, hinges can turn concave and never recover."""


class Heads(nn.Module):
    """Each head has a value, and a coefficient for each centred term. The first `hinged` heads also
    have hinges in the normals, each with its own size, knot and direction."""

    clock: Tensor
    term_scales: Tensor
    value_centre: Tensor
    value_scale: Tensor
    hinge_start: Tensor
    limits: Tensor
    """How far each standardised feature may lie from 0."""

    def __init__(
        self,
        network: Network,
        encoder: Encoder,
        layout: Layout,
        clock: Tensor,
        heads: int,
        hinged: int,
    ) -> None:
        super().__init__()
        shifts = layout.hinge_shifts if encoder.normal_count else ()
        self.heads, self.hinged, self.hinges = heads, hinged, len(shifts)
        self.sizes = [
            heads * (1 + encoder.term_count),
            hinged * self.hinges * (2 + encoder.normal_count),
        ]
        self.network = network.build(clock.shape[1] + encoder.size, sum(self.sizes))
        self.scaler = Scaler(encoder.size)
        # Steps can differ widely in how much they reveal: at H = 1, the first reveals everything.
        self.log_gains = nn.Parameter(torch.zeros(len(clock), 1, 1))
        self.register_buffer("clock", clock)
        self.register_buffer("limits", torch.full((encoder.size, 1), math.inf))
        self.register_buffer("term_scales", torch.zeros(encoder.term_count, 1))
        self.register_buffer("value_centre", torch.zeros(()))
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("hinge_start", _hinge_start(shifts, encoder.normal_count))

    def forward(self, encoded: Encoded) -> Tensor:
        """(3, rows, heads, paths): the values, and the increments from the terms and the hinges."""
        features, terms, normals, unit = encoded
        rows, _, paths = features.shape
        inputs = network_inputs(self.clock, self.scaler(features).clamp(-self.limits, self.limits))
        outputs = self.network(inputs.flatten(0, 1)).unflatten(0, (rows, paths))
        linear, hinges = outputs.mT.contiguous().split(self.sizes, dim=1)
        values, coefficients = linear.unflatten(1, (self.heads, -1)).split([1, terms.shape[1]], 2)
        increments = (coefficients * (terms * self.term_scales)[:, None]).sum(2)
        bends = torch.zeros_like(increments)
        if self.hinges:
            hinges = hinges.unflatten(1, (self.hinged, -1, self.hinges)) + self.hinge_start
            size, shift, direction = hinges.split([1, 1, normals.shape[1]], dim=2)
            deviation = (direction.square().sum(2, keepdim=True) + 1e-12).sqrt()
            level = shift + (direction * normals[:, None, :, None]).sum(2, keepdim=True)
            centred = level.relu() - hinge_mean(shift, deviation)
            bends[:, : self.hinged] = (size * centred)[:, :, 0].sum(2)
        gains = self.value_scale / math.sqrt(rows) * self.log_gains.exp()
        values = self.value_centre + self.value_scale * values[:, :, 0]
        return torch.stack([values, increments * gains, bends * gains]) * unit


class Backend(ABC):
    """Runs `Heads` for a loss that is computed on the processor."""

    parameters: list[Tensor]

    def start_learning(self) -> None:  # noqa: B027
        """From here on, a change in its `parameters` is one in the module's."""

    @abstractmethod
    def forward(self, encoded: Encoded, learns: bool = False) -> Array:
        """`Heads.forward`. If it `learns`, `backward` may follow."""

    @abstractmethod
    def backward(self, slopes: Array) -> None:
        """Sets the parameters' gradients, from the loss's derivatives in the last outputs."""


class Autograd(Backend):
    """For any network, dtype and device."""

    def __init__(self, heads: Heads) -> None:
        self._heads, self.parameters = heads, list(heads.parameters())

    def forward(self, encoded: Encoded, learns: bool = False) -> Array:
        with torch.set_grad_enabled(learns):
            outputs: Tensor = self._heads(encoded)
        if learns:
            self._outputs = outputs
        return outputs.detach().cpu().numpy()

    def backward(self, slopes: Array) -> None:
        self._heads.zero_grad()
        self._outputs.backward(torch.from_numpy(slopes).to(self._outputs))


def _hinge_start(shifts: tuple[float, ...], normals: int) -> Tensor:
    """(2 + normals, hinges, 1): each hinge's size, shift and direction before training. The first
    two face each other."""
    directions = nn.functional.normalize(torch.randn(len(shifts), normals))
    directions[1:2] = -directions[:1]
    sizes = torch.full((len(shifts),), HINGE_SIZE)
    return torch.vstack([sizes, torch.tensor(shifts), directions.T])[..., None]
