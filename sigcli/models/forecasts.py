"""State features for processes with memory: conditional means of their own future.

A rough kernel puts most of its weight on the latest moves, which a signature of low depth cannot
single out. These few numbers weigh the past as the kernel does.
"""

from typing import Annotated

import torch
from torch import Tensor

from sigcli.core.linalg import running_sum
from sigcli.core.settings import within

WindowPowers = tuple[Annotated[float, within("[0, 1]")], ...]
WINDOW_POWERS = (0.0, 1 / 3, 2 / 3, 1.0)
"""Each forecast averages over the next (steps left) ** power steps."""


def forecast_weights(response: Tensor, power: float) -> Tensor:
    """Entry (i, j): the effect of step j's shock on the average that is forecast after step i.

    `response[l, j]` is that shock's effect on the process at the end of step l. It may be a block
    of columns, from the diagonal down.
    """
    steps = len(response)
    first = torch.arange(1, steps + 1).clamp(max=steps - 1)
    length = ((steps - first) ** power).round().long()
    totals = running_sum(response)
    return totals[first + length].sub_(totals[first]).div_(length[:, None]).tril_()


def with_forecasts(response: Tensor, powers: WindowPowers) -> Tensor:
    """(rows, 1 + windows, columns): the response, then the weights of each window."""
    return torch.stack([response, *(forecast_weights(response, power) for power in powers)], dim=1)
