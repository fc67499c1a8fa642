"""A contract that watches every step, kept as it is while the simulation takes twice as many."""

from torch import Tensor

from sigcli.core.grid import Grid
from sigcli.stopping.payoffs import StoppingPayoff


def on_even_steps(payoff: StoppingPayoff) -> StoppingPayoff:
    """It sees only the even steps, and each odd step repeats the one before."""

    def halved(underlying: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        return underlying[::2], Grid(grid.horizon, grid.steps // 2)

    def repeated(series: Tensor) -> Tensor:
        return series.repeat_interleave(2, dim=0)[:-1]

    class OnEvenSteps(type(payoff)):  # type: ignore[misc]
        def path_reward(self, underlying: Tensor, grid: Grid) -> Tensor:
            return repeated(payoff.path_reward(*halved(underlying, grid)))

        def alive(self, underlying: Tensor, grid: Grid) -> Tensor:
            return repeated(payoff.alive(*halved(underlying, grid)))

        def state(self, underlying: Tensor, grid: Grid) -> list[Tensor]:
            if type(payoff).path_reward is StoppingPayoff.path_reward:
                # Such a payoff remembers only the dates, which are the same on both grids.
                return payoff.state(underlying, grid)
            return [repeated(series) for series in payoff.state(*halved(underlying, grid))]

    watching: StoppingPayoff = OnEvenSteps.model_construct(**dict(payoff))
    return watching
