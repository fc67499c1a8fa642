"""Prices random contracts with the defaults, beside independent oracles: `make audit`."""

import argparse
import math
import multiprocessing
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sigcli
from benchmarks import market_oracles
from benchmarks.contracts import further_contract, further_truth
from benchmarks.markets import listed_contract
from benchmarks.oracles import bermudan

STOCHASTIC_VOLATILITY = (2, 5, 8)
"""Three cases in ten."""


def contract(seed: int, number: int) -> sigcli.Job:
    random = np.random.default_rng([seed, number])

    def spanning(low: float, high: float) -> float:
        return float(f"{math.exp(random.uniform(math.log(low), math.log(high))):.3g}")

    horizon, volatility = spanning(1 / 365, 30), spanning(0.05, 1)
    market = {
        "spot": spanning(1, 10_000),
        "rate": round(random.uniform(-0.01, 0.1), 3),
        "dividend": round(max(random.uniform(-0.04, 0.08), 0), 3),
    }
    model = sigcli.GBM(volatility=volatility, **market)
    if number % 10 in STOCHASTIC_VOLATILITY:
        # Feller's condition is that this ratio is at most 1.
        kappa, theta, feller = spanning(0.3, 6), volatility**2, spanning(0.25, 6)
        model = sigcli.Heston(
            v0=min(theta * spanning(0.5, 2), 1),
            kappa=kappa,
            theta=theta,
            vol_of_vol=min(math.sqrt(2 * kappa * theta * feller), 1.5),
            rho=round(random.uniform(-0.9, 0.3), 2),
            **market,
        )
    # Up to 2.5 deviations in or out of the money, and never past a factor of e.
    moneyness = random.triangular(-2.5, 0, 2.5) * min(volatility * math.sqrt(horizon), 0.4)
    payoff = (sigcli.Put if random.random() < 0.6 else sigcli.Call)(
        strike=market["spot"] * math.exp(moneyness),
        exercise_dates=int(random.choice([1, 4, 12, 25, 50, 100])),
    )
    return sigcli.Job(
        model=model, payoff=payoff, solver=sigcli.Dual(), horizon=horizon, seed=number
    )


def audit(
    seed: int,
    hardware: sigcli.Hardware,
    number: int,
    features: bool = False,
    contracts: bool = False,
) -> dict[str, object]:
    draw, oracle = (listed_contract, market_oracles.value) if features else (contract, bermudan)
    draw, oracle = (further_contract, further_truth) if contracts else (draw, oracle)
    job = draw(seed, number).model_copy(update={"hardware": hardware})
    result, _ = sigcli.solve(job)
    job = job.model_copy(update={"payoff": job.payoff.middle()})
    truth, found = oracle(job.model, job.payoff, job.horizon), result.estimates
    low, high, spot = result.interval["low"], result.interval["high"], job.model.spot
    variance = getattr(job.model, "theta", None) or job.model.volatility**2
    moneyness = math.log(job.payoff.strike / spot)
    growth = math.log(job.model.forwards(sigcli.Grid(job.horizon, 1).times())[-1] / spot)
    # Below this, the oracles are only rounding.
    resolution = 1e-9 * spot
    row = {
        "case": number,
        "model": job.model.label(),
        "contract": f"{result.problem['problem']}; {result.problem['model']}",
        "price": truth.price,
        "low": low,
        "high": high,
        "covered": low - resolution <= truth.price <= high + resolution,
        "sizeable": truth.price > 0.005 * spot,
        "near": max(abs(moneyness), abs(moneyness - growth)) < math.sqrt(variance * job.horizon),
        "gap": found["gap"].value / max(found["upper"].value, resolution),
        "seconds": result.seconds["total"],
    }
    for name in ("delta", "gamma"):
        # A Greek that is left out fails every comparison.
        estimate = found.get(name, sigcli.Estimate(math.nan, math.nan))
        row |= {name: getattr(truth, name), f"{name}_stderr": estimate.stderr}
        row[f"{name}_miss"] = abs(estimate.value - getattr(truth, name))
    for key in job.sensitivities:
        estimate = found.get(f"d_{key}", sigcli.Estimate(math.nan, math.nan))
        slope = market_oracles.slope(job.model, job.payoff, job.horizon, key)
        row |= {"key": key, "slope": slope, "slope_stderr": estimate.stderr}
        row["slope_miss"] = abs(estimate.value - slope)
    return row


def summary(cases: pd.DataFrame) -> dict[str, str]:
    near = cases[cases.near]
    shares = {
        "The interval covers the price": cases.covered,
        "Delta within three errors": cases.delta_miss <= 3 * cases.delta_stderr,
        "Delta within 0.003": cases.delta_miss <= 0.003,
        "Gamma within three errors": cases.gamma_miss <= 3 * cases.gamma_stderr,
        "Gamma within 10%, near the money": near.gamma_miss <= 0.1 * near.gamma.abs(),
    }
    if "key" in cases:
        shares["Sensitivity within three errors"] = cases.slope_miss <= 3 * cases.slope_stderr
    return {name: f"{holds.sum()} of {len(holds)}" for name, holds in shares.items()} | {
        "Median gap": f"{cases.gap.median():.3%}",
        "Widest gap, price above 0.5% of the spot": f"{cases.gap[cases.sizeable].max():.2%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--features", action="store_true", help="dates, curves, dividends, jumps")
    parser.add_argument("--contracts", action="store_true", help="swings, knock-outs, chains")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--csv", type=Path, default=Path("outputs/audit.csv"))
    options = parser.parse_args()
    hardware, rows = sigcli.Hardware(device=options.device, threads=1, memory_gb=1.5), []
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        for row in pool.imap_unordered(
            partial(
                audit,
                options.seed,
                hardware,
                features=options.features,
                contracts=options.contracts,
            ),
            range(options.cases),
        ):
            rows.append(row)
            cases = pd.DataFrame(rows).sort_values("case")
            cases.to_csv(options.csv, index=False)
    groups = {"all": cases} | dict(list(cases.groupby("model")))
    print(pd.DataFrame({name: summary(group) for name, group in groups.items()}).to_string())
    print(f"Each case is a row of {options.csv}")


if __name__ == "__main__":
    main()
