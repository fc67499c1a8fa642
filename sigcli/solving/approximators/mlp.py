"""The multilayer perceptron."""

from itertools import pairwise

import torch
from torch import nn

from sigcli.solving.approximators.base import Dense, Network, zero_output
from sigcli.solving.approximators.perceptron import Perceptron


class MLP(Network):
    """`layers` hidden layers of `width` SiLU units."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.layers
        hidden = [Dense(*pair) for pair in pairwise([inputs] + [self.width] * self.layers)]
        with torch.no_grad():
            # torch's own start leaves deeper units nearly linear, and slow to learn a bend.
            for layer in hidden:
                layer.weight.mul_(1 if layer is hidden[0] else 2.5)
                layer.bias.mul_(2)
        return Perceptron(*hidden, zero_output(self.width, outputs))
