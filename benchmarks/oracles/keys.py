"""From a model's and a payoff's keys, as a command line has them, to the oracle that reaches them.

Beside its keys, each has its option's `name`.
"""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from benchmarks.oracles import heston, lattice, states, swaption
from benchmarks.oracles.terms import Array, Figure, Keys, Process, Terms, Truth

MEMORIES = {
    "asian_put": "mean",
    "asian_call": "mean",
    "step_mean_put": "mean",
    "lookback_put": "highest",
    "lookback_call": "lowest",
}
NEGLIGIBLE = 1e-8
"""A strike below this share of the spot counts as 0."""
MOMENT = 1e-6
"""A share of the horizon that is far shorter than any step."""


class OutOfReachError(Exception):
    """No oracle prices this contract under this model."""


def truth(
    model: Keys, payoff: Keys, horizon: float, steps: int | None, today: bool = True
) -> Truth:
    """With several assets or a short rate, only its price has a meaning."""
    if payoff["name"] == "swaption":
        return swaption.value(model, payoff, horizon)
    if payoff["name"] in states.CONTRACTS:
        return _by_states(model, payoff, horizon, steps)
    terms = _terms(payoff, horizon, steps)
    if terms.memory and (model.get("forwards") or (terms.is_american and not terms.is_plain)):
        raise OutOfReachError
    if model["name"] == "heston":
        if model.get("proportional_dividends") or not terms.is_plain:
            raise OutOfReachError
        if payoff["name"] not in ("put", "call") or terms.rights > 1 or any(terms.barriers):
            raise OutOfReachError
        return heston.value(model, terms, _sign(payoff), payoff["strike"])
    if isinstance(model.get("spot"), Sequence):
        process, terms = _one_factor(model, payoff, terms)
        return lattice.value(replace(process, elapsed=model.get("elapsed", 0.0)), terms, today)
    return lattice.value(process_of(model), terms, today)


def exposure(model: Keys, payoff: Keys, horizon: float, steps: int) -> Array:
    """Of a Bermudan put or call: the mean of what is left after each step, in its money."""
    terms = _terms(payoff, horizon, steps)
    if terms.memory or terms.rights > 1 or any(terms.barriers) or not terms.is_plain:
        raise OutOfReachError
    return states.exposure(process_of(model), terms, steps)


def sensitivity(model: Keys, payoff: Keys, horizon: float, steps: int | None, key: str) -> Figure:
    """The price's derivative in a key. A curve moves in parallel, and a list all at once."""
    bump = _bump(model, horizon, key)
    payoff = with_initial_prices(model, payoff)
    down, up = (
        truth({**model, key: shifted(model[key], move)}, payoff, horizon, steps)
        for move in (-bump, bump)
    )
    slopes = Truth((up.fine - down.fine) / (2 * bump), (up.coarse - down.coarse) / (2 * bump))
    return slopes.figure(0)


def theta(model: Keys, payoff: Keys, horizon: float, steps: int | None, now: Truth) -> Figure:
    """The change a year of the price `now` as time passes, with the dates and the state fixed."""
    moment = MOMENT * horizon
    then = truth({**model, "elapsed": moment}, payoff, horizon, steps)
    return Truth((then.fine - now.fine) / moment, (then.coarse - now.coarse) / moment).figure(0)


def with_initial_prices(model: Keys, payoff: Keys) -> Keys:
    """A note keeps today's prices as its initial ones when the model moves."""
    if payoff["name"] != "note" or payoff.get("initial_prices"):
        return payoff
    spots = model["forwards"][0][1] if model.get("forwards") else model["spot"]
    return {**payoff, "initial_prices": np.atleast_1d(spots).tolist()}


def shifted(value: Any, shift: float) -> Any:
    if not isinstance(value, Sequence):
        return value + shift
    if isinstance(value[0], Sequence):
        return [(time, level + shift) for time, level in value]
    return [entry + shift for entry in value]


def _bump(model: Keys, horizon: float, key: str) -> float:
    volatility = np.min(model.get("volatility") or math.sqrt(model["v0"]))
    deviation = min(volatility * math.sqrt(horizon), 1)
    if key in ("rate", "dividend"):
        return 0.005 * deviation / horizon
    if key in ("correlation", "rho"):
        return 0.01 * (1 - abs(model[key]))
    size = float(np.abs(model[key]).min())
    return 0.01 * size * deviation if key in ("spot", "level") else 0.005 * size


def _sign(payoff: Keys) -> int:
    return -1 if payoff["name"].endswith("put") else 1


def process_of(model: Keys) -> Process:
    if model["name"] == "heston":
        raise OutOfReachError
    given = {field.name: model.get(field.name) for field in fields(Process)}
    if given["forwards"]:
        given["spot"] = given["level"] = given["forwards"][0][1]
    return Process(**{key: value for key, value in given.items() if value is not None})


def _by_states(model: Keys, payoff: Keys, horizon: float, steps: int | None) -> Truth:
    """Equal assets that move as one are one asset, and the worst has the highest initial price."""
    payoff = with_initial_prices(model, payoff)
    if isinstance(model.get("spot"), Sequence) or model.get("assets", 1) > 1:
        each = {key: _each(model, key) for key in ("spot", "volatility", "dividend")}
        if model["correlation"] != 1 or any(one != own[0] for own in each.values() for one in own):
            raise OutOfReachError
        model = {**model, **{key: own[0] for key, own in each.items()}}
    contract = states.CONTRACTS[payoff["name"]](payoff, horizon, steps)
    return states.value(process_of(model), contract, horizon)


def _terms(payoff: Keys, horizon: float, steps: int | None) -> Terms:
    name, sign, strike = payoff["name"], _sign(payoff), payoff.get("strike")
    if payoff.get("past_fixings") or not payoff.get("with_today", True):
        raise OutOfReachError

    def reward(time: float, price: Array, memory: Array) -> Array:
        if name == "straddle":
            return np.abs(price - strike)
        if name.startswith("lookback"):
            return np.maximum(sign * (price - memory), 0)
        level = memory if name in MEMORIES else price
        return np.maximum(sign * (level - strike * math.exp(payoff.get("accrual", 0) * time)), 0)

    low, high = payoff.get("knock_out") or (None, None)
    is_mixed = name in MEMORIES or name == "straddle"
    return Terms(
        reward,
        horizon,
        payoff["exercise_dates"],
        growth=0.5 if is_mixed else max(sign, 0),
        first_exercise=payoff.get("first_exercise", 0.0),
        rights=payoff.get("rights", 1),
        waiting=payoff.get("waiting", 0.0),
        barriers=(max(low or 0, payoff.get("floor", 0)) or None, high),
        knock_in=tuple(payoff.get("knock_in") or (None, None)),
        rebate=payoff.get("rebate", 0.0),
        cancel_penalty=payoff.get("cancel_penalty"),
        steps=steps,
        memory=MEMORIES.get(name),
        fixes_on_steps=name == "step_mean_put",
    )


def _one_factor(model: Keys, payoff: Keys, terms: Terms) -> tuple[Process, Terms]:
    """A basket that holds one asset is that asset. Two assets with no strike are their ratio, in
    shares of the second."""
    spots, volatilities, yields = (_each(model, key) for key in ("spot", "volatility", "dividend"))
    weights, cash = payoff.get("weights") or [1] * len(spots), model.get("cash_dividends") or ()
    held, parts = np.flatnonzero(weights), model.get("proportional_dividends") or ()
    if len(held) == 1 and weights[asset := held[0]] > 0:
        paid = [(time, weights[asset] * amount) for time, amount in cash]
        spot = weights[asset] * spots[asset]
        return Process(spot, model["rate"], volatilities[asset], yields[asset], paid, parts), terms
    if (
        len(spots) > 2
        or abs(payoff["strike"]) > NEGLIGIBLE * spots[0]
        or cash
        or parts
        or not terms.is_plain
        or any(terms.barriers)
    ):
        raise OutOfReachError
    first, second = weights[0] * spots[0], abs(weights[1]) * spots[1]
    covariance = model["correlation"] * math.prod(volatilities)
    volatility = math.sqrt(volatilities[0] ** 2 + volatilities[1] ** 2 - 2 * covariance)
    ratio = Process(first, yields[1], volatility, yields[0])
    if payoff["name"] == "max_call":
        return ratio, replace(terms, reward=lambda _, price, __: price.clip(second), growth=0.5)
    if first < 0 or weights[1] > 0:
        raise OutOfReachError
    return ratio, _terms({**payoff, "strike": second}, terms.horizon, terms.steps)


def _each(model: Keys, key: str) -> Sequence[Any]:
    value = model[key]
    is_list = isinstance(value, Sequence) and not isinstance(value[0], Sequence)
    return value if is_list else [value] * np.size(model["spot"])
