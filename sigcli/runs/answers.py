"""A rule's answers along observed paths, as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.errors import MOST_LISTED, InputError, listed
from sigcli.data.dataset import DataSet
from sigcli.solving.rule import Rule
from sigcli.solving.training_range import TrainingRange

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.data.observed import Observed

PATH_STEPS_AT_ONCE = 2**16


@torch.no_grad()
def answer(
    rule: Rule[Any, Any],
    training_range: TrainingRange,
    values: NDArray[Any],
    names: Sequence[str],
    source: str,
    observed: "Observed | None",
) -> "pd.DataFrame":
    """From (times, channels, paths) values. Beyond the training range, the rule's answers are left
    empty, and a further column `note` says why."""
    import pandas as pd

    _check_channels(rule, names, source)
    if observed:
        training_range = training_range.after_gaps(observed.given)
    count, frames = max(PATH_STEPS_AT_ONCE // rule.setup.fine_grid.steps, 1), []
    for first in range(0, values.shape[2], count):
        part = values[..., first : first + count]
        channels = _padded(rule, part, names, source)
        answers = rule.apply(channels)
        if observed and answers.steps != list(range(len(answers.steps))):
            observed.refuse_if_dates(len(answers.steps) - 1, rule.setup.fine_grid.steps)
        steps = [step for step in answers.steps if step < len(part)]
        steps = [step for step in steps if not observed or step in observed.given]
        rows = np.searchsorted(answers.steps, steps)
        notes = training_range.reasons(channels, rule.setup.channel_names, rule.features.used)
        # At the horizon, nothing is left to decide.
        notes[-1] = None
        notes = notes[steps]
        if answers.cumulative:
            notes = pd.DataFrame(notes).ffill().to_numpy(object, na_value=None)
        columns = {
            "path": first + np.arange(part.shape[2]),
            "time": rule.setup.fine_grid.times().numpy()[steps, None],
            **dict(zip(names, part[steps].transpose(1, 0, 2), strict=True)),
        }
        for name, column in answers.columns.items():
            withheld = notes.astype(bool) & (name not in answers.given)
            columns[name] = np.where(withheld, np.nan, column[rows])
        columns["note"] = notes
        frames.append(
            pd.DataFrame({k: np.broadcast_to(v, notes.shape).T.ravel() for k, v in columns.items()})
        )
    frame = pd.concat(frames, ignore_index=True)
    return frame if frame["note"].notna().any() else frame.drop(columns="note")


def _check_channels(rule: Rule[Any, Any], given: Sequence[str], source: str) -> None:
    names = rule.setup.channel_names
    if missing := [names[column] for column in rule.features.used if names[column] not in given]:
        remedy = "add it"
        if names[0] in given and len(given) <= MOST_LISTED:
            channels = f"'signature.channels=[{','.join(given)}]'"
            remedy += f", or refit with signature.with_state=false {channels}"
        raise InputError(
            f"{source}: has no column {listed(missing)}, which the rule needs; {remedy}"
        )


def _padded(
    rule: Rule[Any, Any], values: NDArray[Any], given: Sequence[str], source: str
) -> Tensor:
    """The paths, held at their last values to the horizon. No answer so far depends on that."""
    names, grid, features = rule.setup.channel_names, rule.setup.fine_grid, rule.features
    channels = features.channel_sizes.new_zeros(grid.steps + 1, len(names), values.shape[2])
    rows = np.arange(grid.steps + 1).clip(max=len(values) - 1)
    channels[:, [names.index(name) for name in given]] = torch.from_numpy(values[rows]).to(channels)
    if isinstance(rule.setup.model, DataSet):
        channels = rule.setup.model.rebased(channels)
    finite = features(channels).isfinite().all((1, 2))
    finite &= channels[: -1 : features.every].isfinite().all((1, 2))
    if not finite.all() or not channels.isfinite().all():
        time = grid.time_at(int(finite.cumprod(0).sum()) * features.every)
        raise InputError(
            f"{source}: at time {time:g} the rule cannot compute its features; values must be "
            "finite, prices positive, and variances not negative"
        )
    return channels
