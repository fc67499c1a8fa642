"""A family of problems of your own: forecast where a path will end."""

import torch
from torch import Tensor, nn

import sigcli
from sigcli import Panel, Series, Stream


class Forecast(sigcli.Payoff):
    scale: float = 1.0
    """The forecast is of this multiple of the final value."""

    def describe(self, grid: sigcli.Grid) -> str:
        return f"forecast of {self.scale:g} times the value at {grid.horizon:g}"

    def target(self, channels: Tensor) -> Tensor:
        return self.scale * channels[-1, 0]


class Forecaster(nn.Module):
    def __init__(self, features: sigcli.Features) -> None:
        super().__init__()
        self.features = features
        self.weights = nn.Parameter(torch.zeros(1 + features.size), requires_grad=False)

    def inputs(self, channels: Tensor) -> Tensor:
        """(steps, paths, 1 + features)"""
        return nn.functional.pad(self.features(channels).mT, (1, 0), value=1.0)

    def forward(self, channels: Tensor) -> Tensor:
        return self.inputs(channels) @ self.weights


class ForecastRule(sigcli.Rule[Forecast, Forecaster]):
    def evaluate(self, progress: sigcli.Progress) -> sigcli.Evaluation:
        def measure(batch: sigcli.Batch) -> dict[str, Tensor]:
            errors = self.module(batch.channels) - self.setup.payoff.target(batch.channels)
            return {"miss": errors.square().mean(0)}

        quantities = {"miss": sigcli.Quantity("mean squared error", main=True)}
        return sigcli.score(self.setup, measure, self.features.size, progress, quantities)

    def apply(self, channels: Tensor) -> sigcli.Answers:
        forecasts = self.module(channels).numpy()
        return sigcli.Answers(list(range(len(forecasts))), {"forecast": forecasts})

    def figures(self, curve: sigcli.LearningCurve, references: sigcli.References) -> sigcli.Figures:
        forecasts = self.module(self.setup.sampler.sample(Stream.TEST, 2).channels)
        lines = Series("line", self.setup.fine_grid.times()[:-1].numpy(), forecasts.cpu().numpy())
        return {"forecasts": [Panel("time", "forecast", [lines])]}


class Regression(sigcli.Solver):
    def plan(self, job: sigcli.Job) -> sigcli.Setup[Forecast]:
        signature = job.signature.with_defaults(depth=2, kind="signature", with_state=False)
        setup = job.setup(job.payoff_as(Forecast), job.steps_for(10), signature, sigcli.Linear())
        return setup.with_paths(train=4096, validation=2, test=4096)

    def build(self, setup: sigcli.Setup[Forecast]) -> ForecastRule:
        features = setup.features(every=1)
        return ForecastRule(setup, Forecaster(features), features)

    def fit_rule(self, rule: ForecastRule, progress: sigcli.Progress) -> sigcli.LearningCurve:
        setup = rule.setup
        channels = setup.sampler.sample(Stream.TRAIN, setup.paths.count(Stream.TRAIN)).channels
        rule.features.fit(channels)
        inputs = rule.module.inputs(channels).double()
        targets = setup.payoff.target(channels).double().expand(len(inputs), -1)
        rule.module.weights.copy_(inputs.flatten(0, 1).pinverse() @ targets.flatten())
        return []
