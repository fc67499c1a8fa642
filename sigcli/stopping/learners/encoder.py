"""What a learner sees of a batch: features, and functions of each step's noise with mean zero.

Any such function times any coefficient that is known when the step starts is a martingale
increment. The bounds therefore hold however well or badly the coefficients are fitted.
"""

import math
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.grid import Grid
from sigcli.core.source import Source
from sigcli.models.base import Model, TradedModel
from sigcli.solving.approximators.base import Network
from sigcli.solving.features import Features
from sigcli.solving.sampler import Sampler
from sigcli.stopping.contracts.moves import Jump
from sigcli.stopping.layout import StoppingSetup

Martingale = Literal["full", "brownian", "none"]
FAR = 6.0
"""In deviations of a step. No path crosses a level that is further away."""


class Encoded(NamedTuple):
    """Each is (rows, count, paths), and the count may be 0."""

    features: Tensor
    terms: Tensor
    """Centred terms, to be used as they are."""
    normals: Tensor
    """Standard normals, to be put through hinges."""
    unit: Tensor
    """One row: what the value grows in proportion to, or 1."""


class Encoder(nn.Module):
    """The state, signature and fading features, and the model's own innovations."""

    def __init__(self, setup: StoppingSetup, martingale: Martingale, every: int) -> None:
        super().__init__()
        self.setup, self.martingale = setup, martingale
        if setup.signature.refinement > 1 and setup.payoff.watches_steps:
            watching: Any = _Watching(setup)
            setup = replace(setup, payoff=watching)
        self.features = self._features(setup, every)
        self.size, self.states = self.features.size, self.features.states
        self.first_word = self.features.first_word
        """The signature and the fading terms are the features from this one on."""
        self.term_count, self.normal_count = setup.layout.terms, setup.layout.normals

    @property
    def jump_term_count(self) -> int:
        """These terms come last."""
        setup = self.setup
        has_any = self.martingale == "full" and _has_jump_terms(setup, setup.model)
        return 2 * len(setup.payoff.jumps(setup.grid)) * has_any

    def fit(self, sampler: Sampler, batch: Batch) -> None:
        """From the training paths, of which `batch` is a sample."""
        self.features.fit(batch.channels)
        self.features.fit_forecasts(sampler)

    def inherit(self, other: Self) -> None:
        """Takes the scales of an encoder for a like problem, whose network is to be adapted."""
        self.features.channel_sizes.copy_(other.features.channel_sizes)

    def resolution(self, channels: Tensor) -> Tensor:
        """See `Features.resolution`."""
        return self.features.resolution(channels)

    def forward(self, batch: Batch, model: Source) -> Encoded:
        """`model` is the one that the batch comes from. A batch without noise gets terms of 0."""
        features = self.features(batch.channels)
        rows, _, paths = features.shape
        if batch.innovations is None or self.martingale == "none":
            terms = features.new_zeros(rows, self.term_count, paths)
            normals = features.new_zeros(rows, self.normal_count, paths)
        else:
            terms, normals = step_noise(self.setup, model, batch, self.martingale)
        return Encoded(features, terms, normals, self._deflators(batch, model))

    def _deflators(self, batch: Batch, model: Source) -> Tensor:
        """(rows, 1, paths): the path's discount over the mean one. Values are in today's money, so
        they are this times a function of the state."""
        grid, channels = self.setup.fine_grid, batch.channels
        ratios = (
            model.discounts_along(channels, grid) / model.discounts(grid.times(channels))[:, None]
        )
        return ratios[: -1 : self.features.every, None].expand(-1, -1, len(batch)).contiguous()

    def _features(self, setup: StoppingSetup, every: int) -> Features:
        return setup.features(every)


class _Watching:
    """The features of a contract that watches its own grid, on the finer one of the simulation."""

    def __init__(self, setup: StoppingSetup) -> None:
        self._contract, self._grid = setup.payoff, setup.grid
        self._substeps = setup.signature.refinement
        self.shape_features, self.reads_channels = setup.payoff.shape_features, False
        self.pooled_features = setup.payoff.pooled_features

    def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
        if self._contract.dates_only:
            return self._contract.state(underlying, grid)
        return [*map(self._held, self._contract.state(underlying[:: self._substeps], self._grid))]

    def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
        return self._held(self._contract.path_reward(underlying[:: self._substeps], self._grid))

    def _held(self, series: Tensor) -> Tensor:
        return series.repeat_interleave(self._substeps, dim=0)[: 1 - self._substeps]


def step_noise(
    setup: StoppingSetup, model: Source, batch: Batch, martingale: Martingale
) -> tuple[Tensor, Tensor]:
    """The terms and the normals."""
    assert batch.innovations is not None
    nothing = batch.innovations[:, :0]
    if martingale == "brownian":
        return batch.innovations, nothing
    normals = nothing if batch.normals is None else batch.normals
    terms = [*batch.innovations.unbind(1)]
    # The model's own terms grow with the state, which spoils a regression's preconditioner.
    if isinstance(setup.approximator, Network) and isinstance(model, Model):
        further = setup.layout.tempered and model.tempered_innovations
        extras = (further or model.extra_innovations)(batch, setup.fine_grid)
        if setup.layout.tempered and model.extra_normals:
            normals = torch.stack(
                [*normals.unbind(1), *model.extra_normals(batch, setup.fine_grid)], 1
            )
        if setup.encoding.bounded:
            # A share's gain grows with the price, and a bounded value's change does not.
            damping = 1 + batch.channels[:-1, 0] / batch.channels[0, 0]
            extras = [extra / damping for extra in extras]
        terms += extras
    terms += [normal.square().sub_(1) for normal in normals.unbind(1)]
    if normals.shape[1] <= setup.layout.crossed_normals:
        terms += [first * second for first, second in combinations(normals.unbind(1), 2)]
    if _has_jump_terms(setup, model):
        terms += _jump_terms(setup, model, batch)
    return torch.stack(terms, dim=1), normals


def hedged_jumps(setup: StoppingSetup) -> list[Jump]:
    """Only a network gets their terms. One step's paths may all miss a barrier, and a regression
    would then take the term's compensator for a drift."""
    is_hedged = setup.layout.jump_terms and isinstance(setup.approximator, Network)
    return setup.payoff.jumps(setup.grid) if is_hedged else []


def _has_jump_terms(setup: StoppingSetup, model: Source) -> bool:
    has_shock = isinstance(model, TradedModel) and model.price_shock is not None
    return bool(hedged_jumps(setup)) and has_shock and model.underlyings == 1


def _jump_terms(setup: StoppingSetup, model: Any, batch: Batch) -> list[Tensor]:
    """For each of the contract's jumps, a centred step and a centred hinge at its level."""
    jumps, terms = setup.payoff.jumps(setup.grid), []
    normal, deviation = model.price_shock(batch, setup.fine_grid)
    # The contract's price may be any function of the share's. To move it by the share's return
    # keeps the terms centred, and is exact where the two are in proportion.
    shares = batch.channels[:, :1]
    prices = setup.payoff.price(shares)[:-1] * shares[1:, 0] / shares[:-1, 0]
    for jump in jumps:
        beyond = (prices / jump.level).log_().div_(deviation + 1e-30).nan_to_num_(-FAR)
        # This is where the rest of the step's move leads, which the normal has no part in.
        shift = beyond.sub_(normal).clamp_(-FAR, FAR)
        terms += [term * watched(setup, jump, shift) for term in centred_jump(shift, normal)]
    return terms


def centred_jump(shift: Tensor, normal: Tensor) -> list[Tensor]:
    """A step and a hinge where shift + normal is 0. Both vanish far from there on either side."""
    side = torch.where(shift > 0, -1.0, 1.0)
    shift, crossed = side * shift, side * (shift + normal)
    return [
        side * ((crossed > 0).to(shift) - torch.special.ndtr(shift)),
        crossed.relu_() - hinge_mean(shift),
    ]


def watched(setup: StoppingSetup, jump: Jump, like: Tensor) -> Tensor:
    """(steps, 1): 1 for the simulated steps that end on one of the jump's."""
    ends = torch.zeros(setup.fine_grid.steps + 1, 1)
    times = setup.grid.times().tolist() if jump.times is None else jump.times
    ends[[setup.fine_grid.step_at(time) for time in times]] = 1
    return ends[1:].to(like)


def hinge_mean(shift: Tensor, deviation: Tensor | float = 1.0) -> Tensor:
    """E (shift + deviation · z)⁺ for a standard normal z."""
    ratio = shift / (deviation * math.sqrt(2))
    return (
        shift * (0.5 * (-ratio).erfc())
        + deviation / math.sqrt(2 * math.pi) * (-ratio * ratio).exp()
    )
