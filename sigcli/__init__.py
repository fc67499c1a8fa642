"""Optimal stopping and stochastic control with path signatures."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Stored configs name classes as `sigcli.<name>`, so these names outlive any move of a module.
_EXPORTS = {
    "solving.approximators.base": ("Basis", "Expansion", "Network"),
    "solving.approximators.linear": ("Linear",),
    "solving.approximators.mlp": ("MLP",),
    "solving.approximators.resnet": ("Resnet",),
    "solving.approximators.rff": ("RFF",),
    "cli.python": ("run",),
    "control.solvers": ("DeepControl", "ExpectedSignature", "LinearControl"),
    "core.batch": ("Batch",),
    "core.errors": ("InputError", "NumericalError"),
    "core.estimate": ("Estimate", "Quantity"),
    "core.grid": ("Grid",),
    "core.hardware": ("Hardware",),
    "core.noise": ("Noise",),
    "core.settings": ("within",),
    "solving.features": ("Signature",),
    "runs.fitted": ("FittedRule", "load"),
    "solving.job": ("Job", "Solver"),
    "solving.rule": ("Answers", "Rule"),
    "solving.payoff": ("Payoff",),
    "solving.scoring": ("score",),
    "solving.setup": ("Setup",),
    "models.base": ("Model", "TradedModel"),
    "models.fbm": ("FBM",),
    "models.gbm": ("GBM",),
    "models.heston": ("Heston", "RoughHeston"),
    "data.recorded": ("Recorded",),
    "models.rough_bergomi": ("RoughBergomi",),
    "control.problem": ("ControlProblem",),
    "control.execution": ("Execution",),
    "control.harvest": ("Harvest",),
    "stopping.options": ("AsianCall", "AsianPut", "Call", "MaxCall", "Option", "Put"),
    "stopping.payoffs": ("Identity", "StoppingPayoff"),
    "control.tracking": ("Tracking",),
    "solving.sampler": ("Paths",),
    "runs.runner": ("solve",),
    "signatures.transforms": ("logsignature", "signature"),
    "stopping.solvers": ("Dual", "Primal"),
    "runs.results": ("Result",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    # Importing torch takes a second, which `sigcli --help` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module 'sigcli' has no attribute '{name}'")
    return getattr(import_module(f"sigcli.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
