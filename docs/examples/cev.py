"""A model of your own: constant elasticity of variance."""

import torch

from sigcli import Batch, Grid, Noise, TradedModel


class CEV(TradedModel):
    """dS = (rate − dividend) S dt + volatility · (S / spot)^(elasticity − 1) S dW"""

    volatility: float = 0.2
    elasticity: float = 0.5

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, 1)  # (steps, sources, paths)
        prices = [torch.full_like(normals[0], self.spot)]
        for normal in normals:
            relative = (prices[-1] / self.spot).clamp(min=0.01)
            deviation = self.volatility * relative ** (self.elasticity - 1) * grid.dt**0.5
            drift = (self.rate - self.dividend) * grid.dt - deviation**2 / 2
            prices.append(prices[-1] * torch.exp(drift + deviation * normal))
        return Batch(torch.stack(prices), innovations=normals, normals=normals)
