"""A stopping rule: scored, applied and shown."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, learning_figure
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.rule import Answers, References, Rule
from sigcli.solving.scoring import Evaluation, score
from sigcli.stopping.bounds import decisions, measure_bounds
from sigcli.stopping.display import QUANTITIES, exercise_figure
from sigcli.stopping.exercise import StoppingSetup, first_true, underlying_on_dates
from sigcli.stopping.payoffs import StoppingPayoff
from sigcli.stopping.valuer import Valuer

SHOWN_PATHS = 2048
SHOWN_POINTS = 20_000


class StoppingRule(Rule[StoppingPayoff, Valuer]):
    def evaluate(self, progress: Progress) -> Evaluation:
        measure = partial(measure_bounds, self.setup, self.module)
        found = score(self.setup, measure, self.module.footprint, progress, QUANTITIES)
        if not self.module.hedged:
            return found
        lower, upper = found.estimates["lower"], found.estimates["upper"]
        low, high = lower.value - 1.96 * lower.stderr, upper.value + 1.96 * upper.stderr
        return replace(found, interval={"low": low, "high": high})

    def apply(self, channels: Tensor) -> Answers:
        setup, schedule = self.setup, self.setup.payoff.schedule(self.setup.grid)
        underlying, continuation = underlying_on_dates(setup, channels), self.module(channels)
        rewards, stop = decisions(setup, self.module, underlying, continuation)
        discounts = schedule.discounts(setup.model, channels)
        decision = np.where(stop, "exercise", "hold").astype(object)
        decision[-1, (rewards.values[-1] <= 0).numpy() & setup.payoff.nonnegative] = "lapse"
        continuation = torch.nn.functional.pad(continuation, (0, 0, 0, 1), value=torch.nan)
        columns = {
            "payoff": (rewards.values / discounts).double().numpy(),
            "continuation": (continuation / discounts).double().numpy(),
            "decision": decision,
        }
        return Answers(schedule.on_dates(torch.arange(len(channels))).tolist(), columns)

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        setup, valuer = self.setup, self.module
        paths = range(min(SHOWN_PATHS, setup.paths.count(Stream.TEST)))
        levels, stops = [], []
        for batch in setup.sampler.batches(Stream.TEST, valuer.footprint, paths):
            underlying = underlying_on_dates(setup, batch.channels)
            rewards, stop = decisions(setup, valuer, underlying, valuer(batch.channels))
            stop[-1] = rewards.values[-1] > 0 if setup.payoff.nonnegative else True
            levels.append(setup.payoff.level(underlying).cpu())
            stops.append(stop.cpu())
        level, stop = torch.cat(levels, dim=1), torch.cat(stops, dim=1)
        # One past the last date stands for "never".
        exercised = torch.bincount(first_true(stop)[0], minlength=len(stop) + 1) / len(paths)
        shown = slice(max(SHOWN_POINTS // len(stop), 1))
        dates = setup.payoff.schedule(setup.grid).on_dates(setup.grid.times())
        arrays = (part.numpy() for part in (dates, level[:, shown], stop[:, shown], exercised))
        learning = learning_figure(curve, *(("gap", 1) if valuer.hedged else ("lower bound", -1)))
        return {"exercise": exercise_figure(setup.payoff.level_name, *arrays)} | learning

    def check_serves(self, setup: StoppingSetup) -> None:
        if any(setup.layout[key] != self.setup.layout[key] for key in ("terms", "normals")):
            raise InputError(
                f"model={setup.model.label()}: has other innovations than the stored martingale "
                "was fitted on; a rule from solver=primal can be scored on it"
            )
