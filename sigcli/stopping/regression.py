"""Backward induction with one least-squares fit a step, for approximators that are a basis."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.core.threads import ahead, alone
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
        working = self._working_numbers(self.expansion.size)
        return self.features.rows * self._numbers_per_row + 4 * (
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

        def prepare(row: int) -> tuple[int, LeastSquares, Tensor | None]:
            here = slice(row, row + 1)
            paths = None if used[row].all() else used[row].nonzero()[:, 0]
            inputs = _only(features[row], paths)
            self._fit_scales(inputs, resolution[row], row)
            noise = self._noise_basis(StepNoise(terms[here], normals[here]))[0]
            design, products = self._design(inputs[None], here), gram(noise) / noise.shape[1]
            return row, LeastSquares(design, _only(noise, paths), products, penalty), paths

        def solve(row: int, problem: LeastSquares, paths: Tensor | None, claims: slice) -> Tensor:
            """(2, 1, claims, paths): the continuation values and the increments."""
            found = weights[row, claims]
            # The next row's fit is so near that the steps of all rows add up.
            is_near = self.hedged and row + 1 < rows
            guess = weights[row + 1, claims] if is_near else torch.zeros_like(found)
            found[:] = problem.solve(guess, _only(targets[claims], paths), passes)
            if not self.hedged:
                # With so few paths in the money, nothing is known that would justify stopping.
                found[:, :1, 0] += (used[row].sum() < LEAST_PATHS) * never[row, claims]
            fitted = torch.stack(_valuation(problem.design, found[None], problem.noise[None]))
            if paths is None:
                return fitted
            return fitted.new_zeros(2, 1, len(found), used.shape[1]).index_copy_(3, paths, fitted)

        # Dense products use torch's threads. Banded ones are too short for that, so whole rows are
        # prepared ahead, and many claims are solved side by side.
        with alone() if is_banded(self.expansion) else nullcontext(1) as threads:
            parts = min(max(self.claims * self.noise_size // LEAST_COLUMNS, 1), threads)
            width = math.ceil(self.claims / parts)
            groups = [slice(first, first + width) for first in range(0, self.claims, width)]
            order = reversed(range(rows))
            for row, problem, paths in (
                ahead(prepare, order, 1) if threads > 1 else map(prepare, order)
            ):
                work = partial(solve, row, problem, paths)
                solved = ahead(work, groups, parts) if parts > 1 else map(work, groups)
                continuation, increments = torch.cat([*solved], dim=2)
                held, here = targets - increments, slice(row, row + 1)
                targets = self.rights.choose(rewards, continuation, held, here)[0][0]
                progress("fitting", 1 - row / rows)
        return []

    @property
    def _numbers_per_row(self) -> int:
        return self.features.size + self.term_count + self.normal_count + 3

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
        count, stop = self.setup.paths.count(Stream.TRAIN), 0
        stored: list[Tensor] = []
        size, kept = self.features.size, self._numbers_per_row
        for parts in self.sampler.mapped(self.training_sample, Stream.TRAIN, size, kept=kept):
            stored = stored or [part.new_empty(*part.shape[:-1], count) for part in parts]
            first, stop = stop, stop + parts[0].shape[-1]
            for whole, part in zip(stored, parts, strict=True):
                whole[..., first:stop] = part
            progress("simulating", stop / count)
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
