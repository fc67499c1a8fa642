"""A table that is parsed once and then read a column at a time, without being whole in memory."""

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pandas as pd


class Shelf:
    """Holds each column of each part in a temporary file, which only this process can write."""

    def __init__(self, frames: Iterable[pd.DataFrame], file: IO[bytes] | None) -> None:
        """Without a file, they stay in memory."""
        self._file, self._places, indexes, lasts = file, [], [], []
        for frame in filter(len, frames):
            self._places.append([self._put(cells) for _, cells in frame.items()])
            indexes.append(frame.index)
            lasts.append(frame[-1:].copy())
        self.rows = indexes[0].append(indexes[1:]) if indexes else pd.Index([])
        self.ends = pd.concat(lasts) if lasts else pd.DataFrame()
        """The last row of each part, in types that suit all of them."""
        self._types = self.ends.dtypes.tolist()

    def parts(self, column: int) -> Iterator[pd.Series]:
        for places in self._places:
            values = places[column]
            if self._file is not None:
                self._file.seek(values)
                values = pickle.load(self._file)
            yield pd.Series(values, copy=False).astype(self._types[column])

    def _put(self, cells: pd.Series) -> Any:
        if self._file is None:
            return cells.values
        place = self._file.seek(0, 2)
        pickle.dump(cells.values, self._file, protocol=5)
        return place
