"""A job with every default settled."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Self

from typing_extensions import TypeVar

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.noise import Stream
from sigcli.data.dataset import DataSet
from sigcli.models.base import GaussianLaw, Model
from sigcli.signatures.words import Word
from sigcli.solving.approximators.base import Approximator
from sigcli.solving.features import (
    HALF_LIVES,
    Encoding,
    Features,
    SettledSignature,
    default_half_lives,
)
from sigcli.solving.objectives import Objective
from sigcli.solving.payoff import Payoff, even_steps_for
from sigcli.solving.sampler import Paths, PathStore, Sampler

if TYPE_CHECKING:
    from sigcli.solving.job import Job

PayoffT = TypeVar("PayoffT", bound=Payoff, covariant=True)
LayoutT = TypeVar("LayoutT", default=Any)


@dataclass(frozen=True)
class Setup(Generic[PayoffT, LayoutT]):
    """What a solver's `plan` makes of a job, and what its rule is built from."""

    model: Model | DataSet
    payoff: PayoffT
    grid: Grid
    signature: SettledSignature
    approximator: Approximator
    paths: Paths
    hardware: Hardware
    seed: int
    tolerance: float | None
    channel_names: tuple[str, ...]
    layout: LayoutT = field(default_factory=dict)  # type: ignore[assignment]
    """What planning found and `Solver.build` needs: plain data, or the solver's `layout_type`. It
    is stored with the rule."""
    encoding: Encoding = field(default_factory=Encoding)
    """How channels become features. It is stored too."""
    claim: Payoff | None = None
    objective: Objective | None = None
    sensitivities: tuple[str, ...] = ()
    exposure: bool = False
    target_gap: float | None = None
    accuracy: float | None = None
    job: "Job | None" = field(default=None, compare=False, repr=False)
    """As it was stated. What it leaves out, a solver may still change during the fit."""
    store: PathStore = field(default_factory=PathStore, compare=False, repr=False)

    @property
    def training_paths(self) -> int:
        """The paths that the rule is fitted to."""
        return self.paths.count(Stream.TRAIN)

    @property
    def fine_grid(self) -> Grid:
        """The grid that paths are simulated on."""
        return self.grid.refined(self.signature.refinement)

    @property
    def sampler(self) -> Sampler:
        parts = self.model, self.payoff, self.approximator, self.claim, self.objective
        concurrent = all(part.thread_safe for part in parts if part is not None)
        return Sampler(
            self.model, self.fine_grid, self.paths, self.hardware, self.seed, concurrent, self.store
        )

    @property
    def overlap(self) -> int:
        """See `DataSet.overlap`."""
        return self.model.overlap if isinstance(self.model, DataSet) else 0

    def independent_paths(self, stream: Stream) -> float:
        return self.paths.count(stream) / max(self.overlap, 1)

    def check(self) -> None:
        for group, part in (("claim", self.claim), ("objective", self.objective)):
            if part is not None and group not in self.payoff.takes:
                raise InputError(
                    f"{group}={part.label()}: payoff={self.payoff.label()} takes no {group}; "
                    "payoff=hedge does"
                )
        if self.grid.ends and (cause := even_steps_for(self.model, self.payoff)):
            raise InputError(f"step_times: {cause} needs equal steps; fit with `steps` alone")
        self.payoff.check(self.model, self.grid)
        self.signature.check(self.model)
        self.sampler.check_memory(f"steps={self.grid.steps}")
        paid = self.model.event_times(self.grid.horizon)
        self.grid.check_meets(paid, "the model's dividends")
        self.model.check_curves(self.grid.horizon)
        self.model.check(self.fine_grid)
        if isinstance(self.model, DataSet):
            self._check_units(self.model)

    def _check_units(self, paths: DataSet) -> None:
        group = "claim" if self.claim else "payoff"
        priced: Payoff = self.payoff
        if self.claim:
            try:
                priced = self.claim.as_claim(paths, self.grid)
            except InputError:
                # Its solver refuses a claim that has no meaning, and names the claim's keys.
                return
        keys = {f"{group}.{key}": getattr(priced, key, None) for key in priced.price_keys}
        paths.check_units(keys, priced.compared_prices)

    def on_cpu(self) -> Self:
        return replace(self, hardware=self.hardware.model_copy(update={"device": "cpu"}))

    def with_paths(self, train: int, validation: int, test: int) -> Self:
        """With these defaults for the path counts."""
        return replace(self, paths=self.paths.settled(self.model, train, validation, test))

    def with_fading(self, most: int = HALF_LIVES) -> Self:
        """With up to `most` of the default half-lives."""
        fading = default_half_lives(self.fine_grid, len(self.signature.channels), most)
        return replace(self, signature=self.signature.model_copy(update={"fading": fading}))

    def features(
        self, every: int, words: tuple[Word, ...] | None = None, kind: type[Features] = Features
    ) -> Features:
        """Those of every `every`-th simulated step, with all the signature's words or these."""
        words = self.signature.words if words is None else words
        parts = self.model, self.claim or self.payoff, self.fine_grid, every, self.channel_names
        return kind(self.signature, words, *parts, self.hardware, self.encoding)

    def gaussian_law(self) -> GaussianLaw | None:
        if isinstance(self.model, Model) and self.model.gaussian_law:
            return self.model.gaussian_law(self.fine_grid)
        return None
