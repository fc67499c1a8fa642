"""What Heston's scheme declares of its noise and of its error."""

import numpy as np
import pytest
import torch
from scipy import stats

import sigcli
from sigcli.models import heston


@pytest.mark.parametrize(
    "model",
    [
        sigcli.Heston(),
        sigcli.Heston(vol_of_vol=0),
        sigcli.Heston(v0=0, theta=0),
        sigcli.RoughHeston(vol_of_vol=1.5),
    ],
    ids=repr,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_variance_shock_becomes_a_standard_normal_whatever_the_variance(model, dtype):
    grid = sigcli.Grid.through(np.linspace(0, 1, 41) ** 2 * 0.7, 0.7)
    batch = model.simulate(sigcli.Noise(4096, dtype=dtype), grid)
    (normal,) = model.extra_normals(batch, grid)
    order = batch.channels[:-1, 1].flatten().argsort(stable=True)
    for third in normal.flatten()[order].chunk(3):
        assert stats.kstest(third.numpy(), "norm").pvalue > 1e-3
    if model.v0:
        assert stats.spearmanr(normal[0], batch.innovations[0, 0]).statistic > 0.9999


def scheme_call(model, horizon, steps, strike):
    """The scheme is affine, so a recursion over its steps gives its characteristic function."""
    variances = heston._step_integrals(model, sigcli.Grid(horizon, steps)).variance.numpy()[:-1]
    lags = torch.arange(1, steps + 1).double() * horizon / steps
    kernel = model.vol_of_vol * np.diff(heston._integrated_kernel(model, lags), prepend=0)
    nodes, weights = np.polynomial.legendre.leggauss(400)
    frequencies, weights = 100 * (nodes + 1) ** 3, 300 * (nodes + 1) ** 2 * weights
    power = 0.5 + 1j * frequencies
    of_variance = (power**2 * (1 - model.rho**2) - power) / 2
    exponents = np.zeros((steps, len(power)), complex)
    for step in reversed(range(steps)):
        later = kernel[1 : steps - step] @ exponents[step + 1 :]
        shock = power * model.rho + kernel[0] * of_variance + later
        exponents[step] = of_variance + 2 * (shock / (1 + np.sqrt(1 - 2 * kernel[0] * shock))) ** 2
    waves = np.exp(variances @ exponents - 1j * frequencies * np.log(strike)).real
    return 1 - np.sqrt(strike) / np.pi * waves @ (weights / (frequencies**2 + 0.25))


@pytest.mark.parametrize(
    "model",
    [
        sigcli.Heston(spot=1, rate=0, vol_of_vol=1.2, kappa=3),
        sigcli.RoughHeston(spot=1, rate=0, hurst=0.05),
        sigcli.RoughHeston(spot=1, rate=0, hurst=0.3, vol_of_vol=0.8, rho=-0.4),
    ],
    ids=repr,
)
def test_the_scheme_converges_at_its_declared_order(model):
    exact = sigcli.european(model, 1.1, 0.6).call[0]
    coarse, fine = (scheme_call(model, 0.6, steps, 1.1) - exact for steps in (25, 100))
    low, high = model.weak_order
    assert low < np.log(coarse / fine) / np.log(4) < high
