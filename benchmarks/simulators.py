"""Each simulator beside QuantLib's path generator where it has the model, else beside NumPy.

The NumPy versions work in float32 on whole arrays, and their tables are made outside the timing.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import QuantLib as ql

import sigcli
from benchmarks.timing import print_header, print_row, seconds

Work = Callable[[], object]
PATHS = 8192
QUANTLIB_PATHS = 1024
DAYS = ql.Actual360()
TODAY = ql.Settings.instance().evaluationDate


def flat(rate: float) -> Any:
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, DAYS))


def black_scholes_process(spot: float, rate: float, volatility: float) -> Any:
    surface = ql.BlackVolTermStructureHandle(
        ql.BlackConstantVol(TODAY, ql.NullCalendar(), volatility, DAYS)
    )
    return ql.BlackScholesProcess(ql.QuoteHandle(ql.SimpleQuote(spot)), flat(rate), surface)


def quantlib(process: Any, steps: int) -> Work:
    uniforms = ql.UniformRandomSequenceGenerator(
        process.factors() * steps, ql.UniformRandomGenerator(1)
    )
    normals = ql.GaussianRandomSequenceGenerator(uniforms)
    if process.factors() == 1:
        generator = ql.GaussianPathGenerator(process, 1.0, steps, normals, False)
    else:
        generator = ql.GaussianMultiPathGenerator(process, ql.TimeGrid(1.0, steps), normals, False)
    return lambda: [generator.next() for _ in range(QUANTLIB_PATHS)]


def quantlib_gbm(steps: int) -> Work:
    return quantlib(black_scholes_process(100, 0.05, 0.2), steps)


def quantlib_heston(steps: int) -> Work:
    spot = ql.QuoteHandle(ql.SimpleQuote(100))
    return quantlib(ql.HestonProcess(flat(0.05), flat(0), spot, 0.04, 1.5, 0.04, 0.3, -0.7), steps)


def numpy_fbm(steps: int) -> Work:
    times, random = np.arange(1, steps + 1) / steps, np.random.default_rng(0)
    covariance = (times**0.5 + times[:, None] ** 0.5 - abs(times - times[:, None]) ** 0.5) / 2
    factor = np.linalg.cholesky(covariance).astype(np.float32)
    return lambda: factor @ random.standard_normal((steps, PATHS), np.float32)


def numpy_rough_bergomi(steps: int) -> Work:
    hurst, eta, rho, dt, random = 0.07, 1.9, -0.9, 1 / steps, np.random.default_rng(0)
    power, lags = hurst + 0.5, np.subtract.outer(np.arange(steps), np.arange(steps))
    kernel = np.diff(np.arange(steps + 1) ** power) / power * eta * math.sqrt(2 * hurst) * dt**hurst
    response = np.tril(kernel[lags]).astype(np.float32)
    local = eta * dt**hurst * (0.5 - hurst) / power
    centre = (-(eta**2) / 2 * (dt * np.arange(1, steps + 1)) ** (2 * hurst)).astype(np.float32)

    def work() -> object:
        first, second, third = random.standard_normal((3, steps, PATHS), np.float32)
        variance = np.full((steps + 1, PATHS), 0.04 * dt, np.float32)
        variance[1:] *= np.exp(response @ first + local * second + centre[:, None])
        noise = rho * first + math.sqrt(1 - rho**2) * third
        return np.exp((np.sqrt(variance[:-1]) * noise - variance[:-1] / 2).cumsum(0)), variance

    return work


def numpy_rough_heston(steps: int) -> Work:
    alpha, kappa, nu, rho, dt, random = 0.6, 0.3, 0.3, -0.7, 1 / steps, np.random.default_rng(0)
    times = dt * np.arange(steps + 1)
    kernel = (np.diff(times**alpha) / math.gamma(alpha + 1)).astype(np.float32)
    curve = np.diff(0.04 * times + kappa * 0.04 * times ** (alpha + 1) / math.gamma(alpha + 2))
    damping, feedback = 1 + kappa * kernel[0], nu * kernel[0]

    def work() -> object:
        drivers, realised, shocks = np.zeros((3, steps, PATHS), np.float32)
        for step in range(steps):
            known = np.maximum(curve[step] + kernel[step:0:-1].copy() @ drivers[:step], 1e-12)
            realised[step] = random.wald(known / damping, (known / feedback) ** 2)
            shocks[step] = (damping * realised[step] - known) / feedback
            drivers[step] = nu * shocks[step] - kappa * realised[step]
        own = np.sqrt((1 - rho**2) * realised) * random.standard_normal((steps, PATHS), np.float32)
        return np.exp((rho * shocks + own - realised / 2).cumsum(0)), realised

    return work


CASES = [
    (sigcli.GBM(), "QuantLib", quantlib_gbm),
    (sigcli.Heston(), "QuantLib", quantlib_heston),
    (sigcli.FBM(), "NumPy", numpy_fbm),
    (sigcli.RoughHeston(), "NumPy", numpy_rough_heston),
    (sigcli.RoughBergomi(), "NumPy", numpy_rough_bergomi),
]


def simulate(model: Any, steps: int) -> object:
    return model.simulate(sigcli.Noise(PATHS), sigcli.Grid(1.0, steps))


def main() -> None:
    title = f"Million path-steps a second: {PATHS:,} paths."
    print_header(title, ["model", "steps", "peer", "peer's rate", "sigcli", "ratio"])
    for model, peer, prepare in CASES:
        for steps in (100, 1000):
            peer_paths = QUANTLIB_PATHS if peer == "QuantLib" else PATHS
            their_time, our_time = seconds(prepare(steps), partial(simulate, model, steps))
            theirs, ours = peer_paths * steps / their_time / 1e6, PATHS * steps / our_time / 1e6
            figures = f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.1f}x"
            print_row([model.label(), str(steps), peer, *figures])


if __name__ == "__main__":
    main()
