"""Text for the terminal. Results go to standard output; progress and errors to standard error."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from sigcli.runs.results import Result

if TYPE_CHECKING:
    import pandas as pd


def output(text: str) -> None:
    _write(text, sys.stdout)


def status(text: str) -> None:
    _write(text, sys.stderr)


def errors(problems: Iterable[str]) -> None:
    for problem in problems:
        status(f"sigcli: error: {' '.join(problem.split())}")


def warning(text: str) -> None:
    status(f"sigcli: warning: {' '.join(text.split())}")


def job_done(title: str, result: Result) -> None:
    main = [f"{name} {value}" for name, value in result.main_estimates().items()]
    outcome = f"{', '.join(main)} in {result.seconds['total']:.1f} s" if main else repr(result)
    status(f"{title}: {outcome}")


def frame(table: "pd.DataFrame", minor: Sequence[str] = ()) -> None:
    """Aligned on a terminal, without the `minor` columns, and CSV for a file or a pipe."""
    from sigcli.report.formats import csv_text

    if sys.stdout.isatty():
        output(table.drop(columns=list(minor), errors="ignore").to_string(index=False, na_rep=""))
    else:
        output(csv_text(table, "%.8g").rstrip("\n"))


def resume_hint(folder: Path) -> str:
    return f"sigcli resume {shlex.quote(str(folder))}"


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
