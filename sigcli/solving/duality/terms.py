"""Functions of each step's noise whose mean is zero, whatever happened before."""

import math
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.models.base import Model
from sigcli.solving.setup import Setup

PARTS = 4
"""A step of the control that has many simulated steps is seen in so many parts."""
FEW_NORMALS = 2
"""Up to so many get a cubic, and hinges at these levels."""
HINGES = -1.8, -1.2, -0.6, 0.0, 0.6, 1.2, 1.8


def noise_terms(setup: Setup[Any], batch: Batch, own: Tensor, most: int) -> Tensor:
    """(terms, steps, paths): the problem's `own`, the innovations, and of the further kinds as many
    as keep them within `most`."""
    model, substeps = setup.model, setup.signature.refinement
    assert isinstance(model, Model)
    assert batch.innovations is not None

    def summed(series: Tensor, parts: int = 1) -> list[Tensor]:
        pieces = series.unflatten(0, (-1, substeps)).tensor_split(min(parts, substeps), 1)
        return [term for piece in pieces for term in piece.sum(1).unbind(1)]

    terms = [*own.to(batch.innovations).unbind(1), *summed(batch.innovations, PARTS)]
    further = model.tempered_innovations or model.extra_innovations
    extras = [summed(extra[:, None])[0] for extra in further(batch, setup.fine_grid)]
    normals = [] if batch.normals is None else summed(batch.normals / math.sqrt(substeps))
    few = normals * (len(normals) <= FEW_NORMALS)
    kinds = (
        (len(normals), (z * z - 1 for z in normals)),
        (math.comb(len(normals), 2), (y * z for y, z in combinations(normals, 2))),
        (len(extras), extras),
        (len(few), (z * (z * z - 3) for z in few)),
        (len(few) * len(HINGES), (_hinge(z, level) for z in few for level in HINGES)),
    )
    for count, kind in kinds:
        if len(terms) + count <= most:
            terms += kind
    return torch.stack(terms)


def _hinge(normal: Tensor, level: float) -> Tensor:
    """Centred, and flat on the side where most paths are."""
    far = abs(level)
    mean = (
        math.exp(-(far**2) / 2) / math.sqrt(2 * math.pi) - far * math.erfc(far / math.sqrt(2)) / 2
    )
    return (math.copysign(1, level) * normal - far).relu_() - mean
