"""Linear policies for linear-quadratic problems: one pass for the normal equations, one solve."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sigcli.control.policies import (
    SPECTRAL_CUTOFF,
    Policy,
    TimeVaryingPolicy,
    with_constant,
)
from sigcli.control.problem import ControlProblem
from sigcli.control.quadratic import Quadratic
from sigcli.core.errors import NumericalError
from sigcli.core.linalg import inverse_root
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.setup import Setup

NOT_CONVEX = "the cost is not finite and convex in the control, so it has no minimum"
BLOCK = 1024
"""Rows of the time-varying normal matrix that are worked on at once."""


@torch.no_grad()
def fit_constant(setup: Setup[ControlProblem], policy: Policy, progress: Progress) -> None:
    quadratic, size = Quadratic(policy.dynamics), policy.weights.numel()
    curvature, slope = policy.weights.new_zeros(size, size), torch.zeros_like(policy.weights)
    for features, gradient in _training_pass(setup, policy, policy.footprint, progress):
        curvature += quadratic.curvature(features)
        slope += (gradient @ features.mT).sum(0)
    policy.weights.copy_(minimise(curvature, slope.flatten()).view_as(slope))


@torch.no_grad()
def fit_time_varying(
    setup: Setup[ControlProblem], policy: TimeVaryingPolicy, progress: Progress
) -> None:
    """The normal matrix is K[j, k] · E[φ_j φ_kᵀ]. Only its lower triangle is computed."""
    steps, controls, size = policy.weights.shape
    gram, slope = (
        policy.weights.new_zeros(steps * size, steps * size),
        torch.zeros_like(policy.weights),
    )
    # Several hundred paths a product keep it from being bound by memory.
    for features, gradient in _training_pass(setup, policy, 8, progress):
        slope += gradient @ features.mT
        rows = features.flatten(0, 1)
        for first in range(0, len(rows), BLOCK):
            stop = first + BLOCK
            gram[first:stop, :stop].addmm_(rows[first:stop], rows[:stop].T)
    hessian = Quadratic(policy.dynamics).hessian(gram).view(steps, controls, 1, steps, controls, 1)
    if controls > 1:
        _mirror(gram)
    gram = gram.view(steps, 1, size, steps, 1, size).expand(-1, controls, -1, -1, controls, -1)
    normal = gram.contiguous().mul_(hessian).view(slope.numel(), -1)
    del gram
    diagonal = normal.diagonal()
    diagonal.add_(torch.where(diagonal > 0, 1e-9 * diagonal + 1e-12 * diagonal.mean(), 1))
    # Through the transposed view, LAPACK factorises in place.
    info = normal.new_empty((), dtype=torch.int32)
    torch.linalg.cholesky_ex(normal.mT, upper=True, out=(normal.mT, info))
    if info:
        raise NumericalError(NOT_CONVEX)
    half = torch.linalg.solve_triangular(normal, -slope.view(-1, 1), upper=False)
    policy.weights.copy_(torch.linalg.solve_triangular(normal.mT, half, upper=True).view_as(slope))


def minimise(curvature: Tensor, slope: Tensor) -> Tensor:
    """The ℓ that minimises ½ ℓᵀ curvature ℓ + slopeᵀ ℓ, ignoring directions that are rounding."""
    finite = curvature.isfinite().all()
    if not finite or torch.linalg.eigvalsh(curvature)[0] < -1e-8 * curvature.norm():
        raise NumericalError(NOT_CONVEX)
    root = inverse_root(curvature, SPECTRAL_CUTOFF)
    return -root @ (root.T @ slope)


def _training_pass(
    setup: Setup[ControlProblem], policy: Policy, footprint: int, progress: Progress
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of (steps, 1 + features, paths) features and (steps, controls, paths) gradients."""
    dynamics, done = policy.dynamics, 0
    for batch in setup.sampler.batches(Stream.TRAIN, footprint):
        idle = dynamics.constant(0.0, batch.channels)
        gradient = dynamics.gradient(*dynamics.drive(batch.channels), idle)
        yield with_constant(policy.inputs(batch.channels)), gradient.transpose(0, 1)
        done += len(batch)
        progress("fitting", done / setup.paths.count(Stream.TRAIN))


def _mirror(lower: Tensor) -> None:
    lower.tril_().add_(lower.tril(-1).T)
