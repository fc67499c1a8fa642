"""A linear function of the features and of splines in the state features."""

from typing import Annotated

import torch
from torch import Tensor

from sigcli.core.settings import within
from sigcli.solving.approximators.base import Basis, Expansion


class Linear(Basis):
    """A constant, the features, and quadratic B-splines on `knots` cells of each state feature.

    Without state features this is the plain linear functional of the signature.
    """

    trusted = thread_safe = True

    knots: Annotated[int, within("[0, 1000]")] | None = None
    """The cells of each spline, or 0 for no splines."""
    smoothing: Annotated[float, within("[0, 1e12]")] = 1.0
    """The penalty on the splines' curvature, in paths. Past 64 cells it grows with their cube, so
    that finer splines are no rougher."""
    reach: Annotated[float, within("(0, 100]")] = 4.0
    """The splines cover this many standard deviations on each side, and are flat beyond."""

    def build(self, features: int, states: int) -> Expansion:
        assert self.knots is not None
        return Splines(
            features, states if self.knots else 0, self.knots, self.smoothing, self.reach
        )


class Splines(Expansion):
    def __init__(
        self, features: int, states: int, knots: int, smoothing: float, reach: float
    ) -> None:
        # Penalising second differences carries the fit across cells that hold few paths.
        curvature = torch.eye(knots + 2).diff(n=2, dim=0)
        smoothing *= max(knots / 64, 1) ** 3
        roughness = [smoothing * curvature.T @ curvature] * states
        super().__init__(torch.block_diag(torch.zeros(1 + features, 1 + features), *roughness))
        self.states, self.knots, self.reach = states, knots, reach

    def forward(self, features: Tensor) -> Tensor:
        rows, count, paths = features.shape
        basis = features.new_zeros(rows, self.size, paths)
        basis[:, 0] = 1
        basis[:, 1 : 1 + count] = features
        if self.states:
            starts, bands = self.bands(features)
            for shift, band in enumerate(bands.unbind(2)):
                basis[:, shift:].scatter_(1, starts.long(), band)
        return basis

    def bands(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each state meets three splines on a path: the (rows, states, paths) place of the first in
        the basis, and their (rows, states, 3, paths) values."""
        position = (features[:, : self.states].nan_to_num() / self.reach + 1) * (self.knots / 2)
        position = position.clamp_(0, self.knots * (1 - 1e-6))
        states = torch.arange(self.states, dtype=torch.int32, device=features.device)[:, None]
        starts = position.int() + (1 + features.shape[1] + states * (self.knots + 2))
        offset = position.frac()
        left, right = (1 - offset).square_() / 2, offset.square() / 2
        return starts, torch.stack([left, 1 - left - right, right], dim=2)
