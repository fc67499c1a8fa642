"""Least squares on the products of a basis in the features and a basis in the noise."""

import torch
from torch import Tensor

from sigcli.core.linalg import whitening

RIDGE = 1e-5
"""Only of the preconditioner: dependent columns are harmless, and the fit is not shrunk."""
GRAM_BLOCK = 1024


def improve(
    guess: Tensor,
    basis: Tensor,
    noise: Tensor,
    targets: Tensor,
    penalty: Tensor,
    stages: list[tuple[int, int]],
) -> Tensor:
    """From a (targets, noise, basis) guess towards the W that minimises, for each target,
    |target − noiseᵀ W basis|² summed over the paths, plus the penalty.

    The noise is nearly independent of the features, so the normal matrix is nearly the Kronecker
    product of two small ones. With that as the preconditioner a few steps of conjugate gradients
    do, and the large matrix is never formed. Each stage is a count of leading noise terms and of
    steps: taking the large effects out first keeps them from leaking into the rare hinges.
    """
    claims, paths = targets.shape
    noise_gram = _gram(noise) / paths
    noise_root = whitening(noise_gram, RIDGE).to(basis.dtype)
    basis_root = whitening(_gram(basis) + penalty, RIDGE).T.to(basis.dtype)

    def predict(weights: Tensor, terms: Tensor) -> Tensor:
        return (weights.flatten(0, 1) @ basis).view(claims, -1, paths).mul_(terms).sum(1)

    def inner(first: Tensor, second: Tensor) -> Tensor:
        return (first.double() * second).flatten(1).sum(1)[:, None, None]

    def ratio(first: Tensor, second: Tensor) -> Tensor:
        return (first / second).nan_to_num(0, 0, 0).to(basis.dtype)

    errors = targets - predict(guess, noise)
    noise, weights = noise_root @ noise, noise_root @ noise_gram.to(basis.dtype) @ guess
    start = weights.clone()
    for count, steps in stages:
        active, terms = weights[:, :count], noise[:count]
        direction, size = torch.zeros_like(active), active.new_zeros(())
        for _ in range(steps):
            correlations = ((errors[:, None] * terms).flatten(0, 1) @ basis.T).view_as(active)
            descent = (correlations - active @ penalty) @ basis_root
            previous, size = size, inner(descent, descent)
            direction = descent @ basis_root.T + ratio(size, previous) * direction
            change = predict(direction, terms)
            step = ratio(size, inner(change, change) + inner(direction, direction @ penalty))
            active += step * direction
            errors -= step[:, 0] * change
    return guess + noise_root.T @ (weights - start)


def _gram(rows: Tensor) -> Tensor:
    """rows @ rowsᵀ, as short products that are summed in float64."""
    whole = rows.shape[1] // GRAM_BLOCK * GRAM_BLOCK
    blocks: Tensor = rows[:, :whole].unflatten(1, (-1, GRAM_BLOCK)).transpose(0, 1)
    return (blocks @ blocks.mT).double().sum(0) + rows[:, whole:] @ rows[:, whole:].T
