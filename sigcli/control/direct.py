"""Linear policies for linear-quadratic problems, from their normal equations."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.control.gradient_variate import GradientVariate
from sigcli.control.policies import SPECTRAL_CUTOFF, Policy
from sigcli.control.problem import ControlSetup
from sigcli.control.quadratic import Quadratic
from sigcli.core.batch import Batch
from sigcli.core.errors import NumericalError
from sigcli.core.linalg import conjugate_gradients, gram, inverse_root, with_constant
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress

NOT_CONVEX = "the cost is not finite and convex in the control, so it has no minimum"
PILOT_STEPS = 2**17
"""Paths times steps."""
MOST_FACTORISED = 2048
"""Unknowns of a time-varying policy. Past this, conjugate gradients take less time."""
TOLERANCES = 1e-5, 1e-3
"""Of the squared residual in conjugate gradients: for the solution, and for its correction."""
MOST_ITERATIONS = 1000

Solve = Callable[[Tensor, float], Tensor]
"""From a (steps, controls, size) right-hand side and a tolerance to the solution."""


class _Part(NamedTuple):
    features: Tensor
    """(steps, 1 + features, paths)"""
    gradient: Tensor
    """(steps, controls, paths), where the control is zero."""

    @classmethod
    def of(cls, policy: Policy, batch: Batch) -> "_Part":
        dynamics = policy.dynamics
        idle = dynamics.constant(0.0, batch.channels)
        gradient = dynamics.gradient(*dynamics.drive(batch.channels), idle)
        return cls(with_constant(policy.inputs(batch.channels)), gradient.transpose(0, 1))


@torch.no_grad()
def fit_constant(setup: ControlSetup, policy: Policy, progress: Progress) -> None:
    """A first solve on a few paths shows what `GradientVariate` should take out of the second."""
    dynamics, count = policy.dynamics, setup.paths.count(Stream.TRAIN)
    quadratic, variate = Quadratic(dynamics), GradientVariate(setup, dynamics.controls)
    batches = partial(setup.sampler.batches, Stream.TRAIN, policy.footprint)

    def solve(batches: Iterable[Batch]) -> None:
        size, done = policy.weights.numel(), 0
        curvature, slope = policy.weights.new_zeros(size, size), torch.zeros_like(policy.weights)
        for batch in batches:
            features, gradient = _Part.of(policy, batch)
            curvature += quadratic.curvature(features)
            slope += (variate.without(variate.noise(batch), gradient) @ features.mT).sum(0)
            progress("fitting", (done := done + len(batch)) / count)
        policy.weights.copy_(minimise(curvature, slope.flatten()).view_as(slope))

    def gradient(batch: Batch) -> Tensor:
        controls = policy.controls(policy.inputs(batch.channels)).transpose(0, 1)
        return dynamics.gradient(*dynamics.drive(batch.channels), controls).transpose(0, 1)

    if variate.size:
        pilot = list(batches(range(min(count, max(PILOT_STEPS // setup.fine_grid.steps, 256)))))
        solve(pilot)
        variate.fit([*map(variate.noise, pilot)], [*map(gradient, pilot)])
    solve(batches())


def time_varying_bytes(steps: int, features: int, controls: int, paths: int) -> int:
    """What the solve needs for a group of paths, with as much again to work in."""
    return 16 * steps * (1 + features + 2 * controls) * paths


@torch.no_grad()
def fit_time_varying(setup: ControlSetup, policy: Policy, progress: Progress) -> None:
    """The normal matrix is K[j, k] · E[φ_j φ_kᵀ]. Each group of paths that fits in memory is
    solved, and then corrected for the luck of its own future. The solutions are averaged."""
    quadratic, count = Quadratic(policy.dynamics), setup.paths.count(Stream.TRAIN)
    steps, controls, size = policy.weights.shape
    variate = GradientVariate(setup, controls)
    room = setup.hardware.budget_bytes() / time_varying_bytes(steps, size - 1, controls, 1)
    for paths in _groups(count, room):
        parts, noise = [], []
        for batch in setup.sampler.batches(Stream.TRAIN, policy.features.size, paths):
            parts.append(_Part.of(policy, batch))
            noise.append(variate.noise(batch))
        method = _factorised if policy.weights.numel() <= MOST_FACTORISED else _iterative
        solve = method(quadratic, [part.features for part in parts])
        weights = -solve(_total(p.gradient @ p.features.mT for p in parts), TOLERANCES[0])
        for part in parts:
            part.gradient.add_(quadratic.product(weights @ part.features))
        variate.fit(noise, [part.gradient for part in parts])
        slope = _total(
            variate.without(n, p.gradient) @ p.features.mT
            for n, p in zip(noise, parts, strict=True)
        )
        policy.weights.add_(weights - solve(slope, TOLERANCES[1]), alpha=len(paths) / count)
        progress("fitting", paths.stop / count)
        # It holds this group, which would stay in memory beside the next.
        del solve


def minimise(curvature: Tensor, slope: Tensor) -> Tensor:
    """The ℓ that minimises ½ ℓᵀ curvature ℓ + slopeᵀ ℓ, ignoring directions that are rounding."""
    finite = curvature.isfinite().all()
    if not finite or torch.linalg.eigvalsh(curvature)[0] < -1e-8 * curvature.norm():
        raise NumericalError(NOT_CONVEX)
    root = inverse_root(curvature, SPECTRAL_CUTOFF)
    return -root @ (root.T @ slope)


def _groups(count: int, most: float) -> Iterator[range]:
    """Of equal sizes."""
    groups = math.ceil(count / most)
    return (range(count * n // groups, count * (n + 1) // groups) for n in range(groups))


def _total(terms: Iterator[Tensor]) -> Tensor:
    return reduce(torch.add, terms)


def _factorised(quadratic: Quadratic, features: list[Tensor]) -> Solve:
    (steps, size, _), controls = features[0].shape, quadratic.dynamics.controls
    moments = _total(gram(part.flatten(0, 1)) for part in features)
    hessian = quadratic.hessian(moments).view(steps, controls, 1, steps, controls, 1)
    normal = (hessian * moments.view(steps, 1, size, steps, 1, size)).flatten(3).flatten(0, 2)
    diagonal = normal.diagonal()
    diagonal.add_(torch.where(diagonal > 0, 1e-9 * diagonal + 1e-12 * diagonal.mean(), 1))
    factor, failed = torch.linalg.cholesky_ex(normal)
    if failed:
        raise NumericalError(NOT_CONVEX)
    return lambda slope, _: torch.cholesky_solve(slope.reshape(-1, 1), factor).view_as(slope)


def _iterative(quadratic: Quadratic, features: list[Tensor]) -> Solve:
    """Conjugate gradients. The features are whitened, so the normal matrix is no worse conditioned
    than K, however many the steps."""

    def product(weights: Tensor) -> Tensor:
        image = _total(quadratic.product(weights[0] @ part) @ part.mT for part in features)
        if not (weights * image).sum() > 0:
            raise NumericalError(NOT_CONVEX)
        return image[None]

    def solve(slope: Tensor, tolerance: float) -> Tensor:
        return conjugate_gradients(product, slope[None], MOST_ITERATIONS, tolerance)[0]

    return solve
