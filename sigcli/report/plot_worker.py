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


class PlotWorker:
    """It serves one job and prints nothing. If it fails, the command draws and reports."""

    def __init__(self) -> None:
        receiver, self._sender = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(receiver, self._sender))
        self._process.start()
        receiver.close()

    def draw(self, folder: Path, result: Result) -> bool:
        """Whether all the figures are stored."""
        with suppress(BrokenPipeError):
            self._sender.send((folder, result))
        self._process.join()
        return self._process.exitcode == 0

    def stop(self) -> None:
        self._sender.close()
        if self._process.is_alive() and self._process.pid:
            # Unlike a kill, this lets matplotlib release the lock of its font cache.
            os.kill(self._process.pid, signal.SIGINT)
        self._process.join()


@contextmanager
def plot_worker(wanted: bool) -> Iterator[PlotWorker | None]:
    """A worker, if a core is spare and a fork is safe."""
    if wanted and granted_cores() > 1 and sys.platform == "linux" and "torch" not in sys.modules:
        worker = PlotWorker()
        try:
            yield worker
        finally:
            worker.stop()
    else:
        yield None


def _serve(receiver: Connection, sender: Connection) -> None:
    # With this end closed, the command's death ends the wait for a job.
    sender.close()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.pop("MPLBACKEND", None)
    from sigcli.report.job_plots import draw_job

    import_module("matplotlib.backends.backend_pdf")
    folder, result = receiver.recv()
    context = multiprocessing.get_context("fork")
    pdf_writer = context.Process(target=draw_job, args=(folder, result, ("pdf",)))
    pdf_writer.start()
    draw_job(folder, result, ("png",))
    pdf_writer.join()
    sys.exit(pdf_writer.exitcode)
