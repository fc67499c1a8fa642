"""An option payoff and an approximator of your own."""

from torch import Tensor, nn

from sigcli import Network, StoppingPayoff


class Straddle(StoppingPayoff):
    nonnegative = True

    strike: float = 100.0

    def reward(self, underlying: Tensor) -> Tensor:
        return (underlying[:, 0] - self.strike).abs()


class Shallow(Network):
    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, 48), nn.Tanh(), nn.Linear(48, outputs))
