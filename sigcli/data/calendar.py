"""The dates of an observed path, for a rule whose own times are days of the calendar."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.data.clock import AMBIGUOUS_DATES, LONGEST_CLOSURE, Clock
from sigcli.data.table import Column, Table


@dataclass(frozen=True)
class Calendar:
    """Rows must not drift against a dividend or a listed date, as trading days would."""

    today: date | None
    """Left out, it is the first row's date."""

    def steps(
        self, table: Table, time: Column, order: NDArray[Any], clock: Clock, grid: Grid
    ) -> NDArray[Any]:
        """The step of each row, in the order of time. Closed days may be missing."""
        readings = [times[0] for times in clock.readings]
        faults = [self._fault(days, grid) for days in readings]
        good = [days for days, fault in zip(readings, faults, strict=True) if not fault]
        if not good:
            row, fault = max(filter(None, faults))
            table.refuse(order[row], time, fault)
        if len({(days - days[0]).tobytes() for days in good}) > 1:
            raise InputError(f"{table.source}: {AMBIGUOUS_DATES}")
        return np.asarray(np.rint((good[0] - good[0][0]) / (grid.dt * YEAR)), int)

    def _fault(self, days: NDArray[Any], grid: Grid) -> tuple[int, str] | None:
        if self.today and days[0] // 1 != (self.today - date(1970, 1, 1)).days:
            return 0, f"is the first date, and must be the rule's valuation_date={self.today}"
        step = grid.dt * YEAR
        steps = (days - days[0]) / step
        faults = {
            f"is after the horizon, {grid.horizon * YEAR:g} days on": steps > grid.steps + 1e-6,
            f"is not on one of the rule's steps, which are {step:.4g} days long; refit with a step "
            "a day": abs(steps - np.rint(steps)) > 1e-6,
            "is too long after the date before; the rule needs a row on each step, but for closed "
            "days": np.diff(days, prepend=days[0]) > max(LONGEST_CLOSURE, step) + 1e-6,
        }
        return next(((int(at.argmax()), fault) for fault, at in faults.items() if at.any()), None)
