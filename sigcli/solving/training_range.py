"""The range of the paths that a rule was fitted on. Beyond it, the rule only extrapolates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.solving.sampler import Sampler

LEAST_PATHS, MOST_PATHS = 1024, 8192
SURVEYED_SHARE = 0.25
"""Of the training paths, so that a small job spends little on its range."""
PATHS_PER_OUTLIER = 2048
"""A fit is poor near its very last paths, so a large sample leaves a few levels out."""
FEW_CHANNELS = 4
"""More channels are surveyed on fewer paths."""
WIDENING = 0.3
"""Of many channels, some always stray. Each margin grows by this times their logarithm."""
ASPECTS = (
    "{}",
    "the change of {} since the start",
    "the last move of {}",
    "the distance of {} from the first underlying",
)
"""What is watched of each channel."""
LEVEL, MOVE = 0, 2
MARGINS = (0.05, 0.05, 0.5, 0.05)
"""The share of each aspect's range that is added on each side."""


@dataclass(frozen=True)
class TrainingRange:
    ends: Tensor
    """(2, steps + 1, aspects, channels): the lowest and highest values."""
    underlyings: int

    @classmethod
    def of(cls, sampler: Sampler) -> "TrainingRange":
        crowding = max(len(sampler.source.channel_names) / FEW_CHANNELS, 1)
        train = sampler.paths.count(Stream.TRAIN)
        wanted = max(SURVEYED_SHARE * train, PATHS_PER_OUTLIER)
        paths = min(int(wanted), max(int(MOST_PATHS / crowding), LEAST_PATHS), train)
        rank = 1 + int(paths / crowding) // PATHS_PER_OUTLIER
        shares = [share + WIDENING * math.log(crowding) for share in MARGINS]
        return cls.measure(sampler, paths, rank, shares)

    @classmethod
    def measure(
        cls, sampler: Sampler, paths: int, rank: int, shares: Sequence[float]
    ) -> "TrainingRange":
        """On the first training paths. Levels reach to the `rank`-th most extreme, and `shares`
        gives each aspect's margin."""
        underlyings, channels = sampler.source.underlyings, len(sampler.source.channel_names)
        lows, highs, outliers = [], [], []
        for batch in sampler.batches(Stream.TRAIN, len(ASPECTS) * channels, range(paths)):
            aspects = _aspects(batch.channels, underlyings)
            extremes = [(values.amin(2), values.amax(2)) for values in aspects]
            lows.append(torch.stack([lowest for lowest, _ in extremes], 1))
            highs.append(torch.stack([highest for _, highest in extremes], 1))
            if rank > 1:
                outliers.append(_outermost(batch.channels[1:], rank))
        low, high = torch.stack(lows).amin(0), torch.stack(highs).amax(0)
        if outliers:
            levels = torch.cat(outliers, 2).sort().values
            low[1:, LEVEL], high[1:, LEVEL] = levels[..., rank - 1], levels[..., -rank]
        low, high = low.cpu().double(), high.cpu().double()
        sizes = high - low
        margins = sizes * sizes.new_tensor(shares)[:, None]
        margins[0] = 0
        if outliers:
            margins[:, LEVEL] = 0
        # Today's values may be rounded. A variance that is the mean over the first step also
        # differs a little from today's own.
        leeway = torch.where(torch.arange(low.shape[2]) < underlyings, 1e-4, 5e-3)
        margins += leeway * sizes[:, 1].mean(0) + 1e-6 * high[:, :1].abs()
        return cls(torch.stack([low - margins, high + margins]), underlyings)

    def after_gaps(self, given: NDArray[Any]) -> "TrainingRange":
        """For a path that was observed only on the `given` steps. Its move since the last of them
        spans several steps. Their drifts add up, and their noise like the root of their number."""
        ends, steps = self.ends.clone(), given.tolist()
        low, high = self.ends[:, :, MOVE]
        drifts = ((low + high) / 2).cumsum(0)[steps].diff(dim=0, prepend=0 * low[:1])
        spans = torch.from_numpy(np.diff(given, prepend=-1))[:, None]
        reach = (high - low)[steps] / 2 * spans.sqrt()
        ends[:, steps, MOVE] = torch.stack([drifts - reach, drifts + reach])
        return TrainingRange(ends, self.underlyings)

    def reasons(self, channels: Tensor, names: tuple[str, ...], used: list[int]) -> NDArray[Any]:
        """(steps + 1, paths): why each step lies beyond the range in a `used` channel, or None.

        A rule sees a path's changes, so an unknown start leaves it in the dark on every step.
        """
        aspects = _aspects(channels.double(), self.underlyings)
        values, (low, high) = torch.stack(list(aspects), 1), self.ends[..., None]
        beyond = ((values < low) | (values > high))[:, :, used].flatten(1, 2)
        reasons = np.full((len(channels), channels.shape[2]), None, object)
        for step, path in beyond.any(1).nonzero().tolist():
            aspect, column = divmod(int(beyond[step, :, path].int().argmax()), len(used))
            place = step, aspect, used[column]
            reasons[step, path] = (
                f"{ASPECTS[aspect].format(names[place[2]])} {'is' if step else 'starts at'} "
                f"{values[place][path]:.5g}, and the rule has seen {low[place][0]:.5g} to "
                f"{high[place][0]:.5g}"
            )
        return np.where(beyond[0].any(0).numpy(), reasons[0], reasons)


def _aspects(channels: Tensor, underlyings: int) -> Iterator[Tensor]:
    yield channels
    yield channels - channels[:1]
    moves = torch.zeros_like(channels)
    torch.sub(channels[1:], channels[:-1], out=moves[1:])
    yield moves
    distances = torch.zeros_like(channels)
    distances[:, 1:underlyings] = channels[:, 1:underlyings] - channels[:, :1]
    yield distances


def _outermost(channels: Tensor, count: int) -> Tensor:
    """The `count` lowest and highest values over the paths, or all of them if they are few."""
    if channels.shape[2] <= 2 * count:
        return channels
    return torch.cat([channels.topk(count, largest=end).values for end in (False, True)], 2)
