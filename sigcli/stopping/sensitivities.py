"""The price's derivative in a model's key, from the bounds at bumped values on common noise.

The rule is fitted again at each bump. A frozen one would be off by the first order of its error,
and its martingale would no longer hedge.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pydantic import ValidationError
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.curve import is_pieces
from sigcli.core.errors import InputError, suggest
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.models.base import Model
from sigcli.solving.approximators.base import Network
from sigcli.stopping.bounds import measure_bounds
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.greeks import on_common_noise
from sigcli.stopping.refitting import refitted
from sigcli.stopping.valuer import Valuer

BUMP = 0.05
SIZES = {"rate": 0.1, "dividend": 0.1, "rho": 1.0, "correlation": 1.0}
"""These keys move the price on such a scale, however near to 0 they are."""
RULE_ERROR = 0.1
"""Rules that are fitted on common noise lose nearly the same: within this share of their gaps."""


class Bumps(NamedTuple):
    size: float
    counts: tuple[int, int]
    """Of sizes: one on each side, or two on one side at the end of the key's range."""
    models: list[Model]


def quantity(key: str) -> Quantity:
    return Quantity(f"d price / d {key}")


def bumps(setup: StoppingSetup, key: str) -> Bumps:
    """A curve moves in parallel, and a list for all assets at once."""
    model, given = setup.model, f"sensitivities=[{','.join(setup.sensitivities)}]"
    shown = (name for name, field in type(model).model_fields.items() if field.repr)
    numeric = [name for name in shown if _numbers(name, getattr(model, name))]
    if key not in numeric:
        raise InputError(
            f"{given}: model={model.label()} has no number '{key}' that can be moved a little; "
            f"{suggest(key, numeric)}"
        )
    assert isinstance(model, Model)
    values = _numbers(key, getattr(model, key))
    size = BUMP * (max(sum(map(abs, values)) / len(values), SIZES.get(key, 0)) or 0.2)
    if key == "spot":
        size *= min(2 * setup.layout["deviation"], 1) or 1e-2
    for counts in ((-1, 1), (1, 2), (-1, -2)):
        moved = (dict(model) | {key: _moved(getattr(model, key), n * size)} for n in counts)
        try:
            models = [type(model)(**keys) for keys in moved]
            for bumped in models:
                bumped.check(setup.grid)
        except (ValidationError, InputError):
            continue
        return Bumps(size, counts, models)
    raise InputError(f"{given}: model.{key} cannot be moved by {size:g} to either side")


def sensitivity(
    setup: StoppingSetup, valuer: Valuer, key: str, bias: Estimate | None, progress: Progress
) -> Estimate:
    size, counts, models = bumps(setup, key)
    train = setup.paths.count(Stream.TRAIN)
    # The errors of the two fits mostly cancel, so a regression can do with fewer paths.
    train = train if isinstance(setup.approximator, Network) else min(train, max(train // 4, 8192))
    paths = setup.paths.model_copy(update={"train": train})
    setups = [replace(setup, model=model, paths=paths) for model in models]
    valuers = [refitted(valuer, bumped, progress) for bumped in setups]
    # A parabola through the three prices: its slope and its curvature, in units of the bump.
    places = torch.tensor([0, *counts], dtype=torch.float64)
    stencils = torch.linalg.inv(places[:, None] ** torch.arange(3))[1:]

    def measure(batches: list[Batch]) -> dict[str, Tensor]:
        found = list(map(measure_bounds, [setup, *setups], [valuer, *valuers], batches))
        lower, upper = (torch.stack([f[name] for f in found]) for name in ("lower", "upper"))
        slope, bend = stencils.to(lower) @ lower
        gap = (upper - lower).mean(0)
        return {"slope": slope, "bend": bend, "upper": stencils[0].to(upper) @ upper, "gap": gap}

    found = on_common_noise(setup, models, measure, valuer.footprint, progress)
    slope, reach = found["slope"].value, float(stencils[0].abs().sum())
    errors = (
        found["slope"].stderr,
        (found["upper"].value - slope) / 2,
        RULE_ERROR * reach * found["gap"].value,
        # A kink between the bumps, as where exercise today begins, moves the slope by up to `bend`.
        found["bend"].value / 3,
        BUMP**2 * slope,
        # The grid's cost can come or go as the key changes by half its size.
        0 if bias is None else 2 * BUMP * math.hypot(bias.value, bias.stderr),
    )
    return Estimate(slope / size, math.hypot(*errors) / size)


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
