"""Random numbers that depend on the seed and the path's number, and on nothing else."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigcli.core.memory import empty
from sigcli.core.threads import share

# A GPU needs larger blocks to stay busy, and has another generator in any case.
BLOCK_PATHS = {"cpu": 1024, "cuda": 8192}


class Stream(IntEnum):
    """The independent sets of paths: `TRAIN`, `VALIDATION`, `TEST` and `PILOT`."""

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
        widening: float = 0.0,
        enriched: bool = False,
    ) -> None:
        """With `widening`, each path's normals get a drift of their own, so that paths spread
        further: the variance of their sum grows by 1 + widening². `enriched` lets a model draw rare
        events more often, while it centres its innovations as ever. Both are for training only."""
        self._widening, self.enriched = widening, enriched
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
        if self._widening and shape:
            normals += self._widening / shape[0] ** 0.5 * self._draw(torch.randn, shape[1:])
        return normals

    def uniform(self, *shape: int) -> Tensor:
        """Independent uniforms on [0, 1), as (*shape, paths)."""
        return self._draw(torch.rand, shape)

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        values = empty((*shape, self.paths), self.dtype, self.device)
        places = values.split(self._block, dim=-1)

        def fill(number: int) -> None:
            generator, place = self._generators[number], places[number]
            block = sampler(
                *shape, self._block, generator=generator, dtype=self.dtype, device=self.device
            )
            if place.is_cpu:
                # A copy by torch would start a team of threads from each of ours.
                place.numpy()[...] = block.numpy()[..., : place.shape[-1]]
            else:
                place.copy_(block[..., : place.shape[-1]])

        # torch's CPU generator uses one core, and releases the interpreter while it does.
        share(fill, range(len(self._generators)), torch.get_num_threads() if values.is_cpu else 1)
        return values


class NoiseShare(Noise):
    """Every `parts`-th path of another noise, for simulating with several settings at once."""

    def __init__(self, whole: Noise, part: int, parts: int, drawn: dict[Any, Tensor]) -> None:
        """All the shares of one noise must be given the same `drawn`."""
        vars(self).update(vars(whole), paths=whole.paths // parts)
        self._whole, self._share = whole, slice(part, None, parts)
        self._drawn, self._calls = drawn, 0

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        self._calls += 1
        if (key := (self._calls, sampler, shape)) not in self._drawn:
            self._drawn[key] = self._whole._draw(sampler, shape)
        return self._drawn[key][..., self._share].clone()
