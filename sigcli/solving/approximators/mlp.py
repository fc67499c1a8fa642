"""The multilayer perceptron."""

import math
from itertools import pairwise

import torch
from torch import nn

from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.perceptron import Dense, Perceptron, zero_output


class MLP(Network):
    """`layers` hidden layers of `width` SiLU units."""

    trusted = thread_safe = True

    def build(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.layers
        hidden = [Dense(*pair) for pair in pairwise([inputs] + [self.width] * self.layers)]
        with torch.no_grad():
            # He's start. With torch's own, deeper units are nearly linear and slow to learn a bend.
            for layer in hidden:
                layer.weight.mul_(1 if layer is hidden[0] else math.sqrt(6))
                layer.bias.mul_(2)
        return Perceptron(*hidden, zero_output(self.width, outputs))
