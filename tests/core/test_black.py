import numpy as np
import pytest
import QuantLib as ql

from sigcli import implied_volatility
from sigcli.core.black import black_price, black_vega


@pytest.mark.parametrize("call", [True, False])
@pytest.mark.parametrize("strike", [60, 103, 170])
def test_price_and_vega_are_quantlibs(call, strike):
    kind, deviation = ql.Option.Call if call else ql.Option.Put, 0.3 * 2.5**0.5
    peer = ql.BlackCalculator(ql.PlainVanillaPayoff(kind, strike), 103, deviation, 0.9)
    assert black_price(0.3, 103, strike, 2.5, call=call, discount=0.9) == pytest.approx(
        peer.value()
    )
    assert 0.9 * black_vega(0.3, 103, strike, 2.5) == pytest.approx(peer.vega(2.5))


def test_the_volatility_comes_back_from_a_day_to_decades_and_far_out_of_the_money():
    volatility = np.array([0.01, 0.2, 1.5])[:, None, None]
    horizon = np.array([1 / 365, 0.5, 30])[:, None]
    strike = 100 * np.exp(np.linspace(-20, 20, 41) * volatility * horizon**0.5)
    terms = {"call": strike > 100, "discount": 0.8}
    price = black_price(volatility, 100, strike, horizon, **terms)
    assert implied_volatility(price, 100, strike, horizon, **terms) / volatility == pytest.approx(
        1, 1e-8
    )


def test_prices_outside_the_no_arbitrage_range_have_no_volatility():
    found = implied_volatility([9.9, 10, 100, 101, np.nan], 100, 90, 1, call=True)
    np.testing.assert_array_equal(found, [np.nan, 0, np.nan, np.nan, np.nan])
    assert black_price(0, 100, [90, 100, 110], 1, call=False).tolist() == [0, 0, 10]
    with pytest.raises(ValueError, match="call must be True"):
        implied_volatility(5, 100, 100, 1, call="put")
