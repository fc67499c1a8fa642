"""The multilayer perceptron."""

from itertools import pairwise

from torch import nn

from sigcli.solving.approximators.base import Dense, Network, zero_output
from sigcli.solving.approximators.perceptron import Perceptron


class MLP(Network):
    """`layers` hidden layers of `width` SiLU units."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.layers
        hidden = [Dense(*pair) for pair in pairwise([inputs] + [self.width] * self.layers)]
        return Perceptron(*hidden, zero_output(self.width, outputs))
