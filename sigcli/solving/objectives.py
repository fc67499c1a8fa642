"""What is minimised of a random loss: its mean, or a measure of its risk."""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from sigcli.core.checks import Fault, expect
from sigcli.core.settings import Positive, within
from sigcli.core.traits import Component, trait

LEAST_PATHS = 512
TAIL_PATHS = 24


class Objective(Component):
    """One number that sums up a distribution of losses. Lower is better."""

    is_mean: ClassVar[bool] = trait(False, "risk")
    """Whether it is the expected loss, which exact solves and control variates rely on."""

    @abstractmethod
    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        """The objective when each of the (paths,) losses has the probability in `weights`.

        Its gradient in the losses trains a policy, and that in the weights gives its error.
        """

    @property
    def least_paths(self) -> int:
        """The smallest minibatch that shows the part of the distribution that matters."""
        return LEAST_PATHS

    def of(self, losses: Tensor) -> Tensor:
        return self.risk(losses, torch.full_like(losses, 1 / len(losses)))

    def contributions(self, losses: Tensor) -> Tensor:
        """The risk plus each path's influence on it. Their mean is the risk, and the standard
        error of that mean is the risk's: the infinitesimal jackknife."""
        losses = losses.detach().double()
        with torch.enable_grad():
            counts = torch.ones_like(losses).requires_grad_()
            risk = self.risk(losses, counts / counts.sum())
            (influence,) = torch.autograd.grad(risk, counts)
        return risk.detach() + len(losses) * influence

    def check_methods(self) -> None:
        generator = torch.Generator().manual_seed(0)
        normals = torch.randn(4096, generator=generator, dtype=torch.float64)
        counts = (1 + 2 * (normals > 0).double()).requires_grad_()
        # An objective may ignore the losses below some threshold.
        for size in torch.logspace(0, 12, 13).tolist():
            losses = (size * normals).requires_grad_()
            risk = self.risk(losses, counts / counts.sum())
            expect(risk, (), "one number")
            slopes = risk.requires_grad and torch.autograd.grad(
                risk, [losses, counts], materialize_grads=True
            )
            if slopes and all(slope.any() for slope in slopes):
                break
        else:
            raise Fault("must have a gradient in both the losses and the weights")
        if not risk.isclose(self.of(losses.repeat_interleave(counts.long())), 0.01, 0.001):
            raise Fault("must take `weights` as the probabilities of the losses")


class Mean(Objective):
    """The expected loss."""

    trusted = thread_safe = is_mean = True

    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        return weights @ losses


class Variance(Objective):
    """The variance of the loss: its mean square when the best premium is charged."""

    trusted = thread_safe = True

    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        return weights @ (losses - weights @ losses).square()


class CVaR(Objective):
    """The conditional value at risk: the mean of the losses beyond their `level` quantile."""

    trusted = thread_safe = True

    level: Annotated[float, within("[0, 0.999]", "the worst 5% are beyond 0.95")] = 0.95
    """The share of the outcomes that is left out."""

    @classmethod
    def label(cls) -> str:
        return "cvar"

    @property
    def least_paths(self) -> int:
        return max(LEAST_PATHS, 1 << math.ceil(math.log2(TAIL_PATHS / (1 - self.level))))

    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        # Rockafellar and Uryasev's form is least at the quantile, so its shift has no effect.
        order = losses.detach().argsort()
        below = (weights.detach()[order].cumsum(0)[:-1] < self.level).sum(0, keepdim=True)
        quantile = losses.gather(0, order.gather(0, below))[0]
        return quantile + weights @ (losses - quantile).relu() / (1 - self.level)


class Entropic(Objective):
    """log E[exp(aversion · loss)] / aversion: the sure loss that is as bad as the random one."""

    trusted = thread_safe = True

    aversion: Positive = 0.1
    """The risk aversion, for each unit of money."""

    def risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        worst = losses.detach().max()
        # A small aversion keeps its digits this way.
        excess = weights @ (self.aversion * (losses - worst)).expm1()
        return worst + excess.log1p() / self.aversion
