"""One network for the continuation values and the martingales on all steps."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.perceptron import fuses
from sigcli.solving.approximators.soap import OptimiserSettings
from sigcli.solving.approximators.training import LearningCurve, Training, train
from sigcli.stopping.grids import LEAST_STEPS, coarser, has_own_steps
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.learners.encoder import Encoded, Martingale
from sigcli.stopping.learners.fused import backend_for
from sigcli.stopping.learners.heads import Backend, Heads
from sigcli.stopping.learners.loss import MOST_SAMPLES, Loss, assembled
from sigcli.stopping.learners.valuer import Example, Valuer
from sigcli.stopping.machine import Valuation
from sigcli.stopping.recursion import CLOSED, HOLDER, ISSUER, Array

UPDATES = 1200
"""For a value of two variables, with a full martingale."""
SAMPLES_PER_UPDATE = 2**11
LEAST_PATHS = 32
SCALED_PATHS = 256
UPDATES_PER_VALIDATION = 200
COARSER = 4
"""The first grid has a quarter of the steps."""
COARSE_SHARE = 0.85
"""The share of the updates that is spent on the first grid."""
ADAPTING_RATE = 0.4
"""The learning rate that adapts a network to another grid or model, over that of its first fit."""
ADAPTING_SHARE = 1 / 6
"""The updates that do so, over those of its first fit."""
LEAST_ADAPTING = 60
HINGELESS_SHARE = 0.08
"""The share of a new fit's updates that pass before the hinges learn. The first errors are large
and say nothing of curvature, so they can push a knot out of the noise's reach for good."""
NEW_CLOCK_GAIN = 0.2
"""Damps a feature of the time that the start of an adaptation has never seen vary."""
NEARLY_NEWTON = OptimiserSettings(momentum=0.7, memory=0.92, boost=0.28, clip=2, refresh_every=40)
"""For a full martingale, which leaves little noise in the targets."""
LEAST_JUMP_TERM = 0.03
"""Of a barrier that few paths cross, a term shows little but its compensator. Scaled up, that would
be a drift for the network to exploit."""


class NetworkValuer(Valuer):
    """Each state of the contract is one of the network's `Heads`."""

    def __init__(
        self, setup: StoppingSetup, martingale: Martingale, unit_spread: float = 0.0
    ) -> None:
        super().__init__(setup, martingale, unit_spread)
        network, machine = setup.approximator, self.machine
        assert isinstance(network, Network) and network.width
        clock, states = _clock(setup)[:: machine.every], (machine.fitted_states, machine.own_states)
        self.heads = Heads(network, self.encoder, setup.layout, clock.contiguous(), *states)
        self.footprint = network.width + self.encoder.size + sum(self.heads.sizes)
        self._backend: Backend | None = None

    def fitted(self, encoded: Encoded) -> Array:
        if self._backend is None or not fuses(self.heads.clock):
            self._backend = backend_for(self.heads)
        return assembled(self, self._backend.forward(encoded))

    def fit(
        self, progress: Progress, start: Self | None = None, is_near: bool = False
    ) -> LearningCurve:
        """Most is learnt on a coarser grid, where a path costs less and a change in a value has
        fewer steps to travel."""
        network = self.setup.approximator
        assert isinstance(network, Network) and network.updates and network.learning_rate
        optimiser = NEARLY_NEWTON if self.martingale == "full" else OptimiserSettings()
        whole = Training(network.updates, network.learning_rate, 0, optimiser)
        start = start if self.can_start_from(start) else None
        if start and is_near:
            updates = max(math.ceil(whole.updates * ADAPTING_SHARE), LEAST_ADAPTING)
            return self._train(_gentle(whole, min(updates, whole.updates)), progress, start)
        if start and whole.updates < UPDATES:
            # Few updates could not make good what long steps, or another grid, would undo of it.
            rate = whole.learning_rate * math.sqrt(whole.updates / UPDATES)
            return self._train(replace(whole, learning_rate=rate), progress, start)
        early = min(math.floor(whole.updates * COARSE_SHARE), whole.updates - LEAST_ADAPTING)
        coarse = first_setup(self.setup, self.hedged) if early > 0 else None
        first = coarse and self.made_for(coarse, self.martingale, self.unit_spread)
        if not (first and self.can_start_from(first)):
            return self._train(whole, progress, start)
        curve = first._train(replace(whole, updates=early), _part(progress, 0, 0.5), start)
        later = self._train(_gentle(whole, whole.updates - early), _part(progress, 0.5, 1), first)
        return curve[:-1] + [(curve[-1][0] + update, score) for update, score in later]

    def can_start_from(self, other: Valuer | None) -> bool:
        """A contract's features and states may be as many as the steps in some window."""
        return isinstance(other, NetworkValuer) and other._shapes == self._shapes

    @property
    def _shapes(self) -> list[object]:
        heads = self.heads
        weights = [parameter.shape for parameter in heads.network.parameters()]
        return [
            type(self.encoder),
            self.encoder.size,
            heads.sizes,
            heads.hinge_start.shape,
            weights,
        ]

    def _train(self, training: Training, progress: Progress, start: Self | None) -> LearningCurve:
        """On minibatches that suit this grid."""
        encoder, paths = self.encoder, self.setup.paths.count(Stream.TRAIN)
        size = encoder.size + encoder.term_count + encoder.normal_count + 4
        self._fit_scales(self.sampler.scaling_sample(size), start)
        validations = min(
            math.ceil(training.updates / UPDATES_PER_VALIDATION), training.validations
        )
        training = replace(
            training, batch_paths=batch_paths(self.machine.rows), validations=validations
        ).limited_to(paths)
        used = range(min(paths, training.updates * training.batch_paths))
        epoch = partial(self.sampler.mapped, self.example, Stream.TRAIN, size, used, kept=size)
        examples = [*self.setup.sampler.mapped(self.example, Stream.VALIDATION, self.footprint)]

        def validate() -> Tensor:
            return torch.from_numpy(np.concatenate([*map(self._shortfall, examples)]))

        self._backend = backend_for(self.heads)
        hingeless = 0 if start else int(HINGELESS_SHARE * training.updates)
        scale = float(self.heads.value_scale)
        loss = Loss(self, self._backend, scale, hingeless)
        curve = train(self.heads, epoch, loss, validate, training, progress, scale)
        self._backend = None
        return curve

    @torch.no_grad()
    def _fit_scales(self, batch: Batch, start: Self | None) -> None:
        """A `start` brings its weights. Its scales come too, unless it is for another problem and
        those of this one serve it better, as in another unit of money."""
        heads, encoder = self.heads, self.encoder
        encoder.fit(self.sampler, batch)
        if start is None:
            self._own_scales(batch)
            return
        rows = torch.arange(self.machine.rows) * start.machine.rows // self.machine.rows
        earlier = start.heads.clock.to(heads.clock)
        varied = torch.where(earlier.diff(dim=0).any(0), 1, NEW_CLOCK_GAIN).to(earlier)
        own = {
            "clock": earlier[0].lerp(heads.clock, varied),
            "log_gains": start.heads.log_gains[rows],
        }
        inherited, candidates = start.heads.state_dict() | own, []
        is_other = _problem(start.setup) != _problem(self.setup)
        for keeps_scales in (False, True) if is_other else (True,):
            heads.load_state_dict(inherited)
            if keeps_scales:
                encoder.inherit(start.encoder)
            example = self._term_scales(batch) if keeps_scales else self._own_scales(batch)
            if is_other:
                few = Example(*(part[..., :SCALED_PATHS] for part in example))
                candidates.append((self._shortfall(few).mean(), deepcopy(self.state_dict())))
                self._backend = None
        if candidates:
            self.load_state_dict(min(candidates, key=lambda pair: pair[0])[1])

    def _term_scales(self, batch: Batch) -> Example:
        """These depend on the grid and on the model's noise."""
        example = self.example(batch)
        sizes = example.terms.double().square().mean((0, 2)).sqrt()
        sizes[len(sizes) - self.encoder.jump_term_count :].clamp_(min=LEAST_JUMP_TERM)
        self.heads.term_scales[:, 0] = torch.where(sizes > 0, 1 / sizes, 0)
        return example

    def _own_scales(self, batch: Batch) -> Example:
        heads, example = self.heads, self._term_scales(batch)
        is_option = self.setup.payoff.only_exercises
        centre, size = self._typical_cash(example) if is_option else self._typical_value(example)
        heads.scaler.fit(example.features, self.encoder.resolution(batch.channels).mean(0)[:, None])
        # No path may lie so far out that the network's guess there ruins the martingale.
        clip = self.setup.layout.clip
        heads.limits[:, 0] = (2 * heads.scaler(example.features).abs().amax((0, 2))).clamp(min=clip)
        heads.limits[self.encoder.first_word :] = clip
        heads.value_centre.fill_(centre)
        heads.value_scale.fill_(size or 1e-6 * float(self.encoder.features.channel_sizes[0]))
        return example

    def _typical_cash(self, example: Example) -> tuple[float, float]:
        """The mean and the widest spread of what a move pays, net of any shares."""
        cash = example.cash.double().nan_to_num(neginf=0)
        if len(example.share):
            cash = cash[-1:] - float(self._shares[-1, 0, 0]) * example.share[:, -1].sum(0)
        cash = cash[cash.any(1)] if cash.any() else cash
        return float(cash.mean()), float(cash.std(1).amax().maximum(1e-2 * cash.abs().mean()))

    def _typical_value(self, example: Example) -> tuple[float, float]:
        """Of what a holder with foresight gets, where that is not the cash of a single move."""
        machine, few = self.machine, slice(SCALED_PATHS)
        cash, share = example.cash[:, few].numpy(), example.share[..., few].numpy()
        nothing = np.zeros((2, 1, machine.fitted_states, cash.shape[1]), cash.dtype)
        shares = self.with_shares(nothing, share)
        # The issuer would end a contract only at what it is worth, so here it never does.
        cash = np.where(machine.slot_sides[:, None] == ISSUER, cash.dtype.type(CLOSED), cash)
        held = machine.induct(Valuation(cash, shares), HOLDER, record=True).held - shares[0]
        values = held[machine.holdable]
        return float(values.mean()), float(max(values.std(), 1e-2 * abs(values).mean()))

    def _shortfall(self, example: Example) -> Array:
        """For each path the gap or, without a martingale, minus what the rule earns."""
        fitted = self.with_shares(self.fitted(example.encoded), example.share.numpy())
        valuation = Valuation(example.cash.numpy(), fitted)
        machine = self.machine
        lower = machine.induct(valuation, ISSUER).values[machine.start]
        upper = machine.induct(valuation, HOLDER).values[machine.start] if self.hedged else 0
        return np.asarray(upper - lower)


def first_setup(setup: StoppingSetup, hedged: bool) -> StoppingSetup | None:
    """With the grid that a fit starts on, if there is a coarser one."""
    return coarser(setup, max(setup.fine_grid.steps // COARSER, LEAST_STEPS)) if hedged else None


def batch_paths(rows: int) -> int:
    """Small minibatches teach most for their cost, as long as they hold some dozens of paths."""
    least = min(LEAST_PATHS, Training.paths_for(MOST_SAMPLES, rows))
    return max(Training.paths_for(SAMPLES_PER_UPDATE, rows), least)


def _problem(setup: StoppingSetup) -> tuple[object, ...]:
    return setup.model, setup.payoff, setup.grid.horizon


def _gentle(training: Training, updates: int) -> Training:
    return replace(training, updates=updates, learning_rate=training.learning_rate * ADAPTING_RATE)


def _part(progress: Progress, start: float, end: float) -> Progress:
    return lambda activity, done: progress(activity, start + done * (end - start))


def _clock(setup: StoppingSetup) -> Tensor:
    """(steps, features) of the time, of about unit size. A value moves with the root of the time to
    its next kink. They do not depend on the grid, so that a network suits other grids too."""
    grid = setup.fine_grid
    elapsed = grid.times()[:-1] / grid.horizon
    left, to_date = 1 - elapsed, setup.payoff.schedule(grid).waits()
    columns = [
        3.5 * (left - 0.5),
        _root(left),
        left.log() + 1,
        _root(to_date),
        1 / (0.1 + 10 * elapsed) - 0.5,
    ]
    if setup.layout.jump_terms and has_own_steps(setup):
        # A barrier acts only on the steps that watch it.
        substeps = setup.signature.refinement
        columns.append(2 * (-torch.arange(1, grid.steps + 1) % substeps / substeps).sqrt())
    if times := setup.model.event_times(grid.horizon):
        # What early exercise is worth changes at once with each cash dividend.
        ends = elapsed.new_tensor([*times, grid.horizon]) / grid.horizon
        passed = torch.bucketize(elapsed - 1e-9, ends)
        to_event = (ends[passed] - elapsed).clamp(min=0) / ends.diff(prepend=0 * ends[:1]).max()
        columns += [
            3 * (passed / len(times) - 0.5),
            2.0 * (passed == len(times)) - 1,
            _root(to_event),
        ]
    return torch.stack(columns, dim=1).float()


def _root(share: Tensor) -> Tensor:
    """Standardised for a share that is uniform in [0, 1]."""
    return (share.sqrt() - 2 / 3) * 18**0.5
