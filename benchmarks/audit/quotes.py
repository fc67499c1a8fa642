"""What the product, or a judge of it, says of one strike."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.audit.case import Case
from benchmarks.oracles.terms import Figure
from sigcli import Result
from sigcli.cli.main import BAD_INPUT, main


@dataclass(frozen=True)
class Quote:
    low: float
    high: float
    derivatives: dict[str, Figure] = field(default_factory=dict)
    """Each with its standard error. For an oracle, that is a third of its stated error."""
    lower: float = 0.0
    gap: float = 0.0


class RefusedError(Exception):
    """The command took the case for bad input."""


class FailedError(Exception):
    """The job began, and gave no price."""


def priced(case: Case) -> tuple[list[Quote], list[str]]:
    """The product's quote for each strike, and its notes."""
    with TemporaryDirectory() as temporary:
        fit, folder = Path(temporary, "fit"), Path(temporary, "result")
        *fitting, last = case.commands(fit)
        for arguments in fitting:
            run_case(arguments, fit)
        result = run_case([*last, f"hydra.run.dir={folder}"], folder)
    if table := result.tables.get("chain"):
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    else:
        rows = [dict(result.interval)]
        for name, estimate in result.estimates.items():
            rows[0] |= {name: estimate.value, f"{name}_stderr": estimate.stderr}
    return [_quote(row, case.derivatives) for row in rows], result.notes


def run_case(arguments: list[str], folder: Path) -> Result:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        try:
            status = main(arguments)
        except Exception as error:
            # A crash is one more failed job, and must not end the audit.
            raise FailedError(repr(error)) from error
    message = " ".join(errors.getvalue().split())
    if status == BAD_INPUT:
        raise RefusedError(message)
    if (result := Result.load(folder)).status != "ok":
        raise FailedError(result.error or message)
    return result


def _quote(row: dict[str, float | None], names: list[str]) -> Quote:
    given = [name for name in names if row.get(name) is not None]
    derivatives = {name: Figure(row[name], row[f"{name}_stderr"]) for name in given}
    return Quote(row["low"], row["high"], derivatives, row["lower"], row["gap"])
