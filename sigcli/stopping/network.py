"""One network for the continuation value and the martingale on all steps."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.grid import Grid
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.core.source import Source
from sigcli.core.vectors import LANES
from sigcli.solving.approximators.base import Network, network_inputs, standard_clock
from sigcli.solving.approximators.perceptron import Perceptron, fuses
from sigcli.solving.approximators.soap import OptimiserSettings
from sigcli.solving.approximators.training import LearningCurve, Sample, Training, train
from sigcli.stopping.exercise import Rewards, StoppingSetup, coarser_grid
from sigcli.stopping.fused import Fused
from sigcli.stopping.increments import Martingale, StepNoise, hinge_mean
from sigcli.stopping.schedule import Schedule
from sigcli.stopping.valuer import Valuation, Valuer

HINGE_SIZE = 0.3
"""A value is mostly convex in the noise. From 0, hinges can turn concave and never recover."""
HINGE_SHIFTS = (-2.0, -2.0, 0.0)
"""The hinges start in both tails and in the middle. Training moves a knot only slowly."""
SAMPLES_PER_UPDATE, MOST_SAMPLES = 2**11, 2**16
LEAST_PATHS = 32
COARSER, LEAST_STEPS = 4, 24
"""The first grid has so many times fewer steps, but no fewer than so many."""
COARSE_SHARE = 0.7
"""The share of the updates that is spent on the first grid."""
ADAPTING_RATE = 0.4
"""The learning rate on each grid after the first, over that on the first."""
BOLD = OptimiserSettings(momentum=0.7, memory=0.92, boost=0.28, clip=2, refresh_every=40)
"""A full martingale leaves so little noise in the targets that descent can be nearly Newton's."""
ADAPTING = 1 / 6
"""The share of the updates that adapts a network to another grid."""
EUROPEAN_WEIGHT = 0.1
LOOK_AHEAD = {"full": 0.01, "brownian": 0.05, "none": 0.1}
"""The share of the horizon over which a target follows the path before it trusts the network.
The better the martingale, the more a short reach gains from being free of other steps' errors."""
GAP_WEIGHT = {"full": 0.12, "brownian": 5.0, "none": 0.0}
"""α·ΔW cannot hedge a step well, and the coefficients that fit best then do not bound best."""
PARTIAL_GAP_WEIGHT = 0.5
"""Nor can a full martingale whose features only approximate the state."""


class NetworkValuer(Valuer):
    """For each claim, the network gives the continuation value and a coefficient for each centred
    term. All but the European get hinges too, each with its own size, direction and knot."""

    with_extras = True

    clock: Tensor
    centres: Tensor
    scales: Tensor
    term_scales: Tensor
    value_centre: Tensor
    value_scale: Tensor
    hinge_start: Tensor

    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__(setup, martingale)
        network = setup.approximator
        assert isinstance(network, Network) and network.width
        self.hinges = len(HINGE_SHIFTS) if self.normal_count else 0
        per_claim = 1 + self.term_count, self.hinges * (2 + self.normal_count)
        self.sizes = [self.claims * per_claim[0], self.rights.options * per_claim[1]]
        self.register_buffer("clock", _clock(self.schedule, setup.model))
        self.network = network.build(self.clock.shape[1] + self.features.size, sum(self.sizes))
        self.footprint = network.width + self.features.size + sum(self.sizes)
        # Steps can differ widely in how much they reveal: at H = 1, the first reveals everything.
        self.log_gains = torch.nn.Parameter(torch.zeros(self.features.rows, 1, 1))
        self.register_buffer("centres", torch.zeros(self.features.size, 1))
        self.register_buffer("scales", torch.zeros(self.features.size, 1))
        self.register_buffer("term_scales", torch.zeros(self.term_count, 1))
        self.register_buffer("value_centre", torch.zeros(()))
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("hinge_start", _hinge_start(self.normal_count)[:, : self.hinges])

    def value(self, features: Tensor, noise: StepNoise, alive: Tensor) -> Valuation:
        if not torch.is_grad_enabled() and (fused := self._fused()):
            return fused.value(features, noise, alive)
        rows, _, paths = features.shape
        inputs = network_inputs(self.clock, (features - self.centres) * self.scales)
        outputs = self.network(inputs.flatten(0, 1)).unflatten(0, (rows, paths))
        linear, hinges = outputs.mT.contiguous().split(self.sizes, dim=1)
        values, coefficients = linear.unflatten(1, (self.claims, -1)).split([1, self.term_count], 2)
        increments = (coefficients * (noise.terms * self.term_scales)[:, None]).sum(2)
        increments = self.rights.summed(increments)
        if self.hinges:
            hinges = hinges.unflatten(1, (self.rights.options, -1, self.hinges)) + self.hinge_start
            size, shift, direction = hinges.split([1, 1, self.normal_count], dim=2)
            deviation = (direction.square().sum(2, keepdim=True) + 1e-12).sqrt()
            level = shift + (direction * noise.normals[:, None, :, None]).sum(2, keepdim=True)
            centred = level.relu() - hinge_mean(shift, deviation)
            bends = (size * centred)[:, :, 0].sum(2)
            increments = increments + torch.nn.functional.pad(bends, (0, 0, 0, 1))
        return Valuation(
            self.rights.summed(self.value_centre + self.value_scale * values[:, :, 0]),
            increments * (self.value_scale / math.sqrt(rows) * self.log_gains.exp()),
        ).until_the_end(alive)

    def fit(self, progress: Progress, start: Self | None = None) -> LearningCurve:
        """Most is learnt on a coarser grid, where a path costs less and a value's news has fewer
        steps to travel."""
        network = self.setup.approximator
        assert isinstance(network, Network) and network.updates and network.learning_rate
        optimiser = BOLD if self.martingale == "full" else OptimiserSettings()
        whole = Training(network.updates, network.learning_rate, 0, optimiser)
        gentle = replace(whole, learning_rate=whole.learning_rate * ADAPTING_RATE, validations=3)
        # A user's features may be as many as the steps in some window.
        if start is not None and start.features.size == self.features.size:
            return self._train(
                replace(gentle, updates=math.ceil(whole.updates * ADAPTING)), progress, start
            )
        early, first = math.floor(whole.updates * COARSE_SHARE), self._on_first_grid()
        if not early or first is None or first.features.size != self.features.size:
            return self._train(whole, progress)
        curve = first._train(replace(whole, updates=early, validations=6), _part(progress, 0, 0.5))
        rest = replace(gentle, updates=whole.updates - early)
        later = self._train(rest, _part(progress, 0.5, 1), first)
        return curve[:-1] + [(curve[-1][0] + update, score) for update, score in later]

    def _on_first_grid(self) -> Self | None:
        if not (self.hedged and (grid := first_grid(self.setup))):
            return None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.setup.seed)
            return type(self)(replace(self.setup, grid=grid), self.martingale).to(self.clock)

    def _train(
        self, training: Training, progress: Progress, start: Self | None = None
    ) -> LearningCurve:
        """On minibatches that suit this grid."""
        self._fit_scales(self.sampler.scaling_sample(self.features.size + self.term_count))
        if start is not None:
            self._inherit(start)
        paths = self.setup.paths.count(Stream.TRAIN)
        training = replace(training, batch_paths=batch_paths(self.features.rows)).limited_to(paths)
        used = range(min(paths, training.updates * training.batch_paths))
        fused = None if training.batch_paths % LANES else self._fused()
        size = self.features.size + self.term_count + self.normal_count + 4

        def prepared(batch: Batch) -> Sample:
            sample = self.training_sample(batch)
            return fused.packed(sample) if fused else sample

        def shortfall(batch: Batch) -> Tensor:
            return self._shortfall(*self._valued(*self.training_sample(batch)))

        def validate() -> Tensor:
            parts = self.setup.sampler.mapped(shortfall, Stream.VALIDATION, self.footprint)
            return torch.cat([*parts])

        epoch = partial(self.sampler.mapped, prepared, Stream.TRAIN, size, used, kept=size)
        descent = fused and fused.descent(training.batch_paths, self._aims)
        with descent or nullcontext(self._loss) as loss:
            return train(self, epoch, loss, validate, training, progress, float(self.value_scale))

    @property
    def _decay(self) -> float:
        return math.exp(-1 / (LOOK_AHEAD[self.martingale] * self.features.rows))

    @property
    def _gap_weight(self) -> float:
        signature = self.setup.signature
        is_partial = self.martingale == "full" and (signature.fading or not signature.with_state)
        return PARTIAL_GAP_WEIGHT if is_partial else GAP_WEIGHT[self.martingale]

    @property
    def _aims(self) -> tuple[float, ...]:
        """`_loss`, as `kernels.descend` takes it."""
        return self._decay, 1, EUROPEAN_WEIGHT, self._gap_weight

    def _fused(self) -> Fused | None:
        """None where the kernels do not serve."""
        network = self.network
        if isinstance(network, Perceptron) and fuses(self.clock) and self.rights.count == 1:
            return Fused(self, network)
        return None

    @torch.no_grad()
    def _inherit(self, start: Self) -> None:
        """All but the clock, the forecasts and the sizes of the noise terms suit any grid."""
        rows = torch.arange(self.features.rows) * start.features.rows // self.features.rows
        own = {
            "clock": self.clock,
            "term_scales": self.term_scales,
            "log_gains": start.log_gains[rows],
        }
        own |= {key: value for key, value in self.state_dict().items() if ".fading." in key}
        plain = {"correction": self.correction, "waits": self.waits}
        self.load_state_dict(start.state_dict() | own | plain)

    def _fit_scales(self, batch: Batch) -> None:
        self.features.fit(batch.channels)
        self.features.fit_forecasts(self.sampler)
        features, terms, _, _, rewards, *_ = self.training_sample(batch)
        spread = features.double().std((0, 2)) if self.features.size else self.scales[:, 0]
        resolved = spread > self.features.resolution(batch.channels).mean(0)
        self.centres[:, 0] = features.mean((0, 2))
        self.scales[:, 0] = torch.where(resolved, 1 / spread, 0)
        term_sizes = terms.double().square().mean((0, 2)).sqrt()
        self.term_scales[:, 0] = torch.where(term_sizes > 0, 1 / term_sizes, 0)
        on_dates = self.schedule.on_dates(rewards).double()
        self.value_centre.copy_(on_dates.mean())
        size = on_dates.std(1).amax().maximum(1e-2 * on_dates.abs().mean())
        self.value_scale.copy_(torch.where(size > 0, size, 1e-6 * self.features.channel_sizes[0]))

    def _valued(self, *sample: Tensor) -> tuple[Valuation, Rewards]:
        features, terms, normals, alive, *rewards = sample
        return self.value(features, StepNoise(terms, normals), alive), Rewards(*rewards)

    def _loss(self, *sample: Tensor) -> Tensor:
        """How far the value plus the martingale's increment misses the next value, and the gap.

        Every step of every path is a regression target, which teaches far faster than the one
        maximum a path of the dual objective.
        """
        valuation, rewards = self._valued(*sample)
        continuation, fitted = valuation.continuation, valuation.continuation + valuation.increments
        with torch.no_grad():
            values, changes = self.rights.choose(rewards, continuation, continuation)
            following = torch.cat([values[1:], self.rights.at_horizon(rewards)[None]])
            held = torch.cat([~changes[1:], torch.zeros_like(changes[:1])])
            targets = fitted + _sum_ahead(following - fitted, held.to(fitted.dtype) * self._decay)
        errors = (((targets - fitted) / self.value_scale).square().mean((0, 2)) + 1e-20).sqrt()
        options = self.rights.options
        loss = errors[:options].mean() + EUROPEAN_WEIGHT * errors[options:].sum()
        if self.hedged:
            gap = self._shortfall(valuation, rewards).mean() / self.value_scale
            loss = loss + self._gap_weight * gap
        return loss

    def _shortfall(self, valuation: Valuation, rewards: Rewards) -> Tensor:
        """For each path the gap or, without a martingale, minus the reward."""
        rights, rows = self.rights, self.rights.date_rows
        rewards = Rewards(*(part.index_select(0, rows) for part in rewards))
        stops = rewards.exercised(rights.forgone(valuation.continuation.index_select(0, rows[:-1])))
        martingale = (
            valuation.increments[:, : rights.options].cumsum(0).index_select(0, rows[1:] - 1)
        )
        increments = martingale.diff(dim=0, prepend=torch.zeros_like(martingale[:1]))
        lower, upper = rights.bounds(rewards, increments, stops)
        return upper - lower if self.hedged else -lower


def first_grid(setup: StoppingSetup) -> Grid | None:
    """The grid that a fit with a martingale starts on, if there is a coarser one."""
    return coarser_grid(setup, max(setup.grid.steps // COARSER, LEAST_STEPS))


def batch_paths(rows: int) -> int:
    """Small minibatches teach most for their cost, as long as they hold some dozens of paths."""
    least = min(LEAST_PATHS, Training.paths_for(MOST_SAMPLES, rows))
    return max(Training.paths_for(SAMPLES_PER_UPDATE, rows), least)


def _part(progress: Progress, start: float, end: float) -> Progress:
    return lambda activity, done: progress(activity, start + done * (end - start))


def _clock(schedule: Schedule, model: Source) -> Tensor:
    """Features of each row's time. A value moves with the root of the time to its next kink."""
    grid = schedule.grid
    row = torch.arange(grid.steps)
    remaining, to_date = 1 - row / len(row), schedule.waits()
    columns = [remaining, remaining.sqrt(), remaining.log(), to_date.sqrt(), 1 / (1 + row)]
    if times := model.event_times(grid.horizon):
        # What early exercise is worth changes at once with each cash dividend.
        ends = torch.tensor([*(time / grid.dt for time in times), len(row)])
        passed = torch.bucketize(row - 1e-2, ends)
        to_event = (ends[passed] - row).clamp(min=0) / len(row)
        columns += [passed.float(), (passed == len(times)).float(), to_event.sqrt()]
    return standard_clock(*columns)


def _hinge_start(normals: int) -> Tensor:
    """(2 + normals, hinges, 1): each hinge's size, shift and direction before training."""
    tail, middle = torch.nn.functional.normalize(torch.randn(2, normals))
    directions = torch.stack([tail, -tail, middle], dim=1)
    shifts = torch.tensor(HINGE_SHIFTS)
    return torch.vstack([torch.full_like(shifts, HINGE_SIZE), shifts, directions])[..., None]


def _sum_ahead(terms: Tensor, carry: Tensor) -> Tensor:
    """sums[j] = terms[j] + carry[j] · sums[j + 1], in a logarithmic number of passes."""
    span = 1
    while span < len(terms):
        terms[:-span] += carry[:-span] * terms[span:]
        carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return terms
