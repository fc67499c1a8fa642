"""Limits on the state, which are kept by cutting back the control."""

from collections.abc import Callable

import torch
from torch import Tensor

NUDGE = 1e-6


def cut_back(
    control: Tensor,
    aim: Callable[[Tensor], Tensor],
    limits: tuple[Tensor, Tensor],
    admissible: Callable[[Tensor], Tensor],
) -> Tensor:
    """The nearby control that keeps the limited states within their limits.

    `aim` takes (controls, trials, …) to the (limited states, trials, …) that follow. Each round is
    a step of Newton's method for each state, in the controls that their bounds leave free to move.
    It is exact for a drift that is affine in the control, once it has met the bounds that bind.
    """
    count = len(control)
    directions = torch.eye(1 + count, device=control.device, dtype=control.dtype)[1:]
    directions = directions.view(count, 1 + count, *[1] * (control.ndim - 1))
    for _ in range(count + 1):
        for state, (low, high) in enumerate(zip(*limits, strict=True)):
            nudges = NUDGE * (1 + control.detach().abs())
            aimed = aim(control[:, None] + directions * nudges[:, None])[state]
            excess = aimed[0] - aimed[0].clamp(low, high)
            slopes = (aimed[1:] - aimed[0]).detach() / nudges
            back = control.detach() - nudges * (excess.detach() * slopes).sign()
            slopes = slopes * (admissible(back) != control)
            control = admissible(control - excess * slopes / (slopes.square().sum(0) + 1e-300))
    return control
