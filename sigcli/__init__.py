"""Optimal stopping and stochastic control with path signatures."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Stored configs name classes as `sigcli.<name>`, so these names outlive any move of a module.
_EXPORTS = {
    "approximators.base": ("Basis", "Expansion", "Network"),
    "approximators.linear": ("Linear",),
    "approximators.mlp": ("MLP",),
    "approximators.resnet": ("Resnet",),
    "approximators.rff": ("RFF",),
    "cli.python": ("run",),
    "control.solvers": ("DeepControl", "ExpectedSignature", "LinearControl"),
    "core.batch": ("Batch",),
    "core.errors": ("InputError", "NumericalError"),
    "core.estimate": ("Estimate",),
    "core.grid": ("Grid",),
    "core.hardware": ("Hardware",),
    "core.noise": ("Noise",),
    "core.settings": ("within",),
    "features": ("Signature",),
    "fitted": ("FittedRule", "load"),
    "job": ("Job",),
    "models.base": ("Model", "TradedModel"),
    "models.fbm": ("FBM",),
    "models.gbm": ("GBM",),
    "models.heston": ("Heston", "RoughHeston"),
    "models.recorded": ("Recorded",),
    "models.rough_bergomi": ("RoughBergomi",),
    "payoffs.control": ("ControlProblem",),
    "payoffs.execution": ("Execution",),
    "payoffs.harvest": ("Harvest",),
    "payoffs.options": ("AsianCall", "AsianPut", "Call", "MaxCall", "Option", "Put"),
    "payoffs.stopping": ("Identity", "StoppingPayoff"),
    "payoffs.tracking": ("Tracking",),
    "problem": ("Paths",),
    "runner": ("solve",),
    "signatures.transforms": ("logsignature", "signature"),
    "stopping.solvers": ("Dual", "Primal"),
    "storage.results": ("Result",),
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
