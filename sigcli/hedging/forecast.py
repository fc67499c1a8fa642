"""A linear forecast of the next move, from only those features that the data can vouch for."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sigcli.core.linalg import gram, with_constant

DEPENDENT = 1e-6


class Forecast(nn.Module):
    """From (steps, features, paths) to (steps, assets, paths), with a mean square of 1 or 0."""

    weights: Tensor

    def __init__(self, features: int, assets: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(assets, 1 + features))

    def fit(self, samples: Iterable[tuple[Tensor, Tensor]], moves: int, floors: Tensor) -> None:
        """From batches of features and their next moves, of which `moves` an asset are distinct.
        A feature's spread below its floor is rounding error."""
        size, total = self.weights.shape[1], torch.zeros(())
        for features, targets in samples:
            values = torch.cat([with_constant(features), targets], 1)
            total = total + gram(values).cpu()
        moments = total / total[0, 0]
        # Centred features leave the constant to stand for the drift, which must earn its place too.
        centring = torch.eye(len(moments), dtype=torch.float64)
        centring[1:size, 0] = -moments[0, 1:size]
        moments = centring @ moments @ centring.T
        live = moments.diagonal()[:size] > nn.functional.pad(floors.cpu(), (1, 0)).square()
        for asset, weights in enumerate(self.weights):
            chosen = _select(moments, live, size + asset, moves)
            known, cross = moments[chosen][:, chosen], moments[chosen, size + asset]
            fitted = torch.linalg.solve(known, cross)
            weights.copy_((fitted / (fitted @ cross).sqrt()) @ centring[chosen, :size])

    def forward(self, features: Tensor) -> Tensor:
        return self.weights[:, :1] + self.weights[:, 1:] @ features


def _select(moments: Tensor, live: Tensor, target: int, moves: int) -> list[int]:
    """Forward selection, for as long as Schwarz's criterion improves."""
    chosen: list[int] = []
    left, size = moments.clone(), len(live)
    while True:
        spreads = left.diagonal()[:size]
        usable = live & (spreads > DEPENDENT * moments.diagonal()[:size])
        shares = torch.where(usable, left[target, :size].square() / spreads, 0)
        best = int(shares.argmax())
        if not moves * shares[best] > math.log(max(moves, 8)) * left[target, target]:
            return chosen
        chosen.append(best)
        left = left - torch.outer(left[best], left[best]) / left[best, best]
