"""Features from the fading signature, which weighs a path's moves by their age."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sigcli.core.grid import Grid
from sigcli.core.linalg import inverse_root, running_sum
from sigcli.signatures.stream import stream

CUTOFF = 1e-13
"""Terms with close half-lives are nearly dependent, and it is their small differences that tell
one age from the next."""


@dataclass(frozen=True)
class Memory:
    """What training paths showed of the past that matters. It is part of a rule's `Encoding`.

    Channels are counted among those of the signature.
    """

    volatilities: Sequence[tuple[int, Sequence[float]]] = ()
    """Channels whose moves are divided by exp(c · (1, the channels)), each with its c."""
    clustered: Sequence[int] = ()
    """Channels whose large moves come in runs. The sizes of their moves fade too."""
    foreseen: Sequence[int] = ()
    """Channels whose moves can be forecast."""
    windows: Sequence[float] = ()
    """Each forecast averages over about (steps left) ** window steps."""
    reward: bool = False
    """Whether the reward depends on the past, so that the rule needs to see it."""
    finer: int = 4
    """On one channel, forecasts draw on this multiple of the half-lives that a rule sees."""


def ladder(shortest: float, longest: float, count: int) -> tuple[float, ...]:
    """Half-lives in equal ratios. Sums of their exponentials fit any power of the age."""
    ratio = (longest / shortest) ** (1 / max(count - 1, 1))
    return tuple(float(f"{shortest * ratio**rung:.3g}") for rung in range(count))


def fading_terms(
    path: Tensor,
    half_lives: Sequence[float],
    grid: Grid,
    every: int = 1,
    memory_gb: float | None = None,
) -> Tensor:
    """The first level of the fading signature: (rows, channels · half-lives, paths)."""
    if grid.ends:
        # The signature's kernels fade by the same factor on every step.
        ages = math.log(2) * grid.lengths()[:, None, None] / torch.tensor(half_lives)[:, None]
        kept, shares = (part.to(path) for part in (torch.exp(-ages), -torch.expm1(-ages) / ages))
        terms = [path.new_zeros(path.shape[1], len(half_lives), path.shape[2])]
        for step, move in enumerate(path.diff(dim=0)):
            terms.append(kept[step] * terms[-1] + shares[step] * move[:, None])
        return torch.stack(terms[::every]).flatten(1, 2)
    words = tuple((letter,) for letter in range(path.shape[1]) for _ in half_lives)
    in_steps = tuple(half_life / grid.dt for half_life in half_lives)
    return stream(
        path, words, every=every, half_lives=in_steps * path.shape[1], memory_gb=memory_gb
    )


def local_volatility(channels: Tensor, coefficients: Sequence[float]) -> Tensor:
    exponent = coefficients[0] + channels.new_tensor(coefficients[1:]) @ channels
    return exponent.clamp(-20, 20).exp()


def variation(path: Tensor) -> Tensor:
    """The sum of the moves' sizes. For a diffusion it does not depend on the grid."""
    return running_sum(path.diff(dim=0).abs_()).mul_(len(path) ** -0.5)


class Fading(nn.Module):
    """Fading terms of each channel, forecasts that are linear in such terms, and volatilities."""

    weights: Tensor
    """The forecasts' weights at each step. They are large and cancel, so they are float64 whatever
    the job's dtype, and are kept as integers, which `to` leaves alone."""

    def __init__(
        self,
        half_lives: Sequence[float],
        memory: Memory,
        grid: Grid,
        channels: int,
        memory_gb: float | None,
    ) -> None:
        super().__init__()
        self.half_lives, self.memory, self.grid = half_lives, memory, grid
        self.memory_gb = memory_gb
        finer = max(memory.finer // channels, 2)
        self.bank = ladder(min(half_lives), max(half_lives), finer * len(half_lives))
        self.letters = [*range(channels), *memory.clustered]
        forecasts = len(memory.foreseen) * len(memory.windows)
        self.size = len(self.letters) * len(half_lives) + forecasts + len(memory.volatilities)
        shape = grid.steps, forecasts, 1 + channels * (1 + len(self.bank))
        self.register_buffer("weights", torch.zeros(shape, dtype=torch.int64))

    def forward(self, channels: Tensor, every: int) -> Tensor:
        """(steps + 1, channels, paths) to (rows, size, paths)."""
        rows = slice(None, -1, every)
        path, volatilities = self.steadied(channels)
        letters = self._with_variations(path)
        parts = [fading_terms(letters, self.half_lives, self.grid, every, self.memory_gb)[:-1]]
        if self.memory.foreseen:
            weights = self.weights.view(torch.float64)[::every]
            parts.append((weights @ self._regressors(path, every)[:-1]).to(path.dtype))
        parts += [volatility[rows, None] for volatility in volatilities]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def steadied(self, channels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The path with each move in units of its volatility, and those volatilities."""
        path, volatilities = channels.clone() if self.memory.volatilities else channels, []
        for letter, coefficients in self.memory.volatilities:
            volatilities.append(local_volatility(channels, coefficients))
            path[:, letter] = running_sum(channels[:, letter].diff(dim=0) / volatilities[-1][:-1])
        return path, volatilities

    def resolution(self, channels: Tensor) -> Tensor:
        """(size,): the spread below which a feature is only rounding error."""
        path = self.steadied(channels)[0]
        sizes = 1e-5 * path.diff(dim=0).double().square().mean((0, 2)).sqrt()
        parts = (
            sizes[self.letters].repeat_interleave(len(self.half_lives)),
            sizes[list(self.memory.foreseen)].repeat_interleave(len(self.memory.windows)),
            sizes.new_zeros(len(self.memory.volatilities)),
        )
        return torch.cat(parts)

    def fit(self, samples: Iterable[tuple[Tensor, Tensor]]) -> None:
        """From batches of channels and their innovations.

        Each step's regressors are regressed on those of the step before. The step's innovations
        join in as control variates, so that a few thousand paths give a linear process's law
        almost exactly. Forecasts then follow from these transitions, backwards from the horizon.
        """
        gram = cross = self.weights.new_zeros((), dtype=torch.float64)
        for channels, innovations in samples:
            regressors = self._regressors(self.steadied(channels)[0], 1)
            known = torch.cat([regressors[:-1], innovations.double()], dim=1)
            gram, cross = gram + known @ known.mT, cross + regressors[1:] @ known.mT
        root = inverse_root(gram.cpu(), CUTOFF)
        transitions = cross.cpu() @ root @ root.mT[:, :, : cross.shape[1]]
        foreseen, windows = self.memory.foreseen, self.memory.windows
        levels = torch.eye(cross.shape[1]).double()[[1 + c for c in foreseen for _ in windows]]
        powers = levels.new_tensor([*windows] * len(foreseen))[:, None]
        ahead, changes = levels, []
        for left, transition in enumerate(transitions.flip(0), start=1):
            ahead = ahead.lerp(levels, 2 / (1 + left**powers)) @ transition
            changes.append(ahead - levels)
        self.weights.copy_(torch.stack(changes[::-1]).view(torch.int64))

    def _with_variations(self, path: Tensor) -> Tensor:
        if not self.memory.clustered:
            return path
        return torch.cat([path, variation(path[:, list(self.memory.clustered)])], dim=1)

    def _regressors(self, path: Tensor, every: int) -> Tensor:
        path = path.double()
        levels = path[::every]
        terms = fading_terms(path, self.bank, self.grid, every, self.memory_gb)
        return torch.cat([torch.ones_like(levels[:, :1]), levels, terms], dim=1)
