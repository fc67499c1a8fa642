"""The Black–Scholes model that stands in for a source of paths, and its exact delta."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.black import implied_volatility
from sigcli.core.grid import Grid
from sigcli.core.linalg import running_sum
from sigcli.core.noise import Noise, Stream
from sigcli.hedging.market import Market
from sigcli.models.base import Model, TradedModel

PRICING_STEPS = 2**22
REACH = 8
"""The table covers this many standard deviations of the final log-price on each side."""
LEAST_DEVIATION = 1e-4


class BlackScholes(Model):
    """Prices that are lognormal, once the worth of the cash dividends to come is set aside."""

    traded = trusted = thread_safe = True

    forwards: list[list[float]] = []  # noqa: RUF012
    """(steps + 1, assets): the mean of the lognormal part."""
    escrow: list[list[float]] = []  # noqa: RUF012
    """(steps + 1, assets): the rest."""
    covariance: list[list[float]]
    """Of a year's log returns."""

    @classmethod
    def like(cls, market: Market) -> "BlackScholes":
        """At the European's implied volatility. A file, or several assets, give the covariance of
        their training paths."""
        setup, model = market.setup, market.setup.model
        count = min(setup.paths.count(Stream.TRAIN), PRICING_STEPS // setup.fine_grid.steps)
        batches = setup.sampler.batches(Stream.TRAIN, paths=range(max(count, 2)))
        prices = torch.cat([market.prices(batch.channels).cpu() for batch in batches], 2).double()
        forwards = (prices[0, :, 0] - market.escrow[0]) * market.growth
        returns = (prices / forwards[..., None]).log().diff(dim=0).transpose(0, 1).flatten(1)
        covariance = torch.atleast_2d(returns.cov()) / setup.grid.dt
        if isinstance(model, Model) and model.underlyings == 1:
            volatility = _implied(market, float(forwards[-1]))
            if volatility > 0 or market.escrow.any():
                covariance.fill_(volatility**2)
        escrow = market.escrow.tolist()
        return cls(forwards=forwards.tolist(), escrow=escrow, covariance=covariance.tolist())

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(f"price_{asset + 1}" for asset in range(self.underlyings))

    @property
    def underlyings(self) -> int:
        return len(self.covariance)

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, self.underlyings)
        covariance = grid.dt * torch.tensor(self.covariance, dtype=torch.float64)
        values, vectors = torch.linalg.eigh(covariance)
        returns = (vectors * values.relu().sqrt()).to(normals) @ normals
        returns -= covariance.diagonal()[:, None].to(normals) / 2
        forwards, escrow = normals.new_tensor([self.forwards, self.escrow])[..., None]
        return Batch(escrow.addcmul(forwards, running_sum(returns).exp_()))

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [*(channels / channels[0]).log_().unbind(1)]


def _implied(market: Market, forward: float) -> float:
    """At the claim's strike; at the forward if it has none, or if few paths pass it."""
    setup, model = market.setup, market.setup.model
    if isinstance(model, TradedModel) and model.lognormal and not market.escrow.any():
        assert model.log_characteristic_function
        return math.sqrt(-2 * model.log_characteristic_function(np.ones(1), 1.0)[0].real)
    paths = range(max(PRICING_STEPS // setup.fine_grid.steps, 2**15))
    batches = setup.sampler.batches(Stream.PILOT, paths=paths)
    finals = torch.cat([batch.channels[-1, 0].double().cpu() for batch in batches])
    finals *= forward / finals.mean()
    strike = getattr(setup.claim, "strike", None)
    if not isinstance(strike, float) or not 0.005 < (finals > strike).double().mean() < 0.995:
        strike = forward
    price = float((finals - strike).relu().mean())
    return float(implied_volatility(price, forward, strike, setup.grid.horizon, call=True))


class TabulatedDelta(nn.Module):
    """The delta of any claim on one final price, at each step and on a grid of log-prices.

    The payoff is taken as linear within each cell, and so as a sum of call spreads.
    """

    table: Tensor
    origins: Tensor
    escrow: Tensor
    spacing: Tensor

    def __init__(self, steps: int, cells: int) -> None:
        super().__init__()
        self.register_buffer("table", torch.zeros(steps, cells))
        self.register_buffer("origins", torch.zeros(steps, 1))
        self.register_buffer("escrow", torch.zeros(steps, 1))
        self.register_buffer("spacing", torch.ones(()))

    def fit(self, market: Market, model: BlackScholes) -> None:
        setup, (steps, cells) = market.setup, self.table.shape
        assert setup.claim is not None
        deviation = max(math.sqrt(model.covariance[0][0] * setup.grid.horizon), LEAST_DEVIATION)
        spacing = 2 * REACH * deviation / cells
        forwards = torch.tensor(model.forwards, dtype=torch.float64)
        # The payoff's nodes reach twice as far as the table's. Half a cell off, they keep a jump at
        # today's forward in the middle of its cell.
        offsets = spacing * torch.arange(-cells - 0.5, cells + 1, dtype=torch.float64)
        finals = forwards[-1] * offsets.exp()
        paths = finals.expand(setup.fine_grid.steps + 1, 1, -1).clone()
        paths[:-1] = forwards[0] + market.escrow[0]
        slopes = setup.claim.settlement(paths, setup.fine_grid).diff() / finals.diff()
        spreads = deviation * (1 - torch.arange(steps, dtype=torch.float64)[:, None] / steps).sqrt()
        near = offsets[cells // 2 : -cells // 2]
        # Differences of N(d₁) between neighbouring strikes.
        weights = torch.special.ndtr(near / spreads - spreads / 2).diff()
        spectra = torch.fft.rfft(slopes[:-1]) * torch.fft.rfft(weights, 2 * cells).conj()
        deltas = torch.fft.irfft(spectra)[:, :cells]
        self.table.copy_(deltas * market.yields[-1] / market.yields[:-1])
        self.origins.copy_(forwards[:-1].log() - spacing * cells / 2)
        self.escrow.copy_(market.escrow[:-1])
        self.spacing.fill_(spacing)

    def forward(self, prices: Tensor) -> Tensor:
        """From (steps + 1, 1, paths) to (steps, 1, paths)."""
        logs = (prices[:-1, 0] - self.escrow).log_()
        place = logs.sub_(self.origins).div_(self.spacing).nan_to_num_()
        cells = place.clamp_(0, self.table.shape[1] - 1.01).long()
        ends = self.table.gather(1, cells), self.table[:, 1:].gather(1, cells)
        return torch.lerp(*ends, place.frac_())[:, None]
