"""A fit of rough Heston beside QuantLib's engines, on one core, from the same start.

The quotes are a converged surface with noise. An engine's error is the largest in that surface.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import QuantLib as ql

import sigcli
from benchmarks.recovery import quotes_of
from benchmarks.timing import print_header, print_row
from sigcli.calibration.european import values_at
from sigcli.core.progress import silent

TRUTH = {"v0": 0.06, "kappa": 1.5, "theta": 0.09, "vol_of_vol": 0.6, "rho": -0.65, "hurst": 0.12}
START = {"v0": 0.1, "kappa": 1.0, "theta": 0.1, "vol_of_vol": 0.5, "rho": -0.5, "hurst": 0.2}
MARKET = {"spot": 100.0, "rate": 0.03, "dividend": 0.0}
DAYS = np.array([14, 42, 77, 168, 259, 343, 525, 700])
TODAY = ql.Date(4, 1, 2027)
ENGINE = ql.AnalyticRoughHestonEngine
SETTINGS = {
    "Padé": (128, 256, ENGINE.Pade),
    "Adams, 256 steps": (128, 256, ENGINE.AdamsPredictorCorrector),
    "Adams, 512 steps": (128, 512, ENGINE.AdamsPredictorCorrector),
    "lifted, 20 factors": (128, 256, ENGINE.Lifted),
}


def volatilities(keys: dict[str, float], quotes: pd.DataFrame, level: int = 3) -> np.ndarray:
    strikes, horizons = (quotes.strike / quotes.forward).to_numpy(), quotes.expiry.to_numpy()
    values, _ = values_at(level, sigcli.RoughHeston(**keys), strikes, horizons, 0)
    return sigcli.implied_volatility(values, 1, strikes, horizons, call=strikes >= 1)


def quantlib(keys: dict[str, float], setting: tuple[int, ...], quotes: pd.DataFrame) -> tuple:
    """The model, and a helper for each quote."""
    ql.Settings.instance().evaluationDate = TODAY
    flat = (ql.FlatForward(TODAY, MARKET[key], ql.Actual365Fixed()) for key in ("rate", "dividend"))
    curves = [ql.YieldTermStructureHandle(curve) for curve in flat]
    *classic, hurst = keys.values()
    spot = ql.QuoteHandle(ql.SimpleQuote(MARKET["spot"]))
    model = ql.RoughHestonModel(ql.HestonProcess(*curves, spot, *classic), hurst)
    engine, helpers = ENGINE(model, *setting), []
    for row in quotes.itertuples():
        term = ql.Period(round(row.expiry * 365), ql.Days), ql.NullCalendar()
        quote = row.strike, ql.QuoteHandle(ql.SimpleQuote(row.implied_volatility))
        kind = ql.BlackCalibrationHelper.ImpliedVolError
        helpers.append(ql.HestonModelHelper(*term, MARKET["spot"], *quote, *curves, kind))
        helpers[-1].setPricingEngine(engine)
    return model, helpers


def main() -> None:
    exact = quotes_of(sigcli.RoughHeston(**TRUTH, **MARKET), DAYS / 365)
    exact = exact[["expiry", "strike", "forward"]].assign(
        implied_volatility=volatilities(TRUTH, exact)
    )
    noise = np.random.default_rng(0).normal(0, 0.002, len(exact))
    quotes = exact.assign(implied_volatility=exact.implied_volatility + noise)

    def report(name: str, errors: np.ndarray, keys: dict[str, float], seconds: float) -> None:
        squares = np.sum((100 * (volatilities(keys, quotes) - quotes.implied_volatility)) ** 2)
        figures = f"{100 * np.max(np.abs(errors)):.2g}", f"{keys['hurst']:.3f}", f"{squares:.2f}"
        print_row([name, *figures, f"{seconds:.2f}"])

    columns = ["Engine", "Error (points)", "Fitted H", "True sum of squares", "Seconds"]
    print_header(f"Rough Heston fitted to {len(quotes)} quotes", columns)
    with tempfile.TemporaryDirectory() as folder:
        quotes.to_csv(file := Path(folder, "quotes.csv"))
        study = sigcli.Calibration(file=file, model=sigcli.RoughHeston(**START, **MARKET))
        start = time.process_time()
        fitted = study.run(silent).model
        seconds = time.process_time() - start
    errors = volatilities(TRUTH, exact, 0) - exact.implied_volatility
    report("sigcli", errors, {key: getattr(fitted, key) for key in TRUTH}, seconds)
    for name, setting in SETTINGS.items():
        errors = [helper.calibrationError() for helper in quantlib(TRUTH, setting, exact)[1]]
        model, helpers = quantlib(START, setting, quotes)
        start = time.process_time()
        model.calibrate(helpers, ql.LevenbergMarquardt(), ql.EndCriteria(400, 40, 1e-8, 1e-8, 1e-8))
        seconds = time.process_time() - start
        found = model.v0(), model.kappa(), model.theta(), model.sigma(), model.rho(), model.hurst()
        report(f"QuantLib, {name}", errors, dict(zip(TRUTH, found, strict=True)), seconds)


if __name__ == "__main__":
    main()
