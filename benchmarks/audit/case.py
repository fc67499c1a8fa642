"""One contract with random terms, and the commands that price it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.oracles.keys import with_initial_prices
from benchmarks.oracles.terms import date_shares, share_of

OWN = Path(__file__).parent / "own"
TICKS = 24
"""Times are whole ticks, so that few steps meet them all."""
GREEKS = ["delta", "gamma", "theta"]
NEAR = 0.5
"""In deviations: how far a strike that is near the money may be from the spot."""


@dataclass
class Case:
    """`model`, `payoff` and `job` hold the command's keys. The first two also have a `name`."""

    random: np.random.Generator
    spot: float
    volatility: float
    tick: float
    model: dict[str, Any] = field(default_factory=dict)
    payoff: dict[str, Any] = field(default_factory=dict)
    job: dict[str, Any] = field(default_factory=dict)
    prefixes: dict[str, str] = field(default_factory=dict)
    """For `model` or `payoff`: what stands before its name in the class that replaces it."""
    moved: dict[str, Any] = field(default_factory=dict)
    """The model's keys at which the stored rule is evaluated."""

    @property
    def horizon(self) -> float:
        return self.time(TICKS)

    @property
    def deviation(self) -> float:
        return self.volatility * math.sqrt(self.horizon)

    @property
    def priced_model(self) -> dict[str, Any]:
        return self.model | self.moved

    @property
    def priced_payoff(self) -> dict[str, Any]:
        return dict(with_initial_prices(self.model, self.payoff))

    @property
    def dates(self) -> list[float]:
        """From `first_exercise` on, as shares of the horizon."""
        first = share_of(self.payoff.get("first_exercise", 0), self.horizon)
        shares = date_shares(self.payoff["exercise_dates"], self.horizon)
        return [float(share) for share in shares if share >= first]

    @property
    def strikes(self) -> list[float | None]:
        strike = self.payoff.get("strike")
        return strike if isinstance(strike, list) else [strike]

    @property
    def derivatives(self) -> list[str]:
        """The estimates that the job must give, or say why it does not."""
        greeks = ["theta"] if isinstance(self.model.get("spot"), list) else GREEKS
        greeks = [] if self.model["name"] == "hull_white" else greeks
        return greeks + [f"d_{key}" for key in self.job.get("sensitivities", ())]

    def is_near_the_money(self, strike: float | None) -> bool:
        spot = self.priced_model.get("spot", self.spot)
        if not strike or isinstance(spot, list):
            return False
        return abs(math.log(strike / spot)) <= NEAR * self.deviation

    def between(self, low: float, high: float) -> float:
        return rounded(self.random.uniform(low, high))

    def spanning(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return rounded(math.exp(self.random.uniform(math.log(low), math.log(high))))

    def one_of(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def whole(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def away(self, low: float, high: float) -> float:
        """A price that is between so many deviations from the spot."""
        return rounded(self.spot * math.exp(self.between(low, high) * min(self.deviation, 0.5)), 6)

    def time(self, ticks: float) -> float:
        return rounded(ticks * self.tick, 12)

    def times(self, most: int) -> list[float]:
        """At least one, between today and the horizon."""
        ticks = self.random.choice(range(1, TICKS), self.random.integers(most) + 1, replace=False)
        return [self.time(tick) for tick in sorted(ticks)]

    def commands(self, fit: Path) -> list[list[str]]:
        """The arguments of `sigcli`. A rule that is evaluated elsewhere is stored in `fit`."""
        keys = {"model": self.model["name"], "payoff": self.payoff["name"]}
        for group, own in (("model", self.model), ("payoff", self.payoff)):
            if prefix := self.prefixes.get(group):
                name = own["name"].title().replace("_", "")
                keys[f"{group}._target_"] = f"own_classes.{prefix}{name}"
            keys |= {f"{group}.{key}": value for key, value in own.items() if key != "name"}
        keys |= {"horizon": self.horizon, **self.job, "plots": "false"}
        classes = ["--config-dir", os.path.relpath(OWN)]
        if not self.moved:
            return [["run", *classes, *_overrides(keys)]]
        moved = {f"model.{key}": value for key, value in self.moved.items()}
        return [
            ["run", *classes, *_overrides(keys | {"hydra.run.dir": fit})],
            ["evaluate", str(fit), *classes, *_overrides(moved)],
        ]


def rounded(number: float, digits: int = 3) -> float:
    return float(f"{number:.{digits}g}")


def _overrides(keys: dict[str, Any]) -> list[str]:
    return [f"{key}={_spelt(value)}" for key, value in keys.items()]


def _spelt(value: Any) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{','.join(map(_spelt, value))}]"
    return "null" if value is None else str(value)
