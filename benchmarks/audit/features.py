"""The features. Each is one function that changes a plain put or call, with random terms.

They are applied in the order of this file. To add one, write it here; if it brings a key that no
oracle knows, teach it to `benchmarks/oracles/keys.py`, or raise `OutOfReachError` there.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from benchmarks.audit.case import TICKS, Case, rounded
from benchmarks.oracles.keys import NEGLIGIBLE, shifted

Change = Callable[[Case], None]


class Feature(NamedTuple):
    change: Change
    settles: frozenset[str]
    """Two features that settle the same thing, such as the model, are no pair."""


FEATURES: dict[str, Feature] = {}
REFUSED = [{"american", "rights"}, {"mean_reversion", "cash_dividends"}, {"lookback", "chain"}]
"""Pairs that have no meaning. Each is tried alone, so that its refusal hides no other pair."""
OWN_PAYOFFS = ("straddle", "accruing_put", "step_mean_put", "ending_put")
NO_OPTION = ("payoff", "rights", "any time", "knock_out", "knock_in", "rebate", "game")
"""What a contract with other terms than an option's settles."""
NO_DIVIDENDS = ("cash dividends", "proportional dividends")


def feature(*settles: str) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        FEATURES[change.__name__] = Feature(change, frozenset(settles))
        return change

    return register


def draw(names: Iterable[str], seed: int, number: int) -> Case:
    case = Case(np.random.default_rng([seed, number]), spot=0, volatility=0, tick=0)
    case.spot, case.volatility = case.spanning(1, 10_000), case.spanning(0.08, 0.6)
    case.tick = rounded(case.spanning(3 / 365, 5) / TICKS, 2)
    case.model = {
        "name": "gbm",
        "spot": case.spot,
        "rate": case.between(-0.01, 0.1),
        "dividend": max(case.between(-0.04, 0.08), 0.0),
        "volatility": case.volatility,
    }
    case.payoff = {
        "name": case.one_of("put", "put", "put", "call", "call"),
        "strike": case.away(-1.5, 1.5),
        "exercise_dates": case.one_of(1, 4, 6, 12, 12, 24),
    }
    case.job = {"seed": 1000 * seed + number}
    for name in sorted(names, key=list(FEATURES).index):
        FEATURES[name].change(case)
    return case


@feature()
def high_volatility(case: Case) -> None:
    case.model["volatility"] = case.volatility = case.between(0.7, 1.3)
    case.tick = rounded(case.between(1, 2.4) ** 2 / case.volatility**2 / TICKS, 2)
    case.payoff["strike"] = case.away(-1.5, 1.5)


@feature("model")
def rare_jumps(case: Case) -> None:
    size = min(case.spanning(1, 3) * case.deviation, 0.6)
    _jumps(case, case.spanning(0.02, 1), size)


@feature("model")
def frequent_jumps(case: Case) -> None:
    count = min(case.spanning(20, 250), 900 * case.horizon)
    _jumps(case, count, case.between(0.4, 1) * case.deviation / math.sqrt(count))


@feature("model", "proportional dividends")
def mean_reversion(case: Case) -> None:
    speed = min(rounded(case.spanning(0.2, 10) / case.horizon), 900.0)
    case.model |= {"name": "mean_reverting", "level": case.away(-1, 1), "speed": speed}
    del case.model["dividend"]


@feature("model", *NO_DIVIDENDS)
def seasonal(case: Case) -> None:
    """The curve begins at the spot."""
    mean_reversion(case)
    del case.model["spot"], case.model["level"]
    ends = [*case.times(4), case.horizon]
    prices = [case.spot, *(case.away(-0.6, 0.6) for _ in ends[1:])]
    case.model["forwards"] = list(zip(ends, prices, strict=True))


@feature("model")
def heston(case: Case) -> None:
    theta, kappa = case.model.pop("volatility") ** 2, case.spanning(0.3, 6)
    # Feller's condition is that this ratio is at most 1.
    feller = case.spanning(0.25, 4)
    case.model |= {
        "name": "heston",
        "v0": rounded(theta * case.spanning(0.5, 2)),
        "kappa": kappa,
        "theta": rounded(theta),
        "vol_of_vol": rounded(min(math.sqrt(2 * kappa * theta * feller), 1.5)),
        "rho": case.between(-0.9, 0.2),
    }


@feature("model")
def own_model(case: Case) -> None:
    growth = rounded(case.spanning(0.1, 1.5) / case.horizon)
    case.model |= {"name": "rising_variance", "variance_growth": growth}


@feature("model", "payoff")
def basket(case: Case) -> None:
    """Half of them hold one asset, which an oracle reaches."""
    spots = _assets(case, case.one_of(2, 3, 5))
    shares = case.one_of(np.eye(len(spots))[-1], case.random.dirichlet([3] * len(spots)))
    weights = [rounded(weight) for weight in shares * case.spot / spots]
    case.payoff |= {"name": f"basket_{case.payoff['name']}", "weights": weights}


@feature("model", "payoff")
def spread(case: Case) -> None:
    """Two in three are exchange options, which an oracle reaches."""
    _assets(case, 2)
    strike = case.one_of(0.0, 0.0, rounded(case.away(-1, 1) - case.spot))
    case.payoff |= {"name": f"basket_{case.payoff['name']}", "weights": [1, -1], "strike": strike}


@feature("model", "payoff")
def max_call(case: Case) -> None:
    """One in three has two assets and next to no strike, which an oracle reaches."""
    case.payoff["name"] = "max_call"
    if len(_assets(case, case.one_of(2, 2, 3))) == 2 and case.one_of(True, False):
        case.payoff["strike"] = rounded(NEGLIGIBLE * case.spot / 10)


@feature("model", "strike", *NO_OPTION)
def worst_of(case: Case) -> None:
    """Half of them are on equal assets that move as one, which an oracle reaches."""
    count = len(_assets(case, case.one_of(2, 3, 5)))
    if case.one_of(True, False):
        for key in ("spot", "volatility", "dividend"):
            case.model[key] = case.model[key][:1] * count
        case.model["correlation"] = 1.0
    note(case)


@feature("model", "strike", *NO_OPTION, *NO_DIVIDENDS)
def swaption(case: Case) -> None:
    """Half of them have a curve of rates. Its price is in percent, and it has no spot."""
    case.spot, case.tick = 1.0, case.one_of(0.05, 0.125, 0.25)
    ticks, rate = case.one_of(1, 2, 4, 4, 8), case.between(-0.005, 0.07)
    maturity = case.time(TICKS + ticks * case.whole(1, 6))
    curve = [(end, rounded(rate + case.between(-0.01, 0.01))) for end in (*case.times(3), maturity)]
    case.model = {
        "name": "hull_white",
        "rate": case.one_of(rate, curve),
        "speed": case.spanning(0.01, 0.5),
        "volatility": rounded(case.volatility / 30),
    }
    away = case.between(-1, 1) * case.deviation / 30
    case.payoff = {
        "name": "swaption",
        "side": case.one_of("payer", "receiver"),
        "fixed_rate": rounded(rate + away / 2),
        "period": case.time(ticks),
        "maturity": maturity,
    }


@feature("sensitivities")
def near_a_bound(case: Case) -> None:
    """A sensitivity in a key that is near the end of its range."""
    model, near = case.model, case.spanning(0.003, 0.03)
    if "correlation" in model:
        key, value = "correlation", 1 - near
    elif "rho" in model:
        key, value = "rho", near - 1
    elif "speed" in model:
        key, value = "speed", near
    elif "jump_intensity" in model:
        is_rare = model["jump_intensity"] * case.horizon < 2
        key = "jump_intensity" if is_rare else "jump_volatility"
        value = near * model[key]
    elif case.volatility > 0.6:
        key, value = "rate", 1 - near
        model["dividend"] = case.between(0.8, 1)
    else:
        key, value = "volatility", near
        # With little volatility, any drift would leave nothing to decide.
        case.volatility, model["dividend"] = near, model["rate"]
        case.payoff["strike"] = case.away(-1.5, 1.5)
    model[key], case.job["sensitivities"] = rounded(value, 5), [key]


@feature("payoff")
def asian(case: Case) -> None:
    case.payoff |= {"name": f"asian_{case.payoff['name']}", "strike": case.away(-0.8, 0.8)}


@feature("payoff")
def lookback(case: Case) -> None:
    case.payoff["name"] = f"lookback_{case.payoff['name']}"
    del case.payoff["strike"]


@feature("payoff")
def own_reward(case: Case) -> None:
    case.payoff["name"] = "straddle"


@feature("payoff")
def own_path_reward(case: Case) -> None:
    accruing = {"name": "accruing_put", "accrual": case.between(-0.05, 0.1)}
    case.payoff |= case.one_of(accruing, {"name": "step_mean_put", "strike": case.away(-0.8, 0.8)})
    case.job["steps"] = TICKS


@feature("payoff")
def own_alive(case: Case) -> None:
    floor, strike = case.away(-2.5, -0.7), case.away(-0.4, 1.5)
    case.payoff |= {"name": "ending_put", "floor": floor, "strike": strike}
    case.job["steps"] = case.one_of(TICKS, 2 * TICKS)


@feature("knock_out")
def knock_out(case: Case) -> None:
    low, high = case.away(-2.5, -0.4), case.away(0.4, 2.5)
    if case.payoff.get("weights") == [1, -1]:
        case.model["spot"][1] = rounded(case.model["spot"][0] - (high - case.spot) / 2, 6)
        low, high = None, rounded(1.5 * (high - case.spot))
    elif case.payoff["name"] == "max_call":
        high = rounded(high * max(case.model["spot"]) / case.spot, 6)
    case.payoff["knock_out"] = case.one_of([low, high], [None, high], [low, None if low else high])
    case.job["steps"] = case.one_of(TICKS, 2 * TICKS)
    if case.payoff["name"] in OWN_PAYOFFS:
        case.prefixes["payoff"] = "KnockOut"


@feature("knock_in")
def knock_in(case: Case) -> None:
    """It takes the range of any knock-out, which moves further out."""
    has_both = "knock_out" in case.payoff
    if not has_both:
        knock_out(case)
    low, high = case.payoff["knock_in"] = case.payoff.pop("knock_out")
    if has_both:
        wider = case.away(0.5, 1.5) / case.spot
        case.payoff["knock_out"] = [
            low and rounded(low / wider, 6),
            high and rounded(high * wider, 6),
        ]


@feature("rebate")
def rebate(case: Case) -> None:
    if not case.payoff.keys() & {"knock_out", "knock_in"}:
        case.one_of(knock_out, knock_in)(case)
    case.payoff["rebate"] = rounded(case.away(0.05, 0.6) - case.spot)


@feature("game")
def game(case: Case) -> None:
    case.payoff["cancel_penalty"] = rounded(case.away(0.03, 0.3) - case.spot)


@feature("strike", *NO_OPTION)
def note(case: Case) -> None:
    def level(low: float, high: float) -> float | None:
        percent = rounded(100 * case.away(low, high) / case.spot, 6)
        return case.one_of(percent, percent, None)

    case.payoff = {
        "name": "note",
        "exercise_dates": case.payoff["exercise_dates"],
        "coupon": rounded(case.spanning(10, 60) * min(case.deviation, 0.5) / 12),
        "coupon_barrier": level(-1.5, 0),
        "autocall_barrier": level(0, 1),
        "issuer_call": case.one_of(True, True, False),
        "knock_in": level(-2, -0.8),
        "final_barrier": level(-1.5, 0),
    }
    if case.one_of(True, False, False):
        spots = np.atleast_1d(case.model.get("spot", case.spot))
        shifts = (case.away(-0.2, 0.2) / case.spot for _ in spots)
        case.payoff["initial_prices"] = [rounded(spot * next(shifts), 6) for spot in spots]
    case.job["steps"] = case.one_of(TICKS, 2 * TICKS)


@feature("dates", "any time")
def american(case: Case) -> None:
    case.payoff["exercise_dates"] = "american"
    case.job.pop("steps", None)


@feature("dates")
def listed_dates(case: Case) -> None:
    case.payoff["exercise_dates"] = [*case.one_of([], [], [0.0]), *case.times(6), case.horizon]
    if "period" in case.payoff:
        case.payoff["period"] = case.tick


@feature("rights")
def rights(case: Case) -> None:
    case.payoff["rights"] = case.one_of(2, 3, 5)
    if case.payoff["exercise_dates"] == 1:
        case.payoff["exercise_dates"] = 8


@feature("rights")
def waiting(case: Case) -> None:
    """One in six waits so long that only one right can be used."""
    rights(case)
    case.payoff["waiting"] = case.time(ticks := case.one_of(2, 3, 3, 4, 5, TICKS))
    if ticks == TICKS:
        case.payoff["first_exercise"] = case.tick


@feature()
def first_exercise(case: Case) -> None:
    case.payoff["first_exercise"] = case.times(1)[0]


@feature("strike", *NO_OPTION)
def storage(case: Case) -> None:
    """In half of them, the limits have a common divisor."""
    lot, capacity = case.one_of(1, 1, 2, 3), case.whole(2, 10)
    injection, withdrawal, dates = case.whole(1, 3), case.whole(1, 3), len(case.dates)
    start = case.one_of(0, case.whole(0, capacity))
    least, most = max(start - dates * withdrawal, 0), min(start + dates * injection, capacity)
    low = case.one_of(least, case.whole(least, most))
    case.payoff = _dates_of(case) | {
        "name": "storage",
        "capacity": lot * capacity,
        "injection": lot * injection,
        "withdrawal": lot * withdrawal,
        "cost": case.one_of(0.0, rounded(case.away(0.005, 0.1) - case.spot)),
        "initial_stock": lot * start,
        "final_stock": [lot * low, lot * case.one_of(low, case.whole(low, capacity))],
    }


@feature(*NO_OPTION)
def take_or_pay(case: Case) -> None:
    """In half of them, the limits have a common divisor."""
    lot, dates = case.one_of(1, 1, 2, 3), np.count_nonzero(case.dates)
    most = (least := case.one_of(0, 0, 1)) + case.whole(1, 3)
    low = case.whole(dates * least, dates * most - 1)
    case.payoff = _dates_of(case) | {
        "name": "take_or_pay",
        "strike": case.away(-0.5, 0.5),
        "volume": [lot * least, lot * most],
        "total": [lot * low, lot * case.whole(low, dates * most + 1)],
    }


@feature("strike")
def chain(case: Case) -> None:
    strike = case.payoff.get("strike", case.spot)
    apart = min(case.deviation, 0.5) * (strike if strike > case.spot / 100 else case.spot)
    low, high = strike - case.between(0.3, 1.2) * apart, strike + case.between(0.3, 1.2) * apart
    if case.payoff["name"] == "max_call" and low <= 0:
        low, high = case.away(-1.5, -0.2), case.away(0.2, 1.5)
    case.payoff["strike"] = sorted([rounded(low, 6), strike, rounded(high, 6)])


@feature()
def sharp_curves(case: Case) -> None:
    """A short piece moves the forward by up to 4%. Its ends may lie between any default steps."""
    parts = case.one_of(5, 5, 100)
    for key in sorted(case.model.keys() & {"rate", "dividend"}):
        start = case.random.integers(parts, (TICKS - 3) * parts) / parts
        ends = case.time(start), case.time(start + case.one_of(0.4, 1, 2))
        sharp = rounded(min(case.between(0.005, 0.04) / (ends[1] - ends[0]), 0.9))
        levels = case.between(-0.01, 0.08), sharp, case.between(-0.01, 0.08)
        last = case.payoff.get("maturity", case.horizon)
        case.model[key] = list(zip([*ends, last], levels, strict=True))


@feature("cash dividends")
def cash_dividends(case: Case) -> None:
    amounts = (rounded(case.spot * case.spanning(0.002, 0.04)) for _ in range(TICKS))
    case.model["cash_dividends"] = list(zip(case.times(3), amounts, strict=False))


@feature("proportional dividends")
def proportional_dividends(case: Case) -> None:
    case.model["proportional_dividends"] = [(t, case.spanning(0.002, 0.06)) for t in case.times(3)]


@feature()
def refinement(case: Case) -> None:
    case.job["signature.refinement"] = case.one_of(2, 3)


@feature("sensitivities")
def sensitivities(case: Case) -> None:
    fixed = ["name", "forwards", "cash_dividends", "proportional_dividends"]
    fixed += ["correlation"] if case.model.get("correlation") == 1 else []
    keys = [key for key in case.model if key not in fixed]
    case.job["sensitivities"] = [case.one_of(*keys)]


@feature()
def evaluate(case: Case) -> None:
    key = case.one_of("spot", "volatility" if "volatility" in case.model else "v0")
    key = key if key in case.model else "volatility"
    if key == "spot":
        shift = case.away(-0.25, 0.25) - case.spot
    else:
        shift = case.between(-0.1, 0.1) * float(np.min(case.model[key]))
    case.moved[key] = np.round(shifted(case.model[key], shift), 8).tolist()


@feature()
def subclass(case: Case) -> None:
    case.prefixes = {group: "My" + case.prefixes.get(group, "") for group in ("model", "payoff")}


def _dates_of(case: Case) -> dict[str, object]:
    return {
        key: case.payoff[key] for key in ("exercise_dates", "first_exercise") if key in case.payoff
    }


def _jumps(case: Case, count: float, size: float) -> None:
    """`count` of them are expected up to the horizon."""
    case.model |= {
        "name": "merton",
        "jump_intensity": rounded(count / case.horizon),
        "jump_mean": rounded(case.between(-1, 0.3) * size),
        "jump_volatility": rounded(case.between(0.3, 0.8) * size),
    }


def _assets(case: Case, count: int) -> list[float]:
    """Their spots."""
    case.model |= {
        "spot": [case.away(-0.3, 0.3) for _ in range(count)],
        "volatility": [rounded(case.volatility * case.spanning(0.6, 1.1)) for _ in range(count)],
        "dividend": [max(case.between(-0.03, 0.1), 0.0) for _ in range(count)],
        "correlation": case.between(-0.2, 0.8),
    }
    return case.model["spot"]
