"""Backward induction with one least-squares fit a step, for approximators that are a basis."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.core.threads import together
from sigcli.solving.approximators.base import Basis
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.sampler import Sampler
from sigcli.stopping.design import Design, design_of, gram, is_banded
from sigcli.stopping.exercise import Rewards, StoppingSetup
from sigcli.stopping.increments import Martingale, StepNoise, hinge_mean
from sigcli.stopping.least_squares import LeastSquares
from sigcli.stopping.valuer import Valuation, Valuer

WIDENING = 0.9
LEAST_PATHS = 10
LEAST_COLUMNS = 16
"""Claims times noise terms that are worth a thread."""
NEVER = 1e30
"""A continuation value that no reward reaches."""


class RegressionValuer(Valuer):
    """Fits the next value as φ(features)ᵀ W ψ(noise), with ψ = (1, centred terms, centred hinges).

    The column of W that meets the 1 is the continuation value, and the rest is the martingale.
    Fitting both at once makes the martingale a control variate for the continuation value.
    Without a martingale this is Longstaff and Schwartz's regression on the paths in the money.
    """

    # The extras grow with the state, which spoils the preconditioner in `LeastSquares`.
    with_extras = False

    centres: Tensor
    scales: Tensor
    knots: Tensor
    weights: Tensor

    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__(setup, martingale)
        assert isinstance(setup.approximator, Basis)
        rows, size = self.features.rows, self.features.size
        self.expansion = setup.approximator.build(size, self.features.states)
        knots = torch.linspace(-2, 2, 7) if self.normal_count == 1 else torch.linspace(-1, 1, 3)
        self.noise_size = 1 + self.term_count + self.normal_count * len(knots)
        self.clip: float = setup.layout["clip"]
        self.register_buffer("knots", knots[:, None])
        self.register_buffer("centres", torch.zeros(rows, size, 1))
        self.register_buffer("scales", torch.zeros(rows, size, 1))
        shape = rows, self.claims * self.noise_size, self.expansion.size
        self.register_buffer("weights", torch.zeros(shape))

    @property
    def footprint(self) -> int:  # type: ignore[override]
        banded = self.features.size + 6 * self.features.states
        return self._working_numbers(banded if is_banded(self.expansion) else self.expansion.size)

    @property
    def stored_per_path(self) -> int:
        """How many numbers of each training path the fit holds at once."""
        per_row = self.features.size + self.term_count + self.normal_count + 3
        working = self._working_numbers(self.expansion.size)
        return self.features.rows * per_row + 4 * (
            working + self.noise_size * (self.rights.options - 1)
        )

    @property
    def bytes_per_training_path(self) -> int:
        return self.stored_per_path * self.setup.hardware.torch_dtype.itemsize

    def value(self, features: Tensor, noise: StepNoise, alive: Tensor) -> Valuation:
        weights = self.weights.unflatten(1, (self.claims, self.noise_size))
        design = self._design(features, slice(None))
        return _valuation(design, weights, self._noise_basis(noise)).until_the_end(alive)

    def fitted_on(self, allowed: Tensor, continuation: Tensor) -> Tensor:
        return (allowed | self.hedged) & (continuation < NEVER / 2)

    @property
    def sampler(self) -> Sampler:
        if self.martingale == "full" and self.normal_count == self.setup.sampler.example().sources:
            # These terms explain nearly all of each step, so the fit hardly depends on the law of
            # the paths. Wider paths then teach it the tails, where an option may have its value.
            return replace(super().sampler, widening=WIDENING)
        return super().sampler

    @torch.no_grad()
    def fit(self, progress: Progress, start: Self | None = None) -> LearningCurve:
        sample = self.sampler.scaling_sample(self.features.size)
        self.features.fit(sample.channels)
        self.features.fit_forecasts(self.sampler)
        resolution = self.features.resolution(sample.channels)[..., None]
        features, terms, normals, alive, *offers = self._training_set(progress)
        rewards = Rewards(*offers)
        targets = self.rights.at_horizon(rewards)
        penalty = self.expansion.penalty + self._signature_ridge()
        passes, rows = self._passes(), self.features.rows
        never = self.rights.summed(self.weights.new_full((rows, self.claims, 1), NEVER))
        weights = self.weights.unflatten(1, (self.claims, self.noise_size))
        # Only the paths that face a decision matter to a rule without a martingale.
        used = alive if self.hedged else rewards.allowed
        problems: dict[int, tuple[LeastSquares, Tensor | None]] = {}
        continuation, increments = targets.new_empty(2, 1, *targets.shape)

        def prepare(row: int) -> None:
            here = slice(row, row + 1)
            paths = None if used[row].all() else used[row].nonzero()[:, 0]
            inputs = _only(features[row], paths)
            self._fit_scales(inputs, resolution[row], row)
            noise = self._noise_basis(StepNoise(terms[here], normals[here]))[0]
            design, products = self._design(inputs[None], here), gram(noise) / noise.shape[1]
            problems[row] = LeastSquares(design, _only(noise, paths), products, penalty), paths

        def solve(row: int, claims: slice) -> None:
            (problem, paths), found = problems[row], weights[row, claims]
            # The next row's fit is so near that the steps of all rows add up.
            is_near = self.hedged and row + 1 < rows
            guess = weights[row + 1, claims] if is_near else torch.zeros_like(found)
            found[:] = problem.solve(guess, _only(targets[claims], paths), passes)
            if not self.hedged:
                # With so few paths in the money, nothing is known that would justify stopping.
                found[:, :1, 0] += (used[row].sum() < LEAST_PATHS) * never[row, claims]
            valuation = _valuation(problem.design, found[None], problem.noise[None])
            for whole, part in zip((continuation, increments), valuation, strict=True):
                if paths is None:
                    whole[:, claims] = part
                else:
                    whole[0, claims].zero_().index_copy_(1, paths, part[0])

        # Dense products use torch's threads. Banded ones run side by side, once a row.
        threads = torch.get_num_threads() if is_banded(self.expansion) else 1
        parts = min(max(self.claims * self.noise_size // LEAST_COLUMNS, 1), threads)
        width = math.ceil(self.claims / parts)
        prepare(rows - 1)
        for row in reversed(range(rows)):
            tasks = [partial(solve, row, slice(c, c + width)) for c in range(0, self.claims, width)]
            together([*tasks, *[partial(prepare, row - 1)] * (row > 0)], threads)
            del problems[row]
            here = slice(row, row + 1)
            targets = self.rights.choose(rewards, continuation, targets - increments, here)[0][0]
            progress("fitting", 1 - row / rows)
        return []

    def _working_numbers(self, basis: int) -> int:
        return basis + 3 * self.noise_size + self.rights.options - 1

    def _fit_scales(self, features: Tensor, resolution: Tensor, row: int) -> None:
        paths = max(features.shape[1], 1)
        self.centres[row] = features.sum(1, keepdim=True) / paths
        spread = ((features - self.centres[row]).square_().sum(1, keepdim=True) / paths).sqrt()
        self.scales[row] = torch.where(spread > resolution, 1 / spread, 0)

    def _signature_ridge(self) -> Tensor:
        """Beside state features, deep signature terms are many, nearly dependent and of little use.
        Left free, they get huge coefficients that cancel only on the training paths."""
        ridge = self.weights.new_zeros(self.expansion.size)
        if isinstance(self.setup.approximator, Linear):
            words = self.features.size - self.features.first_word
            strength = 1.0 if self.features.states else 0.01
            ridge[1 + self.features.first_word :][:words] = strength * words
        return ridge.diag()

    def _passes(self) -> list[tuple[int, int]]:
        if not self.hedged:
            return [(1, 2)]
        # Few rows differ more from each other, and can afford more steps each.
        effort = min(max(48 // self.features.rows, 1), 8)
        return [(1, 1), (2, 2 * effort), (self.noise_size, 4 * effort)]

    def _training_set(self, progress: Progress) -> list[Tensor]:
        count, first = self.setup.paths.count(Stream.TRAIN), 0
        stored: list[Tensor] = []
        for batch in self.sampler.batches(Stream.TRAIN, self.features.size):
            parts = self.training_sample(batch)
            stored = stored or [part.new_empty(*part.shape[:-1], count) for part in parts]
            for whole, part in zip(stored, parts, strict=True):
                whole[..., first : first + len(batch)] = part
            first += len(batch)
            progress("simulating", first / count)
        return stored

    def _design(self, features: Tensor, rows: slice) -> Design:
        standardised = (features - self.centres[rows]).mul_(self.scales[rows])
        standardised[:, self.features.first_word :].clamp_(-self.clip, self.clip)
        return design_of(self.expansion, standardised)

    def _noise_basis(self, noise: StepNoise) -> Tensor:
        rows, _, paths = noise.terms.shape
        hinges = (noise.normals[:, :, None] - self.knots).relu_().sub_(hinge_mean(-self.knots))
        return torch.cat([hinges.new_ones(rows, 1, paths), noise.terms, hinges.flatten(1, 2)], 1)


def _only(values: Tensor, paths: Tensor | None) -> Tensor:
    """(count, paths): these paths, or all."""
    return values if paths is None else values.index_select(1, paths)


def _valuation(design: Design, weights: Tensor, noise: Tensor) -> Valuation:
    parts = slice(1), slice(1, None)
    return Valuation(*(design.predict(weights[:, :, part], noise[:, part]) for part in parts))
