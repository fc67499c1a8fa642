"""The commands as functions."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from sigcli.cli.composer import CONFIG_NAME, Composer, quoted
from sigcli.cli.launch import execute
from sigcli.cli.planning import plan_run
from sigcli.core.errors import InputError
from sigcli.core.settings import Settings
from sigcli.runs.files import write_atomically
from sigcli.runs.plan import Sweep
from sigcli.runs.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from sigcli.runs.studies import Calibrated

Overrides = str | Mapping[str, object]
WHOLE_MAPPINGS = ("columns", "scale", "keep")
"""Keys whose value is a mapping, and no section of further keys."""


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
    return _command(CONFIG_NAME, overrides, config_dir, quiet)


def calibrate(
    quotes: "str | Path | pd.DataFrame",
    *overrides: Overrides,
    config_dir: str | Path | None = None,
    quiet: bool = True,
    **keys: object,
) -> "Calibrated | Any":
    """Fit a model to option quotes, as the command does. With "-m", the result is a `Sweep`.

    The overrides are those of `run`, and may be keywords too, as in `model="heston"`. The `model`
    may also be an object, such as `Heston(spot=100)`. A DataFrame is first saved under `outputs`.
    """
    from sigcli.runs.studies import Calibrated

    result = _on_file("calibrate", quotes, overrides, keys, config_dir, quiet)
    return Calibrated(**vars(result)) if isinstance(result, Result) else result


def estimate(
    history: "str | Path | pd.DataFrame | pd.Series",
    *overrides: Overrides,
    quiet: bool = True,
    **keys: object,
) -> Result | Any:
    """Take H and the vol-of-vol from a history, as the command does. Its arguments are as those
    of `calibrate`."""
    return _on_file("estimate", history, overrides, keys, None, quiet)


def book(
    options: "str | Path | pd.DataFrame",
    *overrides: Overrides,
    config_dir: str | Path | None = None,
    quiet: bool = True,
    **keys: object,
) -> Result | Any:
    """Price a file of options, as the command does. Its arguments are as those of `calibrate`.

    The result has the totals, and `pandas.DataFrame(result.tables["book"])` is a row an option.
    """
    return _on_file("book", options, overrides, keys, config_dir, quiet)


def _on_file(
    command: str,
    data: Any,
    overrides: Sequence[Overrides],
    keys: dict[str, object],
    config_dir: str | Path | None,
    quiet: bool,
) -> Result | Sweep:
    stored = None
    if isinstance(model := keys.get("model"), Settings):
        from sigcli.calibration.parameters import MARKET_KEYS
        from sigcli.runs.config import section_of

        stored = {"model": section_of(model)}
        del keys["model"]
        # The config of `calibrate` clears these, so that they come from the quotes.
        given = model.model_fields_set.intersection(MARKET_KEYS)
        keys |= {f"model.{key}": stored["model"][key] for key in given}
    texts = [{"file": _file_of(data)}, *overrides, keys]
    return _command(command, texts, config_dir, quiet, stored)


def _file_of(data: Any) -> Path:
    """A job names a file, so that it can be repeated and resumed."""
    if isinstance(data, str | Path):
        return Path(data)
    if not hasattr(data, "to_csv"):
        raise InputError(f"{type(data).__name__}: the data must be a file or a DataFrame")
    text = data.to_csv()
    file = Path("outputs", "data", f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.csv")
    write_atomically(file, text)
    return file


def _command(
    config_name: str,
    overrides: Sequence[Overrides],
    config_dir: str | Path | None,
    quiet: bool,
    stored: dict[str, Any] | None = None,
) -> Result | Sweep:
    composer = Composer(None if config_dir is None else Path(config_dir), stored, config_name)
    texts = [text for override in overrides for text in _texts(override)]
    settings = [text for text in texts if text not in ("-m", "--multirun")]
    sweep = execute(plan_run(composer, settings, multirun=len(settings) < len(texts)), quiet)
    if sweep.plan.is_sweep:
        return sweep
    if sweep[0].status != "ok":
        raise RuntimeError(f"{sweep[0].error} (see {sweep.folder})")
    return sweep[0]


def _texts(override: object) -> Iterator[str]:
    if isinstance(override, str):
        yield override
    elif isinstance(override, Mapping):
        for key, value in override.items():
            if isinstance(value, Mapping) and "." not in str(key) and key not in WHOLE_MAPPINGS:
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
    return quoted(str(value))
