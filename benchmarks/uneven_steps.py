"""Random puts and calls whose dates, dividends and knots are any days, beside the oracles."""

import time
from argparse import ArgumentParser
from typing import Any

import numpy as np

import sigcli
from benchmarks import oracles
from benchmarks.timing import print_header, print_row
from sigcli.core.dates import YEAR

MODELS = ("gbm",) * 6 + ("merton", "heston", "mean_reverting")


def draw(seed: int, number: int) -> dict[str, Any]:
    """The keys of a job."""
    random = np.random.default_rng([seed, number])
    days, volatility = (
        round(np.exp(random.uniform(np.log(60), np.log(1200)))),
        random.uniform(0.12, 0.55),
    )

    def times(most: int) -> list[float]:
        chosen = random.choice(range(1, days), random.integers(1, most + 1), replace=False)
        return [*(np.sort(chosen) / YEAR).tolist(), days / YEAR]

    rate = random.uniform(0.01, 0.08)
    curve = [(until, rate + random.uniform(-0.02, 0.02)) for until in times(4)]
    keys: dict[str, Any] = {"rate": curve if random.random() < 0.4 else rate}
    name = MODELS[number % len(MODELS)]
    if name == "mean_reverting":
        forwards = [(until, random.uniform(92, 108)) for until in times(4)]
        model: Any = sigcli.MeanReverting(
            **keys, volatility=volatility, speed=random.uniform(0.3, 4), forwards=forwards
        )
    else:
        amount, paid = (
            random.choice([0.15, 0.3, 0.6, 1, 2]),
            range(random.integers(1, 60), days, 91),
        )
        keys["cash_dividends"] = [(day / YEAR, float(amount)) for day in paid]
        keys["dividend"] = max(random.uniform(-0.06, 0.03), 0)
        if name == "heston":
            model = sigcli.Heston(**keys, v0=volatility**2, theta=random.uniform(0.03, 0.15))
        else:
            model = (sigcli.GBM if name == "gbm" else sigcli.Merton)(**keys, volatility=volatility)
    strike = 100 * np.exp(random.uniform(-0.8, 0.8) * min(volatility * (days / YEAR) ** 0.5, 0.4))
    dates = "american" if random.random() < 0.75 else times(12)
    payoff = (sigcli.Put if random.random() < 0.65 else sigcli.Call)(
        strike=strike, exercise_dates=dates
    )
    return {"model": model, "payoff": payoff, "horizon": days / YEAR, "seed": number}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=180, help="a quarter get dearer targets too")
    options = parser.parse_args()
    jobs = [draw(options.seed, number) for number in range(options.cases)]
    truths = [oracles.value(job["model"], job["payoff"], job["horizon"]).figure(0) for job in jobs]
    columns = ["`accuracy`", "Jobs", "On uneven steps", "Covered", "Steps", "Width", "CPU seconds"]
    print_header("The last three columns are medians. The jobs at 0.1% are under `gbm`.", columns)
    cases = [*zip(jobs, truths, strict=True)]
    few = cases[: len(cases) // 4]
    quick = [case for case in few if case[0]["model"].label() == "gbm"]
    for accuracy, chosen in ((0.005, cases), (0.001, quick), (None, few)):
        rows = []
        for job, (price, error) in chosen:
            start = time.process_time()
            result, _ = sigcli.solve(sigcli.Job(**job, solver=sigcli.Dual(), accuracy=accuracy))
            assert result.interval
            low, high, config = result.interval["low"], result.interval["high"], result.config
            covers, width = low - error <= price <= high + error, (high - low) / max(price, 1)
            rows.append(
                (
                    bool(config["step_times"]),
                    covers,
                    config["steps"],
                    width,
                    time.process_time() - start,
                )
            )
        (uneven, covered), (steps, width, seconds) = np.sum(rows, 0)[:2], np.median(rows, 0)[2:]
        target, counts = (
            f"{accuracy:.1%}" if accuracy else "None",
            (len(rows), uneven, covered, steps),
        )
        print_row([target, *(f"{n:.0f}" for n in counts), f"{width:.2%}", f"{seconds:.1f}"])


if __name__ == "__main__":
    main()
