"""The price's derivative in a model's key, from the bounds at bumped values on common noise.

The rule is fitted again at each bump. A frozen one would be off by the first order of its error,
and its martingale would no longer hedge.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from sigcli.core.curve import is_pieces
from sigcli.core.errors import InputError, suggest
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.approximators.base import Network
from sigcli.stopping.estimators.derivatives import (
    NoDerivativeError,
    Stencil,
    check_smooth,
    derivatives,
)
from sigcli.stopping.estimators.findings import Findings, Note
from sigcli.stopping.estimators.greeks import check_no_hidden_jump, clear_of_barriers
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.recursion import Array

BUMP = 0.05
"""As a share of the key's size."""
SPAN = 5
"""In bumps. Rules that are fitted on common noise lose nearly the same."""
ROOM = 4
"""In bumps. Near the end of a key's range, a price can move like the root of the distance to it."""
HALVINGS = 12


class Bumps(NamedTuple):
    size: float
    places: tuple[int, int]
    """One on each side, or two on one side at the end of the key's range."""


def sensitivities(price: Price, progress: Progress) -> Findings:
    found = Findings()
    for key in price.scenario.setup.sensitivities:
        name = f"d_{key}"
        try:
            estimate = _sensitivity(price, key, progress)
        except NoDerivativeError as reason:
            cause, *remedy = reason.args
            found |= Findings(notes=[Note(f"{name} is left out, since {cause}", *remedy)])
        else:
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


def _sensitivity(price: Price, key: str, progress: Progress) -> Estimate:
    scenario, setup = price.scenario, price.scenario.setup
    check_smooth(price)
    size, places = bumps(setup, key)
    if key == "spot" and scenario.branches is not None:
        check_no_hidden_jump(setup)
        spot = getattr(setup.model, "spots", (1.0,))[0]
        size = spot * clear_of_barriers(scenario, size / spot)

    def todays_cash(place: float) -> Array:
        model = _moved_model(setup, key, size * place) or setup.model
        return replace(scenario, setup=replace(setup, model=model)).todays_cash()

    scenarios = [_refitted(scenario, key, size * place) for place in (0, *places)]
    stencil = Stencil(size, (0, *places), scenarios, SPAN, todays_cash)
    (slope,) = derivatives(price, stencil, 1, progress)
    return slope.allowing(BUMP**2 * slope.value)


def _refitted(scenario: Scenario, key: str, shift: float) -> Scenario:
    setup, fitted = scenario.setup, scenario.valuer.setup
    if not shift and setup.model == fitted.model:
        return scenario
    model = _moved_model(setup, key, shift)
    assert model is not None
    train = fitted.paths.count(Stream.TRAIN)
    # The errors of the fits mostly cancel, so a regression can do with fewer paths.
    train = train if isinstance(fitted.approximator, Network) else min(train, max(train // 4, 8192))
    paths = fitted.paths.model_copy(update={"train": train})
    valuer = scenario.valuer.adapted(
        replace(fitted, model=model, paths=paths, hardware=setup.hardware)
    )
    return replace(scenario, setup=replace(setup, model=model), valuer=valuer)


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
