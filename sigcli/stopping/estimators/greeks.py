"""Delta, gamma and theta: the price's derivatives in the spot and in time."""

import math
from bisect import bisect_right
from dataclasses import replace

import torch

from sigcli.core.curve import integral, value_at
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.grid import EXACT
from sigcli.core.progress import Progress
from sigcli.models.base import TradedModel
from sigcli.stopping.estimators.derivatives import (
    NUDGES,
    NoDerivativeError,
    Slopes,
    Stencil,
    Way,
    derivative,
    held_slopes,
    likely_ways,
)
from sigcli.stopping.estimators.findings import Findings
from sigcli.stopping.estimators.points import Point, later
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.estimators.surroundings import Surroundings

PLACES = (0, -1, 1, -2, 2)
MOST_ASSETS = 10
BUMP = 0.35
"""As a share of the distance over which the value bends."""
BLUR = 0.5
"""In moves of a step: how far into the held range an American's dates bend its value."""
BLURRED = 0.02
"""What that does to theta, as a share of its term in gamma."""
CARRIED = 0.05
"""The error of `_todays_carry`, as a share of it."""
DOUBT = 1.5
"""In moves of a step: how far the true exercise boundary may be beyond the rule's."""
WORK = 0.4
"""The paths that all points take at first, over those of the price."""
AIMS = {"gamma": 0.012, "theta": 0.03}
"""The sampling errors that further paths aim at, as shares of the estimates."""
MOST_GROWTH = 2.25
"""More would slow a job down by over a twentieth."""
DELTA_AIM, DELTA_GROWTH = 0.004, 6.0
"""The same for delta, as a share of the underlying. A job with an `accuracy` has no other aim."""


def greeks(price: Price, progress: Progress) -> Findings:
    model = price.scenario.setup.model
    if not isinstance(model, TradedModel) or model.underlyings > MOST_ASSETS:
        return Findings()
    try:
        return _greeks(price, model, progress)
    except NoDerivativeError as reason:
        names = "theta, delta and gamma" if model.underlyings == 1 else "theta and the deltas"
        return Findings(notes=[reason.note(f"{names} are")])


def _greeks(price: Price, model: TradedModel, progress: Progress) -> Findings:
    setup, centre, assets = price.scenario.setup, Point(price.scenario), range(model.underlyings)
    _check_restarts(price.scenario, model)
    reaches = [_reach(price.scenario, model, asset) for asset in assets]
    around = [clear_of_jumps(price.scenario, asset, reaches[asset]) for asset in assets]
    stencils = [
        _in_the_spot(centre, model, *each) for each in zip(assets, around, reaches, strict=True)
    ]
    ways = [_ways(price, model, *each) for each in zip(assets, stencils, around, strict=True)]
    due, notes = min(each.due for each in around), []
    try:
        stencils.append(_in_time(centre, model, around, due))
    except NoDerivativeError as reason:
        notes.append(reason.note("theta is"))

    def estimates(held: list[list[Slopes]]) -> dict[str, Estimate]:
        best = [_pasted(price, *each) for each in zip(ways, around, held, strict=False)]
        found = {f"delta_{asset + 1}": derivative(best[asset], held[asset]) for asset in assets}
        convexity = 0.0
        if len(assets) == 1:
            found = {"delta": found["delta_1"], "gamma": derivative(best[0], held[0], 2)}
            variance = (model.spots[0] * around[0].move) ** 2 / setup.grid.time_at(1)
            convexity = found["gamma"].value * variance / 2
        if notes:
            return found
        in_time = stencils[-1]
        theta = derivative([Way(way.branch) for way in best[0]], held[-1])
        # One delay shows nothing of how fast theta itself changes.
        share = min(in_time.bump / due, 1) / 4 if len(in_time.places) == 2 else 0
        if setup.payoff.is_american and around[0].outside > -DOUBT:
            share = max(share, BLURRED)
        if (branch := best[0][0].branch) is not None:
            shares = [held[asset][branch][0].value * model.spots[asset] for asset in assets]
            carry = _todays_carry(model, in_time.bump, price.held[branch].lower.value, shares)
            theta = replace(theta, value=theta.value + carry)
            theta = theta.allowing(share * math.hypot(theta.value, convexity), CARRIED * carry)
        return found | {"theta": theta}

    if all(way.branch is None for own in ways for way in own):
        found = estimates([[]] * len(stencils))
    else:
        # Differences on common noise need far fewer paths than the price.
        work = max(WORK * price.paths, 0 if setup.accuracy else 64 * math.sqrt(price.paths))
        slopes = held_slopes(price, stencils, progress)
        found = estimates(slopes(work))
        if (growth := max(_growth(price, *named) for named in found.items())) > 1.5:
            found = estimates(slopes(growth * work))
    return Findings(found, {name: Quantity(name.replace("_", " ")) for name in found}, notes)


def _growth(price: Price, name: str, estimate: Estimate) -> float:
    """The multiple of its paths that an estimate needs."""
    if name not in AIMS:
        aim, most = DELTA_AIM * max(abs(estimate.value), price.size / price.spot), DELTA_GROWTH
    elif price.scenario.setup.accuracy or abs(estimate.value) < 2 * estimate.stderr:
        return 1
    else:
        aim, most = max(AIMS[name] * abs(estimate.value), estimate.allowance), MOST_GROWTH
    return min((estimate.sampling / (aim or math.inf)) ** 2, most)


def _check_restarts(scenario: Scenario, model: TradedModel) -> None:
    if not (model.proportional or model.restartable) or scenario.branches is None:
        raise NoDerivativeError(
            "the model cannot be started from another spot",
            "declare it `proportional` or `restartable` if it is",
        )
    if model.underlyings > 1 and not (model.proportional and model.assets_apart):
        raise NoDerivativeError(
            "the model cannot start one asset from another spot",
            "declare it `proportional` and `assets_apart` if it is",
        )
    if not scenario.setup.layout.deviation:
        raise NoDerivativeError("the price does not move")


def _reach(scenario: Scenario, model: TradedModel, asset: int) -> float:
    """How far from the spot it pays to look, and the rule has seen paths start."""
    fitted = scenario.valuer.setup
    spot = fitted.model.spots[asset] if isinstance(fitted.model, TradedModel) else math.nan
    away = abs(math.log(scenario.unit * model.spots[asset] / spot))
    seen = fitted.layout.start_spread + scenario.valuer.unit_spread - away
    if not seen > fitted.layout.start_spread / 10:
        raise NoDerivativeError(
            "the rule has not seen paths that start around this spot",
            "fit one here, with signature.with_state=true",
        )
    return min(1.5 * scenario.setup.layout.deviation, seen)


def clear_of_jumps(scenario: Scenario, asset: int, reach: float) -> Surroundings:
    """Refuses a spot near which the price may jump."""
    if scenario.setup.payoff.may_hide_a_jump:
        raise NoDerivativeError(
            "a reward that watches the steps may jump near the spot",
            "declare it `continuous` if it does not",
        )
    found = Surroundings.of(scenario, asset, reach)
    if found.barrier < found.move:
        raise NoDerivativeError("a barrier is within about a step's move of the spot")
    return found


def _in_the_spot(
    centre: Point, model: TradedModel, asset: int, around: Surroundings, reach: float
) -> Stencil:
    setup, shift = centre.scenario.setup, 0.0
    deviation = setup.layout.deviation
    bump = min(BUMP * min(around.bend or reach, around.barrier, deviation), reach / 2)
    low, high = around.held[0] + BLUR * around.move, around.held[1] - BLUR * around.move
    if setup.payoff.is_american and high - low > around.move and around.outside < DOUBT:
        # Gamma jumps at the exercise boundary, and the dates blur that. Inside the held range the
        # value is smooth, so the points keep to it, and their polynomial leads back to the spot.
        bump = max(bump, min(BUMP * around.decay, min(reach, deviation) / 4, around.barrier / 5))
        bump = min(bump, (high - low) / 4)
        shift = min(max(0, low / bump + 2), high / bump - 2)
    starts = [math.exp(bump * place) for place in sorted((p + shift for p in PLACES), key=abs)]
    points = [centre if s == 1 else Point(centre.scenario, asset, s) for s in starts]
    places, span = [(start - 1) / bump for start in starts], min(deviation, 0.5) / bump
    # Where today's price is a fixing, it can set kinks that no later move smooths.
    missed = 1 / 6 if setup.layout.memoryless else 1 / 2
    return Stencil(bump * model.spots[asset], places, points, span, places[:3], missed, 2)


def _ways(
    price: Price, model: TradedModel, asset: int, stencil: Stencil, around: Surroundings
) -> list[Way]:
    scenario = price.scenario
    starts = [1 + nudge * stencil.bump / model.spots[asset] for nudge in NUDGES]
    ways = likely_ways(price, scenario.todays_cash(starts, slice(asset, asset + 1)), stencil.bump)
    start, branches = scenario.valuer.machine.start, scenario.branches or []
    if not scenario.setup.payoff.is_american or start not in branches:
        return ways
    # To hold an American for one step loses too little for the bounds to rule it out.
    hold = Way(branches.index(start))
    if around.outside < DOUBT:
        return ways if hold in ways else [*ways, hold]
    return [way for way in ways if way != hold] or ways


def _pasted(price: Price, ways: list[Way], around: Surroundings, held: list[Slopes]) -> list[Way]:
    """Near an American's exercise boundary, holding and exercise are worth nearly the same, but
    their slopes cross right on it."""
    contract, (low, high) = price.scenario.setup.payoff, around.held
    is_near = abs(around.outside) < DOUBT
    if not (contract.is_american and contract.only_exercises and is_near and len(ways) == 2):
        return ways
    hold, exercise = sorted(ways, key=lambda way: any(way.slopes))
    slope, other = hold.derivative(held, 1), exercise.derivative(held, 1)
    gain = (slope.value - other.value) * (1 if low > -high else -1)
    ways = [hold, exercise] if gain > 0 else [exercise, hold]
    return ways[:1] if abs(gain) > 2 * math.hypot(slope.stderr, other.stderr) else ways


def _in_time(centre: Point, model: TradedModel, around: list[Surroundings], due: float) -> Stencil:
    """The delays are whole steps, and end before anything that changes theta at a stroke."""
    grid = centre.scenario.setup.fine_grid
    lasting = min(each.lasting for each in around)
    first_move = min(each.first_move for each in around)
    times, events = grid.times(), model.event_times(grid.horizon)
    curves = ((key, curve) for key, curve in model.curves if isinstance(curve, tuple))
    knots = [(until, key) for key, curve in curves for until, _ in curve[:-1] if until]
    # Interest bends the value in time too.
    lasting = min(lasting, float(times[model.discounts(times).log().abs() <= 0.1].max()))
    longest = min(lasting, grid.horizon / 4, first_move, *filter(None, events), *dict(knots))
    last = max(bisect_right(times.tolist(), longest + EXACT * grid.horizon) - 1, 1)
    if last == grid.steps:
        raise NoDerivativeError("the grid has a single step", "raise steps")
    bump = grid.time_at(last)
    passed = {key for until, key in knots if until < bump - EXACT * grid.horizon}
    if passed - ({"rate", "dividend"} if model.risk_neutral else set()):
        raise NoDerivativeError("a curve changes within the first step", "raise steps")
    setup = centre.scenario.setup
    if setup.layout.memoryless and not setup.payoff.is_american and lasting < first_move <= bump:
        raise NoDerivativeError("a choice near the spot is due after one step", "raise steps")
    nearer = later(model, bump).event_times(grid.horizon - bump)
    if set(nearer) != {max(event - bump, 0) for event in events}:
        raise NoDerivativeError("the model has dates of its own, which cannot be brought nearer")
    # A second delay takes out the curvature, but adds far more noise than a short one has of that.
    delays = [0, last] if last == 1 or bump < lasting / 6 else [0, (last + 1) // 2, last]
    points = [Point(centre.scenario, delay=delay) if delay else centre for delay in delays]
    places = rough = [grid.time_at(delay) / bump for delay in delays]
    if len(places) > 2 and (end := due / bump) >= 1:
        # Beside a kink, the value follows the root of the time that is left until it is due.
        places = [2 * end * (1 - math.sqrt(1 - place / end)) for place in places]
    return Stencil(bump, places, points, grid.horizon / bump, rough[:2])


def _todays_carry(model: TradedModel, delay: float, value: float, shares: list[float]) -> float:
    """What theta gains from today's rate and yields in place of their means over the delay. The
    hedge has these `shares`' worth of each asset, and the rest of the value in cash."""
    ends = torch.tensor([0, delay], dtype=torch.float64)
    hedge = zip([model.rate, *model.dividends], [value - sum(shares), *shares], strict=True)
    return sum(
        worth * float(value_at(curve, ends)[0] - integral(curve, ends)[1] / delay)
        for curve, worth in hedge
    )
