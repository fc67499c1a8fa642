"""One long series from a file, a DataFrame or an array."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.arrays import is_array_file, read_array
from sigcli.data.clock import Clock
from sigcli.data.formats import Names, open_table
from sigcli.data.observed import path_and_time, refuse_other_order
from sigcli.data.paths import UNEVEN, channel_columns

MOST_CHANNELS = 100


@dataclass(frozen=True, eq=False)
class LongSeries:
    source: str
    values: NDArray[Any]
    """(rows, channels), in the order of time."""
    channels: tuple[str, ...]
    clock: Clock | None = None

    @property
    def times(self) -> NDArray[Any]:
        """Each row's date, or its time as the file has it, or else its number from 0."""
        if self.clock is None:
            return np.arange(len(self.values))
        times: NDArray[Any] = self.clock.readings[0][0]
        if not self.clock.dated:
            return times if (times % 1).any() else times.astype(int)
        seconds: NDArray[Any] = np.round(times * 86400).astype("datetime64[s]")
        return seconds if (times % 1).any() else seconds.astype("datetime64[D]")


def read_series(
    data: Any,
    columns: Names | None,
    assets: int,
    delimiter: str | None = None,
    decimal: str | None = None,
    wanted: tuple[str, ...] = (),
    usual: Names | None = None,
) -> LongSeries:
    """The first `assets` channels are prices. A stored rule names the channels that it `wanted`,
    and the `usual` columns, which serve if the file has them all and the user names none."""
    data = Path(data) if isinstance(data, str) else data
    if isinstance(data, Path) and is_array_file(data):
        if columns:
            raise InputError(f"columns: {data} is an array, and has no columns to name")
        values = read_array(data, (1, 2), "(times,) or (times, channels)")
        return _from_array(str(data), values, assets, wanted)
    if not isinstance(data, Path | pd.DataFrame | pd.Series):
        return _from_array("the series", data, assets, wanted)
    with open_table(data, columns, delimiter, decimal) as table:
        headers = {name for c in table.columns for name in (c.header, c.position)}
        if (
            usual
            and not columns
            and all((n.lower() if isinstance(n, str) else n) in headers for n in usual.values())
        ):
            table = replace(table, names=usual)
        path, time = path_and_time(table)
        found = {name: column for name in wanted if (column := table.find(name))}
        if not wanted or len(found) < len(wanted):
            found = channel_columns(table, (path, time), assets)
        values = np.stack([table.numbers(column) for column in found.values()], axis=1)
        if not time:
            table.refuse_empty_rows()
            refuse_other_order(table, [c for c in table.columns if c not in found.values()])
            return LongSeries(table.source, values, tuple(found))
        ranks, clock = table.times(time)
        table.refuse_repeats(ranks, time, "is the second row with that time")
        order = np.argsort(ranks)
        if not isinstance(even := clock.even(), Clock):
            table.refuse(order[even[1]], time, f"{UNEVEN}; is a row missing?")
        return LongSeries(table.source, values[order], tuple(found), even)


def _from_array(source: str, array: Any, assets: int, wanted: tuple[str, ...]) -> LongSeries:
    values = np.asarray(array, float)
    values = values[:, None] if values.ndim == 1 else values
    most = len(wanted) or MOST_CHANNELS
    if values.ndim != 2 or not len(values) or not 0 < values.shape[1] <= most:
        raise InputError(
            f"{source}: has shape {np.shape(array)}, and one series must be (times,) or (times, "
            f"channels) with at most {most} channels; model=recorded takes many paths"
        )
    for row, column in np.argwhere(~np.isfinite(values)):
        raise InputError(f"{source}, row {row + 1}, column {column + 1}: is not a finite number")
    names = [f"{'price' if n < assets else 'channel'}_{n + 1}" for n in range(values.shape[1])]
    names = names if assets > 1 else ["price", *names[1:]]
    return LongSeries(source, values, wanted[: len(names)] or tuple(names))
