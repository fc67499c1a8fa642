"""Least squares on the products of a basis in the features and a basis in the noise."""

from functools import partial

import torch
from torch import Tensor

from sigcli.core.linalg import conjugate_gradients, whitening
from sigcli.stopping.learners.design import Design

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
        """From a (states, terms, size) guess, for (states, paths) targets.

        Each pass is a count of leading noise terms and of steps: taking the large effects out
        first keeps them from leaking into the rare hinges.
        """
        penalty, ridge, root = self.penalty, self.ridge, self.basis_root

        def predict(weights: Tensor, terms: Tensor) -> Tensor:
            return self.design.predict(weights[None], terms[None])[0]

        def normal_product(terms: Tensor, direction: Tensor) -> Tensor:
            image = self.design.correlate(predict(direction, terms), terms)
            return image + direction @ penalty + direction * ridge

        errors = targets - predict(guess, self.noise) if guess.any() else targets
        start = self.to_white @ guess
        change = torch.zeros_like(start)
        for count, steps in passes:
            terms, so_far = self.white_noise[:count], change[:, :count]
            slope = self.design.correlate(errors, terms) - (start[:, :count] + so_far) @ penalty
            step = conjugate_gradients(
                partial(normal_product, terms),
                slope - so_far * ridge,
                steps,
                precondition=lambda residual: residual @ root @ root.T,
            )
            so_far += step
            if (count, steps) != passes[-1]:
                errors = errors - predict(step, terms)
        return guess + self.noise_root.T @ change
