"""Policies of control and hedging from format 2, which left some of their terms to the code."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sigcli.solving.job import Job

Stored = dict[str, Any]

HEDGING_CONSTANTS = {
    "delta_cells": 2048,
    "delta_width": 32,
    "delta_layers": 2,
    "delta_depth": 2,
    "width_gain": 4.0,
    "forecast_gain": 4.0,
}
RENAMED = {
    "centres": "scaler.centres",
    "factors": "scaler.scales",
    "delta.centres": "delta.scaler.centres",
    "delta.factors": "delta.scaler.scales",
    "state_centres": "state_scaler.centres",
    "state_scales": "state_scaler.scales",
}


def policy(job: "Job", arrays: Stored, layout: Stored) -> tuple[Stored, Stored]:
    """The arrays and the layout. Those of other families pass as they are."""
    from sigcli.control.solvers import ControlSolver
    from sigcli.hedging.solver import DeepHedging

    if isinstance(job.solver, ControlSolver):
        layout = {"calculus": "stratonovich"}
    elif isinstance(job.solver, DeepHedging):
        layout = {"tabulated": layout.get("tabulated", False)} | HEDGING_CONSTANTS
        if layout["tabulated"]:
            arrays = arrays | {"delta.escrow": np.zeros_like(arrays["delta.origins"])}
    else:
        return arrays, layout
    return {RENAMED.get(name, name): array for name, array in arrays.items()}, layout
