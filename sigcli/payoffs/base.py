"""What all payoffs share."""

from abc import abstractmethod

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.settings import Settings
from sigcli.models.base import Model


class Payoff(Settings):
    """The base of `StoppingPayoff` and `ControlProblem`."""

    @abstractmethod
    def check(self, model: Model, grid: Grid) -> None:
        """Raise an `InputError` if the payoff has no meaning with this model and grid."""

    @abstractmethod
    def describe(self, grid: Grid) -> str:
        """The contract or problem, in one line."""

    def require_one_underlying(self, model: Model) -> None:
        if model.underlyings > 1:
            raise InputError(
                f"payoff={self.label()}: needs one underlying, and model={model.label()} has "
                f"{model.underlyings}; the payoffs for several are max_call, tracking and harvest"
            )
