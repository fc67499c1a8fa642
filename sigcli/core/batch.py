"""A batch of paths. Paths run along the last axis, so that vector lanes run across them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    channels: Tensor
    """(steps + 1, channels, paths): what can be observed at each time."""
    innovations: Tensor | None = None
    """(steps, sources, paths): each step's noise, with mean zero given all earlier steps."""
    normals: Tensor | None = None
    """(steps, count, paths): the part of that noise which is independent standard normals."""
    draws: Tensor | None = None
    """(steps, count, paths): any further random numbers that the model's own methods need."""

    def __len__(self) -> int:
        return self.channels.shape[-1]

    @property
    def sources(self) -> int:
        return 0 if self.innovations is None else self.innovations.shape[1]

    @property
    def parts(self) -> list[Any]:
        return [self.channels, self.innovations, self.normals, self.draws]

    def select(self, paths: slice) -> "Batch":
        parts: list[Any] = [part if part is None else part[..., paths] for part in self.parts]
        return Batch(*parts)

    def scaled(self, factors: Tensor | float, underlyings: int = 1) -> "Batch":
        """With the prices of a `proportional` model started from other spots."""
        channels = self.channels.clone()
        channels[:, :underlyings] *= factors
        return replace(self, channels=channels)

    @classmethod
    def interleaved(cls, batches: Sequence["Batch"]) -> "Batch":
        """The first path of each, then the second of each, and so on."""
        parts = zip(*(batch.parts for batch in batches), strict=True)
        joined: list[Any] = [
            p[0] if p[0] is None else torch.stack(p, -1).flatten(-2) for p in parts
        ]
        return cls(*joined)

    def split(self, size: int) -> Iterator["Batch"]:
        return (self.select(slice(first, first + size)) for first in range(0, len(self), size))
