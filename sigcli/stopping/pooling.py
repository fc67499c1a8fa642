"""Rules on many assets, whose size does not grow with them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.checks import is_users
from sigcli.core.noise import Stream
from sigcli.solving.approximators.base import Network
from sigcli.solving.features import Features
from sigcli.solving.sampler import Sampler
from sigcli.stopping.asset_views import Basket, Ranking, Step
from sigcli.stopping.exercise import StoppingSetup, underlying_of
from sigcli.stopping.increments import Martingale, StepNoise
from sigcli.stopping.network import NetworkValuer
from sigcli.stopping.options import Contract, MaxCall, Option
from sigcli.stopping.regression import RegressionValuer
from sigcli.stopping.valuer import Valuer

NETWORK_LEADERS, BASIS_LEADERS = 10, 4
"""One step's paths cannot teach a regression the terms of assets that rarely matter."""
AT_ONCE = {"cpu": 2**18, "cuda": 2**26}
"""A view works on so many values at once."""
RESOLUTION = 0.01
"""A view's feature that varies less shows only the sampling error of the assets' volatilities."""
PROBED = 2**13
"""Paths times assets."""
DECISIVE = 0.5
"""A reward follows the highest or the lowest value if that has such a share of its slopes."""


@dataclass(frozen=True)
class Pooling:
    """The keys of the layout's `pooling`. See `View`."""

    ranked: bool
    weights: list[float]
    logarithmic: bool
    gaussian: bool
    sources: int


def pooling_of(setup: StoppingSetup, martingale: Martingale) -> dict[str, Any]:
    """How the reward depends on the assets, from its slope in each on a few training paths."""
    assets, payoff = setup.model.underlyings, setup.payoff
    count = min(max(PROBED // assets, 32), 256)
    count = min(count, setup.with_paths(count, 2, 2).paths.count(Stream.TRAIN))
    batch = setup.sampler.example(count)
    values = underlying_of(setup, batch.channels).double()
    starts, logarithmic = values[0].mean(1), setup.model.traded and bool(values.min() > 0)
    if isinstance(payoff, Contract) and not is_users(payoff):
        # The price has slopes even where few paths are in the money.
        values = values[-1:]
        slopes = _slopes(payoff.price, values)
    else:
        slopes = _slopes(partial(payoff.rewards, grid=setup.grid), values)
        values = payoff.schedule(setup.grid).on_dates(values)

    def share(weights: Tensor) -> float:
        highest = (values * weights[:, None]).argmax(1, keepdim=True)
        return float(slopes.gather(1, highest).abs().sum() / (slopes.abs().sum() + 1e-300))

    units = [torch.ones_like(starts), *[1 / starts] * logarithmic]
    weights = max((sign * unit for unit in units for sign in (1, -1)), key=share)
    if not (ranked := share(weights) > DECISIVE):
        weights = slopes.mean((0, 2)) if slopes.mean((0, 2)).any() else units[0]
    normals = 0 if batch.normals is None else batch.normals.shape[1]
    gaussian = martingale == "full" and normals >= assets
    sources = assets if martingale == "none" else normals if gaussian else batch.sources
    weights = weights / weights.abs().max()
    return asdict(Pooling(ranked, weights.tolist(), logarithmic, gaussian, sources))


def _slopes(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """(times, assets, paths): of a (times, paths) function, in the whole path of each asset."""
    before, moved, slopes = function(values), values.clone(), []
    for asset, path in enumerate(values.unbind(1)):
        bump = 1e-6 * path.abs().max() + 1e-30
        moved[:, asset] += bump
        slopes.append((function(moved) - before) / bump)
        moved[:, asset] = path
    return torch.stack(slopes, dim=1)


class PooledFeatures(Features):
    """Those of a `View` come first, in place of each asset's own."""

    def __init__(self, setup: StoppingSetup, every: int, hedged: bool) -> None:
        self.first_state: int | None = 0
        """Of the model's states, the first that the view does not replace, if there is one."""
        pooling = Pooling(**setup.layout["pooling"])
        super().__init__(
            *(setup.signature, setup.signature.words, setup.model, setup.payoff, setup.grid),
            *(every, setup.channel_names, setup.hardware),
            replace(setup.encoding, bounded=False),
        )
        assets, self.hedged = self.model.underlyings, hedged
        leaders = NETWORK_LEADERS if isinstance(setup.approximator, Network) else BASIS_LEADERS
        kind = partial(Ranking, leaders=leaders) if pooling.ranked else Basket
        self.view = kind(pooling.weights, pooling.sources, pooling.logarithmic, pooling.gaussian)
        flat = torch.ones(self.grid.steps + 1, len(self.channel_names), 2)
        # A model's first states are taken to be its assets, unless it has too few for that.
        states = len(self.model.state(flat, self.grid))
        self.first_state = None if states == assets else assets * (states > assets)
        noise = flat.new_zeros(self.grid.steps, pooling.sources, 2) if hedged else None
        self.viewed, *self.noise_counts = (part.shape[1] for part in self._seen(flat, noise))
        others = sum(map(len, self.state_and_shapes(flat)))
        self.size += self.viewed + others - self.first_word
        # A regression has splines in the view's first two features.
        self.states, self.first_word = 2, self.viewed + others

    def fit_forecasts(self, sampler: Sampler) -> None:
        super().fit_forecasts(sampler)
        batch = sampler.scaling_sample(self.size)
        values = batch.channels[:, : self.model.underlyings]
        self.view.fit(values, self._sources(batch), self.grid.horizon)

    def forward(self, channels: Tensor) -> Tensor:
        return torch.cat([self._seen(channels, None)[0], super().forward(channels)], dim=1)

    def with_noise(self, batch: Batch) -> tuple[Tensor, StepNoise]:
        viewed, *noise = self._seen(batch.channels, self._sources(batch))
        return torch.cat([viewed, super().forward(batch.channels)], dim=1), StepNoise(*noise)

    def resolution(self, channels: Tensor) -> Tensor:
        others = super().resolution(channels)
        return torch.cat([others.new_full((self.rows, self.viewed), RESOLUTION), others], dim=1)

    def state_and_shapes(self, channels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        payoff, grid = self.payoff, self.grid
        underlying, state = channels[:, : self.model.underlyings], []
        if self.first_state is not None:
            state = self.model_state(channels)[self.first_state :]
        if isinstance(payoff, MaxCall) and type(payoff).shape_features is MaxCall.shape_features:
            # The view has the leads that a max-call would add for each asset.
            shapes = Option.shape_features(payoff, underlying, grid)
        else:
            shapes = payoff.shape_features(underlying, grid)
        shapes += [payoff.path_reward(underlying, grid)] if is_users(payoff) else []
        return state + payoff.state(underlying, grid), [shape.asinh() for shape in shapes]

    def _sources(self, batch: Batch) -> Tensor | None:
        if not self.hedged:
            return None
        return batch.normals if self.view.gaussian else batch.innovations

    def _seen(self, channels: Tensor, noise: Tensor | None) -> list[Tensor]:
        """The parts of `Seen`, each as one tensor."""
        values = channels[: -1 : self.every, : self.model.underlyings]
        left = (self.grid.times(channels)[1:].flip(0))[:: self.every, None, None]
        count, found = max(AT_ONCE[values.device.type] // values[0].numel(), 1), []
        for first in range(0, len(values), count):
            rows = slice(first, first + count)
            shocks = None if noise is None else self.view.moves.shocks(noise[rows])
            seen = self.view(Step(values[rows], left[rows], self.grid.dt, shocks))
            found.append([torch.cat([values[rows, :0], *part], dim=1) for part in seen])
        return [torch.cat(chunks) for chunks in zip(*found, strict=True)]


class Pooled(Valuer):
    """Gives either kind of valuer a view's features and terms."""

    features: PooledFeatures

    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__(setup, martingale)
        self.features = PooledFeatures(setup, self.features.every, self.hedged)
        self.term_count, self.normal_count = self.features.noise_counts

    def inputs(self, setup: StoppingSetup, batch: Batch) -> tuple[Tensor, StepNoise, Tensor]:
        return *self.features.with_noise(batch), self.alive(batch.channels)


class PooledRegression(RegressionValuer, Pooled):
    pass


class PooledNetwork(NetworkValuer, Pooled):
    def alive(self, channels: Tensor) -> Tensor:
        """As a factor on all of the network's outputs, it also carries their unit."""
        values = channels[: -1 : self.features.every, : self.setup.model.underlyings]
        return super().alive(channels) * self.features.view.unit(values)

    def _inherit(self, start: Self) -> None:
        """A nearby model has shocks of its own."""
        moves = deepcopy(self.features.view.moves)
        super()._inherit(start)
        self.features.view.moves = moves
