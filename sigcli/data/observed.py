"""One observed path, which may be unfinished."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.data.layout import PATH_HEADERS, TIME_HEADERS
from sigcli.data.paths import is_array_file, is_step_count, read_array
from sigcli.data.table import Table, open_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Observed:
    source: str
    frame: "pd.DataFrame"
    """A row a step: the `time` in years, and those of the model's channels that were given."""


def observe(
    path: Any,
    channels: tuple[str, ...],
    grid: Grid,
    delimiter: str | None = None,
    decimal: str | None = None,
) -> Observed:
    """From a file, a DataFrame or an array. Without times in years, each row is one step."""
    import pandas as pd

    source = str(path) if isinstance(path, str | Path) else "the path"
    if isinstance(path, str | Path) and is_array_file(Path(path)):
        path = read_array(Path(path), (1, 2), "(times,) or (times, channels)")
    if isinstance(path, str | Path):
        with open_table(Path(path), delimiter, decimal) as table:
            frame = _from_table(table, channels)
    elif isinstance(path, pd.DataFrame):
        frame = path.rename(columns=lambda header: str(header).strip().lower())
        frame = frame.sort_values("time") if "time" in frame else frame
    else:
        values = np.asarray(path, float)
        if values.ndim not in (1, 2) or values[:1].size not in range(1, len(channels) + 1):
            raise InputError(
                f"{source}: has shape {values.shape}, and must be (times,) or (times, channels) "
                f"with the channels {', '.join(channels)}"
            )
        frame = pd.DataFrame(values.reshape(len(values), -1)).rename(
            columns=dict(enumerate(channels))
        )
    if not 0 < len(frame) <= grid.steps + 1:
        raise InputError(
            f"{source}: has {len(frame)} rows, and must have 1 to {grid.steps + 1}: today's, "
            f"and one for each of the rule's steps of {grid.dt:g} years"
        )
    times = grid.times().numpy()[: len(frame)]
    if "time" in frame and pd.api.types.is_numeric_dtype(frame["time"]):
        _check_times(source, frame["time"].to_numpy(float), times, grid)
    known = frame[[name for name in channels if name in frame]].reset_index(drop=True)
    known = known.apply(pd.to_numeric, errors="coerce").astype(float)
    for row, column in np.argwhere(~np.isfinite(known.to_numpy())):
        raise InputError(
            f"{source}, row {row + 1}, {known.columns[column]}: is not a finite number"
        )
    known.insert(0, "time", times)
    return Observed(source, known)


def _from_table(table: Table, channels: tuple[str, ...]) -> "pd.DataFrame":
    path, time = table.named(PATH_HEADERS), table.named(TIME_HEADERS)
    if path and table.one(f"SELECT count(DISTINCT {path.sql}) FROM body")[0] > 1:
        raise InputError(f"{table.file}, {path}: holds several paths, and must hold one")
    others = [column for column in table.columns if column not in (path, time)]
    columns = {name: column for name in channels if (column := table.named((name.lower(),)))}
    if len(others) == 1 and not columns:
        columns = {channels[0]: others[0]}
    if not columns:
        raise InputError(
            f"{table.file}: must have a row a time, under a header that names the columns: "
            f"time, {', '.join(channels)}"
        )
    if not time:
        table.refuse_empty_rows()
    moment, dated = table.time(time) if time else ("n", True)
    selected = ", ".join(map(table.number, columns.values()))
    frame = table.query(f"SELECT n, {moment}, {selected} FROM body ORDER BY 2, 1").fetchdf()
    frame.columns = ["n", "time", *columns]
    if not np.isfinite(frame[list(columns)].to_numpy(float, na_value=np.nan)).all():
        table.refuse_gaps(list(columns.values()))
    if time and (repeated := frame["time"].duplicated()).any():
        table.refuse(frame["n"][repeated].iloc[0], time, "is the second row with that time")
    return frame.drop(columns=["n", "time"] if dated else "n")


def _check_times(source: str, given: Any, expected: Any, grid: Grid) -> None:
    wrong = ~(abs(given - expected) <= 0.3 * grid.dt)
    if wrong.any() and not (is_step_count(given) and given[0] in (0, 1)):
        raise InputError(
            f"{source}: has the time {given[wrong][0]:g} where the rule expects "
            f"{expected[wrong][0]:g}; it needs a row every {grid.dt:g} years from 0, or a refit "
            "with other steps"
        )
