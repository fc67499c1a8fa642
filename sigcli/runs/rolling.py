"""A rule's answers along a series of any length, one window after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed
from sigcli.data.history import TRAILING, History
from sigcli.data.schema import Dialect
from sigcli.solving.rule import Rule

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.data.series import TimeSeries


def rolled(
    rule: Rule[Any, Any],
    answers: Callable[[NDArray[Any], Sequence[str], str], "pd.DataFrame"],
    data: Any,
    columns: Mapping[str, str | int] | None,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> "pd.DataFrame":
    """The first window starts on the first row, so more rows change no earlier answer."""
    import pandas as pd

    history, grid = rule.setup.model, rule.setup.fine_grid
    assert isinstance(history, History)
    series = _read(rule, history, data, Dialect(columns or {}, delimiter, decimal, "--"))
    values, stride = history.with_means(series), grid.steps + rule.acts_at_horizon
    rows = np.arange(0, len(values), stride) + np.arange(grid.steps + 1)[:, None]
    windows = values[rows.clip(max=len(values) - 1)].transpose(0, 2, 1)
    frame = answers(windows, rule.setup.channel_names, series.source)
    steps = (frame.pop("time") / grid.dt).round().astype(int)
    row = frame["path"] * stride + steps
    kept = (steps < stride) & (row < len(values))
    frame = frame[kept].rename(columns={"path": "window"}).reset_index(drop=True)
    frame.insert(1, "step", steps[kept].to_numpy())
    times = series.times[row[kept]]
    dated = series.clock is not None and series.clock.dated
    frame.insert(0, "date" if dated else "time", pd.to_datetime(times) if dated else times)
    if "note" in frame and frame["note"].isna().all():
        del frame["note"]
    return frame


def _read(rule: Rule[Any, Any], history: History, data: Any, dialect: Dialect) -> "TimeSeries":
    """By the columns given, or else by those of the fit, or else by the channels' own names."""
    from sigcli.data.series import read_series

    wanted = tuple(name for name in rule.setup.channel_names if not name.startswith(TRAILING))
    series = read_series(data, dialect, history.underlyings, wanted=wanted, usual=history.columns)
    if series.channels != wanted:
        raise InputError(
            f"{series.source}: has the channels {listed(series.channels)}, and the rule needs "
            f"{', '.join(wanted)}; name them, as in --columns {wanted[-1]}=NAME"
        )
    clock, dt = series.clock, rule.setup.fine_grid.dt
    if clock and clock.dated and len(series.values) > 1 and not clock.keeps_to(dt):
        raise InputError(
            f"{series.source}: the rule needs a row every {dt * YEAR:.3g} days on average, "
            f"and these are {clock.spans[0] * YEAR / (len(series.values) - 1):.3g} apart"
        )
    return series
