"""`sigcli run` as a function."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from hydra.core.override_parser.types import Quote, QuotedString

from sigcli.cli.commands import execute
from sigcli.cli.composer import Composer, literal
from sigcli.cli.planning import plan_run
from sigcli.core.errors import InputError
from sigcli.runs.plan import Sweep
from sigcli.runs.results import Result

Overrides = str | Mapping[str, object]


@overload
def run(
    multirun: Literal["-m", "--multirun"],
    /,
    *overrides: Overrides,
    config_dir: str | Path | None = None,
    quiet: bool = True,
) -> Sweep: ...
@overload
def run(
    *overrides: Overrides, config_dir: str | Path | None = None, quiet: bool = True
) -> Result | Any: ...  # No type tells that an experiment is a sweep.
def run(
    *overrides: Overrides, config_dir: str | Path | None = None, quiet: bool = True
) -> Result | Sweep:
    """Run a job or, with "-m" or an experiment that is one, a sweep, just as the command does.

    An override is text as on the command line, or a dict from keys to values. A dict's values need
    no quoting, and each is one value: a list is not a sweep.

    Bad input raises `InputError`. A single job that fails raises `RuntimeError`; the failed jobs of
    a sweep are among its results.
    """
    composer = Composer(None if config_dir is None else Path(config_dir))
    texts = [text for override in overrides for text in _texts(override)]
    settings = [text for text in texts if text not in ("-m", "--multirun")]
    planned = plan_run(composer, settings, multirun=len(settings) < len(texts))
    planned.plan.save(planned.folder)
    sweep = execute(composer, planned.config, planned.folder, planned.plan, quiet)
    if sweep.plan.is_sweep:
        return sweep
    if sweep[0].status != "ok":
        raise RuntimeError(f"{sweep[0].error} (see {planned.folder})")
    return sweep[0]


def _texts(override: object) -> Iterator[str]:
    if isinstance(override, str):
        yield override
    elif isinstance(override, Mapping):
        for key, value in override.items():
            if isinstance(value, Mapping) and "." not in str(key):
                yield from (f"{key}.{inner}={_spelt(item)}" for inner, item in value.items())
            else:
                yield f"{key}={_spelt(value)}"
    else:
        raise InputError(f"{override!r}: an override must be text such as 'seed=1', or a dict")


def _spelt(value: Any) -> str:
    """In Hydra's grammar."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None:
        return "null"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_spelt(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple | range):
        return f"[{','.join(map(_spelt, value))}]"
    # The name of a group's option must go without quotes.
    if isinstance(value, int | float) or re.fullmatch(r"[a-zA-Z][\w-]*", str(value), re.ASCII):
        return str(value)
    return QuotedString(literal(str(value)), Quote.single).with_quotes()
