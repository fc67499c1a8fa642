"""Random numbers that depend on the seed and the path's number, and on nothing else."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

# A GPU needs larger blocks to stay busy, and has another generator in any case.
BLOCK_PATHS = {"cpu": 1024, "cuda": 8192}


class Stream(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    PILOT = 3
    """For shapes and control variates' coefficients."""


class Noise:
    """The random source of paths `first` … `first + paths − 1` of one stream.

    Each block of paths has its own generator, and is always drawn whole. `first` starts a block.
    """

    def __init__(
        self,
        paths: int,
        seed: int = 0,
        stream: Stream = Stream.TRAIN,
        first: int = 0,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        fan: float = 0.0,
    ) -> None:
        """With `fan`, each path's normals get a drift of their own, so that paths spread further:
        the variance of their sum grows by the factor 1 + fan². It is for training only."""
        self._fan = fan
        self.paths, self.stream, self.first = paths, stream, first
        self.dtype, self.device = dtype, torch.device(device)
        self._block = BLOCK_PATHS[self.device.type]
        # torch's CPU generator keeps 32 bits of its seed. Hashing each (stream, block) to so few
        # would now and then repeat a training block in the test paths; counting up cannot.
        origin = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._generators = [
            torch.Generator(device).manual_seed(
                origin + len(Stream) * (path // self._block) + stream
            )
            for path in range(first, first + paths, self._block)
        ]

    def normal(self, *shape: int) -> Tensor:
        """Independent standard normals, as (*shape, paths)."""
        normals = self._draw(torch.randn, shape)
        if self._fan and shape:
            normals += self._fan / shape[0] ** 0.5 * self._draw(torch.randn, shape[1:])
        return normals

    def uniform(self, *shape: int) -> Tensor:
        """Independent uniforms on [0, 1), as (*shape, paths)."""
        return self._draw(torch.rand, shape)

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        blocks = [
            sampler(*shape, self._block, generator=generator, dtype=self.dtype, device=self.device)
            for generator in self._generators
        ]
        return torch.cat(blocks, dim=-1)[..., : self.paths]
