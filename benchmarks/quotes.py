"""How `calibrate` fares on quotes that are not clean.

`python -m benchmarks.quotes` takes a study (`starts`, `spoilt`, `errors` or `american`), a number
of cases, a seed, and the names of models.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import QuantLib as ql

import sigcli
from benchmarks.recovery import HORIZONS, RANGES, SPREAD_NOISE, quotes_of
from benchmarks.timing import print_header, print_row
from sigcli.calibration.study import Findings
from sigcli.core.black import black_price, black_vega
from sigcli.core.progress import silent

MODELS = {getattr(sigcli, name).label(): name for name in RANGES}
MARKET = {"spot": 100, "rate": 0.05}
WIDER = {
    "Merton": {
        "jump_intensity": (0.1, 10),
        "jump_mean": (-0.3, 0.1),
        "jump_volatility": (0.03, 0.3),
    },
    "Heston": {"kappa": (0.2, 10), "vol_of_vol": (0.1, 2), "rho": (-0.95, 0.5)},
}
TERMS = (HORIZONS, np.array([7 / 365, 0.1, 0.5]), np.array([30, 91, 182, 365]) / 365)
TODAY = ql.Date(4, 1, 2027)

Random = np.random.Generator


def fitted(quotes: pd.DataFrame, model: sigcli.TradedModel, **keys: Any) -> Findings:
    with tempfile.TemporaryDirectory() as folder:
        quotes.to_csv(file := Path(folder, "quotes.csv"), index=False)
        return sigcli.Calibration(file=file, model=model, **keys).run(silent)


def drawn(ranges: dict[str, tuple[float, float]], random: Random) -> dict[str, float]:
    return {key: random.uniform(*ends) for key, ends in ranges.items()}


def noisy_chain(model: sigcli.TradedModel, noise: float, random: Random) -> pd.DataFrame:
    """Calls and puts, with noise in each volatility and a spread of half a point."""
    rows = quotes_of(model).melt(
        ["expiry", "strike", "forward", "discount", "implied_volatility"], ["call", "put"], "type"
    )
    middles = rows.implied_volatility + noise * random.normal(size=len(rows))
    terms, call = (rows.forward, rows.strike, rows.expiry), rows.type == "call"
    bid, ask = (
        black_price(middles + half, *terms, call=call, discount=rows.discount)
        for half in (-0.0025, 0.0025)
    )
    return rows[["expiry", "strike", "type"]].assign(bid=bid, ask=ask)


def spoil(quotes: pd.DataFrame, random: Random) -> pd.DataFrame:
    """One price in twenty is too high or too low, by a factor from 1.1 to 10."""
    rows = random.choice(len(quotes), round(len(quotes) / 20), replace=False)
    factors = np.ones(len(quotes))
    factors[rows] = (1 + 10 ** random.uniform(-1, 0.95, len(rows))) ** random.choice(
        [-1, 1], len(rows)
    )
    shifts = (factors - 1) * (quotes.bid + quotes.ask) / 2
    return quotes.assign(bid=(quotes.bid + shifts).clip(lower=0), ask=quotes.ask + shifts)


def american_prices(model: sigcli.TradedModel, options: pd.DataFrame) -> Any:
    """By QuantLib's finite differences, for `gbm` or `heston` with curves and cash dividends."""
    ql.Settings.instance().evaluationDate, count = TODAY, ql.Actual365Fixed()

    def curve(pieces: Any) -> Any:
        pieces = pieces if isinstance(pieces, tuple) else ((30, pieces),)
        dates = [TODAY + round(365 * time) for time, _ in pieces]
        rates = [rate for _, rate in pieces]
        whole = ql.ForwardCurve([TODAY, *dates], [rates[0], *rates], count)
        whole.enableExtrapolation()
        return ql.YieldTermStructureHandle(whole)

    spot, rate, paid = (
        ql.QuoteHandle(ql.SimpleQuote(model.spot)),
        curve(model.rate),
        curve(model.dividend),
    )
    prices = []
    for row in options.itertuples():
        due = model.payments(row.days / 365)
        cash = ql.DividendVector(
            [TODAY + round(365 * t) for t, _ in due], [size for _, size in due]
        )
        if isinstance(model, sigcli.Heston):
            keys = model.v0, model.kappa, model.theta, model.vol_of_vol, model.rho
            heston = ql.HestonModel(ql.HestonProcess(rate, paid, spot, *keys))
            engine = ql.FdHestonVanillaEngine(heston, cash, 60, 120, 24)
        else:
            flat = ql.BlackConstantVol(TODAY, ql.NullCalendar(), model.volatility, count)
            process = ql.BlackScholesMertonProcess(
                spot, paid, rate, ql.BlackVolTermStructureHandle(flat)
            )
            engine = ql.FdBlackScholesVanillaEngine(process, cash, 300, 400)
        side = ql.Option.Call if row.type == "call" else ql.Option.Put
        exercise = ql.AmericanExercise(TODAY, TODAY + int(row.days))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(side, float(row.strike)), exercise)
        option.setPricingEngine(engine)
        prices.append(option.NPV())
    return np.array(prices)


def starts(name: str, cases: int, random: Random) -> Iterator[list[str]]:
    """Exact quotes, from the default start."""
    kind, worst = getattr(sigcli, name), []
    for case in range(cases):
        truth = drawn(RANGES[name] | WIDER.get(name, {}), random)
        quotes = quotes_of(kind(**truth), TERMS[case % len(TERMS)]).dropna()
        found = fitted(
            quotes[["expiry", "strike", "forward", "implied_volatility"]], kind(**MARKET)
        )
        worst.append(max(abs(found.estimates[key].value / truth[key] - 1) for key in truth))
    yield [f"{np.less(worst, 0.01).sum()} of {cases}", f"{max(worst):.3%}"]


def spoilt(name: str, cases: int, random: Random) -> Iterator[list[str]]:
    """Each chain is spoilt in ten ways."""
    kind = getattr(sigcli, name)
    for noise in (0, SPREAD_NOISE / 2):
        distances = []
        for case in range(cases):
            if case % 10 == 0:
                quotes = noisy_chain(kind(**drawn(RANGES[name], random)), noise, random)
                clean = fitted(quotes, kind(spot=100)).estimates
                keys = clean.keys() - {"rmse", "inside"}
            found = fitted(spoil(quotes, random), kind(spot=100)).estimates
            moves = (abs(found[key].value - clean[key].value) / clean[key].stderr for key in keys)
            distances.append(max(moves))
        yield [
            f"{100 * noise:g}",
            f"{np.less(distances, 3).sum()} of {cases}",
            f"{max(distances):.2f}",
        ]


def errors(name: str, cases: int, random: Random) -> Iterator[list[str]]:
    kind = getattr(sigcli, name)
    for horizons, own, shared in (
        (HORIZONS, 1, 1),
        (TERMS[2], 1, 1),
        (TERMS[2], 0.25, 1),
        (HORIZONS, 1, 0),
    ):
        distances = []
        for _ in range(cases):
            truth = drawn(RANGES[name], random)
            quotes = quotes_of(kind(**truth), horizons)
            noise = own * random.normal(size=len(quotes))
            noise += shared * random.normal(size=len(horizons))[quotes.expiry.factorize()[0]]
            quotes["implied_volatility"] += SPREAD_NOISE * noise
            quotes = quotes[["expiry", "strike", "forward", "implied_volatility"]].dropna()
            found = fitted(quotes, kind(**MARKET)).estimates
            pairs = [
                (e, truth[key.rstrip("123456").rstrip("_")])
                for key, e in found.items()
                if key != "rmse"
            ]
            distances.append([abs(e.value - value) / e.stderr for e, value in pairs])
        sizes = (f"{100 * SPREAD_NOISE * size:g}" for size in (own, shared))
        covered = np.less(distances, 2).mean(0)
        yield [str(len(horizons)), *sizes, f"{covered.min():.0%}", f"{np.median(distances):.2f}"]


def american(name: str, cases: int, random: Random) -> Iterator[list[str]]:
    """Calls and puts out to one and a half deviations, on a share that pays each quarter."""
    kind, misses = getattr(sigcli, name), []
    for _ in range(cases):
        first, amount = random.integers(5, 85), random.uniform(0.3, 1.5)
        paid = [((first + 91 * quarter) / 365, amount) for quarter in range(4)]
        market = {"spot": 100, "rate": random.uniform(0.02, 0.06), "cash_dividends": paid}
        truth = kind(**drawn(RANGES[name], random), **market)
        level = sigcli.european(truth.without_cash_dividends(), 100, 0.25).implied_volatility[0]
        rows = [
            (days, round(100 * np.exp(place * level * (days / 365) ** 0.5), 1), side)
            for days in (30, 91, 182, 365)
            for place in np.linspace(-1.5, 1.5, 7)
            for side in ("call", "put")
        ]
        quotes = pd.DataFrame(rows, columns=["days", "strike", "type"])
        quotes["price"] = american_prices(truth, quotes)
        model = fitted(quotes, kind(**market), exercise="american").model
        vegas = black_vega(level, 100, quotes.strike, quotes.days / 365)
        misses += list(100 * abs(american_prices(model, quotes) - quotes.price) / vegas)
    yield [f"{len(misses)}", f"{np.less(misses, 0.1).mean():.1%}", f"{max(misses):.3f}"]


STUDIES = {
    starts: ["Recovered to 1%", "Largest error"],
    spoilt: ["Noise (points)", "All keys within three errors", "Largest move (errors)"],
    errors: [
        "Expiries",
        "Own noise",
        "Shared noise",
        "Worst key within two errors",
        "Median miss (errors)",
    ],
    american: ["Quotes", "Within 0.1 points", "Largest miss (points)"],
}


def main(name: str, cases: str = "40", seed: str = "0", *models: str) -> None:
    (study,) = (study for study in STUDIES if study.__name__ == name)
    print_header(name.title(), ["Model", *STUDIES[study]])
    for model in models or ("gbm", "heston"):
        for cells in study(MODELS[model], int(cases), np.random.default_rng(int(seed))):
            print_row([model, *cells])


if __name__ == "__main__":
    main(*sys.argv[1:])
