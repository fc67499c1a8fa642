"""Laws of the simulated paths, against formulas and at horizons other than 1."""

import math
from functools import partial

import pytest
import torch

from sigcli import (
    FBM,
    GBM,
    Grid,
    Heston,
    HullWhite,
    MeanReverting,
    Merton,
    Noise,
    RoughBergomi,
    RoughHeston,
)
from sigcli.models import heston
from sigcli.models.checks import check_model
from tests.helpers import assert_mean

UNEVEN = Grid.through([2 * (step / 70) ** 1.5 for step in range(70)], 2)
TRADED = [
    GBM(dividend=0.02, volatility=0.4),
    GBM(assets=3, correlation=-0.5),
    GBM(volatility=0),
    Merton(),
    Merton(jump_intensity=40, jump_mean=0.02, jump_volatility=0, volatility=0),
    Heston(),
    Heston(vol_of_vol=1.5, kappa=0.5, rho=-1),
    Heston(vol_of_vol=0, v0=0.09, rho=1),
    Heston(v0=0, theta=0),
    RoughHeston(dividend=0.03),
    RoughHeston(hurst=0.001, vol_of_vol=1, rho=-1),
    RoughHeston(hurst=0.5, kappa=0, rho=0.3),
    RoughHeston(kappa=200, v0=0),
    RoughBergomi(eta=1),
    RoughBergomi(hurst=0.001, eta=0.5, rho=-1),
    RoughBergomi(hurst=0.5, eta=0, rho=1, forward_variance=[[0.3, 0.04], [2, 0.09]]),
]


def simulate(model, grid, device, paths=40_000):
    return model.simulate(Noise(paths, device=device), grid)


@pytest.mark.parametrize("grid", [Grid(1.5, 24), Grid.through([0.01, 1.1], 1.5).refined(8)])
@pytest.mark.parametrize("model", TRADED, ids=repr)
def test_discounted_prices_are_positive_martingales(device, model, grid):
    channels = simulate(model, grid, device).channels
    assert channels[:, : model.underlyings].min() > 0
    assert_mean(channels[-1, 0] * math.exp(-1.5 * (model.rate - model.dividend)), model.spot, 4.5)
    if "variance" in model.channel_names:
        assert channels[:, 1].min() >= 0


@pytest.mark.parametrize(
    ("hurst", "correlation"), [(0.95, 0.8661), (0.1, -0.4257), (0.5, 0), (1, 1)]
)
def test_fbm_has_its_covariance(device, hurst, correlation):
    model, grid = FBM(hurst=hurst), Grid(2, 8)
    factor = model.gaussian_law(grid).factor
    steps = factor.diff(dim=0)
    assert steps[3] @ steps[4] / (steps[3] @ steps[3]) == pytest.approx(correlation, abs=5e-5)
    path = simulate(model, grid, device).channels[:, 0]
    assert_mean(path[-1].square(), 1.1487 if hurst == 0.1 else 4**hurst)
    assert_mean((path[4] - path[3]) * (path[5] - path[4]), correlation * 0.25 ** (2 * hurst))


@pytest.mark.parametrize("hurst", [1e-4, 0.3, 0.999, 1 - 1e-9, 1 - 1e-13])
def test_the_fbm_factor_is_exact_on_long_grids(hurst):
    grid = Grid(3, 600)
    factor, t = FBM(hurst=hurst, scale=2).gaussian_law(grid).factor, grid.times()
    covariance = 2 * (
        t ** (2 * hurst) + t[:, None] ** (2 * hurst) - (t - t[:, None]).abs() ** (2 * hurst)
    )
    torch.testing.assert_close(factor @ factor.T, covariance, rtol=0, atol=1e-7)


def test_fbm_forecasts_are_conditional_means(device):
    model, grid = FBM(hurst=0.2, start=3), Grid(2, 12)
    channels = simulate(model, grid, device).channels
    level, next_step, *_, rest = model.state(channels, grid)
    for forecast, outcome in ((next_step[5], level[6]), (rest[5], level[6:].mean(0))):
        error = outcome - level[5] - forecast
        assert_mean(error * (level[:6] - 2), 0)


@pytest.mark.parametrize("hurst", [0.5, 0.499999999])
@pytest.mark.parametrize("horizon", [5, 30])
def test_a_variance_that_forgets_within_a_step_is_forecast_as_its_mean(device, hurst, horizon):
    model, grid = RoughHeston(hurst=hurst, kappa=1000, theta=0.09), Grid(horizon, 200)
    forecasts = torch.stack(model.state(simulate(model, grid, device, 8).channels, grid)[2:])
    torch.testing.assert_close(forecasts, torch.full_like(forecasts, 0.3), rtol=0, atol=1e-4)


def test_assets_have_their_correlation(device):
    returns = simulate(GBM(assets=3, correlation=0.6), Grid(2, 2), device).channels[-1].log()
    centred = returns - returns.mean(1, keepdim=True)
    assert_mean(centred * centred.roll(1, 0), 0.6 * 0.04 * 2)
    assert_mean(centred.square(), 0.04 * 2)


@pytest.mark.parametrize(
    ("model", "horizon", "mean"),
    [
        (RoughHeston(v0=0.09, theta=0.04, kappa=0.3), 1, 0.0766),
        (Heston(v0=0.09, theta=0.04, kappa=2), 0.5, 0.04 + 0.05 * math.exp(-1)),
        (RoughBergomi(eta=1, forward_variance=[[1, 0.04], [2, 0.09]]), 2, 0.09),
    ],
)
def test_the_mean_variance(device, model, horizon, mean):
    variance = simulate(model, Grid(horizon, 100), device).channels[-1, 1]
    assert_mean(variance, mean)


@pytest.mark.parametrize("grid", [Grid(2, 70), UNEVEN])
@pytest.mark.parametrize("model", [Heston(vol_of_vol=1), RoughHeston()], ids=repr)
def test_the_variance_is_its_mean_plus_its_response_to_the_shocks(model, grid, monkeypatch):
    """Also by the rows that a GPU takes."""
    noise = partial(Noise, 300, dtype=torch.float64)
    batch = model.simulate(noise(), grid)
    lengths, curve, *_ = heston._step_integrals(model, grid)
    lags = (lengths.cumsum(0)[:, None] - grid.times()[:-1]).clamp(min=1e-9)
    kernel = heston._integrated_kernel(model, lags.flatten()).view_as(lags).diff(dim=0).tril()
    moves = model.vol_of_vol * kernel @ batch.innovations[:, 0]
    expected = (curve[1:, None] + moves).clamp(min=0) / lengths[1:, None]
    torch.testing.assert_close(batch.channels[1:, 1], expected, rtol=0, atol=1e-9)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(model.simulate(noise(), grid).channels, batch.channels)


@pytest.mark.parametrize("grid", [Grid(2, 100), UNEVEN])
def test_the_bergomi_exponent_has_its_variance(device, grid):
    variance = simulate(RoughBergomi(eta=1.5, hurst=0.1), grid, device).channels[-1, 1]
    assert_mean((variance / 0.04).log().add(1.5**2 * 2**0.2 / 2).square(), 1.5**2 * 2**0.2)


@pytest.mark.parametrize(
    "model",
    [
        *TRADED[:4],
        Heston(),
        RoughHeston(),
        RoughBergomi(eta=1, rho=-0.5),
        MeanReverting(speed=3),
        HullWhite(speed=0.5),
    ],
    ids=repr,
)
def test_uneven_steps_keep_the_law_and_the_noise_centred(model):
    check_model(model, UNEVEN, torch.float32)
    even, uneven = (
        simulate(model, grid, "cpu", 20_000).channels[-1, 0] for grid in (Grid(2, 70), UNEVEN)
    )
    for level in even.quantile(torch.tensor([0.1, 0.5, 0.9])):
        assert_mean((even - 0.9999 * level).sign() - (uneven.roll(1) - 0.9999 * level).sign(), 0)


@pytest.mark.parametrize("model", [FBM(), GBM(), Heston(), RoughHeston(), RoughBergomi()], ids=repr)
def test_later_noise_changes_nothing_earlier(device, model):
    class Altered(Noise):
        def _draw(self, sampler, shape):
            values = super()._draw(sampler, shape)
            return torch.cat([values[:20], values[20:].roll(1, -1)])

    grid = Grid(1, 40)
    first, second = (model.simulate(noise(64, device=device), grid) for noise in (Noise, Altered))
    assert torch.equal(first.channels[:21], second.channels[:21])
    assert torch.equal(first.innovations[:20], second.innovations[:20])
    assert not torch.equal(first.channels[21], second.channels[21])
