"""The multilayer perceptron."""

from itertools import pairwise

from torch import nn

from sigcli.solving.approximators.base import Dense, Network, zero_output


class MLP(Network):
    """`layers` hidden layers of `width` SiLU units."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.layers
        sizes = [inputs] + [self.width] * self.layers
        hidden = [part for pair in pairwise(sizes) for part in (Dense(*pair), nn.SiLU())]
        return nn.Sequential(*hidden, zero_output(self.width, outputs))
