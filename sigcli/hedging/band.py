"""Positions that move only as far as they must to stay within a band."""

import torch
from torch import Tensor


def follow(low: Tensor, high: Tensor) -> Tensor:
    """Each step's position is the one before, from 0, clamped to that step's [low, high].

    The loop over the steps keeps no graph. Every position is the edge that was met last, so one
    `gather` carries all the gradients.
    """
    with torch.no_grad():
        held = low.new_zeros(len(low) + 1, *low.shape[1:])
        rows = held.unbind()
        for before, after, floor, ceiling in zip(rows, rows[1:], low, high, strict=False):
            torch.clamp(before, floor, ceiling, out=after)
    if not low.requires_grad:
        return held[1:]
    # An edge that only touches the position counts too, or one at a bound would have no gradient.
    at_low, at_high = held[1:] == low, held[1:] == high
    steps = torch.arange(1, len(held), device=low.device).view(-1, 1, 1)
    latest = (steps * (at_low | at_high)).cummax(0).values
    return torch.cat([held[:1], torch.where(at_low, low, high)]).gather(0, latest)
