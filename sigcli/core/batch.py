"""A batch of paths. Paths run along the last axis, so that vector lanes run across them."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    channels: Tensor
    """(steps + 1, channels, paths): what can be observed at each time."""
    innovations: Tensor | None = None
    """(steps, sources, paths): each step's noise, with mean zero given all earlier steps."""
    normals: Tensor | None = None
    """(steps, count, paths): the part of that noise which is independent standard normals."""

    def __len__(self) -> int:
        return self.channels.shape[-1]

    @property
    def sources(self) -> int:
        return 0 if self.innovations is None else self.innovations.shape[1]

    def select(self, paths: slice) -> "Batch":
        parts = (self.innovations, self.normals)
        return Batch(self.channels[..., paths], *(p if p is None else p[..., paths] for p in parts))

    def split(self, size: int) -> Iterator["Batch"]:
        return (self.select(slice(first, first + size)) for first in range(0, len(self), size))
