"""The two kinds of approximator: bases, fitted by least squares, and networks, by descent."""

from abc import abstractmethod
from typing import Annotated

import torch
from torch import Tensor, nn

from sigcli.core.checks import expect
from sigcli.core.settings import within
from sigcli.core.traits import Component


class Approximator(Component):
    """The base of `Basis` and `Network`."""

    @abstractmethod
    def check_methods(self) -> None:
        """Try a user's `build`, before any work."""


class Expansion(nn.Module):
    """Standardised (rows, features, paths) to basis functions (rows, size, paths)."""

    penalty: Tensor
    """(size, size): least squares adds wᵀ · penalty · w to the sum of squared errors."""

    def __init__(self, penalty: Tensor) -> None:
        super().__init__()
        self.size = len(penalty)
        self.register_buffer("penalty", penalty, persistent=False)


class Basis(Approximator):
    """Linear in its coefficients. Each step gets its own regression."""

    @abstractmethod
    def build(self, features: int, states: int) -> Expansion:
        """For `features` inputs, of which the first `states` are state features."""

    def check_methods(self) -> None:
        expansion = self.build(5, 2)
        expect(expansion(torch.zeros(4, 5, 7)), (4, expansion.size, 7), "(rows, size, paths)")


class Network(Approximator):
    """One network for all steps, which sees the time too. The solver fills keys left as None."""

    width: Annotated[int, within("[1, 4096]")] | None = None
    """The units in a hidden layer."""
    layers: Annotated[int, within("[1, 64]")] | None = None
    """The number of hidden layers."""
    updates: Annotated[int, within("[1, 1e8]")] | None = None
    """The steps of stochastic gradient descent."""
    learning_rate: Annotated[float, within("(0, 1e6]")] | None = None
    """The learning rate at its peak."""

    @abstractmethod
    def build(self, inputs: int, outputs: int) -> nn.Module:
        """A module from (samples, inputs) to (samples, outputs), best with outputs near 0."""

    def check_methods(self) -> None:
        network = self.with_defaults(width=8, layers=2).build(5, 3)
        expect(network(torch.zeros(7, 5)), (7, 3), "(samples, outputs)")

    def training_memory(self, samples: int) -> tuple[float, str, str]:
        """For `Hardware.require`: activations of a minibatch, and weights with their moments."""
        assert self.width and self.layers
        numbers = self.width * self.layers * (6 * samples + 8 * self.width)
        return (
            4 * numbers,
            f"approximator.width={self.width}",
            "use a smaller network or fewer steps",
        )


def network_inputs(clock: Tensor, features: Tensor) -> Tensor:
    """(rows, clock size) and (rows, features, paths) to (rows, paths, clock size + features)."""
    rows, size, paths = features.shape
    # The paths stay next to each other in memory, which a `Perceptron` runs fastest on.
    inputs = features.new_empty(clock.shape[1] + size, rows, paths).permute(1, 2, 0)
    inputs[:, :, : clock.shape[1]] = clock[:, None]
    inputs[:, :, clock.shape[1] :] = features.mT
    return inputs


def standard_clock(*features_of_time: Tensor) -> Tensor:
    clock = torch.stack(features_of_time, dim=1)
    return (clock - clock.mean(0)) / (clock.std(0, correction=0) + 1e-6)
