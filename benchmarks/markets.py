"""Random options with dates, curves, cash dividends and jumps, for `make audit ARGS=--features`."""

import math

import numpy as np

import sigcli

MODELS = ("gbm", "gbm", "mean_reverting", "gbm", "gbm", "merton", "gbm", "heston")


def listed_contract(seed: int, number: int) -> sigcli.Job:
    random = np.random.default_rng([seed, number, 1])

    def spanning(low: float, high: float) -> float:
        return float(f"{math.exp(random.uniform(math.log(low), math.log(high))):.3g}")

    def times(most: int) -> list[float]:
        """Whole days before the horizon."""
        chosen = random.choice(np.arange(1, days), random.integers(1, most + 1), replace=False)
        return (np.sort(chosen) / 365).tolist()

    def curve(low: float, high: float) -> list[tuple[float, float]]:
        return [(until, round(random.uniform(low, high), 3)) for until in (*times(2), horizon)]

    days, spot, volatility = round(spanning(10, 730)), spanning(1, 10_000), spanning(0.08, 0.8)
    horizon, rate, kind = days / 365, round(random.uniform(0, 0.1), 3), MODELS[number % len(MODELS)]
    market = {
        "rate": curve(-0.01, 0.1),
        "dividend": curve(0, 0.03),
        "cash_dividends": [(time, spot * spanning(0.002, 0.04)) for time in times(4)],
    }
    if kind == "gbm":
        model = sigcli.GBM(spot=spot, volatility=volatility, **market)
    elif kind == "heston":
        variances = {"v0": volatility**2, "theta": volatility**2 * spanning(0.5, 2)}
        model = sigcli.Heston(
            spot=spot, vol_of_vol=volatility * spanning(1, 2), **variances, **market
        )
    elif kind == "merton":
        model = sigcli.Merton(
            spot=spot,
            rate=rate,
            volatility=volatility,
            jump_intensity=spanning(0.1, 5),
            jump_mean=round(random.uniform(-0.4, 0.05), 2),
            jump_volatility=spanning(0.03, 0.3),
        )
    else:
        level, speed = spot * spanning(0.8, 1.25), spanning(0.3, 10)
        model = sigcli.MeanReverting(
            spot=spot, rate=rate, level=level, speed=speed, volatility=volatility
        )
    moneyness = random.triangular(-1.5, 0, 1.5) * min(volatility * math.sqrt(horizon), 0.4)
    payoff = (sigcli.Put if random.random() < 0.6 else sigcli.Call)(
        strike=spot * math.exp(moneyness),
        exercise_dates="american" if random.random() < 0.5 else (*times(6), horizon),
    )
    key = str(random.choice(["rate", "v0" if kind == "heston" else "volatility"]))
    return sigcli.Job(
        model=model,
        payoff=payoff,
        solver=sigcli.Dual(),
        horizon=horizon,
        seed=number,
        sensitivities=(key,),
    )
