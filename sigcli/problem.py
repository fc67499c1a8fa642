"""A problem with every default settled, and the paths that it is solved on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Generic, Self, TypeVar

from sigcli.approximators.base import Approximator
from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.noise import BLOCK_PATHS, Noise, Stream
from sigcli.core.settings import Settings, within
from sigcli.features import Features, Signature
from sigcli.models.base import Model
from sigcli.payoffs.base import Payoff
from sigcli.signatures.words import Word

PathCount = Annotated[int, within("[2, 1e10]")]
PayoffT = TypeVar("PayoffT", bound=Payoff, covariant=True)

# Path-steps simulated at once, and numbers worked on at once. The CPU's sizes suit its caches.
SIMULATED = {"cpu": 2**21, "cuda": 2**26}
WORKED_ON = {"cpu": 2**22, "cuda": 2**29}
SIMULATION_COPIES = 12
"""A bound on the temporaries of a simulation, per channel."""


class Paths(Settings):
    """Path counts. A key that is None is left to the solver."""

    train: PathCount | None = None
    validation: PathCount | None = None
    test: PathCount | None = None
    max_test: PathCount = 100_000_000

    def count(self, stream: Stream) -> int:
        count: int = getattr(self, stream.name.lower())
        return count


@dataclass(frozen=True)
class Problem(Generic[PayoffT]):
    model: Model
    payoff: PayoffT
    grid: Grid
    signature: Signature
    approximator: Approximator
    paths: Paths
    hardware: Hardware
    seed: int
    tolerance: float | None
    fan: float = 0.0
    """See `Noise`. Only a fit sets it, on its own copy of the problem."""

    @property
    def fine_grid(self) -> Grid:
        """The grid that paths are simulated on."""
        return Grid(self.grid.horizon, self.grid.steps * self.signature.refinement)

    def check(self) -> None:
        self.payoff.check(self.model, self.grid)
        self.signature.check(self.model)
        steps = self.fine_grid.steps
        self.hardware.require(
            8 * self.model.matrices * steps**2 + BLOCK_PATHS["cpu"] * self._simulation_bytes,
            f"steps={self.grid.steps}",
            f"model={self.model.label()} must simulate fewer than {steps} steps",
        )
        self.model.check(self.fine_grid)

    def with_paths(self, train: int, validation: int, test: int) -> Self:
        """With these defaults for the path counts. A finite set of paths is split, never shared."""
        available = self.model.available_paths()
        train = self.paths.train or min(train, (available or 2 * train) // 2)
        validation = min(validation, max(train // 8, 2 if available else 256))
        if not available:
            return replace(
                self, paths=self.paths.with_defaults(train=train, validation=validation, test=test)
            )
        spare = available - train - (self.paths.test or 2)
        paths = self.paths.with_defaults(train=train, validation=max(min(validation, spare), 2))
        rest = available - train - paths.count(Stream.VALIDATION)
        paths = paths.with_defaults(test=max(rest, 2))
        if paths.count(Stream.TEST) > rest:
            raise InputError(
                f"paths.train={train}, paths.validation={paths.validation} and "
                f"paths.test={paths.test}: must add up to at most the model's {available:,} paths"
            )
        return replace(self, paths=paths.model_copy(update={"max_test": min(paths.max_test, rest)}))

    def batches(
        self, stream: Stream, width: int = 1, paths: range | None = None
    ) -> Iterator[Batch]:
        """The stream's paths, in batches that leave room for `width` numbers per path and step."""
        paths = range(self.paths.count(stream)) if paths is None else paths
        device, steps = self.hardware.device, self.fine_grid.steps
        budget, block = self.hardware.budget_bytes(), BLOCK_PATHS[device]
        simulated = int(min(SIMULATED[device] / steps, budget / 4 / self._simulation_bytes))
        simulated = max(simulated // block, 1) * block
        worked_on = max(int(min(WORKED_ON[device], budget / 64) / (steps * width)), 1)
        # A power of two divides blocks and minibatches evenly.
        worked_on = 1 << (worked_on.bit_length() - 1)
        for first in range(paths.start // block * block, paths.stop, simulated):
            count = min(simulated, paths.stop - first)
            batch = self.sample(stream, count, first)
            yield from batch.select(slice(max(paths.start - first, 0), None)).split(worked_on)

    def sample(self, stream: Stream, paths: int, first: int = 0) -> Batch:
        """Some of the stream's paths as one batch. `first` starts a block."""
        if self.model.available_paths():
            first += sum(self.paths.count(earlier) for earlier in Stream if earlier < stream)
        dtype, device = self.hardware.torch_dtype, self.hardware.device
        noise = Noise(paths, self.seed, stream, first, dtype, device, self.fan)
        return self.model.simulate(noise, self.fine_grid)

    def scaling_sample(self, width: int) -> Batch:
        """Enough training paths to fit the scale of `width` features a step."""
        affordable = max(2**24 // (self.fine_grid.steps * width), 32)
        return self.sample(Stream.TRAIN, min(self.paths.count(Stream.TRAIN), 4096, affordable))

    @cached_property
    def example(self) -> Batch:
        """Two paths on the CPU, for their shapes. A cluster's login node has no GPU."""
        noise = Noise(2, self.seed, Stream.PILOT, dtype=self.hardware.torch_dtype)
        return self.model.simulate(noise, self.fine_grid)

    def features(self, every: int, words: tuple[Word, ...] | None = None) -> Features:
        words = self.signature.words if words is None else words
        parts = self.model, self.payoff, self.fine_grid
        return Features(self.signature, words, *parts, every, self.example.channels)

    @property
    def _simulation_bytes(self) -> int:
        numbers = SIMULATION_COPIES * len(self.model.channel_names) * self.fine_grid.steps
        return numbers * self.hardware.torch_dtype.itemsize
