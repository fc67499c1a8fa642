"""Whether a fitted rule does better than a plain one, on paths that the fit has not seen."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.data.dataset import DataSet
from sigcli.solving.scoring import Samples, Tally, joined
from sigcli.solving.setup import Setup

DECISIVE = 3
"""Standard errors from zero at which more paths would hardly change a gain's sign."""


@torch.no_grad()
def validated_gain(
    setup: Setup[Any],
    measure: Callable[[Batch], Samples],
    footprint: int,
    most_paths: int,
    gains: Callable[[Samples], Tensor] = itemgetter("gain"),
) -> Estimate:
    """A sequential paired test: the mean of what one rule gains over another on the same paths.

    `gains` takes what `measure` gave on all paths so far, as a risk needs, and gives each path's
    part in the gain. A small gain takes many paths to show. So while its sign is in doubt, a model
    is asked for more than the validation paths, up to `most_paths`.
    """
    parts: list[Samples] = []
    drawn, wanted = 0, setup.paths.count(Stream.VALIDATION)
    while True:
        parts += setup.sampler.mapped(measure, Stream.VALIDATION, footprint, range(drawn, wanted))
        tally = Tally(0.0, setup.overlap)
        tally.add({"gain": gains(joined(parts))})
        gain = tally.estimates()["gain"]
        is_clear = abs(gain.value) >= DECISIVE * gain.stderr
        if is_clear or wanted >= most_paths or isinstance(setup.model, DataSet):
            return gain
        drawn, wanted = wanted, min(4 * wanted, most_paths)


def is_convincing(gain: Estimate, setup: Setup[Any]) -> bool:
    """Whether a `validated_gain` justifies leaving a benchmark. A data set has no more paths to
    give, so asking as much of it as of a model would throw real gains away."""
    return gain.is_above(0, errors=1 if isinstance(setup.model, DataSet) else 2)
