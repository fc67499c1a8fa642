"""Prices by methods that share no code with sigcli. Each states its own error.

The functions here take sigcli's models and payoffs, of which they read only the name and the keys.
"""

from typing import Any

from benchmarks.oracles import keys
from benchmarks.oracles.keys import sensitivity, truth
from benchmarks.oracles.terms import Array, Keys, Truth


def value(model: Any, payoff: Any, horizon: float, steps: int | None = None) -> Truth:
    """Of any built-in contract. A barrier is watched on the `steps`, or else on the dates."""
    return truth(_keys(model), _keys(payoff), horizon, steps)


bermudan = value


def on_a_grid(model: Any, payoff: Any, horizon: float, steps: int | None = None) -> float:
    return value(model, payoff, horizon, steps).price


def held(model: Any, payoff: Any, horizon: float) -> Truth:
    """Without exercise today, under a model with one factor."""
    return truth(_keys(model), _keys(payoff), horizon, None, today=False)


def slope(model: Any, payoff: Any, horizon: float, key: str, steps: int | None = None) -> float:
    return sensitivity(_keys(model), _keys(payoff), horizon, steps, key).value


def theta(model: Any, payoff: Any, horizon: float, steps: int | None = None) -> float:
    problem = _keys(model), _keys(payoff), horizon, steps
    return keys.theta(*problem, truth(*problem)).value


def exposure(model: Any, payoff: Any, horizon: float, steps: int) -> Array:
    """(steps + 1,): the column `mean` of a Bermudan put's or call's exposure."""
    return keys.exposure(_keys(model), _keys(payoff), horizon, steps)


def lookback(model: Any, sign: int, dates: int, horizon: float) -> float:
    payoff = {"name": "lookback_call" if sign > 0 else "lookback_put", "exercise_dates": dates}
    return truth(_keys(model), payoff, horizon, None).price


def _keys(part: Any) -> Keys:
    return {"name": part.label(), **dict(part)}
