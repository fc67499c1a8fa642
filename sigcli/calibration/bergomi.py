"""European values under rough Bergomi, by Black's formula given the path of the variance.

The driver of the variance is self-similar, so one set of paths on [0, 1] serves every horizon, and
a day gets as many steps as five years. Only the driver's steps are drawn, from Sobol points in
order of importance. What it does between them is integrated out, and lowers the correlation.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.special import ndtri
from scipy.stats import qmc
from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.core.linalg import lower_toeplitz
from sigcli.models.rough_bergomi import RoughBergomi

BATCH_PATHS = 2048
COARSENING = 4


def bergomi_batch(
    model: RoughBergomi,
    smiles: dict[float, NDArray[Any]],
    steps: int,
    seed: int,
    batch: int,
) -> NDArray[Any]:
    """(2, strikes): out-of-the-money values for a forward of 1, on a fine and a coarse grid."""
    fine = _moves(steps, seed, batch)
    coarse = fine.view(-1, COARSENING, BATCH_PATHS).sum(1) / math.sqrt(COARSENING)
    return np.stack([_values(model, smiles, moves) for moves in (fine, coarse)])


@lru_cache(maxsize=8)
def _moves(steps: int, seed: int, batch: int) -> Tensor:
    """(steps, paths) standard normals. Cosines are the principal components of a path's steps."""
    points = qmc.Sobol(steps, seed=np.random.default_rng([seed, batch])).random(BATCH_PATHS)
    normals = ndtri(points + 2**-31).astype(np.float32)
    return torch.from_numpy(dct(normals, type=4, norm="ortho").T.copy())


def _values(model: RoughBergomi, smiles: dict[float, NDArray[Any]], moves: Tensor) -> NDArray[Any]:
    steps, power = len(moves), model.hurst + 0.5
    kernel = (torch.arange(steps, dtype=torch.float64) ** power).diff(prepend=torch.zeros(1))
    kernel *= math.sqrt(2 * model.hurst) / (power * steps**model.hurst)
    driver = lower_toeplitz(kernel.float()) @ moves
    drawn = kernel.square().cumsum(0)
    hidden = (torch.arange(steps) / steps) ** (2 * model.hurst) - drawn
    values, roots, shocks = [], torch.empty_like(moves), torch.empty_like(moves)
    for horizon, strikes in smiles.items():
        size = model.eta * horizon**model.hurst
        # Each step's mean variance is `levels · roots²`, and the part of it that the moves drive
        # is smaller by `shares²`.
        levels = model._curve(Grid(horizon, steps))[:-1] * (horizon / steps)
        levels *= torch.exp(-(size**2) * drawn / 2)
        shares = model.rho * torch.exp(-(size**2) * hidden / 8)
        torch.mul(driver, size / 2, out=roots).exp_()
        noise = (shares * levels.sqrt()).float() @ torch.mul(roots, moves, out=shocks)
        parts = torch.stack([shares**2, 1 - shares**2]) * levels
        driven, free = parts.float() @ roots.square_()
        values.append(_mean_black(noise - driven / 2, free.clamp_(min=1e-20).sqrt_(), strikes))
    return np.concatenate(values)


def _mean_black(logs: Tensor, deviations: Tensor, strikes: NDArray[Any]) -> NDArray[Any]:
    # Scaling the forwards to their known mean cuts the noise, and keeps put–call parity.
    logs = logs - logs.double().exp().mean().log().item()
    levels = torch.from_numpy(strikes).float()[:, None]
    signs = torch.where(levels >= 1, 1.0, -1.0)
    centres = (levels.log() - logs).mul_(signs).mul_(math.sqrt(0.5) / deviations)
    halves = signs * (deviations * math.sqrt(0.125))
    shares, cash = (centres - halves).erfc_(), centres.add_(halves).erfc_()
    values = shares.mul_(logs.exp()).sub_(cash.mul_(levels)).mean(1) * signs[:, 0] / 2
    return values.double().clamp_(min=0).numpy()
