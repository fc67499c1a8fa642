"""A chain of strikes from one fit.

An option is worth the same in any unit of money. So each strike is the fitted one in a unit of its
own, and its rule is the one rule, on the same paths scaled to that unit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.black import implied_volatility
from sigcli.core.errors import InputError
from sigcli.core.estimate import Estimate, Table
from sigcli.core.figures import Figures
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References
from sigcli.solving.sampler import Sampler
from sigcli.solving.scoring import Evaluation
from sigcli.stopping.advice import advice
from sigcli.stopping.display import chain_figure
from sigcli.stopping.exercise import StoppingSetup, payoffs_on_dates
from sigcli.stopping.options import Call, Option, Put
from sigcli.stopping.rule import StoppingRule

POWERS_OF_MONEY = {"delta": 0, "d_spot": 0, "d_cash_dividends": 0, "gamma": -1}
"""Every other estimate is an amount of money."""


def strikes_of(setup: StoppingSetup) -> tuple[float, ...]:
    return setup.payoff.strikes if isinstance(setup.payoff, Option) else ()


class ChainRule(StoppingRule):
    """Its setup has the list of strikes, and its module's has the fitted one."""

    @property
    def training_sampler(self) -> Sampler:
        """Paths like these are within the rule's range in every strike's unit."""
        return replace(self.module.sampler, unit_spread=0.0)

    def evaluate(self, progress: Progress) -> Evaluation:
        strikes = strikes_of(self.setup)
        found: list[Evaluation] = []
        for strike in strikes:
            found.append(
                self._evaluate(strike, lambda *_: progress("chain", len(found) / len(strikes)))
            )
        table = self._table(strikes, found)
        middle = len(strikes) // 2
        notes = [f"the main figures are for strike {strikes[middle]:g}; chain.csv has all strikes"]
        notes += _gathered(strikes, [one.notes for one in found])
        return replace(
            found[middle],
            notes=notes,
            tables={"chain": table},
            figures={"chain": chain_figure(table)},
        )

    def apply(self, channels: Tensor) -> Answers:
        columns: dict[str, NDArray[Any]] = {}
        given: list[str] = []
        for strike in strikes_of(self.setup):
            rule, factor = self._in_the_unit_of(strike)
            answers = rule.apply(
                Batch(channels).scaled(factor, self.setup.model.underlyings).channels
            )
            # A change of unit leaves rounding where the price is exactly the strike.
            option = self.setup.payoff.model_copy(update={"strike": strike})
            payoff = payoffs_on_dates(replace(self.setup, payoff=option), channels).double().numpy()
            own = answers.columns | {"payoff": payoff}
            own["continuation"] /= factor
            own["decision"][-1, (payoff[-1] == 0) & (own["decision"][-1] == "exercise")] = "lapse"
            columns |= {f"{name}_{strike:.12g}": column for name, column in own.items()}
            given += [f"{name}_{strike:.12g}" for name in answers.given]
        return answers._replace(columns=columns, given=tuple(given))

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        raise InputError("payoff.strike: a chain reports no outcomes; fit one strike for those")

    def boundary(self) -> dict[str, NDArray[Any]]:
        raise InputError("payoff.strike: a chain has no one boundary; fit one strike for that")

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        return self._learning_figure(curve)

    def _in_the_unit_of(self, strike: float) -> tuple[StoppingRule, float]:
        """The rule, and the factor that takes prices to that unit."""
        setup, fitted = self.setup, self.module.setup.payoff
        assert isinstance(fitted, Option) and isinstance(setup.model, TradedModel)
        factor, paid = fitted.strike / strike, setup.model.cash_dividends
        scaled = {
            "spot": _scaled(setup.model.spot, factor),
            "cash_dividends": paid and tuple((time, factor * amount) for time, amount in paid),
        }
        model = setup.model.model_copy(update=scaled)
        tolerance = setup.tolerance and factor * setup.tolerance
        setup = replace(setup, model=model, payoff=fitted, tolerance=tolerance)
        return StoppingRule(setup, self.module, self.features), factor

    def _evaluate(self, strike: float, progress: Progress) -> Evaluation:
        rule, factor = self._in_the_unit_of(strike)
        found, estimates = rule.evaluate(progress), {}
        for name, estimate in found.estimates.items():
            unit = factor ** POWERS_OF_MONEY.get(name, 1)
            estimates[name] = Estimate(estimate.value / unit, estimate.stderr / unit)
        interval = found.interval and {end: at / factor for end, at in found.interval.items()}
        # The rule's own notes quote amounts in its unit.
        notes = advice(self.setup, self.module, estimates, estimates, interval)
        errors = (estimates[name].stderr for name in ("lower", "upper") if name in estimates)
        if (tolerance := self.setup.tolerance) and max(errors) > tolerance:
            notes.append(f"tolerance={tolerance:g} was not reached within paths.max_test")
        return replace(found, estimates=estimates, interval=interval, notes=notes)

    def _table(self, strikes: tuple[float, ...], found: list[Evaluation]) -> Table:
        rows = []
        for strike, one in zip(strikes, found, strict=True):
            row = {"strike": strike}
            for name, estimate in one.estimates.items():
                row |= {name: estimate.value, f"{name}_stderr": estimate.stderr}
            rows.append(row | (one.interval or {}) | self._smile(strike, one.estimates["european"]))
        names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def _smile(self, strike: float, european: Estimate) -> dict[str, float]:
        """Empty where Black's formula does not apply, or the time value may be only noise."""
        model, payoff, horizon = self.setup.model, self.setup.payoff, self.setup.grid.horizon
        if not (isinstance(payoff, Put | Call) and isinstance(model, TradedModel)):
            return {}
        paid = model.cash_dividends or ()
        paid = tuple(payment for payment in paid if payment[0] in model.event_times(horizon))
        times = torch.tensor([horizon, *(time for time, _ in paid)], dtype=torch.float64)
        forward, *before = model.forwards(times).tolist()
        forward *= 1 - sum(amount / price for (_, amount), price in zip(paid, before, strict=True))
        prices = european.value + european.stderr * np.array([0, -3, 3])
        discount = float(model.discounts(times)[0])
        middle, low, high = implied_volatility(
            prices, forward, strike, horizon, call=payoff.sign > 0, discount=discount
        ).tolist()
        if not (low > 0 and math.isfinite(high)):
            return {}
        return {"implied_volatility": middle, "implied_volatility_stderr": (high - low) / 6}


def _scaled(spot: Any, factor: float) -> Any:
    return tuple(factor * each for each in spot) if isinstance(spot, tuple) else factor * spot


def _gathered(strikes: tuple[float, ...], notes: list[list[str]]) -> Iterator[str]:
    """One note for each remedy, however many strikes need it."""
    by_remedy: dict[str, list[tuple[float, str]]] = {}
    for strike, own in zip(strikes, notes, strict=True):
        for note in own:
            by_remedy.setdefault(note.rpartition("; ")[2], []).append((strike, note))
    for (first, note), *others in by_remedy.values():
        alike = f" (likewise at {', '.join(f'{strike:g}' for strike, _ in others)})"
        yield f"at strike {first:g}, {note}{alike * bool(others)}"
