"""How the assets move, as the training paths show it, so that no model need declare it."""

import torch
from torch import Tensor, nn

LEAST_SINGULAR_VALUE = 0.03
"""No asset's shock is quite a mix of the others', so that any few can be made independent."""
NEGLIGIBLE = 0.01
"""A share of a shock's variance that does not repay a product with the whole matrix."""


class AssetMoves(nn.Module):
    """Over a time dt, each value moves by about drift · dt + volatility · √dt · shock.

    The shocks are fixed mixes of the step's noise. However badly the mixes fit the model, shocks
    from standard normals are standard normals with exactly the `correlation`.
    """

    drift: Tensor
    volatility: Tensor
    loadings: Tensor
    """(assets, sources), with rows of length 1."""
    correlation: Tensor
    has_one_factor: Tensor
    """Whether each row of `loadings` has one number beside the diagonal."""

    def __init__(self, assets: int, sources: int) -> None:
        super().__init__()
        self.register_buffer("drift", torch.zeros(assets, 1))
        self.register_buffer("volatility", torch.ones(assets, 1))
        self.register_buffer("loadings", torch.eye(assets, sources))
        self.register_buffer("correlation", torch.eye(assets))
        self.register_buffer("has_one_factor", torch.tensor(False))

    def fit(self, changes: Tensor, noise: Tensor | None, dt: Tensor) -> None:
        """From (steps, assets, paths) changes, any (steps, sources, paths) noise, and the
        (steps, 1, 1) lengths of the steps."""
        drift = changes.mean((0, 2))[:, None] / dt.mean()
        moves = _centred((changes - drift * dt) / dt.sqrt())
        samples, volatility = moves.shape[1], moves.std(1, keepdim=True)
        volatility = volatility.clamp(min=1e-3 * volatility.max().item() + 1e-12)
        if noise is None:
            squares, vectors = torch.linalg.eigh(_products(*[moves / volatility] * 2))
            loadings = vectors * squares.clamp(min=0).sqrt() @ vectors.T
        else:
            sources = _centred(noise)
            inverse = torch.linalg.pinv(_products(sources, sources), rtol=1e-5, hermitian=True)
            loadings = _products(moves / volatility, sources) @ inverse
        left, sizes, right = torch.linalg.svd(loadings, full_matrices=False)
        loadings = left * sizes.clamp(min=LEAST_SINGULAR_VALUE) @ right
        if len(loadings) == loadings.shape[1]:
            common = (loadings.sum(1) - loadings.diagonal()) / (len(loadings) - 1)
            simple = common[:, None] + (loadings.diagonal() - common).diag()
            missed = (loadings - simple).square().sum(1).mean() - len(loadings) / samples
            is_regular = torch.linalg.svdvals(simple)[-1] > LEAST_SINGULAR_VALUE / 2
            self.has_one_factor.copy_((missed < NEGLIGIBLE) & is_regular)
            loadings = simple if self.has_one_factor else loadings
        loadings = nn.functional.normalize(loadings + 1e-12)
        if noise is not None:
            # What the noise explains of the mean move is chance.
            chance = (noise * dt.sqrt()).mean((0, 2))[:, None] / dt.mean()
            drift = drift - volatility * loadings.to(drift) @ chance
        self.drift.copy_(drift)
        self.volatility.copy_(volatility)
        self.loadings.copy_(loadings)
        self.correlation.copy_(loadings @ loadings.T)

    def shocks(self, noise: Tensor) -> Tensor:
        """(rows, sources, paths) to (rows, assets, paths)."""
        if not self.has_one_factor:
            return self.loadings @ noise
        own, common = self._factors()
        return (own * noise).addcmul_(common, noise.sum(1, keepdim=True))

    def covariances(self, amounts: Tensor) -> Tensor:
        """Of each shock with the sum of (rows, assets, paths) amounts of all."""
        if not self.has_one_factor:
            return self.correlation @ amounts
        own, common = self._factors()
        return self.shocks((own * amounts).add_((common * amounts).sum(1, keepdim=True)))

    def _factors(self) -> tuple[Tensor, Tensor]:
        common = self.loadings.roll(1, dims=1).diagonal()[:, None]
        return self.loadings.diagonal()[:, None] - common, common


def _centred(series: Tensor) -> Tensor:
    """(steps, count, paths) to (count, samples)."""
    samples = series.transpose(0, 1).flatten(1)
    return samples - samples.mean(1, keepdim=True)


def _products(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).double() / first.shape[1]
