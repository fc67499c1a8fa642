"""Draws a job's figures in a process that has loaded matplotlib while the command loaded torch."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from sigcli.core.cores import granted_cores
from sigcli.runs.results import Result


class Painter:
    """It serves one job, and says nothing: whoever draws in its place reports the fault."""

    def __init__(self) -> None:
        orders, self._orders = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(orders, self._orders))
        self._process.start()
        orders.close()

    def draw(self, folder: Path, result: Result) -> bool:
        """Whether all the figures are stored."""
        with suppress(BrokenPipeError):
            self._orders.send((folder, result))
        self._process.join()
        return self._process.exitcode == 0

    def dismiss(self) -> None:
        self._orders.close()
        if self._process.is_alive() and self._process.pid:
            # Unlike a kill, this lets matplotlib release the lock of its font cache.
            os.kill(self._process.pid, signal.SIGINT)
        self._process.join()


@contextmanager
def hired(wanted: bool) -> Iterator[Painter | None]:
    """A painter, where a core is spare and a fork is safe."""
    if wanted and granted_cores() > 1 and sys.platform == "linux" and "torch" not in sys.modules:
        painter = Painter()
        try:
            yield painter
        finally:
            painter.dismiss()
    else:
        yield None


def _serve(orders: Connection, other_end: Connection) -> None:
    # With this end closed, the command's death ends the wait for its order.
    other_end.close()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.pop("MPLBACKEND", None)
    from sigcli.report.job_plots import draw_job

    import_module("matplotlib.backends.backend_pdf")
    folder, result = orders.recv()
    context = multiprocessing.get_context("fork")
    twin = context.Process(target=draw_job, args=(folder, result, ("pdf",)))
    twin.start()
    draw_job(folder, result, ("png",))
    twin.join()
    sys.exit(twin.exitcode)
