"""The training, validation and test paths of a job, in batches that fit its memory."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Annotated, Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.noise import BLOCK_PATHS, Noise, NoiseShare, Stream
from sigcli.core.settings import Settings, within
from sigcli.core.source import Source
from sigcli.core.threads import Found, ahead
from sigcli.data.dataset import DataSet
from sigcli.models.base import Model, TradedModel

PathCount = Annotated[int, within("[2, 1e10]")]

# Path-steps simulated at once, and numbers worked on at once. The CPU's sizes suit its caches.
SIMULATED = {"cpu": 2**21, "cuda": 2**26}
WORKED_ON = {"cpu": 2**22, "cuda": 2**29}
LEAST_WORKED_ON = 256
"""Paths. With fewer, what a batch costs for each step would grow with the square of the steps."""
SHARED = 2**18
"""The path-steps that a thread takes at a time."""
SIMULATION_COPIES = 12
"""A bound on the temporaries of a simulation, per channel."""
LEAST_TEST_WINDOWS = 4
STARTS = 16
"""The spots that training paths start from, where paths cannot be scaled."""
FEW_STARTS = 3
"""The most assets that start independently of each other."""
FEW_PATHS = 64
"""An example of up to this size is simulated only once."""
SURVEYED = 2048
"""The paths that planning looks at. Those of a data set must all be training paths."""


class Paths(Settings):
    """Path counts. A key that is None is left to the solver."""

    train: PathCount | None = None
    """The paths that the rule is fitted to."""
    validation: PathCount | None = None
    """The paths on which the fit is checked while it trains."""
    test: PathCount | None = None
    """The fresh paths that give the estimates."""
    max_test: PathCount = 100_000_000
    """The number of test paths at which `tolerance` gives up."""

    def count(self, stream: Stream) -> int:
        count: int = getattr(self, stream.name.lower())
        return count

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(
            self.count(stream) for stream in (Stream.TRAIN, Stream.VALIDATION, Stream.TEST)
        )

    def settled(self, source: Model | DataSet, train: int, validation: int, test: int) -> "Paths":
        """With these defaults for the counts. A data set's paths are split, never shared."""
        if isinstance(source, Model):
            train = self.train or train
            validation = min(validation, max(train // 8, 256))
            return self.with_defaults(train=train, validation=validation, test=test)
        if source.overlap:
            # Overlapping windows say no more than a few paths, so none can be spared.
            train, validation = source.size, source.size // 5
        train = self.train or min(max(train, SURVEYED), source.size // 2)
        validation = validation if source.overlap else min(validation, train // 4)
        spare = source.size - train - (self.test or 2)
        paths = self.with_defaults(train=train, validation=max(min(validation, spare), 2))
        rest = source.size - train - paths.count(Stream.VALIDATION)
        paths = paths.with_defaults(test=max(rest, 2))
        if paths.count(Stream.TEST) > rest:
            raise InputError(
                f"paths.train={train}, paths.validation={paths.validation} and "
                f"paths.test={paths.test}: must add up to at most the model's {source.size:,} paths"
            )
        if paths.count(Stream.TEST) < (least := LEAST_TEST_WINDOWS * source.overlap):
            raise InputError(
                f"paths.test={paths.test}: windows of {source.overlap} steps overlap, so a "
                f"standard error needs at least {least} of them"
            )
        return paths.model_copy(update={"max_test": min(paths.max_test, rest)})


class PathStore:
    """Keeps simulated paths for their next use, as long as they fit in its room."""

    def __init__(self, room_bytes: float = 2**25, keeps_scored_paths: bool = False) -> None:
        """Examples are always kept. Test paths repay it only if several contracts share them."""
        self._room, self.keeps_scored_paths = room_bytes, keeps_scored_paths
        self._batches: dict[Hashable, Batch] = {}

    def kept(self, key: Hashable, simulate: Callable[[], Batch]) -> Batch:
        if (batch := self._batches.get(key)) is None:
            batch = simulate()
            size = sum(part.nbytes for part in batch.parts if part is not None)
            if size <= self._room:
                self._room, self._batches[key] = self._room - size, batch
        return batch

    def __deepcopy__(self, memo: object) -> "PathStore":
        return PathStore()


def identity(source: Source) -> Hashable:
    """A key for a source, whose own keys may be lists, or hidden from its `repr`."""
    return type(source), repr(dict(source))


@dataclass(frozen=True)
class Sampler:
    source: Model | DataSet
    grid: Grid
    paths: Paths
    hardware: Hardware
    seed: int
    concurrent: bool = False
    """Whether the job's classes may be called from several threads at once."""
    store: PathStore = field(default_factory=PathStore)
    widening: float = 0.0
    """See `Noise`. Only a fit sets it, on its own copy."""
    enriched: bool = False
    """See `Noise`. Only a fit sets it, on its own copy."""
    start_spread: float = 0.0
    """For training: each path's log-price starts up to so far from the spot's."""
    unit_spread: float = 0.0
    """For training: each path is in its own unit of money, whose logarithm is up to so far from 0.
    It needs a `proportional` model."""
    unit_focus: tuple[float, float] = (0.0, 1.0)
    """The logarithm around which those units are densest, and how far from it they stay so."""

    def check_memory(self, cause: str) -> None:
        steps = self.grid.steps
        matrices = self.source.step_matrices if isinstance(self.source, Model) else 0
        self.hardware.require(
            8 * matrices * steps**2 + BLOCK_PATHS[self.hardware.device] * self._simulation_bytes,
            cause,
            f"model={self.source.label()} must simulate fewer than {steps} steps",
        )

    def batches(
        self, stream: Stream, footprint: int = 1, paths: range | None = None
    ) -> Iterator[Batch]:
        """The stream's paths, in batches with room for `footprint` numbers per path and step."""
        paths = range(self.paths.count(stream)) if paths is None else paths
        device, steps = self.hardware.device, self.grid.steps
        budget, block = self.hardware.budget_bytes(), BLOCK_PATHS[device]
        simulated = int(min(SIMULATED[device] / steps, budget / 4 / self._simulation_bytes))
        # Those who share stored paths may ask for other ranges, but meet on whole blocks.
        simulated = block if self.store.keeps_scored_paths else max(simulated // block, 1) * block
        numbers = steps * max(footprint, 1)
        cached = max(WORKED_ON[device] / numbers, LEAST_WORKED_ON)
        worked_on = max(int(min(cached, budget / 64 / numbers)), 1)
        # A power of two divides blocks and minibatches evenly.
        worked_on = 1 << (worked_on.bit_length() - 1)
        for first in range(paths.start // block * block, paths.stop, simulated):
            count = min(simulated, paths.stop - first)
            batch = self.sample(stream, count, first)
            yield from batch.select(slice(max(paths.start - first, 0), None)).split(worked_on)

    def mapped(
        self,
        work: Callable[..., Found],
        stream: Stream,
        footprint: int = 1,
        paths: range | None = None,
        kept: int = 0,
        sources: Sequence[Model | DataSet] = (),
    ) -> Iterator[Found]:
        """`work` on each of the `batches`, side by side if threads and memory allow. Its result
        holds `kept` numbers per path and step. With `sources`, it gets a batch of each."""
        paths = range(self.paths.count(stream)) if paths is None else paths
        samplers = [replace(self, source=source) for source in sources] or [self]

        def found(paths: range) -> Iterator[Found]:
            return map(work, *(sampler.batches(stream, footprint, paths) for sampler in samplers))

        steps, block = self.grid.steps, BLOCK_PATHS["cpu"]
        size = max(SHARED // steps // block, 1) * block
        needed = (
            size * (len(samplers) * self._simulation_bytes + 16 * kept * steps)
            + 32 * WORKED_ON["cpu"]
        )
        threads = min(torch.get_num_threads(), int(self.hardware.budget_bytes() / needed))
        if (
            threads < 2
            or len(paths) <= size
            or not self.concurrent
            or self.hardware.device != "cpu"
        ):
            return found(paths)

        def part(first: int) -> list[Found]:
            return list(found(range(max(first, paths.start), min(first + size, paths.stop))))

        firsts = range(paths.start // block * block, paths.stop, size)
        return chain.from_iterable(ahead(part, firsts, threads))

    def sample(self, stream: Stream, paths: int, first: int = 0) -> Batch:
        """Some of the stream's paths as one batch. `first` starts a block."""
        dtype, device = self.hardware.torch_dtype, self.hardware.device
        if isinstance(self.source, DataSet):
            return Batch(
                self.source.deal(self.paths.counts, stream, first, paths).to(device, dtype)
            )
        # Each of the starts gets as many paths as the others.
        drawn = math.ceil(paths / STARTS) * STARTS if self.start_spread else paths
        noise = Noise(drawn, self.seed, stream, first, dtype, device, self.widening, self.enriched)
        if (self.start_spread or self.unit_spread) and isinstance(self.source, TradedModel):
            return self._from_many_starts(self.source, noise).select(slice(paths))
        simulate = partial(self.source.simulate, noise, self.grid)
        if stream == Stream.TRAIN or not self.store.keeps_scored_paths:
            return simulate()
        return self.store.kept(
            (identity(self.source), self.grid, self.seed, stream, first, paths), simulate
        )

    def scaling_sample(self, features: int) -> Batch:
        """Enough training paths to fit the scale of this number of `features` a step."""
        numbers = min(max(int(self.hardware.budget_bytes()) // 48, 2**22), 2**24)
        affordable = max(numbers // (self.grid.steps * max(features, self.source.underlyings)), 32)
        return self.sample(Stream.TRAIN, min(self.paths.count(Stream.TRAIN), 4096, affordable))

    def example(self, paths: int = 2) -> Batch:
        """A few paths on the CPU, for planning. A cluster's login node has no GPU."""
        dtype = self.hardware.torch_dtype
        if isinstance(self.source, DataSet):
            return Batch(self.source.read(0, paths).to(dtype))
        source = self.source

        def simulated(paths: int) -> Batch:
            return source.simulate(Noise(paths, self.seed, Stream.PILOT, dtype=dtype), self.grid)

        if paths > FEW_PATHS:
            return simulated(paths)
        key = identity(source), self.grid, self.seed, dtype
        return self.store.kept(key, lambda: simulated(FEW_PATHS)).select(slice(paths))

    def _from_many_starts(self, model: TradedModel, noise: Noise) -> Batch:
        def factors(uniforms: Tensor) -> Tensor:
            # Most paths start near the spot, where the bounds are wanted.
            return torch.exp(self.start_spread * (2 * uniforms - 1) ** 3)

        if model.proportional:
            batch = model.without_cash_dividends().simulate(noise, self.grid)
            uniforms = noise.uniform(model.underlyings if model.assets_apart else 1)
            starts = factors(uniforms)
            if len(starts) > FEW_STARTS:
                # Of many assets some would always start far out, and none of the paths at the spot.
                apart, together = noise.uniform(2)
                starts = starts ** apart.square() * factors(together) ** (1 - apart.square())
            batch = batch.scaled(starts, model.underlyings)
            model.after_dividends(batch.channels[:, : model.underlyings], self.grid)
            if self.unit_spread:
                return batch.scaled(self._units(noise.uniform(1)), model.underlyings)
            return batch
        drawn: dict[Any, Tensor] = {}
        shares = (NoiseShare(noise, part, STARTS, drawn) for part in range(STARTS))
        models = map(model.started_at, factors(torch.linspace(0, 1, STARTS)).tolist())
        return Batch.interleaved(
            [m.simulate(n, self.grid) for m, n in zip(models, shares, strict=True)]
        )

    def _units(self, uniforms: Tensor) -> Tensor:
        centre, width = self.unit_focus
        low, high = (math.asinh((side * self.unit_spread - centre) / width) for side in (-1, 1))
        return torch.exp(centre + width * torch.sinh(low + (high - low) * uniforms))

    @property
    def _simulation_bytes(self) -> int:
        numbers = SIMULATION_COPIES * len(self.source.channel_names) * self.grid.steps
        return numbers * self.hardware.torch_dtype.itemsize
