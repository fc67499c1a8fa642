"""The fitted part of a stopping rule: an encoder, and either learner on what that gives."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.progress import Progress, silent
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.sampler import Sampler, identity
from sigcli.stopping.layout import StoppingSetup, flat_market, market_of
from sigcli.stopping.learners.encoder import Encoded, Encoder, Martingale
from sigcli.stopping.learners.pooling import PooledEncoder
from sigcli.stopping.learners.shares import share_gains, share_values, shares_held
from sigcli.stopping.machine import StateMachine, Valuation
from sigcli.stopping.recursion import Array

NEVER = 1e30
"""A continuation value that no cash reaches."""


class Example(NamedTuple):
    """Paths to learn from. The first four are `Encoded`, and the others are on the processor."""

    features: Tensor
    terms: Tensor
    normals: Tensor
    unit: Tensor
    cash: Tensor
    """(slots, paths)"""
    live: Tensor
    """(rows, paths): where there is something to fit."""
    share: Tensor
    """(2, rows, paths): a share's value and its gain over the row. It is empty without shares."""

    @property
    def encoded(self) -> Encoded:
        return Encoded(*self[:4])


class Valuer(nn.Module, ABC):
    """For each state of a contract, its continuation value and a martingale that hedges it."""

    footprint: int
    """About how many numbers a path and step need at once."""
    correction: Tensor
    """What validation paths showed today's continuation value to be short by."""
    waits: Tensor
    """Whether they showed that exercise between today and the horizon loses."""

    def __init__(
        self, setup: StoppingSetup, martingale: Martingale, unit_spread: float = 0.0
    ) -> None:
        """With a `unit_spread`, it also serves the contract in other units of money."""
        super().__init__()
        self.setup, self.martingale, self.unit_spread = setup, martingale, unit_spread
        self.hedged = martingale != "none"
        market, substeps = flat_market(setup), setup.signature.refinement
        self.machine = StateMachine(setup.payoff, market, substeps, self.hedged)
        encoder = PooledEncoder if setup.layout.view else Encoder
        self.encoder: Encoder = encoder(setup, martingale, self.machine.every)
        self.nearby: dict[object, Self] = {}
        """Its fits for other models and grids, which all the strikes of a chain share."""
        self.register_buffer("correction", torch.zeros(()))
        self.register_buffer("waits", torch.zeros((), dtype=torch.bool))

    @abstractmethod
    def fitted(self, encoded: Encoded) -> Array:
        """(2, rows, states, paths): the continuation values and the increments, net of shares."""

    @abstractmethod
    def fit(
        self, progress: Progress, start: Self | None = None, is_near: bool = False
    ) -> LearningCurve:
        """`start` is a fit of a like problem. If it `is_near`, it needs only to be adapted."""

    def can_start_from(self, other: "Valuer | None") -> bool:
        """Whether that fit saves this one any work."""
        return False

    def has_learnt(self, valuation: Valuation) -> Tensor:
        """(rows, paths): where the continuation values are estimates, and not only a reason to
        hold on."""
        return torch.from_numpy(self._of_leading(valuation.fitted[0]) < NEVER / 2)

    @classmethod
    def made_for(
        cls, setup: StoppingSetup, martingale: Martingale, unit_spread: float = 0.0
    ) -> Self:
        """With the job's seed, dtype and device."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            valuer = cls(setup, martingale, unit_spread)
        return valuer.to(setup.hardware.device, setup.hardware.torch_dtype)

    def adapted(self, setup: StoppingSetup) -> Self:
        """The fit for a nearby model or grid, with this one as its start."""
        key = identity(setup.model), setup.grid, setup.fine_grid
        if key not in self.nearby:
            self.nearby[key] = self.made_for(setup, self.martingale, self.unit_spread)
            with torch.enable_grad():
                self.nearby[key].fit(silent, self, is_near=True)
        return self.nearby[key].eval()

    @property
    def sampler(self) -> Sampler:
        """The training paths."""
        return replace(
            self.setup.sampler,
            # A full martingale explains nearly all of a step, so its fit hardly depends on the law.
            enriched=self.martingale == "full",
            start_spread=self.setup.layout.start_spread,
            unit_spread=self.unit_spread,
            unit_focus=self._at_the_money if self.unit_spread else (0.0, 1.0),
        )

    @cached_property
    def _at_the_money(self) -> tuple[float, float]:
        """The value bends within a few deviations of the strike, and is flat or straight beyond."""
        setup: Any = self.setup
        today = float(setup.payoff.price(torch.tensor(setup.model.spots)[None, :, None]))
        centre = math.log(setup.payoff.strike / today) if today > 0 else 0.0
        return centre, max(setup.layout.deviation, 1e-3)

    def example(self, batch: Batch) -> Example:
        cash = self.cash(self.setup, batch)
        encoded: Encoded = self.encoder(batch, self.setup.model)
        return Example(*encoded, cash, self.machine.live(cash), self._share(self.setup, batch))

    def valuation(self, setup: StoppingSetup, batch: Batch, unit: float = 1.0) -> Valuation:
        """On paths of the setup's model, for its contract. That is the fitted one in money that
        is worth 1 / `unit` of the fit's. The rule decides at the rates of its fit."""
        seen = batch if unit == 1 else batch.scaled(unit, setup.model.underlyings)
        fitted = self.fitted(self.encoder(seen, setup.model))
        fitted[0, 0] += float(self.correction)
        martingale = self._of_leading(fitted[1]).sum(0) / unit
        fitted = self.with_shares(fitted, self._share(setup, seen).numpy())
        if unit != 1:
            fitted /= unit
        if setup.model.discount_rate != self.setup.model.discount_rate:
            times = setup.fine_grid.times()[: -1 : self.machine.every, None, None]
            fitted[0] *= (setup.model.discounts(times) / self.setup.model.discounts(times)).numpy()
        if self.waits:
            fitted[0, 1:, self.machine.start] = NEVER
        return Valuation(self.cash(setup, batch).numpy(), fitted, martingale)

    def cash(self, setup: StoppingSetup, batch: Batch) -> Tensor:
        # Cash and shares cancel where both are huge.
        channels = batch.channels.double() if self.setup.layout.nets_shares else batch.channels
        return self.machine.cash(setup.payoff, market_of(setup, channels)).cpu()

    def with_shares(self, fitted: Array, share: Array, rows: slice = slice(None)) -> Array:
        """Adds what needs no fit, for a `share` as in `Example`."""
        return fitted + self._shares[rows] * share[:, rows, None] if len(share) else fitted

    def _of_leading(self, values: Array) -> Array:
        """(rows, paths), from (rows, states, paths)."""
        return np.asarray(values[np.arange(len(values)), self.machine.leading])

    @cached_property
    def _shares(self) -> Array:
        return shares_held(self.setup, self.machine)

    def _share(self, setup: StoppingSetup, batch: Batch) -> Tensor:
        machine = self.machine
        if not self.setup.layout.nets_shares:
            return torch.empty(0, machine.rows, len(batch))
        values = share_values(self.setup, batch.channels)[: -1 : machine.every]
        gains = torch.zeros_like(values)
        if getattr(setup.model, "risk_neutral", False):
            gains = share_gains(setup, batch.channels).unflatten(0, (machine.rows, -1)).sum(1)
        return torch.stack([values, gains]).cpu()

    def add_margins(self, parts: Array, transposed: bool = False) -> None:
        """Turns (…, rows, states, paths) margins into the values that they add up to, in place."""
        if self._margins is None:
            return
        links, counts = self._margins
        if transposed:
            for state, base in reversed(links):
                parts[..., base, :] += parts[..., state, :]
        parts[..., : counts.shape[1], :] *= counts
        if not transposed:
            for state, base in links:
                parts[..., state, :] += parts[..., base, :]

    @cached_property
    def _margins(self) -> tuple[list[tuple[int, int]], Array] | None:
        if (margins := self.setup.payoff.margins(self.setup.grid)) is None:
            return None
        links = [(state, base) for state, base in enumerate(margins.over) if base is not None]
        counts = np.repeat(margins.counts.numpy(), self.machine.substeps, axis=0)
        return links[::-1], counts[:: self.machine.every, :, None]
