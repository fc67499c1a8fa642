"""Learns the forecast that an inner problem makes its penalty of.

Each quantity is regressed on the step's terms of mean zero, with coefficients that are functions of
what is known at the step's start. The penalties of the later steps are taken out of it first, so
its noise falls as the fit improves.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.linalg import gram, whitening
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress, silent
from sigcli.solving.approximators.base import network_inputs, standard_clock
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.soap import OptimiserSettings
from sigcli.solving.approximators.training import Sample, Training, train
from sigcli.solving.duality.hindsight import Forecast, Hindsight
from sigcli.solving.duality.terms import noise_terms
from sigcli.solving.features import Encoding, Features, SettledSignature
from sigcli.solving.memory import with_memory
from sigcli.solving.scaling import Scaler
from sigcli.solving.setup import Setup

NETWORK = MLP(width=64, layers=2)
LEARNING_RATE, OPTIMISER = 0.015, OptimiserSettings(momentum=0.9, memory=0.97)
STAGES = 0.3, 0.7
"""The share of the updates that each network gets."""
PILOT, LEAST_PATHS = 2**15, 16
"""The paths times steps that scales are measured on, and the fewest paths of a minibatch."""
USUAL_OUTPUTS, MOST_OUTPUTS = 2**10, 2**15
"""Terms beyond the innovations are taken only up to the first."""
FIRST_FITS, CLEAR = 3, 5.0
TAIL = 3.0
"""Features are compressed beyond so many deviations, where a network has seen too little."""
OUTLIER, ROUNDING = 8.0, 1e-7
RIDGE = 0.01
"""The network sees no combination of terms with a smaller share of their variance at full size."""


class Correction(nn.Module):
    """A network for what the stages before it have left."""

    def __init__(self, network: nn.Module, misses: Tensor) -> None:
        super().__init__()
        dtype, sizes = next(network.parameters()).dtype, _sizes(misses)
        # Descent would take steps of full size after a quantity that is only rounding error.
        sizes = sizes.where(sizes > 2 * ROUNDING * sizes.max(), 0)
        self.network, self.mean_scale = network, sizes.to(dtype)
        # A value changes far less over one step than it varies among the paths.
        changes = _sizes(misses.diff(dim=1)) if misses.shape[1] > 1 else self.mean_scale
        self.surprise_scale = self.mean_scale.minimum(changes).to(dtype)

    def forward(self, inputs: Tensor, terms: Tensor) -> Forecast:
        outputs = self.network(inputs).T.reshape(1 + len(terms), -1, *terms.shape[2:])
        means, coefficients = outputs.split([1, len(terms)])
        return Forecast(
            self.mean_scale * means[0], self.surprise_scale * (coefficients * terms).sum(0)
        )


class Penalty:
    """Each coefficient is a smooth function of time, found by least squares, plus the outputs of
    two networks. The noise of descent is in proportion to a network's scale, so each works on that
    of the misses that are left."""

    def __init__(self, setup: Setup[Any], hindsight: Hindsight, updates: int) -> None:
        """`setup` is on the CPU. Without updates, the penalty is zero."""
        self.setup, self.hindsight, self.updates = setup, hindsight, updates
        steps, self.dtype = setup.grid.steps, setup.hardware.torch_dtype
        pilot = setup.sampler.sample(Stream.PILOT, max(PILOT // steps, 64))
        self.features = _features(setup, pilot)
        elapsed = torch.arange(steps, dtype=self.dtype) / steps
        self.clock = standard_clock(elapsed, (elapsed + 1 / steps).log(), (1 - elapsed).log())
        self._pilot = inputs, terms, *course = self.observe(pilot)
        hindsight.prepare(tuple(course))
        self.scaler, self.mixing = Scaler(inputs.shape[1]).to(self.dtype), _decorrelating(terms)
        self.scaler.fit(inputs, 1e-5 * inputs.abs().mean((0, 2))[:, None])
        self.start = torch.zeros(1 + len(terms), hindsight.size, steps, dtype=torch.float64)
        self.outputs = self.start[..., 0].numel()
        self.stages: list[Correction] = []

    @torch.no_grad()
    def observe(self, batch: Batch) -> Sample:
        """The network's inputs, the terms, and the course that the policy takes."""
        known, own, course = self.hindsight.follow(batch)
        inputs = torch.cat([self.features(batch.channels).to(self.dtype), known.to(self.dtype)], 1)
        terms = noise_terms(self.setup, batch, own, USUAL_OUTPUTS // self.hindsight.size)
        return inputs.nan_to_num_(0, 0, 0), terms.to(self.dtype), *course

    def forecast(self, inputs: Tensor, terms: Tensor) -> Forecast:
        by_step = terms.transpose(0, 1).to(self.start, memory_format=torch.contiguous_format)
        surprises = self.start[1:].permute(2, 1, 0).contiguous() @ by_step
        means, surprises = self.start[0, ..., None], surprises.transpose(0, 1)
        seen = network_inputs(self.clock, TAIL * torch.asinh(self.scaler(inputs) / TAIL))
        white = (self.mixing @ terms.flatten(1)).view(len(terms), 1, *terms.shape[1:])
        for stage in self.stages:
            with torch.set_grad_enabled(stage.training):
                further = stage(seen.flatten(0, 1), white)
            means, surprises = means + further.means, surprises + further.surprises
        return Forecast(means.expand_as(surprises), surprises)

    @torch.no_grad()
    def fit(self, progress: Progress) -> None:
        hindsight, drawn = self.hindsight, 0
        samples = int(hindsight.samples * min(USUAL_OUTPUTS / self.outputs, 1))
        paths = max(Training.paths_for(samples, self.setup.grid.steps), LEAST_PATHS)
        for share in STAGES if self.updates else ():
            training = Training(math.ceil(share * self.updates), LEARNING_RATE, paths, OPTIMISER)
            # Until the forecast is roughly right, exponentials of its errors would run away.
            is_neutral = hindsight.starts_neutral and not self.stages
            with hindsight.neutral() if is_neutral else nullcontext():
                if not self.stages:
                    self._fit_start()
                self._add_stage(training, range(drawn, drawn := drawn + training.updates * paths))
                self._tune()
            progress("bound", len(self.stages) / len(STAGES))
        if not self.updates:
            self._tune()

    def _tune(self) -> None:
        inputs, terms, *course = (part[..., :LEAST_PATHS] for part in self._pilot)
        self.hindsight.tune(tuple(course), self.forecast(inputs, terms))

    def _add_stage(self, training: Training, paths: range) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.setup.seed)
            inputs = self.clock.shape[1] + len(self.scaler.centres)
            network = NETWORK.build(inputs, self.outputs).to(self.dtype)
        assert isinstance(network, nn.Sequential)
        if self.stages:
            # The hidden layers have already found the shapes that matter.
            for layer, before in zip(
                [*network][:-1], self.stages[-1].network.children(), strict=False
            ):
                layer.load_state_dict(before.state_dict())
        self.stages.append(stage := Correction(network, self._pilot_misses()))

        def epoch() -> Iterator[Sample]:
            batches = self.setup.sampler.batches(Stream.TRAIN, self.hindsight.footprint, paths)
            return map(self.observe, batches)

        def loss(inputs: Tensor, terms: Tensor, *course: Tensor) -> Tensor:
            """Its gradient is that of the squared misses, each in units of its usual size."""
            means, surprises = self.forecast(inputs, terms)
            misses = self._misses(course, Forecast(means.detach(), surprises.detach()))
            sizes = _sizes(misses)
            return -(
                (misses / sizes).clamp_(-OUTLIER, OUTLIER) / sizes * (means + surprises)
            ).mean()

        with torch.enable_grad():
            train(stage, epoch, loss, None, training, silent)
        stage.eval()

    @torch.no_grad()
    def _misses(self, course: Sample, forecast: Forecast) -> Tensor:
        return self.hindsight.misses(course, forecast).nan_to_num_(0, 0, 0)

    def _pilot_misses(self) -> Tensor:
        inputs, terms, *course = self._pilot
        return self._misses(tuple(course), self.forecast(inputs, terms))

    def _fit_start(self) -> None:
        """The quantities change with the penalty, so the regression is repeated."""
        terms, elapsed = self._pilot[1], self.clock[:, :1]
        curves = torch.cat([elapsed**0, self.clock, elapsed**2, elapsed**3], 1).T.double()
        regressors = torch.cat([torch.ones_like(terms[:1]), terms])[:, None] * curves[..., None]
        regressors = regressors.flatten(0, 1).flatten(1)
        root = whitening(gram(regressors), 1e-9)
        white = root @ regressors
        for _ in range(FIRST_FITS):
            misses = self._pilot_misses().flatten(1)
            # Few paths would give terms with heavy tails wild slopes, so these must show clearly.
            slopes, errors = misses @ white.T, (misses.square() @ white.square().T).sqrt()
            errors[:, : len(curves)] = 0
            slopes = (slopes * (slopes.abs() > CLEAR * errors)) @ root
            self.start += (slopes.unflatten(1, (-1, len(curves))) @ curves).transpose(0, 1)


def _sizes(misses: Tensor) -> Tensor:
    """The typical size of each quantity's misses."""
    sizes = misses.abs().mean((1, 2), keepdim=True)
    return sizes + ROUNDING * sizes.max() + 1e-30


def _decorrelating(terms: Tensor) -> Tensor:
    moments = gram(terms.flatten(1)) / terms[0].numel()
    sizes = (moments.diagonal() + 1e-60).sqrt()
    values, vectors = torch.linalg.eigh(moments / sizes / sizes[:, None])
    mixing: Tensor = (vectors / (values + RIDGE).sqrt()).T / sizes
    return mixing.to(terms.dtype)


def _features(setup: Setup[Any], pilot: Batch) -> Features:
    """All that the model and any claim know. They owe nothing to the policy's features, so that a
    shallow policy still gets a tight bound."""
    model = setup.model
    signature = SettledSignature(
        depth=0 if model.sufficient_state else 2,
        kind="logsignature",
        channels=model.signature_channels,
        with_state=True,
        refinement=setup.signature.refinement,
    )
    setup = with_memory(replace(setup, signature=signature, encoding=Encoding()), by_default=True)
    features = setup.features(signature.refinement).to(pilot.channels.dtype)
    features.fit(pilot.channels)
    features.fit_forecasts(setup.sampler)
    return features
