"""Tries a user's `choices` before any work. A move that sees the future would spoil both bounds."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sigcli.core.checks import Fault, blaming
from sigcli.core.errors import NumericalError
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import Choice, Market, Move
from sigcli.stopping.machine import StateMachine
from sigcli.stopping.terms import SIDES


def check_choices(contract: Instrument, market: Market) -> None:
    simulated, substeps = market.simulated, (len(market.simulated) - 1) // market.grid.steps
    with blaming(contract, "choices"):
        choices = contract.choices(copy := replace(market, simulated=simulated.clone()))
        if not torch.equal(copy.simulated, simulated):
            raise Fault("changes the market's tensors in place")
        if not (isinstance(choices, list) and all(isinstance(c, Choice) for c in choices)):
            raise Fault("must return a list of sigcli.Choice")
        for choice in choices:
            if np.ndim(choice.times) != 1 or not all(isinstance(m, Move) for m in choice.moves):
                raise Fault("must give each Choice a list of times, and then its moves one by one")
            for move in choice.moves:
                _check_move(move, choice, market)
        flat = replace(market, simulated=torch.ones_like(simulated[..., :2]))
        if _outline(contract.choices(flat)) != _outline(choices):
            raise Fault("must list the same times and moves on all paths; use a move's `when`")
        machine = StateMachine(contract, market, substeps, hedged=False)
        try:
            cash = machine.cash(contract, market)
        except NumericalError:
            raise Fault("gives cash that is NaN or infinite where its move can be made") from None
        steps = torch.from_numpy(machine.slot_steps * substeps)

        def changes(paths: Tensor) -> Tensor:
            """(slots,): whose cash differs on these paths."""
            other = machine.cash(contract, replace(market, simulated=paths))
            rounding = 1e-5 * float(cash.nan_to_num(neginf=0).abs().max())
            return ~other.isclose(cash[:, : paths.shape[2]], atol=rounding).all(1)

        dates = steps.unique().tolist()
        for step in {*dates[:2], dates[len(dates) // 2], *dates[-2:]}:
            other_future = torch.cat([simulated[: step + 1], simulated[step + 1 :].roll(1, dims=2)])
            if (changes(other_future) & (steps <= step)).any():
                raise Fault("sees the future: a move's cash or `when` changes with later prices")
        if changes(simulated[..., : simulated.shape[2] // 2]).any():
            raise Fault("mixes the paths, which run along the last axis; reduce over another axis")
        if contract.nonnegative and cash.nan_to_num(neginf=0).min() < 0:
            raise Fault("has negative cash, though the class says `nonnegative`")
        if not (contract.watches_steps or contract.is_american):
            grid = market.grid
            times = 0, *contract.event_times(grid.horizon), grid.horizon
            seen = [grid.step_at(time) * substeps for time in times]
            between = simulated.roll(1, dims=2)
            between[seen] = simulated[seen]
            # Random discounts depend on every step, whatever the contract looks at.
            looks_between = not market.model.path_discounts and changes(between).any()
            if looks_between or not {*dates} <= {*seen}:
                raise Fault("looks at steps between the dates, though the class says `dates_only`")


def _check_move(move: Move, choice: Choice, market: Market) -> None:
    if move.by not in SIDES:
        raise Fault(f"has the move '{move.name}' by '{move.by}', not by {', '.join(SIDES)}")
    rows, columns = {1, len(market.times), len(choice.times)}, {1, market.simulated.shape[2]}
    for key, series in (("cash", move.cash), ("when", move.when)):
        if not isinstance(series, Tensor | int | float):
            kind = type(series).__name__
            raise Fault(f"gives the move '{move.name}' a {kind} as `{key}`; use a torch tensor")
        shape = tuple(series.shape) if isinstance(series, Tensor) else ()
        if shape and not (len(shape) == 2 and shape[0] in rows and shape[1] in columns):
            raise Fault(
                f"gives the move '{move.name}' a `{key}` of shape {shape}. It needs a column for "
                f"each path, and a row for each of the market's {len(market.times)} times or of "
                f"the choice's {len(choice.times)}"
            )
    if torch.as_tensor(move.when).dtype != torch.bool:
        raise Fault(f"gives the move '{move.name}' a `when` that is not boolean")


def _outline(choices: list[Choice]) -> list[object]:
    """All but what may depend on the paths."""
    moves = (move for choice in choices for move in choice.moves)
    return [
        *([*choice.times] for choice in choices),
        *(replace(move, cash=0.0, when=move.when is True) for move in moves),
    ]
