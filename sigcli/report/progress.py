"""Progress: a bar on a terminal, and a plain line now and then in the log and elsewhere."""

import logging
import sys
from time import monotonic
from typing import TYPE_CHECKING, Self

from sigcli.report import console

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 10

log = logging.getLogger("sigcli")


class ProgressDisplay:
    """A progress callback, to be used as a context manager."""

    def __init__(self, title: str, shown: bool) -> None:
        self._title, self._shown = title, shown
        self._bar = _new_bar() if shown and sys.stderr.isatty() else None
        self._stage, self._started, self._first, self._last_line = "", 0.0, 0.0, monotonic()

    def __enter__(self) -> Self:
        if self._bar:
            self._task = self._bar.add_task(f"{self._title} starting", total=1)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, stage: str, fraction: float) -> None:
        now = monotonic()
        if stage != self._stage:
            self._stage, self._started, self._first = stage, now, fraction
            log.info(stage)
            if self._bar:
                self._bar.reset(self._task, description=f"{self._title} {stage}".strip())
        if self._bar:
            self._bar.update(self._task, completed=fraction)
        if now - self._last_line >= SECONDS_BETWEEN_LINES and fraction > self._first:
            self._last_line = now
            left = (now - self._started) * (1 - fraction) / (fraction - self._first)
            line = f"{stage} {fraction:.0%}, {left:.0f} s left"
            log.info(line)
            if self._shown and not self._bar:
                console.status(f"{self._title} {line}".strip())


def _new_bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
