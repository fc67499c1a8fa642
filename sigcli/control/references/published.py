"""Published figures, each shown only beside a run of exactly its own case."""

from typing import Any

from sigcli.control.execution import Execution
from sigcli.control.tracking import Tracking
from sigcli.core.grid import Grid
from sigcli.core.traits import Component, behaves_as
from sigcli.models.fbm import FBM
from sigcli.solving.job import Solver
from sigcli.solving.setup import Setup

# Bank, Bayer, Hager, Riedel and Nauen (arXiv 2406.01585): a row a depth, a column a Hurst index.
TABLE_1_HURST = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
TABLE_1 = {
    "linear": [
        (0.329, 0.286, 0.223, 0.146, 0.101, 0.073),
        (0.315, 0.275, 0.211, 0.127, 0.076, 0.041),
        (0.310, 0.273, 0.210, 0.124, 0.073, 0.038),
        (0.304, 0.270, 0.209, 0.124, 0.073, 0.038),
        (0.305, 0.270, 0.209, 0.124, 0.073, 0.038),
    ],
    "deep": [
        (0.315, 0.276, 0.214, 0.135, 0.083, 0.034),
        (0.307, 0.272, 0.210, 0.124, 0.073, 0.034),
        (0.301, 0.269, 0.209, 0.124, 0.072, 0.034),
        (0.300, 0.267, 0.208, 0.124, 0.072, 0.034),
        (0.300, 0.267, 0.209, 0.124, 0.072, 0.035),
    ],
}
TABLE_2_HURST = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8)
TABLE_2 = {
    "expected_signature": [
        (0.03, 0.02, 0.01, 0.00, 0.02, 0.01),
        (1.36, 0.85, 0.30, 0.00, 0.16, 0.43),
        (2.46, 1.45, 0.44, 0.00, 0.20, 0.41),
        (2.61, 1.51, 0.47, 0.00, 0.20, 0.44),
    ],
    "linear": [
        (0.03, 0.02, 0.01, 0.00, 0.00, 0.01),
        (1.35, 0.85, 0.30, 0.00, 0.16, 0.33),
        (2.46, 1.45, 0.44, 0.00, 0.19, 0.41),
        (2.55, 1.51, 0.47, 0.00, 0.20, 0.40),
        (2.59, 1.54, 0.47, 0.00, 0.20, 0.41),
    ],
    "deep": [
        (0.03, 0.02, 0.01, 0.00, 0.02, 0.07),
        (1.36, 0.87, 0.30, 0.00, 0.20, 0.43),
        (2.53, 1.47, 0.44, 0.00, 0.20, 0.44),
        (2.61, 1.53, 0.48, 0.00, 0.21, 0.44),
        (2.69, 1.54, 0.49, 0.00, 0.21, 0.43),
    ],
}


def published(setup: Setup[Any], solver: Solver) -> dict[str, float]:
    signature, depth = setup.signature, setup.signature.depth or 0
    kind = "logsignature" if solver.method(setup) == "deep" else "signature"
    as_in_paper = signature.kind == kind and signature.refinement == 1 and not signature.with_state
    if (
        not as_in_paper
        or getattr(solver, "closed_loop", False)
        or setup.approximator.label() not in ("linear", "mlp")
    ):
        return {}
    for payoff, start, scale, steps, hursts, table in (
        (Tracking(), 0, 1, 1000, TABLE_1_HURST, TABLE_1),
        (Execution(), 1, 0.02, 100, TABLE_2_HURST, TABLE_2),
    ):
        rows = table.get(solver.method(setup), [])
        if _is(setup.payoff, payoff) and setup.grid == Grid(1, steps) and 0 < depth <= len(rows):
            for hurst, value in zip(hursts, rows[depth - 1], strict=True):
                if _is(setup.model, FBM(hurst=hurst, start=start, scale=scale)):
                    return {"value": value}
    return {}


def _is(part: Component, case: Component) -> bool:
    return behaves_as(part, type(case)) and dict(part) == dict(case)
