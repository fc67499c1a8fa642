"""Paths to signature and state features."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from sigcli.core.curve import checked
from sigcli.core.errors import InputError, suggest
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.noise import Stream
from sigcli.core.numbers import number_or_text
from sigcli.core.settings import Positive, Settings, within
from sigcli.core.source import Source
from sigcli.signatures import signatory_backend
from sigcli.signatures.stream import stream
from sigcli.signatures.words import MAX_DEPTH, Word, all_words, check_size, lyndon_words
from sigcli.solving.fading import Fading, Memory, ladder
from sigcli.solving.payoff import Payoff
from sigcli.solving.sampler import Sampler

TIME = 0
"""The letter of the time channel. The model's channels follow it."""
HALF_LIVES = 7
FADING_TERMS = 40
"""The terms to aim at. Many channels get fewer half-lives each."""
FORECAST_PATHS = 4096

HalfLives = Annotated[tuple[Positive, ...], Field(max_length=16)]
OR_SWITCH = checked("must be true, false, or a list of up to 16 half-lives in years", timed=False)


class Signature(Settings):
    """Which features a rule sees. A key that is None is left to the solver."""

    depth: Annotated[int, within(f"[0, {MAX_DEPTH}]")] | None = None
    """The truncation level N, or 0 for no terms. Left out, 2 for stopping and hedging, 0 for
    stopping on many assets, and 3 for control."""
    fading: Annotated[bool | HalfLives | None, OR_SWITCH] = None
    """Whether terms of the fading signature join in, or their half-lives in years. Left out, they
    do where they measure best, as for files and your own classes if those have memory.
    For control, they do unless `depth` is set."""
    kind: Literal["signature", "logsignature"] | None = None
    """Left out, the signature for linear rules and the log-signature for networks."""
    channels: tuple[str, ...] | None = None
    """The model's channels that enter beside time, such as [price,variance]."""
    refinement: Annotated[int, within("[1, 1000]")] = 1
    """The sub-steps of the path within one control step."""
    with_state: bool | None = None
    """Whether the state features join the signature's. Left out, they do, except for control."""
    backend: Literal["native", "signatory"] = "native"
    """Which library computes signatures. Signatory needs `make signatory`."""

    @field_validator("channels", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @field_validator("fading", mode="before")
    @classmethod
    def _one_number_is_a_list(cls, value: Any) -> Any:
        number = number_or_text(value) if isinstance(value, str) else value
        return (number,) if type(number) in (int, float) else value


class SettledSignature(Signature):
    """With the solver's choices filled in."""

    depth: int
    fading: Literal[False] | HalfLives = False
    kind: Literal["signature", "logsignature"]
    channels: tuple[str, ...]
    with_state: bool

    def check(self, model: Source) -> None:
        given = f"signature.channels=[{','.join(self.channels)}]"
        for name in self.channels:
            if name not in model.channel_names:
                raise InputError(
                    f"{given}: model={model.label()} has no channel '{name}'; "
                    f"{suggest(name, model.channel_names)}"
                )
        if not 0 < len(set(self.channels)) == len(self.channels):
            raise InputError(f"{given}: must name one or more channels, each of them once")
        check_size(1 + len(self.channels), max(self.depth, 1), "signature.depth")
        if self.backend == "signatory":
            signatory_backend.load()

    @property
    def words(self) -> tuple[Word, ...]:
        basis = lyndon_words if self.kind == "logsignature" else all_words
        return basis(1 + len(self.channels), self.depth)

    def describe(self) -> str:
        parts = [f"{self.kind} of depth {self.depth}"] * bool(self.depth)
        parts += ["fading terms"] * bool(self.fading) + ["state"] * self.with_state
        return " and ".join(parts) or "time alone"


def default_half_lives(grid: Grid, channels: int, most: int = HALF_LIVES) -> tuple[float, ...]:
    """From half a step to half the horizon."""
    count = min(max(min(most, FADING_TERMS // channels), 2), grid.steps)
    return ladder(grid.horizon / grid.steps / 2, grid.horizon / 2, count)


def powered(values: Tensor, power: float) -> Tensor:
    """A power of 0 stands for the logarithm."""
    if power == 1:
        return values
    return values.relu() ** power if power else values.clamp(min=1e-38).log()


@dataclass(frozen=True)
class Encoding:
    """What planning found of the paths, and a rule needs in order to compute its features."""

    powers: tuple[float, ...] = ()
    """The signature and plain state features are of these powers of the first channels."""
    bounded: bool = False
    """Whether the value is bounded. Shape features that grow with the price are then flattened."""
    memory: Memory = field(default_factory=Memory)


class Features(nn.Module):
    """At the start of every `every`-th step: state, shape, signature and fading features.

    Time and each channel are divided by their typical size before the signature is taken, which
    keeps deep terms finite and changes no linear span.
    """

    channel_sizes: Tensor

    def __init__(
        self,
        signature: SettledSignature,
        words: tuple[Word, ...],
        model: Source,
        payoff: Payoff,
        grid: Grid,
        every: int,
        channel_names: tuple[str, ...],
        hardware: Hardware,
        encoding: Encoding,
    ) -> None:
        super().__init__()
        self.bounded, self.memory = encoding.bounded, encoding.memory
        self.powers = [*encoding.powers] + [1.0] * (len(channel_names) - len(encoding.powers))
        self.signature, self.words, self.every = signature, words, every
        self.model, self.payoff, self.grid = model, payoff, grid
        self.channel_names, self.memory_gb = channel_names, hardware.memory_gb
        self.columns = [channel_names.index(name) for name in signature.channels]
        self.register_buffer("channel_sizes", torch.ones(len(self.columns)))
        self.fading = None
        if signature.fading:
            self.fading = Fading(
                signature.fading, self.memory, grid, len(self.columns), self.memory_gb
            )
        self.rows = grid.steps // every
        flat = torch.ones(grid.steps + 1, len(channel_names), 2, dtype=hardware.torch_dtype)
        self.states, shapes = map(len, self.state_and_shapes(flat))
        self.first_word = self.states + shapes
        self.size = self.first_word + len(words) + (self.fading.size if self.fading else 0)

    @property
    def used(self) -> list[int]:
        """The channels that a rule reads."""
        if self.signature.with_state or self.payoff.reads_channels:
            return list(range(len(self.channel_names)))
        return sorted({*self.columns, *range(self.model.underlyings)})

    def fit(self, channels: Tensor) -> None:
        path = self.path(channels)
        moves = (path - path[:1]).double()
        sizes = moves.square().mean((0, 2)).sqrt()
        self.channel_sizes.copy_(torch.where(sizes > 0, sizes, 1))

    def fit_forecasts(self, sampler: Sampler) -> None:
        if self.fading and self.memory.foreseen:
            paths = range(min(FORECAST_PATHS, sampler.paths.count(Stream.TRAIN)))
            batches = sampler.batches(Stream.TRAIN, self.fading.weights.shape[2], paths)
            self.fading.fit(
                (self.path(b.channels), b.innovations) for b in batches if b.innovations is not None
            )

    def forward(self, channels: Tensor) -> Tensor:
        """(steps + 1, channels, paths) to (rows, size, paths)."""
        state, shapes = self.state_and_shapes(channels)
        parts = [feature[: -1 : self.every, None] for feature in state + shapes]
        if self.words:
            parts.append(self.terms(self.augment(channels), self.words, self.every)[:-1])
        if self.fading:
            parts.append(self.fading(self.path(channels), self.every))
        if len(parts) == 1 and not self.first_word:
            return parts[0]
        return torch.cat([channels[: -1 : self.every, :0], *parts], dim=1)

    def path(self, channels: Tensor) -> Tensor:
        """The signature's channels, with their heavy tails tamed."""
        return self._tamed(channels)[:, self.columns]

    def augment(self, channels: Tensor) -> Tensor:
        """The scaled, time-augmented path whose signature is taken."""
        channels = self._tamed(channels)
        path = channels.new_empty(len(channels), 1 + len(self.columns), channels.shape[2])
        path[:, TIME] = (self.grid.times(channels) / self.grid.horizon)[:, None]
        for letter, column in enumerate(self.columns, start=1):
            moves = channels[:, column] - channels[0, column]
            torch.div(moves, self.channel_sizes[letter - 1], out=path[:, letter])
        return path

    def terms(self, path: Tensor, words: tuple[Word, ...], every: int) -> Tensor:
        logarithm = self.signature.kind == "logsignature"
        if self.signature.backend == "signatory":
            return signatory_backend.stream(path, words, logarithm, every)
        return stream(path, words, logarithm, every, memory_gb=self.memory_gb)

    def resolution(self, channels: Tensor) -> Tensor:
        """(rows, size): the spread below which a feature is only rounding error.

        A term that should vanish, as areas do on a straight line, is left with rounding error in
        proportion to the product of its letters' sizes. Scaling must not blow that up.
        """
        sizes = self.augment(channels)[: -1 : self.every].double().square().mean(2).sqrt()
        terms = [sizes[:, list(word)].prod(1) for word in self.words]
        state, shapes = self.state_and_shapes(channels)
        others = [f[: -1 : self.every].double().square().mean(1).sqrt() for f in state + shapes]
        parts = [sizes[:, :0], *(1e-5 * size[:, None] for size in others + terms)]
        if self.fading:
            parts.append(self.fading.resolution(self.path(channels)).expand(self.rows, -1))
        return torch.cat(parts, dim=1)

    def state_and_shapes(self, channels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        underlying = channels[:, : self.model.underlyings]
        rewards = [self.payoff.path_reward(underlying, self.grid)] if self.memory.reward else []
        if not self.signature.with_state:
            return [], rewards
        shapes = self.payoff.shape_features(underlying, self.grid) + rewards
        if self.bounded:
            shapes = [shape.clamp(max=0) + shape.relu().log1p() for shape in shapes]
        return self.model_state(channels) + self.payoff.state(underlying, self.grid), shapes

    def model_state(self, channels: Tensor) -> list[Tensor]:
        # A stored rule may meet a model with further channels than the one it was fitted on.
        own = channels[:, : len(self.channel_names)]
        is_plain = type(self.model).state is Source.state
        return self.model.state(self._tamed(own) if is_plain else own, self.grid)

    def _tamed(self, channels: Tensor) -> Tensor:
        if set(self.powers) == {1}:
            return channels
        return torch.stack(list(map(powered, channels.unbind(1), self.powers)), dim=1)
