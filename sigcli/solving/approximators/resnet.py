"""A residual network with squeeze-and-excitation gates."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sigcli.core.settings import within
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.perceptron import Dense, Perceptron, zero_output


class Resnet(Network):
    """An input layer, then `layers − 1` gated residual blocks of `width` units, at least one."""

    trusted = thread_safe = True

    squeeze: Annotated[int, within("[1, 4096]")] = Field(default=4, repr=False)
    """A gate's narrow layer has the width divided by this."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.layers
        blocks = [_GatedBlock(self.width, self.squeeze) for _ in range(max(self.layers - 1, 1))]
        first = Dense(inputs, self.width), nn.SiLU()
        return nn.Sequential(*first, *blocks, zero_output(self.width, outputs))


class _GatedBlock(nn.Module):
    """x + s · F(x), with the gate s = σ(W₂ ReLU(W₁ F(x))) computed through a narrow layer."""

    def __init__(self, width: int, squeeze: int) -> None:
        super().__init__()
        narrow = max(width // squeeze, 1)
        self.transform = Perceptron(Dense(width, width), Dense(width, width))
        self.gate = nn.Sequential(
            Dense(width, narrow), nn.ReLU(), Dense(narrow, width), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        change = self.transform(x)
        return x.addcmul(change, self.gate(change))
