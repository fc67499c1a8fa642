"""How well `calibrate` and `estimate` find parameters that are known.

`python -m benchmarks.recovery` takes a number of cases, a seed, and names: `heston`, `history`, …
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import gamma

import sigcli
from benchmarks.timing import print_header, print_row
from sigcli.core.progress import silent

HORIZONS = np.array([14, 30, 91, 182, 365, 730]) / 365
HESTON = {"v0": (0.01, 0.15), "theta": (0.02, 0.15), "kappa": (0.3, 4), "rho": (-0.9, -0.2)}
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "GBM": {"volatility": (0.05, 1)},
    "Merton": {
        "volatility": (0.08, 0.4),
        "jump_intensity": (0.1, 3),
        "jump_mean": (-0.4, -0.03),
        "jump_volatility": (0.05, 0.35),
    },
    "Heston": HESTON | {"vol_of_vol": (0.2, 1.2)},
    "RoughHeston": HESTON | {"vol_of_vol": (0.2, 0.8), "hurst": (0.03, 0.45)},
    "RoughBergomi": {
        "forward_variance": (0.02, 0.1),
        "eta": (1, 2.6),
        "rho": (-0.95, -0.4),
        "hurst": (0.05, 0.3),
    },
}
SPREAD_NOISE = 0.002


def quotes_of(model: sigcli.TradedModel, horizons: Any = HORIZONS) -> pd.DataFrame:
    """Nine strikes an expiry, from about two deviations below the spot to one and a half above."""
    level = sigcli.european(model, model.spot, horizons).implied_volatility.to_numpy()
    logs = np.outer(level * np.sqrt(horizons), np.linspace(-2, 1.5, 9))
    prices = sigcli.european(model, model.spot * np.exp(logs), horizons, seed=1)
    return prices.rename(columns={"horizon": "expiry"})


def history_of(hurst: float, eta: float, random: np.random.Generator, days: int = 5000) -> Any:
    """Realised variances from 78 returns a day, with a further error of 25% in each. The driver is
    rough Bergomi's, on 13 steps a day, and reverts to its mean over a year."""
    steps, dt = 13 * (days + 1000), 1 / (13 * 252)
    lags = np.abs(np.arange(-1, steps + 2)) ** (2 * hurst)
    covariances = np.diff(lags, 2) / 2
    roots = np.sqrt(np.fft.hfft(covariances).clip(min=0))
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=2 * steps)) * roots[: steps + 1])[:steps]
    unit = 2 * hurst * gamma(hurst + 0.5) ** 2 / (gamma(2 * hurst + 1) * np.sin(np.pi * hurst))
    logs = lfilter([eta * unit**0.5 * dt**hurst], [1, dt - 1], noise)[-13 * days :]
    squares = 0.03 * dt * np.exp(logs) * random.chisquare(6, len(logs)) / 6
    return squares.reshape(days, 13).sum(1) * np.exp(0.25 * random.normal(size=days))


def _calibrations(name: str, cases: int, random: np.random.Generator, file: Path) -> None:
    kind, worst, distances = getattr(sigcli, name), [], []
    for _ in range(cases):
        truth = {key: random.uniform(*ends) for key, ends in RANGES[name].items()}
        quotes = quotes_of(kind(**truth))[["expiry", "strike", "forward", "implied_volatility"]]
        for noise in (0, SPREAD_NOISE):
            quotes["implied_volatility"] += noise * random.normal(size=len(quotes))
            quotes.dropna().to_csv(file, index=False)
            study = sigcli.Calibration(file=file, model=kind(spot=100, rate=0.05))
            found = study.run(silent).estimates
            pairs = [
                (e, truth[key.rstrip("123456").rstrip("_")])
                for key, e in found.items()
                if key != "rmse"
            ]
            if noise:
                distances += [abs(e.value - value) / e.stderr for e, value in pairs]
            else:
                worst.append(max(abs(e.value / value - 1) for e, value in pairs))
    limit, covered = 0.1 if name == "RoughBergomi" else 0.02, np.mean(np.less(distances, 2))
    cells = f"{np.less(worst, limit).sum()} of {cases} to {limit:.0%}", f"{max(worst):.2%}"
    print_row([kind.label(), *cells, f"{covered:.0%}"])


def _estimations(hurst: float, cases: int, random: np.random.Generator, file: Path) -> None:
    found = []
    for _ in range(cases):
        pd.DataFrame({"variance": history_of(hurst, 1.9, random)}).to_csv(file)
        found.append(sigcli.Estimation(file=file).run(silent).estimates)
    values, errors = np.transpose([(f["hurst"].value, f["hurst"].stderr) for f in found])
    etas = np.median([f["eta"].value for f in found if "eta" in f])
    covered = np.mean(abs(values - hurst) <= 2 * errors)
    figures = values.mean(), np.sqrt(np.mean((values - hurst) ** 2)), errors.mean(), errors.max()
    print_row([f"{hurst}", *(f"{x:.3f}" for x in figures), f"{covered:.0%}", f"{etas:.2f}"])


def main(cases: str = "20", seed: str = "0", *names: str) -> None:
    random = np.random.default_rng(int(seed))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        print_header("Quotes", ["Model", "Exact quotes", "Worst", "Noisy: within two errors"])
        for name in RANGES:
            if not names or getattr(sigcli, name).label() in names:
                _calibrations(name, int(cases), random, file)
        if not names or "history" in names:
            columns = ["H", "Mean", "RMSE", "Mean error", "Largest", "Within two", "eta (1.9)"]
            print_header("Histories", columns)
            for hurst in (0.05, 0.15, 0.3, 0.5):
                _estimations(hurst, int(cases), random, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
