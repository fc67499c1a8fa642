"""The encoder for many assets, whose size does not grow with them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.grid import per_step
from sigcli.core.noise import Stream
from sigcli.core.source import Source
from sigcli.models.base import TradedModel
from sigcli.solving.features import Features
from sigcli.solving.sampler import Sampler
from sigcli.stopping.contracts.payoffs import StoppingPayoff
from sigcli.stopping.layout import StoppingSetup, ViewLayout, flat_market, market_of
from sigcli.stopping.learners.asset_views import Barrier, Basket, Ranking, Step
from sigcli.stopping.learners.encoder import Encoded, Encoder, Martingale, hedged_jumps, watched
from sigcli.stopping.machine import StateMachine

AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
"""The values that a view works on at once."""
RESOLUTION = 0.01
"""A view's feature that varies less shows only the sampling error of the assets' volatilities."""
SURVEYED = 2**13
"""Paths times assets."""
DECISIVE = 0.5
"""A reward follows the highest or the lowest value if that has such a share of its slopes."""


def view_of(setup: StoppingSetup, martingale: Martingale) -> ViewLayout:
    """How the reward depends on the assets, from its slope in each on a few training paths."""
    assets, contract = setup.model.underlyings, setup.payoff
    count = min(max(SURVEYED // assets, 32), 256)
    count = min(count, setup.with_paths(count, 2, 2).paths.count(Stream.TRAIN))
    batch = setup.sampler.example(count)
    values = batch.channels[:, :assets].double()
    starts, logarithmic = values[0].mean(1), setup.model.traded and bool(values.min() > 0)
    if contract.follows_price:
        # The price has slopes even where few paths are in the money.
        values = values[-1:]
        slopes = _slopes(contract.price, values)
    elif not isinstance(contract, StoppingPayoff):
        machine = StateMachine(contract, flat_market(setup), 1, hedged=False)

        def cash(prices: Tensor) -> Tensor:
            market = market_of(setup, torch.cat([prices, batch.channels[:, assets:]], 1))
            return machine.cash(contract, market).abs().nan_to_num(posinf=0)

        slopes = _slopes(cash, values)
        values = values[torch.from_numpy(machine.slot_steps * setup.signature.refinement)]
    else:
        slopes = _slopes(partial(contract.path_reward, grid=setup.fine_grid), values)
        slopes, values = map(contract.schedule(setup.fine_grid).on_dates, (slopes, values))

    # Assets that start alike are all the highest today, which says nothing of the reward.
    slopes = slopes * (values != values[..., :1]).any((1, 2))[:, None, None]

    def share(weights: Tensor) -> float:
        highest = (values * weights[:, None]).argmax(1, keepdim=True)
        return float(slopes.gather(1, highest).abs().sum() / (slopes.abs().sum() + 1e-300))

    units = [torch.ones_like(starts), 1 / starts] if logarithmic else [torch.ones_like(starts)]
    # Where an asset alone counts, the slope in it is its weight.
    if (steepest := slopes.abs().amax((0, 2))).any() and logarithmic:
        usual = (steepest * starts)[steepest > 0].median() / starts
        units.append(steepest.where(steepest > 0, usual))
    weights = max((sign * unit for unit in units for sign in (1, -1)), key=share)
    if not (ranked := share(weights) > DECISIVE):
        weights = slopes.mean((0, 2)) if slopes.mean((0, 2)).any() else units[0]
    normals = 0 if batch.normals is None else batch.normals.shape[1]
    gaussian = martingale == "full" and normals >= assets
    sources = assets if martingale == "none" else normals if gaussian else batch.sources
    scaled = tuple((weights / weights.abs().max()).tolist())
    return ViewLayout(ranked, scaled, logarithmic, gaussian, sources, not contract.follows_price)


def _slopes(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """(times, assets, paths): of a (times, paths) function, in the whole path of each asset."""
    before, moved, slopes = function(values), values.clone(), []
    for asset, path in enumerate(values.unbind(1)):
        bump = 1e-6 * path.abs().max() + 1e-30
        moved[:, asset] += bump
        slopes.append((function(moved) - before) / bump)
        moved[:, asset] = path
    return torch.stack(slopes, dim=1)


class PooledEncoder(Encoder):
    """The features and terms of a `View` take the place of each asset's own."""

    def __init__(self, setup: StoppingSetup, martingale: Martingale, every: int) -> None:
        super().__init__(setup, martingale, every)
        layout = setup.layout.view
        assert layout is not None
        self.view = Ranking(layout) if layout.ranked else Basket(layout)
        self._assets = setup.model.underlyings
        self._jumps = hedged_jumps(setup)
        flat = torch.ones(setup.fine_grid.steps + 1, len(setup.channel_names), 2)
        features, terms, normals = self._viewed(flat, None, setup.model)
        self.viewed = features.shape[1]
        self.term_count, self.normal_count = terms.shape[1], normals.shape[1]
        self.size, self.first_word = self.viewed + self.size, self.viewed + self.first_word
        # A regression has splines in the view's first two features.
        self.states = 2

    @property
    def jump_term_count(self) -> int:
        return self.view.TERMS_PER_JUMP * len(self._jumps) * self.view.gaussian

    def fit(self, sampler: Sampler, batch: Batch) -> None:
        super().fit(sampler, batch)
        starts, ends = self._starts(batch.channels, self.setup.model), batch.channels[1:]
        lengths = self.setup.fine_grid.lengths(starts)
        self.view.fit(starts, ends[:, : self._assets], self._sources(batch), lengths)

    def inherit(self, other: Self) -> None:
        super().inherit(other)
        self.view.origin.copy_(other.view.origin)
        self.view.deviation.copy_(other.view.deviation)

    def resolution(self, channels: Tensor) -> Tensor:
        others = super().resolution(channels)
        return torch.cat([others.new_full((len(others), self.viewed), RESOLUTION), others], dim=1)

    def forward(self, batch: Batch, model: Source) -> Encoded:
        viewed, terms, normals = self._viewed(batch.channels, self._sources(batch), model)
        features = torch.cat([viewed, self.features(batch.channels)], dim=1)
        unit = self.view.unit(batch.channels[: -1 : self.features.every, : self._assets])
        return Encoded(features, terms, normals, unit * self._deflators(batch, model))

    def _features(self, setup: StoppingSetup, every: int) -> Features:
        layout = setup.layout.view
        assert layout is not None
        memory = replace(setup.encoding.memory, reward=layout.with_reward)
        setup = replace(setup, encoding=replace(setup.encoding, memory=memory))
        return setup.features(every, kind=_FeaturesBesideView)

    def _sources(self, batch: Batch) -> Tensor | None:
        if self.martingale == "none":
            return None
        return batch.normals if self.view.layout.gaussian else batch.innovations

    def _starts(self, channels: Tensor, model: Source) -> Tensor:
        """The values that the steps start from, after any dividends."""
        values, grid = channels[:-1, : self._assets], self.setup.fine_grid
        if not (isinstance(model, TradedModel) and model.event_times(grid.horizon)):
            return values
        left = model.after_drops(grid.times())
        kept = (left[1:] / left[:-1]).to(values)[:, None, None]
        return (model.ex_dividend(values, grid) * kept).clamp_(min=1e-30)

    def _viewed(self, channels: Tensor, noise: Tensor | None, model: Source) -> list[Tensor]:
        """The features, the terms and the normals."""
        setup, grid, every = self.setup, self.setup.fine_grid, self.features.every
        values, hedged = self._starts(channels, model)[::every], self.martingale != "none"
        left = per_step(grid.horizon - grid.times()[:-1:every], values)
        lengths = grid.lengths(values)[::every]
        jumps = []
        for jump in self._jumps if hedged else ():
            price = setup.payoff.price(values)[:, None]
            jumps.append((jump.level / price, watched(setup, jump, price)))
        count, found = max(AT_ONCE[values.device.type] // values[0].numel(), 1), []
        for first in range(0, len(values), count):
            rows = slice(first, first + count)
            shocks = torch.zeros_like(values[rows]) if hedged and noise is None else None
            shocks = shocks if noise is None else self.view.moves.shocks(noise[rows])
            barriers = [Barrier(ratios[rows], counts[rows, None]) for ratios, counts in jumps]
            seen = self.view(Step(values[rows], left[rows], lengths[rows], shocks, barriers))
            found.append([torch.cat([values[rows, :0], *part], dim=1) for part in seen])
        return [torch.cat(chunks) for chunks in zip(*found, strict=True)]


class _FeaturesBesideView(Features):
    """Without the state and shape features of each single asset."""

    def state_and_shapes(self, channels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        contract: Any = self.payoff
        underlying, grid = channels[:, : self.model.underlyings], self.grid
        shapes = (contract.pooled_features or contract.shape_features)(underlying, grid)
        if self.memory.reward:
            shapes = [*shapes, contract.path_reward(underlying, grid)]
        further = self._further_states
        state = self.model_state(channels)[-further:] if further else []
        return state + contract.state(underlying, grid), [shape.asinh() for shape in shapes]

    @cached_property
    def _further_states(self) -> int:
        """A model's first states are taken to be its assets, unless it has too few for that."""
        flat = torch.ones(self.grid.steps + 1, len(self.channel_names), 2)
        states, assets = len(self.model.state(flat, self.grid)), self.model.underlyings
        return states - assets if states >= assets else states
