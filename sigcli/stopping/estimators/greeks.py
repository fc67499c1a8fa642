"""Delta and gamma: the price's derivatives in the spot."""

import math
from dataclasses import replace

from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel
from sigcli.stopping.estimators.derivatives import (
    NoDerivativeError,
    Stencil,
    check_smooth,
    derivatives,
)
from sigcli.stopping.estimators.findings import Findings, Note
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.recursion import CLOSED, PATH

PLACES = (-2, -1, 0, 1, 2)
MOST_ASSETS = 10
HALVINGS = 3
"""A still smaller bump would leave only noise."""


def greeks(price: Price, progress: Progress) -> Findings:
    model = price.scenario.setup.model
    if not isinstance(model, TradedModel) or model.underlyings > MOST_ASSETS:
        return Findings()
    assets = range(model.underlyings)
    names = ["delta", "gamma"] if len(assets) == 1 else [f"delta_{asset + 1}" for asset in assets]
    try:
        estimates = [found for asset in assets for found in in_the_spot(price, asset, progress)]
    except NoDerivativeError as reason:
        cause, *remedy = reason.args
        left_out = "delta and gamma" if len(assets) == 1 else "the deltas"
        return Findings(notes=[Note(f"{left_out} are left out, since {cause}", *remedy)])
    quantities = {name: Quantity(name.replace("_", " ")) for name in names}
    return Findings(dict(zip(names, estimates, strict=True)), quantities)


def in_the_spot(price: Price, asset: int, progress: Progress) -> list[Estimate]:
    """Delta and gamma or, if there are several assets, only delta."""
    scenario, setup = price.scenario, price.scenario.setup
    model, fitted = setup.model, scenario.valuer.setup.model
    assert isinstance(model, TradedModel)
    is_alone = model.underlyings == 1
    if not (model.proportional or model.restartable) or scenario.branches is None:
        raise NoDerivativeError(
            "the model cannot be started from another spot",
            "declare it `proportional` or `restartable` if it is",
        )
    if not (is_alone or (model.proportional and model.assets_apart)):
        raise NoDerivativeError(
            "the model cannot start one asset from another spot",
            "declare it `proportional` and `assets_apart` if it is",
        )
    check_no_hidden_jump(setup)
    check_smooth(price)
    deviation, spot = min(setup.layout.deviation, 1.5), model.spots[asset]
    scenario = replace(scenario, assets=slice(asset, asset + 1))
    bump = clear_of_barriers(scenario, _bump(price, deviation))
    fitted_spot = fitted.spots[asset] if isinstance(fitted, TradedModel) else math.nan
    reach = abs(math.log(scenario.unit * spot / fitted_spot)) - math.log(1 - 2 * bump)
    if not bump:
        raise NoDerivativeError("the price does not move")
    if not reach <= scenario.valuer.setup.layout.start_spread + scenario.valuer.unit_spread:
        raise NoDerivativeError(
            "the rule has not seen paths that start around this spot",
            "fit one here, with signature.with_state=true",
        )
    # A short stencil misses more of the curvature, which a smaller bump makes up for.
    places, bump = (PLACES, bump) if is_alone else (PLACES[1:-1], bump / 4)
    stencil = Stencil(
        bump * spot,
        places,
        [replace(scenario, start=1 + place * bump) for place in places],
        span=min(deviation, 0.5) / bump,
        todays_cash=lambda place: scenario.todays_cash(start=1 + place * bump),
        peers=model.underlyings,
    )
    return derivatives(price, stencil, 2 if is_alone else 1, progress)


def check_no_hidden_jump(setup: StoppingSetup) -> None:
    if setup.payoff.may_hide_a_jump:
        raise NoDerivativeError(
            "a reward that watches the steps may jump near the spot",
            "declare it `continuous` if it does not",
        )


def _bump(price: Price, deviation: float) -> float:
    """Near the exercise boundary, the value bends within one date's move of the price."""
    setup = price.scenario.setup
    schedule = setup.payoff.schedule(setup.grid)
    # Uneven dates take many steps, whose noise calls for a wider bump.
    widest = 0.1 * deviation if schedule.is_even else min(0.25 * deviation, 0.15)
    # A mean or an extreme of the prices moves less than they do, so the value bends sooner.
    widest = widest if setup.layout.memoryless else widest / 2
    return min(widest, 0.6 * deviation * math.sqrt(schedule.times[1] / setup.grid.horizon))


def clear_of_barriers(scenario: Scenario, bump: float) -> float:
    """The bump, halved until the path makes the same moves today from every start."""
    machine = scenario.valuer.machine
    forced = (machine.slot_steps == 0) & (machine.slot_sides == PATH)
    if not forced.any():
        return bump
    # The value bends sharply within a step's move of a barrier.
    margin = scenario.setup.layout.deviation / math.sqrt(scenario.setup.grid.steps)
    made = scenario.todays_cash()[forced] != CLOSED
    for _ in range(HALVINGS):
        starts = (1 + side * (PLACES[-1] * bump + margin) for side in (-1, 1))
        if all(((scenario.todays_cash(start=s)[forced] != CLOSED) == made).all() for s in starts):
            return bump
        bump /= 2
    raise NoDerivativeError("a barrier is within about a step's move of the spot")
