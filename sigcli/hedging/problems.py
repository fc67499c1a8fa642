"""The two problems: trading, and trading against a claim."""

from typing import Annotated, ClassVar

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import within
from sigcli.core.source import Source
from sigcli.solving.objectives import CVaR, Mean, Objective, Variance
from sigcli.solving.steered import Bounds, Steered


class Trading(Steered):
    """Hold a position in each asset, chosen at the start of each step, from none before the first.

    The loss is the costs of the trades less the gains, all discounted. The last position is not
    unwound.
    """

    trusted = thread_safe = True
    stand_ins: ClassVar[dict[str, str]] = {"deep_control": "sigcli.hedging.solver.DeepHedging"}
    benchmark_name = "the smallest position"

    trading_cost: Annotated[float, within("[0, 0.2]", "10 basis points is 0.001")] = 0.0
    """What a trade costs, as a share of its value."""
    control_bounds: Bounds = (-1.0, 1.0)
    """Each position stays in [low, high] units of its asset. None leaves an end open."""

    def default_objective(self) -> Objective:
        return Mean()

    def check(self, model: Source, grid: Grid) -> None:
        if getattr(model, "rebase", None) == "difference" and (
            self.trading_cost or model.discount_rate
        ):
            raise InputError(
                "model.rebase=difference: hides the prices that trading costs and interest are "
                "paid on; use model.rebase=none, or set payoff.trading_cost=0 and model.rate=0"
            )

    def describe(self, grid: Grid) -> str:
        return f"{self.label().capitalize()}, {self.summary()}, horizon {grid.horizon:g}"


class Hedge(Trading):
    """Trade against a `claim` that you have sold: its discounted payoff is added to the loss."""

    trusted = thread_safe = True
    takes = ("claim", "objective")
    benchmark_name = "the delta hedge"

    control_bounds: Bounds = None

    def default_objective(self) -> Objective:
        # The variance would not see the mean of the costs.
        return CVaR() if self.trading_cost else Variance()
