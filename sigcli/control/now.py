"""What a control problem may read beside its state."""

from torch import Tensor

from sigcli.core.errors import InputError, suggest
from sigcli.core.grid import Grid


class Now:
    """The present moment, for each method of a `ControlProblem` that has a parameter `now`.

    It has `now.time`, the factor `now.discount` that takes money back to today, and each of the
    model's channels by its name, as in `now.variance` or `now["variance"]`. All are shaped like
    the batch. `now.horizon` and the step `now.dt` are numbers.
    """

    OWN = ("time", "discount")

    def __init__(self, values: Tensor, channel_names: tuple[str, ...], grid: Grid) -> None:
        self._values, self._names = values, (*self.OWN, *channel_names)
        self.horizon, self.dt = grid.horizon, grid.dt

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise InputError(
                f"now.{name}: the model has no channel '{name}'; {suggest(name, self._names)}"
            )
        return self._values[self._names.index(name)]

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]
