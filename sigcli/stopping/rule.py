"""A stopping rule: scored, applied and shown."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.estimate import Z_95
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.sampler import Sampler
from sigcli.solving.scoring import Evaluation, score
from sigcli.stopping import bounds
from sigcli.stopping.advice import advice
from sigcli.stopping.display import QUANTITIES, exercise_figure
from sigcli.stopping.exercise import (
    StoppingSetup,
    first_true,
    hedge_shares,
    payoffs_on_dates,
    rewards_on_dates,
    underlying_on_dates,
)
from sigcli.stopping.greeks import greeks
from sigcli.stopping.grid_bias import in_the_limit
from sigcli.stopping.payoffs import StoppingPayoff
from sigcli.stopping.valuer import Valuer

SHOWN_PATHS = 2048
SHOWN_POINTS = 20_000
BOUNDARY_PATHS = 16384


class StoppingRule(Rule[StoppingPayoff, Valuer]):
    @property
    def training_sampler(self) -> Sampler:
        return self.module.sampler

    def evaluate(self, progress: Progress) -> Evaluation:
        setup, valuer = self.setup, self.module
        measure = partial(bounds.measure_bounds, setup, valuer)
        found = score(setup, measure, valuer.footprint, progress, QUANTITIES)
        floor, cap = bounds.limits(setup)
        estimates, interval = bounds.with_plain_choices(found.estimates, floor, cap), None
        if valuer.hedged:
            lower, upper, bias = in_the_limit(setup, valuer, found.estimates, estimates, progress)
            rounding = torch.finfo(setup.hardware.torch_dtype).eps * max(
                getattr(setup.model, "spots", [0])
            )
            ends = (
                lower.value - Z_95 * lower.stderr - rounding,
                upper.value + Z_95 * upper.stderr + rounding,
            )
            interval = dict(zip(("low", "high"), np.clip(ends, floor, cap).tolist(), strict=True))
            estimates = estimates | greeks(setup, valuer, bias, progress)
            estimates |= {} if bias is None else {"grid_bias": bias}
        notes = advice(setup, valuer, found.estimates, estimates, interval)
        return replace(found, estimates=estimates, interval=interval, notes=found.notes + notes)

    def apply(self, channels: Tensor) -> Answers:
        setup, schedule = self.setup, self.setup.payoff.schedule(self.setup.grid)
        underlying, fitted = underlying_on_dates(setup, channels), self.module(channels)
        rewards, stops = rewards_on_dates(setup, channels), self.module.stops(channels, fitted)
        payoff = payoffs_on_dates(setup, channels).double()
        continuation = (fitted + rewards.carry[:-1]) / schedule.discounts(setup.model, payoff)[:-1]
        if setup.layout["shares"]:
            continuation += (
                setup.layout["shares"] * (hedge_shares(setup)[0] * underlying[:, 0])[:-1]
            )
        continuation = continuation.clamp(min=0) if setup.payoff.nonnegative else continuation
        known = self.module.fitted_on(rewards.allowed[:-1], fitted)
        known[1:] &= ~self.module.waits
        decision = np.where(stops, "exercise", "hold").astype(object)
        decision[-1, (payoff[-1] <= 0).numpy() & setup.payoff.nonnegative] = "lapse"
        alive = setup.payoff.alive(channels[:, : setup.model.underlyings], setup.grid)
        decision[~schedule.on_dates(alive).numpy()] = "knocked out"
        continuation = torch.cat([continuation.where(known, torch.nan), payoff[-1:] * torch.nan])
        columns = {"payoff": payoff.numpy(), "continuation": continuation.numpy()}
        steps = schedule.on_dates(torch.arange(len(channels))).tolist()
        return Answers(steps, columns | {"decision": decision}, given=("payoff",))

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        setup, schedule = self.setup, self.setup.payoff.schedule(self.setup.grid)
        outcome = bounds.run(setup, self.module, batch)
        date, (lower, upper) = first_true(outcome.stops), outcome.bounds()
        payoff = payoffs_on_dates(setup, batch.channels).gather(0, date)[0]
        times = schedule.on_dates(setup.grid.times(lower))[date[0]]
        lapses = (payoff <= 0) & setup.payoff.nonnegative
        columns = {
            "exercise_time": times.masked_fill(lapses, torch.nan),
            "payoff": payoff,
            "discounted_payoff": payoff * setup.model.discounts(times),
        }
        if not self.module.hedged:
            return columns
        price = self._todays_value(outcome)
        return columns | {"hedge_error": lower - price, "upper": upper}

    def boundary(self) -> dict[str, NDArray[Any]]:
        """On each date, the range of the payoff's level over the paths on which the rule would
        exercise. A put's boundary is the high end, and a call's the low end."""
        level, stops = self._decisions(self.training_sampler, Stream.PILOT, BOUNDARY_PATHS)
        ends = {
            "low": level.where(stops, torch.inf).amin(1),
            "high": level.where(stops, -torch.inf).amax(1),
        }
        columns = {name: end.nan_to_num(*[torch.nan] * 3).numpy() for name, end in ends.items()}
        return {"time": self._dates.numpy()} | columns

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        paths = min(SHOWN_PATHS, self.setup.paths.count(Stream.TEST))
        level, stop = self._decisions(self.setup.sampler, Stream.TEST, paths)
        # One past the last date stands for "never".
        exercised = torch.bincount(first_true(stop)[0], minlength=len(stop) + 1) / paths
        shown = slice(max(SHOWN_POINTS // len(stop), 1))
        arrays = (
            part.numpy() for part in (self._dates, level[:, shown], stop[:, shown], exercised)
        )
        exercise = exercise_figure(self.setup.payoff.level_name, *arrays)
        return {"exercise": exercise} | self._learning_figure(curve)

    def check_serves(self, setup: StoppingSetup) -> None:
        layout = self.setup.layout
        if any(setup.layout[key] != layout[key] for key in ("terms", "normals")) or (
            self.module.hedged
            and layout["shares"]
            and not getattr(setup.model, "has_known_forward", 0)
        ):
            raise InputError(
                f"model={setup.model.label()}: has other innovations than the stored martingale "
                "was fitted on; a rule from solver=primal can be scored on it"
            )

    def under(self, setup: StoppingSetup) -> Self:
        if self.module.hedged:
            # The martingale hedges the rewards as it was taught them.
            setup = replace(setup, layout=setup.layout | {"shares": self.setup.layout["shares"]})
        rule = super().under(setup)
        rule.module.adapted.clear()
        return rule

    def _learning_figure(self, curve: LearningCurve) -> Figures:
        return learning_figure(curve, *(("gap", 1) if self.module.hedged else ("lower bound", -1)))

    @property
    def _dates(self) -> Tensor:
        return self.setup.payoff.schedule(self.setup.grid).on_dates(self.setup.grid.times())

    def _todays_value(self, outcome: bounds.Outcome) -> Tensor:
        held = outcome.continuation[0] + outcome.rewards.carry[0]
        return outcome.rewards.values[0].where(outcome.stops[0], held) + outcome.shares[0]

    def _decisions(self, sampler: Sampler, stream: Stream, paths: int) -> tuple[Tensor, Tensor]:
        """The payoff's level on each date of some paths, and whether the rule would exercise."""
        payoff, levels, stops = self.setup.payoff, [], []
        for batch in sampler.batches(stream, self.module.footprint, range(paths)):
            underlying = underlying_on_dates(self.setup, batch.channels)
            stop = self.module.stops(batch.channels, self.module(batch.channels))
            stop[-1] = (payoffs_on_dates(self.setup, batch.channels)[-1] > 0) | (
                not payoff.nonnegative
            )
            levels.append(payoff.level(underlying).cpu())
            stops.append(stop.cpu())
        return torch.cat(levels, dim=1), torch.cat(stops, dim=1)
