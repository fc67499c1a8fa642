"""European values by Black's formula, given each path of the variance.

A day gets as many steps as five years. The variance's normals come from Sobol points, in order of
importance.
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
from sigcli.models.base import TradedModel

BATCH_PATHS = 2048
COARSENING = 4


def mixing_batch(
    model: TradedModel, smiles: dict[float, NDArray[Any]], steps: int, seed: int, batch: int
) -> NDArray[Any]:
    """(2, strikes): out-of-the-money values for a forward of 1, on a fine and a coarse grid."""
    model.check(Grid(max(smiles), steps))
    fine = _moves(steps, seed, batch)
    coarse = fine.view(-1, COARSENING, BATCH_PATHS).sum(1) / math.sqrt(COARSENING)
    return np.stack([_values(model, smiles, moves) for moves in (fine, coarse)])


@lru_cache(maxsize=8)
def _moves(steps: int, seed: int, batch: int) -> Tensor:
    """(steps, paths) standard normals. Cosines are the principal components of a path's steps."""
    points = qmc.Sobol(steps, seed=np.random.default_rng([seed, batch])).random(BATCH_PATHS)
    normals = ndtri(points + 2**-31).astype(np.float32)
    return torch.from_numpy(dct(normals, type=4, norm="ortho").T.copy())


def _values(model: TradedModel, smiles: dict[float, NDArray[Any]], moves: Tensor) -> NDArray[Any]:
    assert model.mixtures
    pairs = zip(model.mixtures(list(smiles), moves), smiles.values(), strict=True)
    return np.concatenate([_mean_black(*mixture, strikes) for mixture, strikes in pairs])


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
