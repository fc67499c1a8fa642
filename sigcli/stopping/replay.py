"""What a frozen rule does along some paths."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import market_of
from sigcli.stopping.recursion import HOLDER, NO_MOVE, Array


class Replay:
    """Both sides follow the rule. Each array is (simulated steps + 1, paths)."""

    def __init__(self, scenario: Scenario, batch: Batch, restarts: bool = False) -> None:
        """If it `restarts`, each step is answered as if nothing had happened before it."""
        self.scenario, self.machine, self._restarts = scenario, scenario.valuer.machine, restarts
        self.market = market_of(scenario.setup, batch.channels)
        self.valuation = scenario.valuation(batch)
        self._found = self.machine.induct(self.valuation, record=True)
        self.states, offers = self.machine.follow(self._found.taken, restarts)
        """After each step's moves."""
        self._slots = np.where(offers == NO_MOVE, NO_MOVE, self.machine.tables.slots[offers])
        self.moves = np.where(offers == NO_MOVE, NO_MOVE, self.machine.tables.moves[offers])
        """(turns, paths): the one that is made."""

    @property
    def before(self) -> Array:
        """The states before each step's moves."""
        before = np.full_like(self.states, self.machine.start)
        if not self._restarts:
            before[1:] = self.states[:-1]
        return before

    @property
    def level(self) -> Array:
        """(dates + 1, paths): what plots show the contract in."""
        contract, market = self.scenario.setup.payoff, self.market
        return contract.level(contract.schedule(market.grid).on_dates(market.prices)).cpu().numpy()

    def made(self, name: str) -> Array:
        """Where a move of this name is made."""
        named = [n for n, move in enumerate(self.machine.terms.moves) if move.name == name]
        return self._by_step(np.isin(self.moves, named)) > 0

    @cached_property
    def paid(self) -> Array:
        """The cash of each step, discounted along the path."""
        cash = np.take_along_axis(self.valuation.cash, self._slots, 0)
        return self._by_step(np.where(self._slots == NO_MOVE, 0, cash))

    @cached_property
    def discounts(self) -> Array:
        """(simulated steps + 1, paths or 1)"""
        setup, simulated = self.scenario.setup, self.market.simulated.double()
        return setup.model.discounts_along(simulated, setup.fine_grid).cpu().numpy()

    @property
    def fitted_values(self) -> Array:
        """The discounted value of what is left after each step's moves, as the rule sees it. It is
        NaN where that has not been fitted."""
        has_learnt = self.scenario.valuer.has_learnt(self.valuation).numpy()
        return self._of_the_state(np.where(has_learnt[:, None], self.valuation.fitted[0], np.nan))

    @property
    def earned_values(self) -> Array:
        """The same in hindsight: what the rule goes on to earn, less the martingale's gains. Given
        the past, its mean is the rule's true value."""
        return self._of_the_state(self._found.held)

    def outcomes(self) -> dict[str, Tensor]:
        """For each path: all its cash and, with a martingale, what a hedge by it comes to."""
        machine, valuation = self.machine, self.valuation
        columns = {
            "payoff": (self.paid / self.discounts).sum(0),
            "discounted_payoff": self.paid.sum(0),
        }
        if self.scenario.valuer.hedged:
            # Without any reach into the path, the recursion gives today's fitted value.
            fitted = machine.induct(valuation, decay=0).values[machine.start]
            columns["hedge_error"] = self._found.values[machine.start] - fitted
            columns["upper"] = machine.induct(valuation, HOLDER).values[machine.start]
        return {name: torch.from_numpy(column) for name, column in columns.items()}

    def first_time(self, happens: Array) -> Tensor:
        """(paths,): NaN where it never does."""
        times = self.scenario.setup.fine_grid.times().numpy()
        return torch.from_numpy(np.where(happens.any(0), times[happens.argmax(0)], np.nan))

    def _by_step(self, of_turns: Array) -> Array:
        sums = torch.zeros(self.states.shape, dtype=torch.float64)
        steps = torch.from_numpy(self.machine.turn_steps)
        return sums.index_add_(0, steps, torch.from_numpy(of_turns).double()).numpy()

    def _of_the_state(self, values: Array) -> Array:
        """From (rows, states, paths)."""
        machine, found = self.machine, np.full(self.states.shape, np.nan)
        held = self.states[: -1 : machine.every, None].clip(max=machine.own_states - 1)
        found[: -1 : machine.every] = np.take_along_axis(values, held, 1)[:, 0]
        found[self.states == machine.end] = found[-1] = 0
        return found
