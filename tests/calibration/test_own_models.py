"""A model gets its prices and its fit from what it declares, whoever wrote it."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gamma

import sigcli
from sigcli import GBM, Calibration, Heston, Merton, RoughBergomi, RoughHeston, european
from sigcli.core.black import black_price
from sigcli.core.progress import silent
from sigcli.stopping.references.european import european_price

STRIKES, HORIZONS = [85, 100, 120], [0.3, 2.5]
MARKET = {"spot": 100, "rate": 0.05, "dividend": 0}


class RandomVariance(sigcli.TradedModel):
    """Black and Scholes, with a variance that is drawn once from an exponential law."""

    variance: float = 0.04

    def simulate(self, noise, grid):
        step = -self.variance * (1 - noise.uniform(1)).log() * grid.dt
        returns = step.sqrt() * noise.normal(grid.steps, 1) - step / 2
        return sigcli.Batch(self.prices(returns, grid))

    def log_characteristic_function(self, frequencies, horizon):
        return -np.log(1 + self.variance * horizon * frequencies * (frequencies + 1j) / 2)


def subclass(kind, **members):
    return type("Mine", (kind,), {"__module__": __name__, **members})


def calibrated(folder, model, truth):
    quotes = european(truth, STRIKES, HORIZONS).rename(columns={"horizon": "expiry"})
    quotes[["expiry", "strike", "implied_volatility"]].to_csv(folder / "quotes.csv")
    return Calibration(file=folder / "quotes.csv", model=model).run(silent)


@pytest.mark.parametrize("kind", [GBM, Merton, Heston, RoughHeston, RoughBergomi])
def test_a_bare_subclass_is_priced_as_its_parent(kind):
    mine, put = subclass(kind)(), sigcli.Put()
    pd.testing.assert_frame_equal(european(mine, STRIKES, 0.3), european(kind(), STRIKES, 0.3))
    assert european_price(mine, put, 2.5) == european_price(kind(), put, 2.5)
    assert mine.fitted_keys() == kind().fitted_keys()


@pytest.mark.parametrize("kind", [GBM, Heston])
def test_a_bare_subclass_is_calibrated_as_its_parent(tmp_path, kind):
    truth = Heston(v0=0.06, rho=-0.4)
    mine, parent = (calibrated(tmp_path, k(**MARKET), truth) for k in (subclass(kind), kind))
    assert mine.estimates == parent.estimates


@pytest.mark.parametrize("kind", [GBM, Merton, Heston, RoughBergomi, RandomVariance])
def test_another_simulate_is_priced_by_simulation(kind):
    def simulate(self, noise, grid):
        return GBM(volatility=0.5).simulate(noise, grid)

    mine = subclass(kind, simulate=simulate, weak_order=None, least_steps=lambda *_: 1)()
    found = european(mine, 100, 0.1).iloc[0]
    assert abs(found.implied_volatility - 0.5) < 4 * found.volatility_error < 0.004
    assert european_price(mine, sigcli.Put(), 0.1) is None


def test_a_characteristic_function_gives_prices_a_reference_and_a_fit(tmp_path):
    model = RandomVariance(variance=0.09)
    found = european(model, STRIKES, HORIZONS)
    variances = gamma(1, scale=0.09).ppf((np.arange(200_000) + 0.5) / 200_000)[:, None]
    terms = found.forward, found.strike, found.horizon.to_numpy()
    puts = black_price(variances**0.5, *terms, call=False).mean(0) * found.discount
    np.testing.assert_allclose(found.put, puts, atol=1e-4)
    assert european_price(model, sigcli.Put(strike=120), 2.5) == pytest.approx(puts[5], abs=1e-4)
    fit = calibrated(tmp_path, RandomVariance(**MARKET), model)
    assert fit.model.variance == pytest.approx(0.09, 1e-5) and "Fourier" in fit.statement["method"]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda self, u, horizon: np.exp(-0.02 * horizon * u * (u + 1j)),
        lambda self, u, horizon: -0.02 * horizon * u * (u + 1j) + 0.05j * horizon * u,
        lambda self, u, horizon: -0.02 * horizon * u * (u - 1j),
    ],
    ids=["no logarithm", "with the drift", "the other sign"],
)
def test_a_function_of_another_convention_is_refused(wrong):
    with pytest.raises(sigcli.InputError, match=r"Mine\.log_characteristic_function must give"):
        european(subclass(RandomVariance, log_characteristic_function=wrong)(), 100, 1)
