"""A stopping rule: scored, applied and shown."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.estimate import Z_95, Estimate
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.sampler import Sampler
from sigcli.solving.scoring import Evaluation
from sigcli.stopping import bounds
from sigcli.stopping.advice import advice
from sigcli.stopping.display import exercise_figure
from sigcli.stopping.exercise import (
    OPTION,
    StoppingSetup,
    first_true,
    hedge_shares,
    payoffs_on_dates,
    rewards_on_dates,
    underlying_on_dates,
)
from sigcli.stopping.greeks import greeks, is_near_the_boundary
from sigcli.stopping.grid_bias import in_the_limit
from sigcli.stopping.hedge_ratio import has_hedge_ratio, hedge_ratios
from sigcli.stopping.payoffs import StoppingPayoff
from sigcli.stopping.sensitivities import quantity, sensitivity
from sigcli.stopping.valuer import Valuer

SHOWN_PATHS = 2048
SHOWN_POINTS = 20_000
BOUNDARY_PATHS = 16384
NEAR_THE_BOUNDARY = (
    "the spot is within a step's move of the exercise boundary, so derivatives are left out; "
    "raise steps"
)


class StoppingRule(Rule[StoppingPayoff, Valuer]):
    @property
    def training_sampler(self) -> Sampler:
        return self.module.sampler

    def evaluate(self, progress: Progress) -> Evaluation:
        setup, valuer = self.setup, self.module
        found = bounds.score_bounds(setup, valuer, progress)
        floor, cap = bounds.limits(setup)
        estimates, interval = bounds.with_plain_choices(found.estimates, floor, cap), None
        if valuer.hedged:
            lower, upper, bias = in_the_limit(setup, valuer, found.estimates, estimates, progress)
            rounding = torch.finfo(setup.hardware.torch_dtype).eps * bounds.size_of(setup)
            rare = bounds.unseen_value(setup, found)
            ends = (
                lower.value - Z_95 * lower.stderr - rounding,
                upper.value + Z_95 * upper.stderr + rounding + rare,
            )
            interval = dict(zip(("low", "high"), np.clip(ends, floor, cap).tolist(), strict=True))
            doubt = Estimate(0, math.hypot(rare, bias.stderr if bias else 0)) if rare else bias
            if is_near_the_boundary(setup, valuer):
                found = replace(found, notes=[*found.notes, NEAR_THE_BOUNDARY])
            else:
                estimates = estimates | greeks(setup, valuer, doubt, progress)
                for key in setup.sensitivities:
                    estimates[f"d_{key}"] = sensitivity(setup, valuer, key, doubt, progress)
            asked = {f"d_{key}": quantity(key) for key in setup.sensitivities}
            found = replace(found, quantities=found.quantities | asked)
            estimates |= {} if bias is None else {"grid_bias": bias}
        notes = advice(setup, valuer, found.estimates, estimates, interval)
        return replace(found, estimates=estimates, interval=interval, notes=found.notes + notes)

    def apply(self, channels: Tensor) -> Answers:
        answers = self._answers(channels)
        if has_hedge_ratio(self.module):
            ratios = hedge_ratios(self.module, self._answers, channels, answers)
            answers.columns["hedge_ratio"] = ratios
        return answers

    def _answers(self, channels: Tensor) -> Answers:
        """With one right, each row answers as if it were still unused. With several, the holder is
        taken to have followed the rule."""
        setup, valuer = self.setup, self.module
        schedule, rights = setup.payoff.schedule(setup.grid), valuer.rights
        underlying, fitted = underlying_on_dates(setup, channels), valuer(channels)
        rewards, stops = rewards_on_dates(setup, channels), valuer.stops(channels, fitted)
        payoff, swings = payoffs_on_dates(setup, channels).double(), setup.payoff.rights > 1
        exercised, free = rights.follow(stops) if swings else (stops[:, 0], stops[:, 0] | True)
        used = (exercised.cumsum(0) - exercised.long()) * swings
        forgone = rights.forgone(fitted).gather(1, used[:-1, None].clamp(max=rights.count - 1))[
            :, 0
        ]
        continuation = (forgone + rewards.carry[:-1]) / schedule.discounts(setup.model, payoff)[:-1]
        if setup.layout["shares"]:
            continuation += (
                setup.layout["shares"] * (hedge_shares(setup)[0] * underlying[:, 0])[:-1]
            )
        continuation = continuation.clamp(min=0) if setup.payoff.may_lapse else continuation
        known = valuer.fitted_on(rewards.allowed[:-1], forgone) & free[:-1]
        known[1:] &= ~valuer.waits
        decision = np.where(exercised, "exercise", "hold").astype(object)
        decision[~free.numpy()] = "wait"
        decision[-1, (((payoff[-1] <= 0) & setup.payoff.may_lapse) | ~free[-1]).numpy()] = "lapse"
        alive = setup.payoff.alive(channels[:, : setup.model.underlyings], setup.grid)
        decision[~schedule.on_dates(alive).numpy()] = "knocked out"
        decision[(used == setup.payoff.rights).numpy()] = "used up"
        continuation = torch.cat([continuation.where(known, torch.nan), payoff[-1:] * torch.nan])
        columns = {"payoff": payoff.numpy(), "continuation": continuation.numpy()}
        columns |= {"rights_left": setup.payoff.rights - used.numpy()} if swings else {}
        columns["decision"] = decision
        return Answers(list(schedule.steps), columns, given=("payoff",), cumulative=swings)

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        setup, schedule = self.setup, self.setup.payoff.schedule(self.setup.grid)
        outcome, payoffs = (
            bounds.run(setup, self.module, batch),
            payoffs_on_dates(setup, batch.channels),
        )
        exercised, (lower, upper) = outcome.rights.follow(outcome.stops)[0], outcome.bounds()
        exercised &= (payoffs > 0) | (not setup.payoff.may_lapse)
        payoffs, times = payoffs.where(exercised, 0), schedule.on_dates(setup.grid.times(lower))
        first = times[:, None].where(exercised, torch.inf).amin(0)
        columns = {
            "exercise_time": first.nan_to_num(posinf=torch.nan),
            **({"exercises": exercised.sum(0)} if setup.payoff.rights > 1 else {}),
            "payoff": payoffs.sum(0),
            "discounted_payoff": (payoffs * schedule.discounts(setup.model, lower)).sum(0),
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
        if self.setup.payoff.rights > 1:
            exercise = [
                replace(panel, title=f"First right: {panel.title[0].lower()}{panel.title[1:]}")
                for panel in exercise
            ]
        return {"exercise": exercise} | self._learning_figure(curve)

    def check_serves(self, setup: StoppingSetup) -> None:
        if setup.sensitivities and setup.model != self.setup.model:
            raise InputError(
                f"sensitivities=[{','.join(setup.sensitivities)}]: need a rule that was fitted on "
                "this very model; set 'sensitivities=[]', or fit again"
            )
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
        today = outcome.continuation[:1]
        values, _ = outcome.rights.choose(outcome.rewards, today, today, slice(1))
        return values[0, OPTION] + outcome.shares[OPTION]

    def _decisions(self, sampler: Sampler, stream: Stream, paths: int) -> tuple[Tensor, Tensor]:
        """The payoff's level on each date of some paths, and whether the rule would exercise if
        it had all its rights left."""
        payoff, levels, stops = self.setup.payoff, [], []
        for batch in sampler.batches(stream, self.module.footprint, range(paths)):
            underlying = underlying_on_dates(self.setup, batch.channels)
            stop = self.module.stops(batch.channels, self.module(batch.channels))[:, 0]
            stop[-1] = (payoffs_on_dates(self.setup, batch.channels)[-1] > 0) | (
                not payoff.may_lapse
            )
            levels.append(payoff.level(underlying).cpu())
            stops.append(stop.cpu())
        return torch.cat(levels, dim=1), torch.cat(stops, dim=1)
