"""Solves random control problems, whose optimum must lie between `bound` and `cost`."""

import argparse
import math
import multiprocessing
import os
import shlex
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.audit.__main__ import numbers
from benchmarks.audit.case import TICKS, Case, rounded
from benchmarks.audit.quotes import FailedError, RefusedError, run_case
from benchmarks.audit.verdict import Row
from benchmarks.oracles import control as oracles
from benchmarks.oracles.control import Oracle
from benchmarks.oracles.terms import Figure
from sigcli import Estimate, Result

ROUNDING = 1e-7
"""The paths have single precision, so no error counts as less than this share of a cost of 1."""
UPDATES, PENALTY_UPDATES, TEST_PATHS = 60, 100, 4096


def linear_quadratic(case: Case, turn: int) -> None:
    """Its optimum is the job's own exact one, which owes nothing to the bound."""
    hurst, scale = case.between(0.1, 0.9), case.between(0.5, 1.5)
    if turn % 4:
        case.model = {"name": "fbm", "hurst": hurst, "scale": scale, "dimension": turn % 4}
        case.payoff = {"name": "tracking", "control_penalty": case.spanning(0.05, 1)}
        case.payoff["y0"] = case.between(-1, 1)
    else:
        case.model = {"name": "fbm", "hurst": hurst, "scale": rounded(scale / 50), "start": 1}
        case.payoff = {"name": "execution", "impact": case.spanning(0.001, 0.02)}
    case.job["solver.bound"] = True
    if case.one_of(True, False):
        case.job |= {"solver": "linear_control", "solver.time_varying": case.one_of(True, False)}
    else:
        _descent(case)


def bounded_tracking(case: Case, turn: int) -> Oracle:
    _brownian(case, case.between(0.5, 1.5), dimension=1 + turn % 3)
    case.payoff = {
        "name": "tracking",
        "control_penalty": case.spanning(0.05, 1),
        "y0": case.between(-1, 1),
        "control_bounds": [-case.between(0.3, 2), case.between(0.3, 2)],
    }
    _descent(case)
    return oracles.tracking


def one_state(case: Case, turn: int) -> Oracle:
    """Each has wells and a prize, and takes the next two of the twists."""
    _brownian(case, case.between(0.3, 0.8))
    case.payoff = {
        "name": "particle",
        "y0": case.between(-1.2, 0.3),
        "pull": case.between(0, 1.5),
        "wells": case.between(0.2, 1.5),
        "prize": case.between(0.5, 2),
        "effort": case.spanning(0.1, 0.5),
        "control_bounds": [case.one_of(0, -case.between(0.5, 2)), case.between(1, 3)],
    }
    twists = [
        {"kink": case.between(0.2, 1), "fee": case.between(0.1, 0.5)},
        {"fixed": case.between(0.1, 0.5)},
        {"state_noise": case.between(-0.6, 0.6)},
        {"name": "shaken_particle", "control_noise": case.between(-0.25, 0.4)},
        {"control_bounds": case.one_of(None, [0, None])},
    ]
    if turn % 6 == 5:
        case.payoff |= twists[case.one_of(2, 4)] | {"second_lever": case.between(0.4, 0.9)}
    else:
        case.payoff |= twists[turn % 6] | case.one_of({}, *twists[:3])
    if case.whole(1, 3) == 1:
        case.job |= {"objective": "entropic", "objective.aversion": case.between(0.2, 1.5)}
    _descent(case)
    return oracles.particle


def store(case: Case, turn: int, count: int = 1) -> Oracle:
    _reverting(case, spot=20)
    dt, ends_empty = case.horizon / case.job["steps"], turn % 2 == 1
    capacities = [case.whole(4, 10) for _ in range(count)]
    case.payoff = {
        "name": "stores",
        "capacities": capacities,
        "stock": case.whole(0, 4),
        "control_bounds": [-case.whole(1, 3) / dt, case.whole(1, 3) / dt],
        "spread": case.one_of(0, case.between(0.1, 0.5)),
        "friction": case.one_of(0, rounded(case.between(0.2, 1) * dt)),
        "salvage": case.between(0.5, 1),
        "ends_empty": ends_empty,
        "state_bounds": None if ends_empty else [[0, capacity] for capacity in capacities],
    }
    _descent(case)
    return oracles.stores


def two_states(case: Case, turn: int) -> Oracle:
    """The costs are smooth, since a tangent says little at a kink."""
    dt = case.horizon / case.job["steps"]
    if turn % 2:
        oracle = store(case, turn // 2, count=2)
        friction = rounded(case.between(0.2, 1) * dt)
        case.payoff |= {"name": "convex_stores", "spread": 0, "friction": friction}
        return oracle
    _brownian(case, case.between(0.02, 0.1), start=1)
    case.payoff = {
        "name": "liquidation",
        "impact": case.between(0.02, 0.05),
        "push": case.between(0.02, 0.1),
        "resilience": case.between(0.5, 3),
        "trend": case.between(-0.3, 0.1),
        "leftover": case.between(0.05, 0.5),
        "control_bounds": [0, None],
        "state_bounds": [[0, None], None],
    }
    _descent(case)
    return oracles.liquidation


def hedge(case: Case, turn: int) -> Oracle:
    _lognormal(case)
    claim, bounds = case.one_of(("call", [0, 1]), ("put", [-1, 0]), ("put", [-0.6, 0.3]))
    case.job |= {"claim": claim, "claim.strike": case.between(85, 115)}
    return _trader(case, "hedge", bounds, is_averse=turn % 4 != 3)


def trading(case: Case, turn: int) -> Oracle:
    """Under `gbm` the best is to do nothing, so most prices revert to a level."""
    if turn % 3 == 2:
        _lognormal(case)
    else:
        _reverting(case, spot=100)
    bounds = [case.one_of(0, -case.between(0.3, 1)), case.between(0.3, 1)]
    return _trader(case, "trading", bounds, is_averse=turn % 2 == 1)


def portfolio(case: Case, turn: int) -> Oracle:
    _lognormal(case)
    assets, bounds = max(turn % 4, 1), case.one_of([0, 1], [0, 2], [-0.5, 1.5])
    if not turn % 4:
        # Leverage and a crash would lose all the wealth.
        size = 0.2 if bounds == [0, 1] else 0.04
        case.model |= {"name": "merton", "jump_intensity": case.between(0.3, 2)}
        case.model |= {"jump_mean": case.between(-size, 0), "jump_volatility": size}
    elif assets > 1:
        case.model["volatility"] = [case.between(0.15, 0.3) for _ in range(assets)]
        case.model["correlation"] = case.between(-0.3, 0.7)
    case.payoff = {
        "name": "portfolio",
        "risk_aversion": (case.between(1.5, 8), 1, case.between(0.3, 0.9))[turn % 3],
        "premium": [case.between(0.01, 0.1) for _ in range(assets)],
        "control_bounds": bounds,
    }
    _descent(case)
    return oracles.portfolio


FAMILIES = (
    *(linear_quadratic, bounded_tracking, one_state, store, two_states),
    *(one_state, hedge, trading, portfolio, one_state, hedge, portfolio),
)
"""The cases take them in turn, so one that is listed twice has twice the cases."""


def _brownian(case: Case, scale: float, **keys: float) -> None:
    case.model = {"name": "fbm", "hurst": 0.5, "scale": scale, **keys}


def _lognormal(case: Case) -> None:
    case.model = {"name": "gbm", "spot": 100, "volatility": case.between(0.15, 0.3)}
    case.model |= {"rate": case.between(0, 0.08), "dividend": case.between(0, 0.05)}


def _reverting(case: Case, spot: float) -> None:
    case.model = {"name": "mean_reverting", "spot": spot, "level": case.between(0.85, 1.15) * spot}
    case.model |= {"speed": case.between(1, 4), "volatility": case.between(0.2, 0.5)}
    case.model["rate"] = case.between(0, 0.08)


def _trader(case: Case, name: str, bounds: list[float], is_averse: bool) -> Oracle:
    cost = case.one_of(0, case.spanning(0.001, 0.02), case.spanning(0.001, 0.02))
    case.payoff = {"name": name, "trading_cost": cost, "control_bounds": bounds}
    case.job |= {"solver": "deep_hedging", "approximator": "mlp", "approximator.updates": UPDATES}
    case.job["objective"] = "entropic" if is_averse else "mean"
    if is_averse:
        case.job["objective.aversion"] = case.spanning(0.01, 0.06)
    return oracles.hedging


def _descent(case: Case) -> None:
    case.job |= case.one_of(
        {"solver": "linear_control", "solver.updates": UPDATES},
        {"solver": "deep_control", "approximator": "mlp", "approximator.updates": UPDATES},
    )
    case.job["solver.closed_loop"] = case.one_of(None, True, True, False)


def audit(seed: int, number: int) -> Row:
    start, random = time.process_time(), np.random.default_rng([seed, number])
    horizon = rounded(random.choice([random.uniform(0.3, 0.9), random.uniform(1.1, 1.8)]), 2)
    case = Case(random, spot=0, volatility=0, tick=horizon / TICKS)
    case.job = {"steps": case.whole(8, 24), "seed": case.whole(0, 10**6), "hardware.threads": 1}
    case.job |= {"paths.test": TEST_PATHS, "solver.penalty_updates": PENALTY_UPDATES}
    rounds, place = divmod(number, len(FAMILIES))
    family = FAMILIES[place]
    oracle = family(case, rounds * FAMILIES.count(family) + FAMILIES[:place].count(family))
    row = {"case": number, "family": family.__name__.replace("_", " ")}
    with TemporaryDirectory() as temporary:
        [arguments] = case.commands(folder := Path(temporary, "result"))
        try:
            result = run_case([*arguments, f"hydra.run.dir={folder}"], folder)
        except (RefusedError, FailedError) as error:
            row["findings"] = f"no result: {error}"
        else:
            job = case.job | {"horizon": case.horizon}
            if oracle:
                best = oracles.optimum(oracle, case.model, case.payoff, job)
            else:
                best = Figure(result.references["cost"], 0.0)
            row |= compared(result, best)
    seconds = round(time.process_time() - start, 1)
    return row | {"seconds": seconds, "command": shlex.join(["sigcli", *arguments])}


def compared(result: Result, best: Figure) -> Row:
    """The gap is a share of the optimum, or of 0.1 if that is less."""

    def errors_above(estimate: Estimate) -> float:
        error = math.hypot(estimate.stderr, best.error, ROUNDING * max(abs(best.value), 1))
        return (estimate.value - best.value) / error

    estimates, notes = result.estimates, " | ".join(result.notes)
    if "bound" not in estimates:
        return {"findings": f"no bound: {notes}"}
    cost, bound = estimates.get("risk") or estimates["cost"], estimates["bound"]
    excess, shortfall = errors_above(bound), -errors_above(cost)
    findings = [
        f"{name} is {own.value:.7g} ± {own.stderr:.2g}, {errors:.1f} errors {side} "
        f"the optimum of {best.value:.7g} ± {best.error:.2g}"
        for name, own, errors, side in (
            ("bound", bound, excess, "above"),
            ("cost", cost, shortfall, "below"),
        )
        if not errors <= 2
    ]
    return {
        "bound": bound.value,
        "bound_error": bound.stderr,
        "optimum": best.value,
        "optimum_error": best.error,
        "cost": cost.value,
        "cost_error": cost.stderr,
        "excess": excess,
        "gap": estimates["gap"].value / max(abs(best.value), 0.1),
        "findings": "; ".join(findings),
        "notes": notes,
    }


def summary(cases: pd.DataFrame) -> str:
    """As Markdown. A case with no bound counts as a miss."""
    cases = cases.reindex(columns=["case", "family", "findings", "excess", "gap", "seconds"])
    lines = [
        "| Family | Optimum within two errors of [bound, cost] | No bound "
        "| Worst excess of the bound, in errors | Median gap | Mean seconds |",
        "| --- |" + " ---: |" * 5,
    ]
    for name, group in [("all", cases), *cases.groupby("family", sort=False)]:
        covered = group.findings == ""
        lines.append(
            f"| {name} | {covered.sum()} of {len(group)} ({covered.mean():.1%}) "
            f"| {group.gap.isna().sum()} | {group.excess.max():.1f} "
            f"| {group.gap.median():.3%} | {group.seconds.mean():.1f} |"
        )
    if len(missed := cases[cases.findings != ""]):
        lines += ["", "Misses:", ""]
        lines += [f"- {row.case} ({row.family}): {row.findings}" for row in missed.itertuples()]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit.control", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=60)
    add("--only", type=numbers, metavar="CASE,...", help="these cases, as in 3,10-12")
    add("--workers", type=int, default=os.cpu_count(), help="each has one thread")
    # `make audit` passes the options of the audit of prices too.
    options, _ = parser.parse_known_args()

    csv, rows = Path("outputs/audit_control.csv"), []
    csv.parent.mkdir(exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for row in pool.map(partial(audit, options.seed), options.only or range(options.cases)):
            rows.append(row)
            pd.DataFrame(rows).to_csv(csv, index=False)
            outcome = row["findings"] or "ok"
            print(f"{row['case']} ({row['family']}), {row['seconds']} s: {outcome}", flush=True)
    print(f"\n{summary(pd.DataFrame(rows))}\nEach case is a row of {csv}, with its command.")


if __name__ == "__main__":
    main()
