"""The price's derivative in a model's key, from bumped values on common noise.

The rule stays frozen. It then loses the square of a bump, which a central difference takes out.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from sigcli.core.curve import is_pieces
from sigcli.core.errors import InputError, suggest
from sigcli.core.estimate import Quantity
from sigcli.core.progress import Progress
from sigcli.models.base import Model, TradedModel
from sigcli.stopping.estimators.derivatives import (
    NUDGES,
    NoDerivativeError,
    Stencil,
    Way,
    derivative,
    held_slopes,
    likely_ways,
)
from sigcli.stopping.estimators.findings import Findings
from sigcli.stopping.estimators.greeks import clear_of_jumps
from sigcli.stopping.estimators.points import Point
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.estimators.surroundings import Surroundings
from sigcli.stopping.layout import StoppingSetup

BUMP = 0.05
"""As a share of the key's size."""
SPAN = 5
"""In bumps. The grid's bias is nearly the same over this distance."""
ROOM = 4
"""In bumps. Near the end of a key's range, a price can move like the root of the distance to it."""
HALVINGS = 12
BLUR = 1.2
"""In moves of a step: how far an American's dates blur its boundary, and each derivative there."""
WORK = 0.8
"""The paths that one key's points take, over those of the price."""
LEAST_WORK = 2048


class Bumps(NamedTuple):
    size: float
    places: tuple[int, int]
    """One on each side, or two on one side at the end of the key's range."""


def sensitivities(price: Price, progress: Progress) -> Findings:
    centre, notes, planned = Point(price.scenario), [], {}
    for key in price.scenario.setup.sensitivities:
        try:
            planned[key] = _stencil_and_ways(price, centre, key)
        except NoDerivativeError as reason:
            notes.append(reason.note(f"d_{key} is"))
    found = Findings(notes=notes)
    if not planned:
        return found
    stencils = [stencil for stencil, _ in planned.values()]
    work = len(stencils) * max(WORK * price.paths, LEAST_WORK)
    for key, held in zip(planned, held_slopes(price, stencils, progress)(work), strict=True):
        slope, name = derivative(planned[key][1], held), f"d_{key}"
        estimate = slope.allowing(BUMP**2 * slope.value)
        found |= Findings({name: estimate}, {name: Quantity(f"d price / d {key}")})
    return found


def bumps(setup: StoppingSetup, key: str) -> Bumps:
    """A curve moves in parallel, and a list for all assets at once."""
    model, given = setup.model, f"sensitivities=[{','.join(setup.sensitivities)}]"
    shown = (name for name, field in type(model).model_fields.items() if field.repr)
    numeric = [name for name in shown if _numbers(name, getattr(model, name))]
    if key not in numeric or not isinstance(model, Model):
        raise InputError(
            f"{given}: model={model.label()} has no number '{key}' that can be moved a little; "
            f"{suggest(key, numeric)}"
        )
    values = _numbers(key, getattr(model, key))
    usual = BUMP * (max(sum(map(abs, values)) / len(values), model.key_sizes.get(key, 0)) or 0.2)
    if key == "spot":
        usual *= min(2 * setup.layout.deviation, 1) or 1e-2
    for places in ((-1, 1), (1, 2), (-1, -2)):
        for size in (usual / 2**halvings for halvings in range(HALVINGS)):
            if all(_moved_model(setup, key, ROOM * size * place) for place in places):
                return Bumps(size, places)
    raise InputError(f"{given}: model.{key} cannot be moved to either side")


def _stencil_and_ways(price: Price, centre: Point, key: str) -> tuple[Stencil, list[Way]]:
    scenario, setup = price.scenario, price.scenario.setup
    size, places = bumps(setup, key)
    if isinstance(setup.model, TradedModel) and scenario.branches is not None:
        reach, assets = min(setup.layout.deviation, 0.5), range(setup.model.underlyings)
        if setup.payoff.is_american and abs(Surroundings.of(scenario, 0, reach).outside) < BLUR:
            raise NoDerivativeError(
                "the spot is within a step's move of the exercise boundary", "raise steps"
            )
        for asset in assets if key == "spot" else ():
            barrier = clear_of_jumps(scenario, asset, reach).barrier
            size = min(size, setup.model.spots[asset] * barrier / 2)

    def moved(place: float) -> Scenario:
        model = _moved_model(setup, key, size * place) or setup.model
        return replace(scenario, setup=replace(setup, model=model))

    cash = None
    if scenario.branches is not None:
        cash = np.hstack([moved(nudge).todays_cash() for nudge in NUDGES])
    points = [centre, *(Point(moved(place)) for place in places)]
    return Stencil(size, (0, *places), points, SPAN, (0, places[0])), likely_ways(price, cash, size)


def _moved_model(setup: StoppingSetup, key: str, shift: float) -> Model | None:
    """None if the key cannot have that value."""
    model = setup.model
    assert isinstance(model, Model)
    try:
        moved = type(model)(**dict(model) | {key: _moved(getattr(model, key), shift)})
        moved.check(setup.fine_grid)
    except (ValidationError, InputError):
        return None
    return moved


def _numbers(key: str, value: Any) -> list[float]:
    """Empty for a count, a word or a matrix."""
    if not isinstance(value, tuple) or key == "correlation":
        return [value] if isinstance(value, float) else []
    if is_pieces(value):
        return [piece[-1] for piece in value if len(piece) == 2]
    return [number for entry in value for number in _numbers(key, entry)]


def _moved(value: Any, shift: float) -> Any:
    if not isinstance(value, tuple):
        return value + shift
    if is_pieces(value):
        return tuple((time, level + shift) for time, level in value)
    return tuple(_moved(entry, shift) for entry in value)
