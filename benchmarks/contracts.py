"""Random swings, knock-outs and chains for the audit."""

import math

import numpy as np

import sigcli
from benchmarks.contract_oracles import on_a_grid
from benchmarks.oracles import Truth


def further_contract(seed: int, number: int) -> sigcli.Job:
    random = np.random.default_rng([seed, number, 2])
    spot, horizon, volatility = np.exp(
        random.uniform(np.log([1, 0.05, 0.08]), np.log([1e4, 5, 0.7]))
    ).tolist()
    deviation, dates = volatility * math.sqrt(horizon), int(random.choice([4, 12, 25, 50]))
    rate, dividend = random.uniform(0, [0.1, 0.05]).tolist()

    def away(low: float, high: float) -> float:
        return spot * math.exp(random.uniform(low, high) * min(deviation, 0.4))

    swing = {"rights": int(random.integers(2, 9)), "waiting": horizon * random.choice([0, 0.1])}
    knock_out = {"knock_out": (away(-3, -0.5), away(0.5, 3))}
    # The audit checks a chain's middle strike, which here is not the fitted one.
    chain = {"strike": (away(-2, -1), away(-1, 1), away(1, 2))}
    terms = {"strike": away(-1, 1), "exercise_dates": dates} | (swing, knock_out, chain)[number % 3]
    return sigcli.Job(
        model=sigcli.GBM(spot=spot, rate=rate, dividend=dividend, volatility=volatility),
        payoff=(sigcli.Put if random.random() < 0.6 else sigcli.Call)(**terms),
        solver=sigcli.Dual(),
        horizon=horizon,
        steps=dates * math.ceil(50 / dates),
        seed=number,
    )


def further_truth(model: sigcli.GBM, payoff: sigcli.Option, horizon: float) -> Truth:
    steps = payoff.exercise_dates * math.ceil(50 / payoff.exercise_dates)
    bump = 0.03 * model.spot * model.volatility * math.sqrt(horizon)
    down, now, up = (
        on_a_grid(model.model_copy(update={"spot": model.spot + move}), payoff, horizon, steps)
        for move in (-bump, 0, bump)
    )
    return Truth(now, (up - down) / (2 * bump), (up - 2 * now + down) / bump**2)
