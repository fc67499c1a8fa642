"""European values by simulation, on noise that every call with the same seed shares.

Each batch of paths is priced on a fine and a coarse grid, and the difference is extrapolated away.
The error is that of the batches' mean, together with half of that correction.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.calibration.mixing import COARSENING, mixing_batch
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise, Stream
from sigcli.models.base import TradedModel

STEPS = (64, 256, 512, 1024)
BATCHES = (4, 32, 96, 256)
"""For each level. The first serves the search of a fit, and the others give results."""
BATCH_PATHS = 8192
ALARM = 6.0


def simulated_values(
    model: TradedModel, strikes: NDArray[Any], horizons: NDArray[Any], level: int, seed: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Out-of-the-money values for a forward of 1, and their errors."""
    smiles = {float(horizon): strikes[horizons == horizon] for horizon in np.unique(horizons)}
    # A level's noise is its own, so that no fit is scored on the paths that it has seen.
    numbers = range(sum(BATCHES[:level]), sum(BATCHES[: level + 1]))
    slowest, fastest = model.weak_order or (1, 1)
    if model.mixtures:
        batches = [mixing_batch(model, smiles, STEPS[level], seed, n) for n in numbers]
        # What happens within a step is integrated out, so the error falls at its fastest.
        gain = COARSENING ** min(fastest, 1)
    else:
        batches = [_batch(model, smiles, STEPS[level] // 4, seed, n) for n in numbers]
        gain = 2 ** min((slowest + fastest) / 2, 1)
    fine, coarse = np.stack(batches, 1)
    # As a factor, the correction leaves the smallest values positive.
    ratios = ((fine.mean(0) + 1e-300) / (coarse.mean(0) + 1e-300)).clip(0.5, 2)
    values = fine.mean(0) * ratios ** (1 / (gain - 1))
    noise = (fine + (fine - coarse) / (gain - 1)).std(0, ddof=1) / math.sqrt(len(fine))
    errors = np.hypot(noise, (values - fine.mean(0)) / 2)
    places = np.argsort(np.argsort(horizons, kind="stable"))
    return values[places], errors[places]


def _batch(
    model: TradedModel, smiles: dict[float, NDArray[Any]], steps: int, seed: int, number: int
) -> NDArray[Any]:
    """As `mixing_batch`, for a model of which only `simulate` is known."""
    fine, coarse = [], []
    for horizon, strikes in smiles.items():
        grid = Grid(horizon, math.ceil(max(steps, model.least_steps(horizon) * steps / 64) / 2) * 2)
        noise = (BATCH_PATHS, seed, Stream.TEST, number * BATCH_PATHS)
        fine.append(_values(model, Noise(*noise), grid, strikes))
        if model.weak_order is not None:
            half = Grid(horizon, grid.steps // 2)
            coarse.append(_values(model, _Halved(half.steps, *noise), half, strikes))
    return np.stack([np.concatenate(fine), np.concatenate(coarse or fine)])


class _Halved(Noise):
    """The same Brownian paths on half of the steps, where a model draws all its steps at once."""

    def __init__(self, steps: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steps = steps

    def normal(self, *shape: int) -> Tensor:
        if shape[:1] != (self._steps,):
            return super().normal(*shape)
        normals = super().normal(2 * self._steps, *shape[1:])
        return (normals[::2] + normals[1::2]) / math.sqrt(2)


def _values(model: TradedModel, noise: Noise, grid: Grid, strikes: NDArray[Any]) -> NDArray[Any]:
    model.check(grid)
    forward = model.forward_prices(torch.tensor(grid.horizon, dtype=torch.float64))
    ends = np.sort((model.simulate(noise, grid).channels[-1, 0].double() / forward).numpy())
    drift = abs(ends.mean() - 1)
    if not (model.risk_neutral or drift <= ALARM * ends.std() / math.sqrt(len(ends)) + 1e-5):
        raise InputError(
            f"model={model.label()}: its mean price at {grid.horizon:g} years is "
            f"{ends.mean():.4g} times the forward, and prices must grow at rate − dividend"
        )
    # Scaling to the known mean cuts the noise, and keeps put–call parity.
    ends /= ends.mean()
    below = np.searchsorted(ends, strikes)
    puts = (strikes * below - np.r_[0, ends.cumsum()][below]) / len(ends)
    values = np.where(below == len(ends), 0, puts - (strikes - 1).clip(min=0))
    return np.asarray(values.clip(min=0))
