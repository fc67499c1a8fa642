"""Scenarios whose paths start elsewhere or later, all valued in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import is_pieces
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise
from sigcli.models.base import Model, TradedModel
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import CLOSED, PATH


@dataclass(frozen=True, eq=False)
class Point:
    """One of the inputs that a derivative is a difference over."""

    scenario: Scenario
    asset: int = 0
    start: float = 1.0
    """The factor on that asset's price today."""
    delay: int = 0
    """The simulated steps for which the paths keep today's state. The contract keeps its clock, so
    the rule meets the rows that it was fitted on, and its martingale hedges as well as ever."""

    @cached_property
    def source(self) -> Any:
        """What its paths are made from. Points share a simulation wherever they can."""
        model, grid = self.scenario.setup.model, self.scenario.setup.fine_grid
        if not isinstance(model, TradedModel):
            return model
        if model.proportional:
            # `valuation` scales the paths, and only then takes the dividends off.
            model = model.without_cash_dividends()
        elif self.start != 1:
            model = model.started_at(self.start)
        if not self.delay:
            return model
        moved = later(model, grid.time_at(self.delay))
        return model if moved == model and not grid.ends else Delayed(model=moved, steps=self.delay)

    def paths(self, batch: Batch) -> list[Tensor | None]:
        """The parts of a batch of its `source`, with the steps of its delay put first."""
        if not self.delay:
            return batch.parts
        setup, today = self.scenario.setup, self.scenario.first_values
        model, grid = setup.model, setup.fine_grid
        assert isinstance(model, TradedModel)
        assert today is not None
        left = grid.steps - self.delay
        waited = today.to(batch.channels).expand(self.delay, -1, len(batch))
        channels = torch.cat([waited, batch.channels[: left + 1]])
        if 0 in model.event_times(grid.horizon):
            prices = channels[:, : model.underlyings]
            kept = prices[0] if model.proportional else model.ex_dividend(prices, grid)[0]
            prices[1 : self.delay + 1] = kept * float(model.after_drops(grid.times()[1]))
        return [
            channels,
            *(
                part if part is None else torch.cat([0 * part[:1]] * self.delay + [part[:left]])
                for part in batch.parts[1:]
            ),
        ]


def valuation(points: Sequence[Point], batches: Sequence[Batch]) -> Valuation:
    """Of points of one scenario, each with a batch of its source: all paths of the first point,
    then those of the next. A delayed point's values are in the money of its start."""
    scenario, paths = points[0].scenario, len(batches[0])
    model, grid, machine = scenario.setup.model, scenario.setup.fine_grid, scenario.valuer.machine
    parts: Any = zip(*map(Point.paths, points, batches), strict=True)
    joined: Any = [part[0] if part[0] is None else torch.cat(part, -1) for part in parts]
    batch = Batch(*joined)
    columns = {point: slice(n * paths, (n + 1) * paths) for n, point in enumerate(points)}
    if isinstance(model, TradedModel) and model.proportional:
        for point in (point for point in points if point.start != 1):
            batch.channels[:, point.asset, columns[point]] *= point.start
        model.after_dividends(batch.channels[:, : model.underlyings], grid)
    cash, fitted, _ = found = scenario.valuation(batch)
    steps, contract = machine.slot_steps * machine.substeps, scenario.setup.payoff
    is_open = contract.is_american and not contract.first_exercise
    for point in (point for point in points if point.delay):
        time = grid.time_at(point.delay)
        # An American's choice on the first step stands for today's, which is made apart.
        is_todays = is_open and point.delay not in map(
            grid.step_at, model.event_times(grid.horizon)
        )
        is_past = (steps > 0) & (steps < point.delay + is_todays)
        cash[is_past & (machine.slot_sides != PATH), columns[point]] = CLOSED
        fitted[1, : point.delay, :, columns[point]] = 0
        growth = 1 / float(model.discounts(torch.tensor(time, dtype=torch.float64)))
        cash[:, columns[point]] *= growth
        fitted[..., columns[point]] *= growth
    return found


def later(model: TradedModel, time: float) -> TradedModel:
    """The model once this time has passed: the knots of its curves and its dividends are nearer."""

    def nearer(value: Any) -> Any:
        if not isinstance(value, tuple):
            return value
        if is_pieces(value):
            return tuple((max(until - time, 0.0), level) for until, level in value)
        return tuple(map(nearer, value))

    keys = {key for key, _ in model.curves} | {"cash_dividends", "proportional_dividends"}
    return model.model_copy(update={key: nearer(getattr(model, key)) for key in keys})


class Delayed(Model):
    """A model's paths on all but the first `steps` of a grid, from the noise of those steps."""

    model: Model
    steps: int

    @property
    def channel_names(self) -> tuple[str, ...]:
        return self.model.channel_names

    def simulate(self, noise: Noise, grid: Grid) -> Batch:
        times = (grid.times()[self.steps :] - grid.time_at(self.steps)).tolist()
        return self.model.simulate(
            _LaterNoise(noise, grid, self.steps), Grid.through(times, times[-1])
        )


class _LaterNoise(Noise):
    def __init__(self, whole: Noise, grid: Grid, delay: int) -> None:
        vars(self).update(vars(whole))
        self._steps, self._delay = grid.steps, delay

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        if shape[:1] != (self._steps - self._delay,):
            return super()._draw(sampler, shape)
        return super()._draw(sampler, (self._steps, *shape[1:]))[self._delay :]
