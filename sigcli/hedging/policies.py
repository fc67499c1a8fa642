"""Policies that give a band of no trading about the Black–Scholes delta.

The band is a function of the path alone, so a network runs once on all the steps together. Only
the clamp that keeps the position within it goes step by step.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sigcli.core.noise import Stream
from sigcli.hedging.band import follow
from sigcli.hedging.forecast import Forecast
from sigcli.hedging.layout import HedgingSetup
from sigcli.hedging.market import Market
from sigcli.solving.approximators.base import Network, network_inputs, standard_clock
from sigcli.solving.scaling import Scaler
from sigcli.solving.steered import Clip, allowed_only


class Strategy(NamedTuple):
    """Each is (steps, assets, paths)."""

    position: Tensor
    low: Tensor
    high: Tensor


class BandPolicy(nn.Module, ABC):
    """The band is delta + scale · (shift ± half-width), clipped to the bounds. Without costs it has
    no width, and with a scale of zero the policy is the benchmark. Once the claim has ended, the
    delta and the shift are zero."""

    clock: Tensor
    scale: Tensor
    first_width: Tensor
    """The raw width from which training starts."""

    def __init__(self, setup: HedgingSetup, delta: nn.Module | None) -> None:
        super().__init__()
        self.delta, self.features = delta, setup.features(setup.signature.refinement)
        self.assets, self.payoff, self.layout = setup.model.underlyings, setup.payoff, setup.layout
        self.claim, self.grid = setup.claim, setup.fine_grid
        self.has_band = setup.payoff.trading_cost > 0
        width = getattr(setup.approximator, "width", 0)
        self.footprint = self.features.size + 16 * self.assets + width
        elapsed = torch.arange(setup.grid.steps) / setup.grid.steps
        left = 1 - elapsed
        self.register_buffer("clock", standard_clock(elapsed, left.sqrt(), left.log()))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("first_width", torch.zeros(()))

    @abstractmethod
    def fit_inputs(self, market: Market, channels: Tensor) -> None:
        """Fix all but the parameters, given a sample of the training paths."""

    @abstractmethod
    def inputs(self, channels: Tensor, delta: Tensor) -> Tensor:
        """(steps, size, paths): all that the parameters act on."""

    @abstractmethod
    def outputs(self, inputs: Tensor) -> Tensor:
        """(steps, outputs, paths): each asset's shift and then, with costs, its raw width."""

    def alive(self, channels: Tensor) -> Tensor:
        """(steps, 1, paths): 1, and 0 from the step on which a barrier has ended the claim."""
        if (alive := getattr(self.claim, "alive", None)) is None:
            return torch.ones_like(channels[: -1 : self.features.every, :1])
        found: Tensor = alive(channels[:, : self.assets], self.grid)
        return found[: -1 : self.features.every, None].to(channels)

    def benchmark(self, channels: Tensor) -> Tensor:
        """The delta, or nothing without a claim, within the bounds."""
        prices = channels[:: self.features.every, : self.assets]
        delta = torch.zeros_like(prices[1:]) if self.delta is None else self.delta(prices)
        return self.payoff.admissible(delta.where(self.alive(channels).bool(), 0))

    def within(
        self, outputs: Tensor, delta: Tensor, alive: Tensor, clip: Clip = allowed_only
    ) -> Strategy:
        def clipped(wanted: Tensor) -> Tensor:
            return clip(wanted, self.payoff.admissible(wanted))

        centre = delta.addcmul(self.scale * alive, outputs[:, : self.assets])
        if not self.has_band:
            position = clipped(centre)
            return Strategy(position, position, position)
        raw = self.layout.width_gain * outputs[:, self.assets :] + self.first_width
        reach = self.scale * nn.functional.softplus(raw)
        low, high = clipped(centre - reach), clipped(centre + reach)
        return Strategy(follow(low, high), low, high)

    def act(self, channels: Tensor) -> tuple[Strategy, Tensor]:
        """The policy's strategy, and the benchmark's positions."""
        delta = self.benchmark(channels)
        if not self.scale:
            return Strategy(delta, delta, delta), delta
        outputs = self.outputs(self.inputs(channels, delta))
        return self.within(outputs, delta, self.alive(channels)), delta

    def forward(self, channels: Tensor) -> Tensor:
        return self.act(channels)[0].position


class NetworkPolicy(BandPolicy):
    """A network of the time, the delta and the features."""

    def __init__(self, setup: HedgingSetup, delta: nn.Module | None) -> None:
        super().__init__(setup, delta)
        network, size = setup.approximator, self.features.size + self.assets
        assert isinstance(network, Network)
        self.scaler = Scaler(size)
        outputs = 2 * self.assets if self.has_band else self.assets
        self.network = network.build(self.clock.shape[1] + size, outputs)

    def fit_inputs(self, market: Market, channels: Tensor) -> None:
        values = torch.cat([self.benchmark(channels), self.features(channels)], 1).double()
        floors = nn.functional.pad(self.features.resolution(channels).amax(0), (self.assets, 0))
        self.scaler.fit(values, floors.clamp(min=1e-12)[:, None])

    def inputs(self, channels: Tensor, delta: Tensor) -> Tensor:
        scaled: Tensor = self.scaler(torch.cat([delta, self.features(channels)], 1))
        return scaled

    def outputs(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(network_inputs(self.clock, inputs).flatten(0, 1))
        return outputs.view(len(inputs), inputs.shape[2], -1).mT.contiguous()


class LinearPolicy(BandPolicy):
    """For few independent paths, on which a network would learn the noise.

    The shift is linear in a forecast of the next move and, with a claim, in the delta. The width
    depends on the time alone.
    """

    def __init__(self, setup: HedgingSetup, delta: nn.Module | None) -> None:
        super().__init__(setup, delta)
        self.forecast = Forecast(self.features.size, self.assets)
        self.shift = nn.Parameter(torch.zeros(3, self.assets, 1))
        self.width = nn.Parameter(torch.zeros(2, self.assets, 1))

    def fit_inputs(self, market: Market, channels: Tensor) -> None:
        setup = market.setup
        batches = setup.sampler.batches(Stream.TRAIN, self.footprint)
        samples = ((self.features(b.channels), market.ledger(b.channels).moves) for b in batches)
        moves = math.ceil(setup.independent_paths(Stream.TRAIN) * setup.grid.steps)
        self.forecast.fit(samples, moves, self.features.resolution(channels).amax(0))

    def inputs(self, channels: Tensor, delta: Tensor) -> Tensor:
        return torch.cat([self.forecast(self.features(channels)), delta], 1)

    def outputs(self, inputs: Tensor) -> Tensor:
        forecast, delta = inputs.chunk(2, dim=1)
        # A position at its bounds is best for a mean, so this weight must be able to grow large.
        shift = self.shift[0].mul(self.layout.forecast_gain).sinh() * forecast
        if self.delta is not None:
            shift = shift + self.shift[1] + self.shift[2] * delta
        width = self.width[0] + self.width[1] * self.clock[:, 0, None, None]
        return torch.cat([shift, width.expand_as(shift)], 1)
