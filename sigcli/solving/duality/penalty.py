"""Learns the forecast that an inner problem makes its penalty of.

Each quantity is regressed on the step's terms of mean zero, with coefficients that are functions of
what is known at the step's start. The penalties of the later steps are taken out of it first, so
its noise falls as the fit improves.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.linalg import gram, whitening
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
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
LEARNING_RATE, OPTIMISER = 0.025, OptimiserSettings(momentum=0.9, memory=0.97)
PILOT = 2**15
"""Paths times steps."""
LEAST_PATHS = 16
USUAL_OUTPUTS, MOST_OUTPUTS = 2**10, 2**15
"""Terms beyond the innovations are taken only up to the first."""
FIRST_FITS, CLEAR = 5, 5.0
TAIL = 3.0
"""Features are compressed beyond so many deviations, where a network has seen too little."""
OUTLIER = 8.0
RIDGE = 0.01
"""The network sees no combination of terms with a smaller share of their variance at full size."""


class Penalty(nn.Module):
    """Each coefficient is a smooth function of time, found by least squares, plus a network."""

    def __init__(self, setup: Setup[Any], hindsight: Hindsight, updates: int) -> None:
        """`setup` is on the CPU. Without updates, the penalty is zero."""
        super().__init__()
        self.setup, self.hindsight, self.updates = setup, hindsight, updates
        steps = setup.grid.steps
        pilot = setup.sampler.sample(Stream.PILOT, max(PILOT // steps, 64))
        self.features = _features(setup, pilot)
        elapsed = torch.arange(steps) / steps
        self.clock = standard_clock(elapsed, (elapsed + 1 / steps).log(), (1 - elapsed).log())
        self._pilot = inputs, terms, *course = self.observe(pilot)
        hindsight.prepare(tuple(course))
        self.scaler = Scaler(inputs.shape[1])
        self.scaler.fit(inputs, 1e-5 * inputs.abs().mean((0, 2))[:, None])
        self.start = torch.zeros(1 + len(terms), hindsight.size, steps, dtype=torch.float64)
        self.scales = torch.zeros(2, hindsight.size, 1, 1)
        """Of the network's means, and of its coefficients."""
        self.mixing = _decorrelating(terms)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(setup.seed)
            self.network = NETWORK.build(
                self.clock.shape[1] + inputs.shape[1], self.start[..., 0].numel()
            )

    @torch.no_grad()
    def observe(self, batch: Batch) -> Sample:
        """The network's inputs, the terms, and the course that the policy takes."""
        known, own, course = self.hindsight.follow(batch)
        inputs = torch.cat([self.features(batch.channels).float(), known.float()], 1)
        terms = noise_terms(self.setup, batch, own, USUAL_OUTPUTS // self.hindsight.size)
        return inputs.nan_to_num_(0, 0, 0), terms.float(), *course

    def forward(self, inputs: Tensor, terms: Tensor) -> Forecast:
        means, surprises = self._first(terms)
        if not self.scales.any():
            return Forecast(means, surprises)
        further = self._further(inputs, terms)
        return Forecast(means + further.means, surprises + further.surprises)

    def fit(self, progress: Progress) -> None:
        if self.updates:
            self._fit_start()
            self._descend(progress)
        inputs, terms, *course = (part[..., :LEAST_PATHS] for part in self._pilot)
        with torch.no_grad():
            self.hindsight.tune(tuple(course), self(inputs, terms))

    def _descend(self, progress: Progress) -> None:
        sampler, hindsight = self.setup.sampler, self.hindsight
        samples = int(hindsight.samples * min(USUAL_OUTPUTS / self.start[..., 0].numel(), 1))
        paths = max(Training.paths_for(samples, self.setup.grid.steps), LEAST_PATHS)
        training = Training(self.updates, LEARNING_RATE, paths, OPTIMISER, validations=1)

        def epoch() -> Iterator[Sample]:
            drawn = range(self.updates * paths)
            return map(self.observe, sampler.batches(Stream.TRAIN, hindsight.footprint, drawn))

        def loss(inputs: Tensor, terms: Tensor, *course: Tensor) -> Tensor:
            """Its gradient is that of the squared misses, each in units of its usual size."""
            further = self._further(inputs, terms)
            with torch.no_grad():
                whole = map(torch.add, self._first(terms), further)
                misses = self._misses(course, Forecast(*whole))
                sizes = _sizes(misses)
                pulls = ((misses / sizes).clamp_(-OUTLIER, OUTLIER) / sizes).float()
            return -(pulls * (further.means + further.surprises)).mean()

        def validate() -> Tensor:
            inputs, terms, *course = self._pilot
            misses = self._misses(tuple(course), self(inputs, terms))
            return (misses / self.scales[0]).abs().log1p().mean((0, 1))

        with torch.enable_grad():
            train(self, epoch, loss, validate, training, lambda _, done: progress("bound", done))

    def _misses(self, course: Sample, forecast: Forecast) -> Tensor:
        return self.hindsight.misses(course, forecast).nan_to_num_(0, 0, 0)

    def _first(self, terms: Tensor) -> Forecast:
        surprises = self.start[1:].permute(2, 1, 0) @ terms.transpose(0, 1).double()
        surprises = surprises.transpose(0, 1)
        return Forecast(self.start[0, ..., None].expand_as(surprises), surprises)

    def _further(self, inputs: Tensor, terms: Tensor) -> Forecast:
        seen = TAIL * torch.asinh(self.scaler(inputs) / TAIL)
        outputs = self.network(network_inputs(self.clock, seen).flatten(0, 1))
        outputs = outputs.T.reshape(*self.start.shape, -1)
        white = (self.mixing @ terms.flatten(1)).view(len(terms), 1, *terms.shape[1:])
        means, coefficients = outputs.split([1, len(terms)])
        return Forecast(self.scales[0] * means[0], self.scales[1] * (coefficients * white).sum(0))

    @torch.no_grad()
    def _fit_start(self) -> None:
        """The quantities change with the penalty, so the regression is repeated."""
        _, terms, *course = self._pilot
        elapsed = self.clock[:, :1]
        curves = torch.cat([elapsed**0, self.clock, elapsed**2, elapsed**3], 1).T.double()
        regressors = torch.cat([torch.ones_like(terms[:1]), terms])[:, None] * curves[..., None]
        regressors = regressors.flatten(0, 1).flatten(1)
        root = whitening(gram(regressors), 1e-9)
        white = root @ regressors
        for _ in range(FIRST_FITS):
            misses = self._misses(tuple(course), self._first(terms))
            slopes = misses.flatten(1) @ white.T
            # Few paths would give terms with heavy tails wild slopes, unless these must show clearly.
            errors = (misses.flatten(1).square() @ white.square().T).sqrt()
            errors[:, : len(curves)] = 0
            slopes = (slopes * (slopes.abs() > CLEAR * errors)) @ root
            self.start += (slopes.unflatten(1, (-1, len(curves))) @ curves).transpose(0, 1)
        misses = self._misses(tuple(course), self._first(terms))
        self.scales[:] = _sizes(misses)
        if misses.shape[1] > 1:
            # A value changes far less over one step than it varies among the paths.
            self.scales[1] = self.scales[1].minimum(_sizes(misses.diff(dim=1)))


def _sizes(misses: Tensor) -> Tensor:
    """The typical size of each quantity's misses. Those of mere rounding count for nothing."""
    sizes = misses.abs().mean((1, 2), keepdim=True)
    return sizes + 1e-7 * sizes.max() + 1e-30


def _decorrelating(terms: Tensor) -> Tensor:
    moments = gram(terms.flatten(1)) / terms[0].numel()
    sizes = (moments.diagonal() + 1e-60).sqrt()
    values, vectors = torch.linalg.eigh(moments / sizes / sizes[:, None])
    mixing: Tensor = (vectors / (values + RIDGE).sqrt()).T / sizes
    return mixing.float()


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
