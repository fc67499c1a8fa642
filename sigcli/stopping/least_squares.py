"""Least squares on the products of a basis in the features and a basis in the noise."""

import torch
from torch import Tensor

from sigcli.core.linalg import whitening

RIDGE = 1e-5
"""On the change from the guess, relative to each column's size. Columns that are dependent, or
that differ on a few paths only, then get no wild coefficients."""
GRAM_PATHS = {"cpu": 2**13, "cuda": 2**18}


def conjugate_gradients(
    guess: Tensor,
    basis: Tensor,
    noise: Tensor,
    targets: Tensor,
    penalty: Tensor,
    passes: list[tuple[int, int]],
) -> Tensor:
    """From a (targets, noise, basis) guess towards the W that minimises, for each target,
    |target − noiseᵀ W basis|² summed over the paths, plus the penalty and the ridge.

    The noise is nearly independent of the features, so the normal matrix is nearly the Kronecker
    product of two small ones. With that as the preconditioner a few steps of conjugate gradients
    do, and the large matrix is never formed. Each pass is a count of leading noise terms and of
    steps: taking the large effects out first keeps them from leaking into the rare hinges.
    """
    claims, paths = targets.shape
    noise_gram = _gram(noise) / paths
    noise_root = whitening(noise_gram, RIDGE).to(basis.dtype)
    basis_gram = _gram(basis) + penalty
    basis_root = whitening(basis_gram, RIDGE).T.to(basis.dtype)
    ridge = (RIDGE * basis_gram.diagonal()).to(basis.dtype)

    def predict(weights: Tensor, terms: Tensor) -> Tensor:
        return (weights.flatten(0, 1) @ basis).view(claims, -1, paths).mul_(terms).sum(1)

    def inner(first: Tensor, second: Tensor) -> Tensor:
        return (first.double() * second).flatten(1).sum(1)[:, None, None]

    def ratio(first: Tensor, second: Tensor) -> Tensor:
        return (first / second).nan_to_num(0, 0, 0).to(basis.dtype)

    errors = targets - predict(guess, noise)
    noise, weights = noise_root @ noise, noise_root @ noise_gram.to(basis.dtype) @ guess
    start = weights.clone()
    for count, steps in passes:
        active, terms = weights[:, :count], noise[:count]
        direction, size = torch.zeros_like(active), active.new_zeros(())
        earlier = active.new_zeros(claims, steps, active[0].numel())
        for index in range(steps):
            correlations = ((errors[:, None] * terms).flatten(0, 1) @ basis.T).view_as(active)
            slope = correlations - active @ penalty - (active - start[:, :count]) * ridge
            descent = (slope @ basis_root).view(claims, 1, -1)
            # Descents are orthogonal but for rounding, which would otherwise grow at each step.
            descent -= descent @ earlier.mT @ earlier
            previous, size = size, inner(descent, descent)
            earlier[:, index, None] = ratio(descent, size.sqrt())
            direction = descent.view_as(active) @ basis_root.T + ratio(size, previous) * direction
            change = predict(direction, terms)
            stiffness = inner(direction, direction @ penalty + direction * ridge)
            # The textbook has `size` here, which diverges once only rounding is left to fit.
            step = ratio(inner(slope, direction), inner(change, change) + stiffness)
            active += step * direction
            errors -= step[:, 0] * change
    return guess + noise_root.T @ (weights - start)


def _gram(rows: Tensor) -> Tensor:
    """rows @ rowsᵀ in float64. In float32 its rounding can outweigh the ridge."""
    blocks = (block.double() for block in rows.split(GRAM_PATHS[rows.device.type], dim=1))
    return torch.stack([block @ block.T for block in blocks]).sum(0)
