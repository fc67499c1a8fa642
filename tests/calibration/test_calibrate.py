import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sigcli
from benchmarks.recovery import quotes_of
from sigcli import GBM, Calibration, Heston
from sigcli.calibration.fitting import Fit
from sigcli.calibration.parameters import Parameter
from sigcli.calibration.summary import doubts
from sigcli.core.progress import silent
from tests import oracles
from tests.calibration.test_european import Displaced

KEYS = {"v0": 0.06, "kappa": 2.5, "theta": 0.09, "vol_of_vol": 0.7, "rho": -0.55}
CURVES = {"spot": 250, "rate": [[0.25, 0.02], [2, 0.04]], "dividend": 0.015}
HORIZONS = np.array([0.1, 0.25, 0.6, 2])


def both_sides(surface, spread=0.0):
    sides = surface.melt(["expiry", "strike"], ["call", "put"], "type", "price")
    return sides.assign(bid=sides.price - spread / 2, ask=sides.price + spread / 2).drop(
        columns="price"
    )


@pytest.fixture(scope="module")
def surface():
    return quotes_of(Heston(**KEYS, **CURVES), HORIZONS)


@pytest.fixture
def fit(tmp_path):
    def run(quotes, model, **keys):
        quotes.to_csv(tmp_path / "quotes.csv", index=False)
        return Calibration(file=tmp_path / "quotes.csv", model=model, **keys).run(silent)

    return run


def assert_found(found, keys, rel=1e-3):
    assert {key: found.estimates[key].value for key in keys} == pytest.approx(keys, rel)


def test_a_chain_gives_its_model_with_spot_and_curves_and_run_takes_that(cli, surface):
    both_sides(surface, 0.02).to_csv("a chain.csv")
    summary = cli("calibrate 'a chain.csv' hydra.run.dir=fit").out
    assert "rates by parity, forwards by parity" in summary and "36 in the money" in summary
    assert_found(sigcli.Result.load("fit"), KEYS)
    assert (
        Path("fit/smiles.png").exists()
        and pd.read_csv("fit/residuals.csv").residual.abs().max() < 1e-6
    )
    assert cli("report fit").out == summary
    cli(
        "run --config-dir fit model=calibrated solver=primal approximator=linear payoff.strike=240 horizon=1.5 payoff.exercise_dates=2 paths.train=128 paths.test=128 plots=false hydra.run.dir=put"
    )
    exact = sigcli.european(Heston(**KEYS, **CURVES), 240, 1.5).put[0]
    assert sigcli.Result.load("put").references["european"] == pytest.approx(exact, 1e-5)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (sigcli.RoughHeston, KEYS | {"hurst": 0.23}),
        (
            sigcli.Merton,
            {"volatility": 0.25, "jump_intensity": 1.2, "jump_mean": -0.15, "jump_volatility": 0.1},
        ),
    ],
)
def test_volatilities_give_the_parameters_back(fit, kind, keys):
    quotes = quotes_of(kind(**keys), HORIZONS)[
        ["expiry", "strike", "forward", "implied_volatility"]
    ]
    found = fit(quotes, kind(spot=100, rate=0.05))
    assert_found(found, keys)
    assert not found.notes


def test_rough_bergomi_gets_its_curve(fit):
    model = sigcli.RoughBergomi(
        forward_variance=[[0.1, 0.03], [0.7, 0.06]], eta=1.4, rho=-0.6, hurst=0.2
    )
    quotes = quotes_of(model, np.array([0.1, 0.7]))[["expiry", "strike", "implied_volatility"]]
    found = fit(quotes, sigcli.RoughBergomi(spot=100, rate=0.05, dividend=0))
    assert_found(found, {"eta": 1.4, "rho": -0.6, "hurst": 0.2}, 0.1)
    np.testing.assert_allclose(found.model.forward_variance, model.forward_variance, 0.03)


def test_a_users_model_is_fitted(fit):
    quotes = quotes_of(Displaced(volatility=0.08), np.array([0.1, 0.2, 0.3]))[
        ["expiry", "strike", "implied_volatility"]
    ]
    found = fit(quotes, Displaced(spot=100, rate=0.05)).estimates["volatility"]
    assert abs(found.value - 0.08) < 4 * found.stderr < 0.002


def american_chain(model, strikes):
    rows = []
    for horizon in (0.5, 1.5):
        for payoff in (kind(strike=k) for kind in (sigcli.Put, sigcli.Call) for k in strikes):
            exercise = oracles.ql.AmericanExercise(oracles.TODAY, oracles.dates(horizon, 1)[0])
            option = oracles.ql.VanillaOption(oracles._payoff(payoff), exercise)
            option.setPricingEngine(oracles.ql.QdFpAmericanEngine(oracles._black_scholes(model)))
            rows.append(
                {
                    "expiry": horizon,
                    "strike": payoff.strike,
                    "type": payoff.label(),
                    "price": option.NPV(),
                }
            )
    return pd.DataFrame(rows)


@pytest.mark.parametrize(("rate", "dividend"), [(0.1, 0.0), (0.01, 0.1)])
def test_american_quotes_that_are_best_exercised_now_do_not_count(fit, rate, dividend):
    chain = american_chain(GBM(volatility=0.15, rate=rate, dividend=dividend), range(70, 135, 5))
    found = fit(chain, GBM(spot=100, rate=rate), exercise="american")
    assert found.model.volatility == pytest.approx(0.15, abs=5e-4)
    assert np.array(found.model.dividend)[:, 1] == pytest.approx(dividend, abs=1e-3)
    assert not found.notes


def test_american_quotes_lose_their_premium(fit):
    chain = american_chain(GBM(volatility=0.3, rate=0.08, dividend=0.03), (80, 95, 105, 120))
    found = fit(chain, GBM(spot=100, rate=0.08), exercise="american")
    assert found.residuals.implied_volatility.to_numpy() == pytest.approx(0.3, abs=3e-4)
    assert np.array(found.model.dividend)[:, 1] == pytest.approx(0.03, abs=3e-4)
    assert "set exercise=american" in fit(chain, GBM(spot=100)).notes[0]


def test_each_kind_of_useless_quote_is_counted(fit, surface):
    bad = pd.DataFrame(
        {"expiry": [0, -1, 0.1, 0.1, 0.1, 0.1], "strike": range(301, 307), "type": "C"}
    )
    bad = bad.assign(bid=[1, 1, 2, "-", 1, 0], ask=[2, 2, 1, 1, None, 1])
    found = fit(pd.concat([both_sides(surface, 0.02), bad]), Heston(spot=250))
    assert found.statement["dropped"].startswith("2 expired, 2 one-sided, 1 crossed, 1 zero-bid")
    assert_found(found, KEYS)


def test_wide_quotes_count_less_and_errors_cover_noise(fit, surface):
    widths = np.where(np.arange(len(surface)) % 3, 0.002, 0.05)
    middles = (
        surface.implied_volatility + widths * np.random.default_rng(0).normal(size=len(surface)) / 2
    )
    quotes = surface[["expiry", "strike", "forward"]].assign(
        bid=middles - widths, ask=middles + widths
    )
    found = fit(quotes, Heston(**CURVES), quoted="volatility").estimates
    assert all(
        abs(found[key].value - value) < 3 * found[key].stderr < 0.2 * abs(value)
        for key, value in KEYS.items()
    )


def test_loose_parameters_and_those_on_a_bound_are_named(fit, surface):
    quotes = surface[["expiry", "strike", "implied_volatility"]]
    notes = " ".join(fit(quotes[quotes.expiry == 0.1], Heston(**CURVES)).notes)
    assert "do not determine" in notes and "kappa" in notes and "rho" not in notes
    found = fit(quotes, sigcli.RoughHeston(**CURVES, kappa=3), fixed=["kappa"])
    assert found.model.kappa == 3 and "kappa" not in found.estimates
    assert found.notes == ["hurst ends on its bound, 0.5, so its error means little"]


def test_an_export_with_calls_beside_puts_runs_as_it_is(cli):
    lines = [
        "",
        "MADE-UP INDEX,Last: 250.5,Change:  1.25",
        '"Date: March 3, 2027 at 4:15 PM EST",Bid: 250,Ask: 251,Size: 1*1,Volume: 0',
    ]
    lines.append(
        "Expiration Date,Calls,Last Sale,Net,Bid,Ask,IV,Strike,Puts,Last Sale,Net,Bid,Ask,IV"
    )
    for row in sigcli.european(
        GBM(spot=250.5, dividend=0.01), range(220, 290, 10), [73 / 365, 1]
    ).itertuples():
        expiry = date(2027, 3, 3) + timedelta(round(row.horizon * 365))
        lines.append(
            f"{expiry:%a %b %d %Y},XC,0,0,{row.call - 0.05},{row.call + 0.05},0,{row.strike},XP,0,0,{row.put - 0.05},{row.put + 0.05},0"
        )
    Path("export.csv").write_text("\n".join(lines))
    model = sigcli.calibrate("export.csv", model="gbm", plots=False).model
    assert (model.spot, model.rate, model.dividend, model.volatility) == pytest.approx(
        (250.5, 0.05, 0.01, 0.2)
    )


def test_python_takes_a_frame_and_a_model(cli, surface):
    frame = surface.rename(columns={"implied_volatility": "Mid vol"})
    found = sigcli.calibrate(
        frame,
        model=Heston(**CURVES, kappa=2.5),
        columns={"implied_volatility": "Mid vol"},
        fixed=["kappa"],
        plots=False,
    )
    assert found.model.rate == Heston(**CURVES).rate and found.model.rho == pytest.approx(
        KEYS["rho"], 1e-4
    )
    assert len(found.residuals) == len(frame)


def test_a_sweep_is_tabulated_and_resumed_on_the_same_file_only(cli, surface):
    both_sides(surface).to_csv("quotes.csv")
    assert (
        "RMSE"
        in cli("calibrate quotes.csv -m model=gbm,heston 'panels=[rmse]' hydra.sweep.dir=both").out
    )
    assert pd.read_csv("both/results.csv").rmse.is_monotonic_decreasing
    Path("both/0/result.json").unlink()
    cli("resume both")
    assert json.loads(Path("both/0/result.json").read_text())["status"] == "ok"
    Path("both/0/result.json").unlink()
    both_sides(surface, 0.01).to_csv("quotes.csv")
    assert "has changed" in cli("resume both", 2).err


def as_volatilities(quotes):
    return quotes[quotes.type == "call"].assign(bid=0.2, ask=0.21)


@pytest.mark.parametrize(
    ("spoil", "keys", "message"),
    [
        (lambda q: q.drop(columns="strike"), "", "no column for the strike"),
        (lambda q: q.drop(columns="type"), "", "set quoted=volatility"),
        (lambda q: q, "'columns={strke:K}'", "did you mean 'strike'"),
        (lambda q: q.assign(bid=20, ask=21), "quoted=volatility", "looks like a percentage"),
        (lambda q: q.assign(strike=q.strike / 250), "model.spot=250 model.rate=0.03", "same units"),
        (
            lambda q: q[q.strike.isin(q.strike[:3])],
            "model.rate=0.02",
            "fewer than the 5 parameters",
        ),
        (lambda q: q.assign(type=q.type[::-1].to_numpy()), "", "types swapped"),
        (lambda q: q.assign(expiry=(q.expiry * 20).round() * 3), "", "if it counts days"),
        (lambda q: q.assign(expiry="2027-06-18"), "", "set valuation_date"),
        (lambda q: q.assign(rate=3.5), "", "5% is 0.05"),
        (as_volatilities, "quoted=volatility model.spot=250", "set model.rate"),
        (as_volatilities, "quoted=volatility model.rate=0", "set model.spot"),
        (lambda q: q, "exercise=american", "set model.spot and model.rate"),
        (lambda q: q, "model.spot=300", "must be that of the quotes"),
        (lambda q: q, "'fixed=[hurst]'", "fits no 'hurst'"),
        (lambda q: q, "model=fbm", "must be a process whose price grows"),
        (lambda q: q, "payoff=put", "takes no payoff"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(cli, surface, spoil, keys, message):
    spoil(both_sides(surface, 0.02)).to_csv("quotes.csv", index=False)
    (line,) = cli(f"calibrate quotes.csv {keys}", 2).err.splitlines()
    assert message in line and not Path("outputs").exists()


def test_a_stale_spot_and_repeated_options_get_a_note(fit):
    chain = both_sides(quotes_of(GBM(), HORIZONS))
    assert not fit(chain, GBM(spot=100)).notes
    assert "not the spot of the quotes" in fit(chain, GBM(spot=103)).notes[0]
    twice = pd.concat([chain, chain.assign(bid=chain.bid * 1.001, ask=chain.ask * 1.001)])
    assert any("repeat an option" in note for note in fit(twice, GBM(spot=100)).notes)
    with pytest.raises(sigcli.InputError, match=r"which model\.dividend needs"):
        fit(chain, GBM(dividend=0))


def test_a_key_on_a_large_bound_gets_a_note():
    found = Fit(np.array([999.996]), np.array([150.0]), *np.zeros((4, 1)), converged=True)
    (note,) = doubts([Parameter("kappa", 1.5, 0, 1000, 1.5)], found)
    assert "ends on its bound" in note
