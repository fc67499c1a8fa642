"""What a few paths show of a process's memory, and the fading features that follow from it."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.data.dataset import DataSet
from sigcli.models.forecasts import WINDOW_POWERS
from sigcli.solving.fading import Memory, fading_terms, local_volatility, variation
from sigcli.solving.features import Features, powered
from sigcli.solving.sampler import SURVEYED
from sigcli.solving.setup import Setup

SetupT = TypeVar("SetupT", bound=Setup[Any])

LIGHTER = 0.8
"""A transform must bring the kurtosis of a channel's moves down to this share."""
SIGNIFICANT = 5.0
"""In standard errors. It is high since many pairs are tried."""
ROUNDING = 1e-4
RUNS = 0.02
"""A volatility that is steep in the state is fitted roughly, which leaves its sizes correlated."""
MOST_FORECAST = 4
"""With more channels than this, the regressions behind the forecasts grow too large."""


def with_memory(
    setup: SetupT, by_default: bool, linear: bool = False, reward: bool = False
) -> SetupT:
    """With the layout of its fading features, if it has some or, `by_default`, needs some.

    It needs them where the model declares no `sufficient_state`, unless the state features are
    seen to hold all that the past says. The baseline of depth 0 does without. `linear` keeps to
    terms that are linear in the underlying channels, and `reward` is as in `Memory`.
    """
    signature, model = setup.signature, setup.model
    # Overlapping windows would show any chance pattern as significant.
    is_unknown = reward or not (model.sufficient_state or setup.overlap)
    if not (signature.fading or (by_default and is_unknown and signature.depth)):
        return setup
    fading, remembers = _surveyed(
        setup if signature.fading else setup.with_fading(), linear, reward
    )
    return fading if signature.fading or reward or remembers or not signature.with_state else setup


def _surveyed(setup: SetupT, linear: bool, reward: bool) -> tuple[SetupT, bool]:
    """With that layout, and whether the past says more of the next step than the state does."""
    count = min(SURVEYED, max(2**19 // (setup.fine_grid.steps * len(setup.channel_names)), 64))
    if isinstance(setup.model, DataSet):
        count = min(count, setup.with_paths(count, 2, 2).paths.count(Stream.TRAIN))
    batch = setup.sampler.example(count)
    channels, underlyings = batch.channels.double(), setup.model.underlyings
    powers = [*setup.encoding.powers] or [1.0] * underlyings
    powers += [_power(c) for c in channels[:, underlyings:].unbind(1)]
    setup, memory = _with_powers(setup, powers), Memory(reward=reward)
    if linear:
        return _with(setup, memory), True
    # A reward remembers the moves as they are.
    if not reward and _volatilities(setup.features(1, ()).path(channels)):
        # Where volatility varies, it is that of the returns. A dividend may leave no price.
        if channels[:, :underlyings].min() > 0 and not getattr(setup.model, "cash_dividends", None):
            setup = _with_powers(setup, [0.0] * underlyings + powers[underlyings:])
        memory = Memory(_volatilities(setup.features(1, ()).path(channels)))
    drifting, clustered = _dependence(_with(setup, memory).features(1, ()), channels)
    forecast = batch.innovations is not None and len(setup.signature.channels) <= MOST_FORECAST
    foreseen = drifting if forecast else []
    memory = replace(memory, clustered=clustered, foreseen=foreseen, windows=WINDOW_POWERS)
    return _with(setup, memory), bool(drifting or clustered)


def _with_powers(setup: SetupT, powers: list[float]) -> SetupT:
    return replace(setup, encoding=replace(setup.encoding, powers=tuple(powers)))


def _with(setup: SetupT, memory: Memory) -> SetupT:
    return replace(setup, encoding=replace(setup.encoding, memory=memory))


def _kurtosis(moves: Tensor) -> float:
    return float((moves.pow(4).mean() / moves.square().mean().square()).nan_to_num(math.inf))


def _power(values: Tensor) -> float:
    """Of the channel itself, its root and its logarithm, the one with the lightest-tailed moves."""
    allowed = [1.0] + [0.5] * bool(values.min() >= 0) + [0.0] * bool(values.min() > 0)
    return min(
        allowed,
        key=lambda p: _kurtosis(powered(values, p).diff(dim=0)) * (LIGHTER if p == 1 else 1),
    )


def _volatilities(path: Tensor) -> list[tuple[int, list[float]]]:
    """The logarithm of each move's size is regressed on the channels before it."""
    known = torch.cat([torch.ones_like(path[:-1, :1]), path[:-1]], dim=1).transpose(0, 1).flatten(1)
    root, found = inverse_root(known @ known.T, 1e-12), []
    for letter, moves in enumerate(path.diff(dim=0).unbind(1)):
        sizes = (moves.abs() + 1e-3 * moves.abs().mean()).log().flatten()
        coefficients = (root @ root.T @ known @ sizes).tolist()
        steady = moves / local_volatility(path[:-1], coefficients)
        if _kurtosis(steady) < LIGHTER * _kurtosis(moves):
            found.append((letter, coefficients))
    return found


def _dependence(features: Features, channels: Tensor) -> tuple[list[int], list[int]]:
    """The channels whose next move, and those whose next move's size, the past foretells."""
    fading, path = features.fading, features.path(channels)
    assert fading is not None
    states = features.state_and_shapes(channels)[0] or path.unbind(1)
    present = _smooth_basis(torch.stack(list(states), dim=1)[:-1])
    path = fading.steadied(path)[0]
    moves, terms = path.diff(dim=0), fading_terms(path, fading.half_lives, fading.grid)[:-1]
    drifting = _correlated(moves, terms, present, ROUNDING).any(1)
    # Moves that are correlated have correlated sizes too, which says nothing new.
    surprises = _residuals(moves, torch.cat([present, terms], dim=1))
    surprises *= surprises.norm(dim=2, keepdim=True) > 1e-3 * moves.norm(dim=2, keepdim=True)
    sizes = fading_terms(variation(path), fading.half_lives, fading.grid)[:-1]
    clustered = (
        _correlated(surprises.abs(), sizes, present, RUNS).any(0).view(len(drifting), -1).any(1)
    )
    return drifting.nonzero()[:, 0].tolist(), clustered.nonzero()[:, 0].tolist()


def _smooth_basis(states: Tensor) -> Tensor:
    """The states and cosines of their ranks, which follow any shape and ignore heavy tails."""
    ranks = states.argsort(2).argsort(2).double() * (math.pi / states.shape[2])
    waves = [(k * ranks).cos() for k in range(1, 1 + min(12 // states.shape[1], 6))]
    return torch.cat([torch.ones_like(states[:, :1]), states.nan_to_num(0, 0, 0), *waves], dim=1)


def _residuals(values: Tensor, basis: Tensor) -> Tensor:
    orthonormal = inverse_root(basis @ basis.mT, 1e-12).mT @ basis
    return values - values @ orthonormal.mT @ orthonormal


def _correlated(first: Tensor, second: Tensor, given: Tensor, least: float) -> Tensor:
    """For each pair of series, whether they are correlated beyond what `given` explains of each.

    All are (steps, series, paths). Products are summed along each path, as only paths are
    independent. A correlation below `least`, of the series as they come, does not count.
    """
    products = torch.einsum("kap,kbp->abp", _residuals(first, given), _residuals(second, given))
    sizes = [(part - part.mean(2, keepdim=True)).norm(dim=(0, 2)) for part in (first, second)]
    noise = SIGNIFICANT * products.norm(dim=2)
    return torch.gt(products.sum(2).abs(), noise.maximum(least * torch.outer(*sizes)))
