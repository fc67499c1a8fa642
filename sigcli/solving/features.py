"""Paths to signature and state features."""

from typing import Annotated, Any, Literal

import torch
from pydantic import field_validator
from torch import Tensor, nn

from sigcli.core.errors import InputError, suggest
from sigcli.core.grid import Grid
from sigcli.core.hardware import Hardware
from sigcli.core.settings import Settings, within
from sigcli.core.source import Source
from sigcli.signatures import signatory_backend
from sigcli.signatures.stream import stream
from sigcli.signatures.words import MAX_DEPTH, Word, all_words, check_size, lyndon_words
from sigcli.solving.payoff import Payoff

TIME = 0
"""The letter of the time channel. The model's channels follow it."""


class Signature(Settings):
    """Which features a rule sees. A key that is None is left to the solver."""

    depth: Annotated[int, within(f"[1, {MAX_DEPTH}]")] | None = None
    """The truncation level N. Left out, 2 for stopping and 3 for control."""
    kind: Literal["signature", "logsignature"] | None = None
    """Left out, the signature for linear rules and the log-signature for networks."""
    channels: tuple[str, ...] | None = None
    """The model's channels that enter beside time, such as [price,variance]."""
    refinement: Annotated[int, within("[1, 1000]")] = 1
    """The sub-steps of the path within one control step."""
    with_state: bool | None = None
    """Whether the state features join the signature's. Left out, they do for stopping only."""
    backend: Literal["native", "signatory"] = "native"
    """Which library computes signatures. Signatory needs `make signatory`."""

    @field_validator("channels", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value


class SettledSignature(Signature):
    """With the solver's choices filled in."""

    depth: int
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
        check_size(1 + len(self.channels), self.depth, "signature.depth")
        if self.backend == "signatory":
            signatory_backend.load()

    @property
    def words(self) -> tuple[Word, ...]:
        basis = lyndon_words if self.kind == "logsignature" else all_words
        return basis(1 + len(self.channels), self.depth)


class Features(nn.Module):
    """At the start of every `every`-th step: state features, shape features, signature terms.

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
        logarithmic: bool = False,
        bounded: bool = False,
    ) -> None:
        """The last two are for prices with a heavy tail. With `logarithmic`, the signature and
        plain state features are of their logarithms. If the value is `bounded`, it has no use for
        shape features that grow with the price, and they are flattened too."""
        super().__init__()
        self.logarithmic, self.bounded = logarithmic, bounded
        self.signature, self.words, self.every = signature, words, every
        self.model, self.payoff, self.grid = model, payoff, grid
        self.channel_names, self.memory_gb = channel_names, hardware.memory_gb
        self.columns = [channel_names.index(name) for name in signature.channels]
        self.register_buffer("channel_sizes", torch.ones(len(self.columns)))
        self.rows = grid.steps // every
        flat = torch.ones(grid.steps + 1, len(channel_names), 2, dtype=hardware.torch_dtype)
        self.states, shapes = map(len, self._state_and_shapes(flat))
        self.first_word = self.states + shapes
        self.size = self.first_word + len(words)

    @property
    def used(self) -> list[int]:
        """The channels that a rule reads."""
        if self.signature.with_state:
            return list(range(len(self.channel_names)))
        return sorted({*self.columns, *range(self.model.underlyings)})

    def fit(self, channels: Tensor) -> None:
        channels = self._tamed(channels)
        moves = (channels - channels[:1])[:, self.columns].double()
        sizes = moves.square().mean((0, 2)).sqrt()
        self.channel_sizes.copy_(torch.where(sizes > 0, sizes, 1))

    def forward(self, channels: Tensor) -> Tensor:
        """(steps + 1, channels, paths) to (rows, size, paths)."""
        terms = self.terms(self.augment(channels), self.words, self.every)[:-1]
        state, shapes = self._state_and_shapes(channels)
        if not state + shapes:
            return terms
        return torch.cat([f[: -1 : self.every, None] for f in state + shapes] + [terms], dim=1)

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
        state, shapes = self._state_and_shapes(channels)
        others = [f[: -1 : self.every].double().square().mean(1).sqrt() for f in state + shapes]
        return 1e-5 * torch.stack(others + terms, dim=1)

    def _state_and_shapes(self, channels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        if not self.signature.with_state:
            return [], []
        # A stored rule may meet a model with further channels than the one it was fitted on.
        own, underlying = (
            channels[:, : len(self.channel_names)],
            channels[:, : self.model.underlyings],
        )
        is_plain = type(self.model).state is Source.state
        state = self.model.state(self._tamed(own) if is_plain else own, self.grid)
        shapes = self.payoff.shape_features(underlying, self.grid)
        if self.bounded:
            shapes = [shape.clamp(max=0) + shape.relu().log1p() for shape in shapes]
        return state + self.payoff.state(underlying, self.grid), shapes

    def _tamed(self, channels: Tensor) -> Tensor:
        if not self.logarithmic:
            return channels
        count, tiny = self.model.underlyings, torch.finfo(channels.dtype).tiny
        return torch.cat([channels[:, :count].clamp(min=tiny).log(), channels[:, count:]], dim=1)
