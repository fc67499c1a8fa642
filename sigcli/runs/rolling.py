"""A rule's answers along a series of any length, one window after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, listed, suggest
from sigcli.data.history import TRAILING, History
from sigcli.solving.rule import Rule

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.data.series import LongSeries


def rolled(
    rule: Rule[Any, Any],
    answers: Callable[[NDArray[Any], Sequence[str], str], "pd.DataFrame"],
    data: Any,
    columns: Mapping[str, str | int] | None,
    **dialect: str | None,
) -> "pd.DataFrame":
    """The first window starts on the first row, so more rows change no earlier answer."""
    import pandas as pd

    series, history, grid = (
        _read(rule, data, columns, dialect),
        rule.setup.model,
        rule.setup.fine_grid,
    )
    assert isinstance(history, History)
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
    return (
        frame
        if frame.get("note", row[:0]).notna().any()
        else frame.drop(columns="note", errors="ignore")
    )


def _read(
    rule: Rule[Any, Any],
    data: Any,
    columns: Mapping[str, str | int] | None,
    dialect: dict[str, str | None],
) -> "LongSeries":
    """By the columns given, or else by those of the fit, or else by the channels' own names."""
    from sigcli.data.series import read_series

    history, dt = rule.setup.model, rule.setup.fine_grid.dt
    assert isinstance(history, History)
    wanted = tuple(name for name in rule.setup.channel_names if not name.startswith(TRAILING))
    for name in columns or ():
        if name not in (meanings := ("time", *wanted)):
            raise InputError(f"columns: the rule has no '{name}'; {suggest(name, meanings)}")
    series = read_series(
        data, columns, history.underlyings, wanted=wanted, usual=history.columns, **dialect
    )
    if series.channels != wanted:
        raise InputError(
            f"{series.source}: has the channels {listed(series.channels)}, and the rule needs "
            f"{', '.join(wanted)}; name them, as in --columns {wanted[-1]}=NAME"
        )
    clock = series.clock
    if clock and clock.dated and len(series.values) > 1 and not clock.keeps_to(dt):
        raise InputError(
            f"{series.source}: the rule needs a row every {dt * YEAR:.3g} days on average, "
            f"and these are {clock.spans[0] * YEAR / (len(series.values) - 1):.3g} apart"
        )
    return series
