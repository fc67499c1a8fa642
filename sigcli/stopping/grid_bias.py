"""What the simulation's grid costs, measured on the option itself.

The rule is adapted to a second grid, with half or twice the steps, and its lower bound there is
extrapolated with the first one, as in Richardson's method. The European claim is no guide: under
rough Bergomi it can stay put while the option moves by 1%.
"""

import math
from dataclasses import replace
from functools import partial

import torch

from sigcli.core.errors import InputError
from sigcli.core.estimate import Z_95, Estimate
from sigcli.core.grid import Grid, fewest_steps
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.payoff import event_times
from sigcli.solving.scoring import score
from sigcli.stopping.bounds import measure_bounds, validate
from sigcli.stopping.display import QUANTITIES
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.valuer import Valuer
from sigcli.stopping.watching import on_even_steps

OTHER_SEED = 2**40
RULE_ERROR = 0.05
"""The two rules lose different amounts against the best one: about this share of their gaps."""


def second_grid(setup: StoppingSetup) -> Grid | None:
    """None if the scheme is exact. A coarser grid is cheaper, and shows more of the error,
    but lacks steps that the contract may watch."""
    if not isinstance(setup.model, Model) or setup.model.weak_order is None:
        return None
    horizon = setup.grid.horizon
    unit = fewest_steps(event_times(setup.model, setup.payoff, horizon), horizon)
    assert unit
    if setup.grid.steps > unit and not setup.payoff.watches_steps:
        coarse = Grid(horizon, setup.grid.steps // unit // 2 * unit)
        try:
            setup.model.check(coarse)
        except InputError:
            pass
        else:
            return coarse
    return Grid(horizon, 2 * setup.grid.steps)


def in_the_limit(
    setup: StoppingSetup,
    valuer: Valuer,
    own: dict[str, Estimate],
    best: dict[str, Estimate],
    progress: Progress,
) -> tuple[Estimate, Estimate, Estimate | None]:
    """The lower and upper bound as the steps shrink to nothing, and by how much that moves them.

    `own` are the rule's estimates, and `best` those `with_plain_choices`.
    """
    lower, upper, grid = best["lower"], best["upper"], second_grid(setup)
    if grid is None:
        return lower, upper, None
    assert isinstance(setup.model, Model) and setup.model.weak_order
    other = _bounds_on(grid, setup, valuer, lambda _, done: progress("second grid", done))
    change = own["lower"].value - other["lower"].value
    factors = [1 / ((setup.grid.steps / grid.steps) ** p - 1) for p in setup.model.weak_order]
    factor, doubt = sum(factors) / 2, abs(factors[0] - factors[1]) / 2 / Z_95
    rule_error = RULE_ERROR * max(own["gap"].value, other["gap"].value)
    apart = math.hypot(factor * other["lower"].stderr, factor * rule_error, doubt * change)
    bias = Estimate(factor * change, math.hypot(factor * own["lower"].stderr, apart))

    def moved(bound: Estimate) -> Estimate:
        # Both bounds have nearly the same sampling error, and the bias has it too.
        sampling = bound.stderr + factor * own["lower"].stderr
        return Estimate(bound.value + bias.value, math.hypot(sampling, apart))

    return moved(lower), moved(upper), bias


def _bounds_on(
    grid: Grid, setup: StoppingSetup, valuer: Valuer, progress: Progress
) -> dict[str, Estimate]:
    payoff = on_even_steps(setup.payoff) if setup.payoff.watches_steps else setup.payoff
    fitted = replace(
        valuer.setup, grid=grid, payoff=payoff, hardware=setup.hardware, signature=setup.signature
    )
    if (adapted := valuer.adapted.get(grid)) is None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(fitted.seed)
            adapted = valuer.adapted[grid] = type(valuer)(fitted, valuer.martingale)
        adapted.to(setup.hardware.device, setup.hardware.torch_dtype)
        with torch.enable_grad():
            adapted.fit(progress, start=valuer)
        validate(adapted.eval())
    scored = replace(setup, grid=grid, payoff=payoff, seed=setup.seed + OTHER_SEED)
    measure = partial(measure_bounds, scored, adapted)
    return score(scored, measure, adapted.footprint, progress, QUANTITIES).estimates
