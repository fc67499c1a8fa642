"""Geometric Brownian motion."""

import math
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import field_validator, model_validator
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import Curve, RateCurve, checked, is_pieces
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, per_step
from sigcli.core.noise import Noise
from sigcli.core.settings import Correlation, Positive, Volatility, within
from sigcli.models.base import TradedModel

EACH = "or a list with one for each asset"
LISTS = ("spot", "volatility", "dividend", "correlation")

Spots = Annotated[
    Positive | tuple[Positive, ...],
    checked(f"must be a number in [1e-12, 1e12] (positive), {EACH}"),
]
Volatilities = Annotated[
    Volatility | tuple[Volatility, ...], checked(f"must be in [0, 5] (20% is 0.2), {EACH}")
]
Yields = Annotated[
    RateCurve | tuple[RateCurve, ...],
    checked(f"must be in [-1, 1] (5% is 0.05), or [[until, yield], …] with rising times, {EACH}"),
]
Correlations = Annotated[
    Correlation | tuple[tuple[Correlation, ...], ...],
    checked("must be in [-1, 1], or a matrix of such numbers", timed=False),
]


class GBM(TradedModel):
    """dS = (rate − dividend) S dt + volatility · S dW for each asset, simulated exactly."""

    trusted = thread_safe = sufficient_state = uneven_steps = True
    proportional = risk_neutral = assets_apart = follows_market = lognormal = True
    continuous, weak_order = True, None

    spot: Spots = 100.0  # type: ignore[assignment]
    """Today's price, or a list with each asset's."""
    dividend: Yields = 0.0  # type: ignore[assignment]
    """The continuous dividend yield a year, or forward yields as [[until, yield], …]; or a list
    with each asset's."""
    volatility: Volatilities = 0.2
    """The standard deviation of the log return over a year, or a list with each asset's."""
    assets: Annotated[int, within("[1, 500]")] = 1
    """The number of assets. If it is left at 1, any list gives it."""
    correlation: Correlations = 0.0
    """The correlation of each pair of assets, or their matrix."""

    @model_validator(mode="before")
    @classmethod
    def _lists_count_the_assets(cls, keys: dict[str, Any]) -> dict[str, Any]:
        lengths = [len(keys[key]) for key in LISTS if _is_list(key, keys.get(key))]
        return (
            keys | {"assets": lengths[0] or 1} if lengths and keys.get("assets", 1) == 1 else keys
        )

    @field_validator("spot", "volatility", "dividend")
    @classmethod
    def _one_asset_has_numbers(cls, value: Any, info: Any) -> Any:
        if _is_list(info.field_name, value) and len(value) == 1:
            raise ValueError("is a list of one; give the entry itself, which holds for all assets")
        return value

    @field_validator("correlation")
    @classmethod
    def _is_a_correlation_matrix(cls, rows: Any) -> Any:
        if isinstance(rows, tuple):
            if any(len(row) != len(rows) for row in rows):
                raise ValueError("must be a square matrix, with a row and a column for each asset")
            matrix = torch.tensor(rows, dtype=torch.float64)
            if max((matrix - matrix.T).abs().max(), (matrix.diagonal() - 1).abs().max()) > 1e-12:
                raise ValueError("must be symmetric, with 1 on its diagonal")
            if (least := torch.linalg.eigvalsh(matrix)[0]) < -1e-10:
                raise ValueError(
                    f"is no correlation matrix, since it has the eigenvalue {least:.3g}"
                )
        return rows

    @model_validator(mode="after")
    def _lists_agree(self) -> "GBM":
        for key in LISTS:
            if _is_list(key, value := getattr(self, key)) and len(value) != self.assets:
                raise ValueError(
                    f"model.{key} has {len(value)} entries for {self.assets} assets; model.assets "
                    "and the lengths of all lists must agree"
                )
        return self

    @property
    def channel_names(self) -> tuple[str, ...]:
        return _names(self.assets)

    @property
    def underlyings(self) -> int:
        return self.assets

    @property
    def spots(self) -> tuple[float, ...]:
        return self._each("spot")

    @property
    def volatilities(self) -> tuple[float, ...]:
        return self._each("volatility")

    @property
    def dividends(self) -> tuple[Curve, ...]:
        return self._each("dividend")

    def check(self, grid: Grid) -> None:
        if not isinstance(self.correlation, tuple) and self.correlation * (self.assets - 1) < -1:
            raise InputError(
                f"model.correlation={self.correlation:g}: must be in "
                f"[{-1 / (self.assets - 1):.4g}, 1] for {self.assets} assets"
            )

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        normals = noise.normal(grid.steps, self.assets)
        return Batch(self.prices(self._excess_returns(normals, grid), grid), normals, normals)

    def price_shock(self, batch: Batch, grid: Grid) -> tuple[Tensor, Tensor | float]:
        assert batch.normals is not None
        normal = batch.normals[:, 0]
        return normal, per_step(self.volatilities[0] * grid.lengths().sqrt(), normal)

    def state(self, channels: Tensor, grid: Grid) -> list[Tensor]:
        return [
            self.log_prices(prices, grid, asset) for asset, prices in enumerate(channels.unbind(1))
        ]

    def extra_innovations(self, batch: Batch, grid: Grid) -> list[Tensor]:
        assert batch.normals is not None
        returns = self._excess_returns(batch.normals, grid)
        return [
            self.hedging_gains(batch.channels[:, asset], returns[:, asset], grid)
            for asset in range(self.assets)
        ]

    def log_characteristic_function(
        self, frequencies: NDArray[Any], horizon: float
    ) -> NDArray[Any]:
        variance = self.volatilities[0] ** 2 * horizon
        return np.asarray(-variance / 2 * frequencies * (frequencies + 1j))

    def fitted_keys(self) -> dict[str, tuple[float, float]]:
        """Options on one asset say nothing of a correlation."""
        return {key: ends for key, ends in super().fitted_keys().items() if key != "correlation"}

    def _each(self, key: str) -> tuple[Any, ...]:
        value = getattr(self, key)
        return tuple(value) if _is_list(key, value) else (value,) * self.assets

    def _excess_returns(self, normals: Tensor, grid: Grid) -> Tensor:
        if isinstance(self.correlation, tuple):
            normals = _root(self.correlation, normals.dtype, normals.device) @ normals
        elif self.assets > 1 and self.correlation:
            # The same root, in a form that is linear in the assets.
            own = math.sqrt(1 - self.correlation)
            common = math.sqrt(1 + (self.assets - 1) * self.correlation)
            normals = own * normals + (common - own) * normals.mean(1, keepdim=True)
        roots = grid.lengths().sqrt()
        deviations = roots.outer(roots.new_tensor(self.volatilities))
        scales, drags = torch.stack([deviations, deviations**2 / 2]).to(normals)[..., None]
        return torch.mul(scales, normals).sub_(drags)


@lru_cache
def _names(assets: int) -> tuple[str, ...]:
    return ("price",) if assets == 1 else tuple(f"price_{asset + 1}" for asset in range(assets))


def _is_list(key: str, value: Any) -> bool:
    """Whether the key has an entry for each asset. A curve has pairs."""
    return isinstance(value, list | tuple) and not (key == "dividend" and is_pieces(value))


@lru_cache(maxsize=1)
def _root(rows: tuple[tuple[float, ...], ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The symmetric root. It exists for a singular matrix, and leaves each asset its own normal as
    far as any root can."""
    values, vectors = torch.linalg.eigh(torch.tensor(rows, dtype=torch.float64))
    root: Tensor = vectors * values.clamp(min=0).sqrt() @ vectors.T
    return root.to(device, dtype)
