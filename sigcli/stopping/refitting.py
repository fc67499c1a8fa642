"""Further fits of a rule: for a nearby problem, or with more effort until the gap is small."""

from dataclasses import replace

import torch

from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.training import LearningCurve
from sigcli.stopping.bounds import limits, score_bounds, validate, with_plain_choices
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.valuer import Valuer

EFFORTS = (3, 9, 27, 81)
"""The multiples of the updates and training paths that `tighten` tries in turn."""
LEAST_GAIN = 0.1
"""A fit that narrows the gap by a smaller share is the last."""
CHECK_SEED, CHECK_PATHS = 2**41, 2**15


def refitted(valuer: Valuer, setup: StoppingSetup, progress: Progress) -> Valuer:
    """The rule for a nearby problem, with this one as its start."""
    return _fitted(valuer, setup, valuer, lambda _, done: progress("refitting", done))[0]


def tighten(valuer: Valuer, target: float, progress: Progress) -> LearningCurve | None:
    """Fits with ever more effort until the gap is clearly within the target or stops narrowing, and
    keeps the best. Gives its curve, unless that is the first fit. The test paths play no part."""
    setup, curve = valuer.setup, None
    gap = _checked_gap(valuer, progress)
    for effort in EFFORTS:
        needed = effort * setup.paths.count(Stream.TRAIN) * valuer.bytes_per_training_path
        # The test paths have about as much noise as these.
        if gap.value + 3 * gap.stderr <= target or needed > setup.hardware.budget_bytes():
            break
        harder = replace(setup, layout=setup.layout | {"effort": effort})
        other, other_curve = _fitted(valuer, harder, None, progress)
        before, found = gap, _checked_gap(other, progress)
        if found.value < gap.value:
            gap, curve, setup.layout["effort"] = found, other_curve, effort
            valuer.load_state_dict(other.state_dict())
        if found.value > (1 - LEAST_GAIN) * before.value:
            break
    return curve


def _fitted(
    like: Valuer, setup: StoppingSetup, start: Valuer | None, progress: Progress
) -> tuple[Valuer, LearningCurve]:
    effort, network = setup.layout.get("effort", 1), setup.approximator
    if isinstance(network, Network) and network.updates:
        network = network.model_copy(update={"updates": effort * network.updates})
    paths = setup.paths.model_copy(update={"train": setup.training_paths})
    setup = replace(setup, approximator=network, paths=paths)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(setup.seed)
        valuer = type(like)(setup, like.martingale)
    valuer.to(setup.hardware.device, setup.hardware.torch_dtype)
    with torch.enable_grad():
        curve = valuer.fit(progress, start)
    validate(valuer.eval())
    return valuer, curve


def _checked_gap(valuer: Valuer, progress: Progress) -> Estimate:
    """As a share of the upper bound, on paths that all the fits share."""
    setup = valuer.setup
    paths = setup.paths.model_copy(
        update={"test": min(setup.paths.count(Stream.TEST), CHECK_PATHS)}
    )
    setup = replace(setup, paths=paths, seed=setup.seed + CHECK_SEED, tolerance=None)
    found = score_bounds(setup, valuer, lambda _, done: progress("checking the gap", done))
    estimates = with_plain_choices(found.estimates, *limits(setup))
    gap, size = estimates["gap"], abs(estimates["upper"].value)
    return Estimate(gap.value / size, gap.stderr / size) if size else Estimate(0, 0)
