"""Functions of a step's noise with conditional mean zero.

Any such function times any coefficient that is known when the step starts is a martingale
increment. The bounds therefore hold however well or badly the coefficients are fitted.
"""

import math
from itertools import combinations
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.models.base import Model
from sigcli.stopping.exercise import StoppingSetup

Martingale = Literal["full", "brownian", "none"]

MAX_CROSSED_NORMALS = 5


class StepNoise(NamedTuple):
    """Both are (rows, count, paths), and either may be empty."""

    terms: Tensor
    """Centred terms, to be used as they are."""
    normals: Tensor
    """Standard normals, to be put through hinges."""


def step_noise(
    setup: StoppingSetup,
    batch: Batch,
    martingale: Martingale,
    with_extras: bool,
    bounded: bool = False,
) -> StepNoise:
    if martingale == "none":
        rows = setup.grid.steps // setup.payoff.schedule(setup.grid).stride
        nothing = batch.channels.new_empty(rows, 0, len(batch))
        return StepNoise(nothing, nothing)
    assert batch.innovations is not None
    if martingale == "brownian":
        return StepNoise(batch.innovations, batch.innovations[:, :0])
    normals = batch.innovations[:, :0] if batch.normals is None else batch.normals
    terms = [*batch.innovations.unbind(1)]
    if with_extras and isinstance(setup.model, Model):
        extras = setup.model.extra_innovations(batch, setup.grid)
        if bounded:
            # A share's gain grows with the price, and a bounded value's change does not.
            damping = 1 + batch.channels[:-1, 0] / batch.channels[0, 0]
            extras = [extra / damping for extra in extras]
        terms += extras
    terms += [normal.square().sub_(1) for normal in normals.unbind(1)]
    if normals.shape[1] <= MAX_CROSSED_NORMALS:
        terms += [first * second for first, second in combinations(normals.unbind(1), 2)]
    return StepNoise(torch.stack(terms, dim=1), normals)


def hinge_mean(shift: Tensor, deviation: Tensor | float = 1.0) -> Tensor:
    """E (shift + deviation · z)⁺ for a standard normal z."""
    ratio = shift / (deviation * math.sqrt(2))
    return (
        shift * (0.5 * (-ratio).erfc())
        + deviation / math.sqrt(2 * math.pi) * (-ratio * ratio).exp()
    )
