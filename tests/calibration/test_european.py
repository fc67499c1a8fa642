import numpy as np
import pytest
import QuantLib as ql
import torch
from scipy.stats import poisson

import sigcli
from sigcli import GBM, Call, Heston, RoughBergomi, RoughHeston, european
from sigcli.calibration.fourier import fourier_values
from sigcli.core.black import black_price
from tests import oracles

HORIZONS = np.array([1, 7, 90, 1800]) / 360


class Displaced(sigcli.TradedModel):
    """By Euler's scheme. The price over its forward, plus 1, is lognormal."""

    volatility: float = 0.1

    def simulate(self, noise, grid):
        growth = (1 + self.volatility * grid.dt**0.5 * noise.normal(grid.steps, 1)).cumprod(0)
        relative = torch.cat([torch.ones_like(growth[:1]), 2 * growth - 1])
        return sigcli.Batch(relative * self.forward_prices(grid.times(relative))[:, None, None])


def wings(model, horizons=HORIZONS):
    """For each horizon, strikes from the put with a delta of 1% to the call with one."""
    strikes = np.full((len(horizons), 5), model.spot)
    for _ in range(6):
        found = european(model, strikes, horizons)
        deviation = (
            (found.implied_volatility.fillna(0.01) * found.horizon**0.5).to_numpy().reshape(-1, 5)
        )
        aim = found.forward.to_numpy().reshape(-1, 5) * np.exp(
            deviation * (np.linspace(-2.4, 2.4, 5) + deviation / 2)
        )
        strikes = np.sqrt(strikes * aim)
    return strikes


@pytest.mark.parametrize(
    "keys",
    [{}, {"vol_of_vol": 1.2, "kappa": 0.5, "rho": -0.9}, {"rho": 0.5, "kappa": 0, "v0": 0.3}],
)
def test_heston_is_quantlibs_and_the_riccati_solver_agrees(keys):
    model = Heston(dividend=0.02, **keys | {"kappa": keys.get("kappa", 1.5) + 1e-7})
    strikes = wings(model)
    found = european(model, strikes, HORIZONS)
    peer = [
        oracles.european(model, Call(strike=k), t)
        for k, t in zip(found.strike, found.horizon, strict=True)
    ]
    peer = sigcli.implied_volatility(
        peer, found.forward, found.strike, found.horizon, call=True, discount=found.discount
    )
    rough = european(RoughHeston(hurst=0.5 - 1e-9, **dict(model)), strikes, HORIZONS)
    assert abs(found.implied_volatility - peer).max(skipna=False) < 5e-6
    assert abs(rough.implied_volatility - peer).max(skipna=False) < 5e-6


@pytest.mark.parametrize("hurst", [0.02, 0.2])
def test_rough_heston_has_converged_and_states_its_error(hurst):
    model = RoughHeston(hurst=hurst, vol_of_vol=0.9, kappa=2, theta=0.09, rho=-0.85)
    found = european(model, wings(model), HORIZONS)
    strikes, horizons = (found.strike / found.forward).to_numpy(), found.horizon.to_numpy()
    values = fourier_values(model, strikes, horizons, 3)[0]
    errors = abs(
        found.implied_volatility
        - sigcli.implied_volatility(values, 1, strikes, horizons, call=strikes >= 1)
    )
    assert (errors <= found.volatility_error + 1e-8).all() and found.volatility_error.max() < 5e-5


def test_rough_heston_is_quantlibs_with_many_steps():
    model = RoughHeston(hurst=0.15, dividend=0.01, theta=0.06)
    engine = ql.AnalyticRoughHestonEngine(
        ql.RoughHestonModel(oracles._heston(model).process(), 0.15), 128, 1024
    )
    for strike in (70, 100, 125):
        option = ql.VanillaOption(
            oracles._payoff(Call(strike=strike)), ql.EuropeanExercise(oracles.dates(2, 1)[0])
        )
        option.setPricingEngine(engine)
        assert european(model, strike, 2).call[0] == pytest.approx(option.NPV(), abs=3e-4)


def test_curves_give_the_forwards_and_discounts():
    found = european(GBM(rate=[[1, 0.02], [3, 0.06]], dividend=[[0.5, 0.04], [2, 0]]), 90, 2)
    assert found.call[0] == pytest.approx(
        oracles.european(GBM(rate=0.04, dividend=0.01), Call(strike=90), 2)
    )
    assert found.implied_volatility[0] == pytest.approx(0.2)


def test_rough_bergomi_agrees_with_its_simulator():
    model = RoughBergomi(forward_variance=[[0.2, 0.03], [0.6, 0.07]], hurst=0.15, rho=-0.7)
    found = european(model, [80, 103, 115], 0.6)
    assert found.volatility_error[1] < 5e-4
    noises = (sigcli.Noise(8192, first=8192 * n) for n in range(6))
    ends = (
        torch.cat(
            [model.simulate(noise, sigcli.Grid(0.6, 384)).channels[-1, 0] for noise in noises]
        )
        .double()
        .numpy()
    )
    for row in found.itertuples():
        # Less half a share, which has a known mean.
        paid = row.discount * (
            np.maximum(ends - row.strike, 0) - (row.strike < 110) * (ends - row.forward) / 2
        )
        assert abs(row.call - paid.mean()) < 4 * np.hypot(row.error, paid.std() / len(paid) ** 0.5)


def test_a_users_model_is_simulated_within_its_error():
    found = european(Displaced(dividend=0.03), [85, 100.8, 110], 0.4)
    exact = black_price(
        0.1,
        2 * found.forward,
        found.strike + found.forward,
        0.4,
        call=False,
        discount=found.discount,
    )
    assert (abs(found.put - exact) < 4 * found.error).all()
    assert found.volatility_error[1] < 5e-4


@pytest.mark.parametrize(
    "keys", [{}, {"jump_intensity": 5, "jump_mean": -0.1, "jump_volatility": 0}]
)
def test_merton_is_his_series(keys):
    model = sigcli.Merton(**keys)
    found, jumps = european(model, [60, 98, 101, 130], HORIZONS), np.arange(120)[:, None]
    times, growth = found.horizon.to_numpy(), model.jump_mean + model.jump_volatility**2 / 2
    forwards = found.forward.to_numpy() * np.exp(
        jumps * growth - model.jump_intensity * times * np.expm1(growth)
    )
    volatility = np.sqrt(model.volatility**2 + jumps * model.jump_volatility**2 / times)
    puts = black_price(volatility, forwards, found.strike, times, call=False) * poisson.pmf(
        jumps, model.jump_intensity * times
    )
    np.testing.assert_allclose(found.put / found.discount, puts.sum(0), atol=1e-8)


@pytest.mark.parametrize(
    ("model", "strike", "message"),
    [
        (sigcli.FBM(), 100, "must be a process whose price grows"),
        (sigcli.MeanReverting(), 100, "must be a process whose price grows"),
        (GBM(assets=2), 100, "one asset"),
        (GBM(cash_dividends=[[0.5, 1]]), 100, "only a dividend yield"),
        (Heston(rate=[[0.5, 0.01]]), 100, "must reach"),
        (RoughBergomi(rho=0.3), 100, "not a martingale"),
        (GBM(), -1, "positive numbers"),
    ],
)
def test_what_cannot_be_priced_is_refused(model, strike, message):
    with pytest.raises(sigcli.InputError, match=message):
        european(model, strike, 1)


def test_a_price_below_its_error_has_no_volatility():
    assert european(Heston(), [50, 100], 1 / 365).implied_volatility.isna().tolist() == [
        True,
        False,
    ]


def test_jumps_of_one_size_are_priced_within_the_stated_error():
    model = sigcli.Merton(volatility=0.005, jump_intensity=20, jump_mean=-0.3, jump_volatility=0)
    found, counts = european(model, 99, 10).iloc[0], np.arange(500)
    forwards = found.forward * np.exp(-0.3 * counts - 200 * np.expm1(-0.3))
    exact = poisson.pmf(counts, 200) @ black_price(0.005, forwards, 99, 10, call=False)
    assert abs(found.put - found.discount * exact) < found.error < 1e-7


def test_a_price_at_its_ceiling_has_no_volatility():
    found = european(GBM(volatility=5), [1, 100], [1, 9, 10, 11, 365]).implied_volatility
    assert found.dropna().to_numpy() == pytest.approx([5, 5])


@pytest.mark.parametrize("model", [Heston, "heston"])
def test_a_model_must_be_an_object(model):
    with pytest.raises(sigcli.InputError, match="must be an object"):
        european(model, 100, 1)
