"""The range of the paths that a rule was fitted on. Beyond it, the rule only extrapolates."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.solving.sampler import Sampler

PATHS = 8192
LEAST_PATHS = 1024
PATHS_PER_OUTLIER = 2048
FEW_CHANNELS = 4
"""More channels are surveyed on fewer paths."""
WIDENING = 0.3
"""Of many channels, some always stray. Each margin grows by this times their logarithm."""
ASPECTS = {
    "{}": 0.05,
    "the change of {} since the start": 0.05,
    "the last move of {}": 0.5,
    "the distance of {} from the first underlying": 0.05,
}
"""What is watched of each channel, and the share of its range that is added on each side."""


@dataclass(frozen=True)
class TrainingRange:
    ends: Tensor
    """(2, steps + 1, aspects, channels): the lowest and highest values."""
    underlyings: int

    @classmethod
    def of(cls, sampler: Sampler) -> "TrainingRange":
        underlyings, channels = sampler.source.underlyings, len(sampler.source.channel_names)
        crowding = max(channels / FEW_CHANNELS, 1)
        paths = range(
            min(sampler.paths.count(Stream.TRAIN), max(int(PATHS / crowding), LEAST_PATHS))
        )
        batches = sampler.batches(Stream.TRAIN, len(ASPECTS) * channels, paths)
        # A fit is poor near its very last paths, so a large sample leaves a few levels out.
        rank = 1 + int(len(paths) / crowding) // PATHS_PER_OUTLIER
        tails = []
        for batch in batches:
            aspects = _aspects(batch.channels, underlyings)
            extremes = torch.stack([-aspects.amin(3), aspects.amax(3)])
            signed = torch.stack([-batch.channels, batch.channels])
            levels = (
                signed.topk(min(rank, len(batch))).values
                if rank > 1
                else extremes[:, :, 0, :, None]
            )
            tails.append((extremes.cpu(), levels.cpu()))
        ends = torch.stack([tail[0] for tail in tails]).amax(0).double()
        ends[:, 1:, 0] = torch.cat([tail[1] for tail in tails], 3).topk(rank).values[:, 1:, :, -1]
        low, high = -ends[0], ends[1]
        sizes = high - low
        shares = sizes.new_tensor(list(ASPECTS.values())) + WIDENING * math.log(crowding)
        margins = sizes * shares[:, None]
        # Today's values may be rounded. A variance that is the mean over the first step also
        # differs a little from today's own.
        leeway = torch.where(torch.arange(low.shape[2]) < underlyings, 1e-4, 5e-3)
        margins[0] = 0
        margins[:, 0] *= rank == 1
        margins += leeway * sizes[:, 1].mean(0) + 1e-6 * high[:, :1].abs()
        return cls(torch.stack([low - margins, high + margins]), underlyings)

    def reasons(self, channels: Tensor, names: tuple[str, ...], used: list[int]) -> NDArray[Any]:
        """(steps + 1, paths): why each step lies beyond the range in a `used` channel, or None.

        A rule sees a path's changes, so an unknown start leaves it in the dark on every step.
        """
        values, (low, high) = _aspects(channels.double(), self.underlyings), self.ends[..., None]
        beyond = ((values < low) | (values > high))[:, :, used].flatten(1, 2)
        reasons = np.full((len(channels), channels.shape[2]), None, object)
        for step, path in beyond.any(1).nonzero().tolist():
            aspect, column = divmod(int(beyond[step, :, path].int().argmax()), len(used))
            place = step, aspect, used[column]
            reasons[step, path] = (
                f"{list(ASPECTS)[aspect].format(names[place[2]])} {'is' if step else 'starts at'} "
                f"{values[place][path]:.5g}, and the rule has seen {low[place][0]:.5g} to "
                f"{high[place][0]:.5g}"
            )
        return np.where(beyond[0].any(0).numpy(), reasons[0], reasons)


def _aspects(channels: Tensor, underlyings: int) -> Tensor:
    distances = channels - channels[:, :1]
    distances[:, underlyings:] = 0
    moves = channels.diff(dim=0, prepend=channels[:1])
    return torch.stack([channels, channels - channels[:1], moves, distances], dim=1)
