"""Least squares on the products of a basis in the features and a basis in the noise."""

import torch
from torch import Tensor

from sigcli.core.linalg import whitening
from sigcli.stopping.design import Design

RIDGE = 1e-5
"""On the change from the guess, relative to each column's size. Columns that are dependent, or
that differ on a few paths only, then get no wild coefficients."""


class LeastSquares:
    """Finds the W that minimises |target − noiseᵀ W basis|² summed over the paths of one row, plus
    the penalty and the ridge.

    The noise is nearly independent of the features, so the normal matrix is nearly the Kronecker
    product of two small ones. With that as the preconditioner a few steps of conjugate gradients
    do, and the large matrix is never formed.
    """

    def __init__(self, design: Design, noise: Tensor, noise_gram: Tensor, penalty: Tensor) -> None:
        """All that can be done before the targets are known. The noise is (terms, paths), and its
        `noise_gram` is the mean of its products, which more paths than these may estimate."""
        self.design, self.noise, self.penalty = design, noise, penalty
        basis_gram = design.gram() + penalty
        self.noise_root = whitening(noise_gram, RIDGE).to(noise.dtype)
        self.white_noise = self.noise_root @ noise
        self.to_white = self.noise_root @ noise_gram.to(noise.dtype)
        self.basis_root = whitening(basis_gram, RIDGE).T.to(noise.dtype)
        self.ridge = (RIDGE * basis_gram.diagonal()).to(noise.dtype)

    def solve(self, guess: Tensor, targets: Tensor, passes: list[tuple[int, int]]) -> Tensor:
        """From a (claims, terms, size) guess, for (claims, paths) targets.

        Each pass is a count of leading noise terms and of steps: taking the large effects out
        first keeps them from leaking into the rare hinges.
        """
        claims, penalty, ridge, root = len(targets), self.penalty, self.ridge, self.basis_root

        def predict(weights: Tensor, terms: Tensor) -> Tensor:
            return self.design.predict(weights[None], terms[None])[0]

        def inner(first: Tensor, second: Tensor) -> Tensor:
            return (first.double() * second).flatten(1).sum(1)[:, None, None]

        def ratio(first: Tensor, second: Tensor) -> Tensor:
            return (first / second).nan_to_num(0, 0, 0).to(guess.dtype)

        errors = targets - predict(guess, self.noise) if guess.any() else targets.clone()
        weights = self.to_white @ guess
        start = weights.clone()
        for count, steps in passes:
            active, terms = weights[:, :count], self.white_noise[:count]
            direction, size = torch.zeros_like(active), active.new_zeros(())
            earlier = active.new_zeros(claims, steps, active[0].numel())
            for index in range(steps):
                correlations = self.design.correlate(errors, terms)
                slope = correlations - active @ penalty - (active - start[:, :count]) * ridge
                descent = (slope @ root).view(claims, 1, -1)
                # Descents are orthogonal but for rounding, which would otherwise grow at each step.
                descent -= descent @ earlier.mT @ earlier
                previous, size = size, inner(descent, descent)
                earlier[:, index, None] = ratio(descent, size.sqrt())
                direction = descent.view_as(active) @ root.T + ratio(size, previous) * direction
                change = predict(direction, terms)
                stiffness = inner(direction, direction @ penalty + direction * ridge)
                # The textbook has `size` here, which diverges once only rounding is left to fit.
                step = ratio(inner(slope, direction), inner(change, change) + stiffness)
                active += step * direction
                errors.addcmul_(step[:, 0], change, value=-1)
        return guess + self.noise_root.T @ (weights - start)
