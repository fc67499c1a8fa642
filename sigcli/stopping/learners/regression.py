"""Backward induction with one least-squares fit a row, for approximators that are a basis."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.linalg import gram
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.core.threads import ahead, alone
from sigcli.solving.approximators.base import Basis
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.sampler import Sampler
from sigcli.solving.scaling import Scaler
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.learners.design import Design, design_of, is_banded
from sigcli.stopping.learners.encoder import Encoded, Martingale, hinge_mean
from sigcli.stopping.learners.least_squares import LeastSquares
from sigcli.stopping.learners.valuer import NEVER, Example, Valuer
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import Array

WIDENING = 0.9
LEAST_PATHS = 10
MIXED_PATHS = 1024
LEAST_COLUMNS = 16
"""States times noise terms that are worth a thread."""


class RegressionValuer(Valuer):
    """Fits the next value as φ(features)ᵀ W ψ(noise), with ψ = (1, centred terms, centred hinges).

    The column of W that meets the 1 is the continuation value, and the rest is the martingale.
    Fitting both at once makes the martingale a control variate for the continuation value.
    Without a martingale this is Longstaff and Schwartz's regression on the paths in the money.
    """

    knots: Tensor
    weights: Tensor
    """(rows, states · noise terms, basis functions), or the same for mixes of the states."""
    mixes: Tensor | None
    """(rows, states, rank): where states are many, their values are fitted as these mixes of a few
    functions. Neighbouring states differ so little that this loses next to nothing."""

    def __init__(
        self, setup: StoppingSetup, martingale: Martingale, unit_spread: float = 0.0
    ) -> None:
        super().__init__(setup, martingale, unit_spread)
        assert isinstance(setup.approximator, Basis)
        encoder, rows, states = self.encoder, self.machine.rows, self.machine.fitted_states
        self.scaler = Scaler(encoder.size, rows)
        self.expansion = setup.approximator.build(encoder.size, encoder.states)
        knots = torch.linspace(-2, 2, setup.layout.noise_knots)
        knots = knots if encoder.normal_count == 1 else torch.linspace(-1, 1, 3)
        self.noise_size = 1 + encoder.term_count + encoder.normal_count * len(knots)
        self.register_buffer("knots", knots[:, None])
        rank = states
        if self.hedged and setup.layout.state_rank:
            rank = min(states, setup.layout.state_rank)
        self.register_buffer("mixes", torch.zeros(rows, states, rank) if rank < states else None)
        self.register_buffer(
            "weights", torch.zeros(rows, rank * self.noise_size, self.expansion.size)
        )

    @property
    def footprint(self) -> int:  # type: ignore[override]
        banded = self.encoder.size + 6 * self.encoder.states
        basis = banded if is_banded(self.expansion) else self.expansion.size
        return basis + 3 * self.noise_size + self.machine.fitted_states

    @property
    def fitted_functions(self) -> int:
        """One for each state, or for each mix of them."""
        return self._weights.shape[1]

    @property
    def bytes_per_training_path(self) -> int:
        """What the fit holds of each, since it holds them all at once."""
        working = self.expansion.size + self.noise_size * (2 + self.fitted_functions)
        working += 2 * self.machine.fitted_states * (self.mixes is not None)
        numbers = self.machine.rows * self._numbers_per_row + 4 * working
        return numbers * self.setup.hardware.torch_dtype.itemsize

    def fitted(self, encoded: Encoded) -> Array:
        design = self._design(encoded.features, slice(None))
        noise = self._noise_basis(encoded.terms, encoded.normals)
        fitted = _predicted(design, self._weights, noise)
        if self.setup.model.path_discounts:
            fitted *= encoded.unit
        if self.mixes is None:
            return fitted.cpu().numpy()
        # Memory that is never written costs nothing, and many states are out of reach on each row.
        out = np.zeros((2, *self.mixes.shape[:2], fitted.shape[3]), _numpy(fitted[:0]).dtype)
        for row, states in enumerate(self._spans):
            out[:, row, states] = _numpy(self.mixes[row, states] @ fitted[:, row])
        return out

    def has_learnt(self, valuation: Valuation) -> Tensor:
        known = super().has_learnt(valuation)
        return (
            known if self.hedged else known & self.machine.decides(torch.from_numpy(valuation.cash))
        )

    @property
    def sampler(self) -> Sampler:
        encoder = self.encoder
        if self.martingale == "full" and encoder.normal_count == self.setup.layout.innovations:
            # These terms explain nearly all of each step, so the fit hardly depends on the law of
            # the paths. Wider paths then teach it the tails, where an option may have its value.
            return replace(super().sampler, widening=WIDENING)
        return super().sampler

    @torch.no_grad()
    def fit(
        self, progress: Progress, start: Self | None = None, is_near: bool = False
    ) -> LearningCurve:
        machine, sample = self.machine, self.sampler.scaling_sample(self.encoder.size)
        self.encoder.fit(self.sampler, sample)
        resolution = self.encoder.resolution(sample.channels)[..., None]
        example = self._training_set(progress)
        cash, share = example.cash.numpy(), example.share.numpy()
        # Only the paths that face a decision matter to a rule without a martingale.
        used = example.live if self.hedged else machine.decides(example.cash)
        penalty, passes = self.expansion.penalty + self._signature_ridge(), self._passes()
        never = np.full((machine.rows, machine.fitted_states, 1), NEVER)
        self.add_margins(never)

        def prepare(row: int) -> tuple[int, LeastSquares, Tensor | None]:
            here = slice(row, row + 1)
            paths = None if used[row].all() else used[row].nonzero()[:, 0].to(penalty.device)
            inputs = _only(example.features[row], paths)[None]
            self.scaler.fit(inputs, resolution[here], here)
            noise = self._noise_basis(example.terms[here], example.normals[here])[0]
            design, products = self._design(inputs, here), gram(noise) / noise.shape[1]
            return row, LeastSquares(design, _only(noise, paths), products, penalty), paths

        def solve(row: int, problem: LeastSquares, targets: Tensor, states: slice) -> Tensor:
            found = self._weights[row, states]
            found[:] = problem.solve(found, targets[states], passes)
            if not self.hedged and targets.shape[1] < LEAST_PATHS:
                # With so few paths in the money, nothing is known that would justify stopping.
                found[:, :1, 0] += found.new_tensor(never[row, states])
            return _predicted(problem.design, found[None], problem.noise[None])

        nothing = np.zeros((2, 1, machine.fitted_states, cash.shape[1]), cash.dtype)
        steps = range(machine.steps - machine.every + 1, machine.steps + 1)
        values = machine.induct(Valuation(cash, nothing), steps=steps).values
        fitted = nothing.copy()
        self._weights.zero_()
        # Dense products use torch's threads. Banded ones are too short for that, so whole rows are
        # prepared ahead, and many states are solved side by side.
        with alone() if is_banded(self.expansion) else nullcontext(1) as threads:
            groups, order = self._groups(threads), reversed(range(machine.rows))
            problems = ahead(prepare, order, 1) if threads > 1 else map(prepare, order)
            for row, problem, paths in problems:
                here, span = slice(row, row + 1), slice(machine.fitted_states)
                span = span if self.mixes is None else self._spans[row]
                held = values[span]
                if len(share):
                    held = held - self.with_shares(nothing, share, here).sum(0)[0, span]
                targets = _only(torch.from_numpy(held).to(penalty), paths)
                unit = _only(example.unit[row], paths) if len(example.unit) else None
                targets = self._mixed(row, targets if unit is None else targets / unit)
                work = partial(solve, row, problem, targets)
                solved = ahead(work, groups, len(groups)) if len(groups) > 1 else map(work, groups)
                found = torch.cat([*solved], dim=2)
                found = found if unit is None else found * unit
                found = found if self.mixes is None else self.mixes[row, span] @ found
                fitted[:, :, span] = _on_all_paths(found, paths, cash.shape[1])
                step = row * machine.every
                steps = range(max(step - machine.every + 1, 0), step + 1)
                valuation = Valuation(cash, self.with_shares(fitted, share, here))
                machine.induct(valuation, steps=steps, values=values)
                progress("fitting", 1 - row / machine.rows)
        return []

    def _mixed(self, row: int, targets: Tensor) -> Tensor:
        """The targets for the row's weights, which get their first guess here. The next row's fit
        is so near that the steps of all rows add up."""
        weights, has_guess = self._weights, self.hedged and row + 1 < self.machine.rows
        if has_guess:
            weights[row] = weights[row + 1]
            # A step's noise moves the value by the root of its length. The fit of a far shorter
            # step is mostly error, which must not be blown up.
            weights[row, :, 1:] *= min(math.sqrt(self._lengths[row] / self._lengths[row + 1]), 2)
        if self.mixes is None:
            return targets
        mixes = self._fit_mixes(row, targets)
        if has_guess:
            weights[row] = torch.tensordot(self.mixes[row].T @ self.mixes[row + 1], weights[row], 1)
        return mixes.T @ targets

    @property
    def _weights(self) -> Tensor:
        return self.weights.view(len(self.weights), -1, self.noise_size, self.expansion.size)

    @cached_property
    def _lengths(self) -> list[float]:
        return self.setup.fine_grid.lengths().tolist()

    @cached_property
    def _spans(self) -> list[slice]:
        """For each row, from the first to the last of the states that can be held on it."""
        holdable = self.machine.holdable
        ends = holdable.shape[1] - holdable[:, ::-1].argmax(1)
        return [*map(slice, self.machine.leading, ends)]

    def _fit_mixes(self, row: int, targets: Tensor) -> Tensor:
        """The main directions of the row's (span, paths) targets. Their sizes fall so fast that two
        steps of subspace iteration find them."""
        assert self.mixes is not None
        span, rank = self._spans[row], self.mixes.shape[2]
        sample = targets[:, :MIXED_PATHS].double()
        waves = torch.arange(len(sample))[:, None] * torch.arange(rank) * math.pi / len(sample)
        directions = waves.cos().to(sample)
        for _ in range(2):
            directions = torch.linalg.qr(sample @ torch.linalg.qr(sample.T @ directions).Q).Q
        self.mixes[row, span, : directions.shape[1]] = directions
        return self.mixes[row, span]

    @property
    def _numbers_per_row(self) -> int:
        encoder = self.encoder
        shares = 5 if self.setup.layout.nets_shares else 0
        cash = math.ceil(self.machine.slots / self.machine.rows)
        return encoder.size + encoder.term_count + encoder.normal_count + cash + shares

    def _groups(self, threads: int) -> list[slice]:
        states = self.fitted_functions
        width = math.ceil(states / min(max(states * self.noise_size // LEAST_COLUMNS, 1), threads))
        return [slice(first, first + width) for first in range(0, states, width)]

    def _signature_ridge(self) -> Tensor:
        """Beside state features, deep signature terms are many, nearly dependent and of little use.
        Left free, they get huge coefficients that cancel only on the training paths."""
        ridge = self.weights.new_zeros(self.expansion.size)
        if isinstance(self.setup.approximator, Linear):
            words = self.encoder.size - self.encoder.first_word
            strength = 1.0 if self.encoder.states else 0.01
            ridge[1 + self.encoder.first_word :][:words] = strength * words
        return ridge.diag()

    def _passes(self) -> list[tuple[int, int]]:
        if not self.hedged:
            return [(1, 2)]
        # Few rows differ more from each other, and can afford more steps each.
        effort = min(max(48 // self.machine.rows, 1), 8)
        return [(1, 1), (2, 2 * effort), (self.noise_size, 4 * effort)]

    def _training_set(self, progress: Progress) -> Example:
        def example(batch: Batch) -> Example:
            found = self.example(batch)
            return found if self.setup.model.path_discounts else found._replace(unit=found.unit[:0])

        count, stop = self.setup.paths.count(Stream.TRAIN), 0
        stored: list[Tensor] = []
        size, kept = self.encoder.size, self._numbers_per_row
        for parts in self.sampler.mapped(example, Stream.TRAIN, size, kept=kept):
            stored = stored or [part.new_empty(*part.shape[:-1], count) for part in parts]
            first, stop = stop, stop + parts[0].shape[-1]
            for whole, part in zip(stored, parts, strict=True):
                whole[..., first:stop] = part
            progress("simulating", stop / count)
        return Example(*stored)

    def _design(self, features: Tensor, rows: slice) -> Design:
        standardised, clip = self.scaler(features, rows), self.setup.layout.clip
        standardised[:, self.encoder.first_word :].clamp_(-clip, clip)
        return design_of(self.expansion, standardised)

    def _noise_basis(self, terms: Tensor, normals: Tensor) -> Tensor:
        rows, _, paths = terms.shape
        hinges = (normals[:, :, None] - self.knots).relu_().sub_(hinge_mean(-self.knots))
        return torch.cat([hinges.new_ones(rows, 1, paths), terms, hinges.flatten(1, 2)], 1)


def _numpy(values: Tensor) -> Array:
    return values.cpu().numpy()


def _only(values: Tensor, paths: Tensor | None) -> Tensor:
    """(count, paths): these paths, or all."""
    return values if paths is None else values.index_select(1, paths)


def _on_all_paths(fitted: Tensor, paths: Tensor | None, count: int) -> Array:
    if paths is not None:
        fitted = fitted.new_zeros(*fitted.shape[:3], count).index_copy_(3, paths, fitted)
    return fitted.cpu().numpy()


def _predicted(design: Design, weights: Tensor, noise: Tensor) -> Tensor:
    parts = slice(1), slice(1, None)
    return torch.stack([design.predict(weights[:, :, part], noise[:, part]) for part in parts])
