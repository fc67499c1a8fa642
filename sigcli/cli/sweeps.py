"""From sweep overrides and an experiment's sweeps to each job's overrides, and the sweep's look."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import Any

from omegaconf import DictConfig, OmegaConf

from sigcli.cli.composer import Composer, one_line
from sigcli.core.errors import InputError
from sigcli.core.numbers import number_or_text

MAX_JOBS = 10_000

Axes = dict[str, list[str]]
"""Each key's values, as they are typed. The jobs are their product."""


def axes_of(composer: Composer, overrides: Sequence[str]) -> Axes:
    axes = {}
    for override in composer.parse(overrides):
        if not override.is_sweep_override():
            values = [override.get_value_element_as_str()]
        elif override.is_discrete_sweep():
            with one_line():
                values = list(islice(override.sweep_string_iterator(), MAX_JOBS + 1))
            if override.is_range_sweep():
                values = [_rounded(value) for value in values]
        else:
            values = []
        if not values:
            raise InputError(f"{override.input_line}: must list one or more values, such as 1,2,3")
        axes[override.get_key_element()] = values
    return axes


def experiment_sweeps(composer: Composer, config: DictConfig) -> list[Axes]:
    """An experiment's `sweeps`, or the one sweep in Hydra's own `hydra.sweeper.params`."""
    if config.hydra.runtime.choices["hydra/sweeper"] != "basic":
        raise InputError(
            "hydra/sweeper: must be basic, since all jobs are checked before any starts"
        )
    params = config.hydra.sweeper.params
    sweeps = config.get("sweeps") or ([params] if params else [])
    if not all(OmegaConf.is_dict(sweep) for sweep in sweeps):
        raise InputError(
            "sweeps: must be a list of mappings, each from keys to values such as 1,2,3"
        )
    return [axes_of(composer, [f"{k}={_typed(v)}" for k, v in sweep.items()]) for sweep in sweeps]


def expand(sweeps: list[Axes], command: Axes) -> list[dict[str, str]]:
    """Each job's keys and values.

    Where the command sets a key that the experiment sweeps, it narrows the experiment: each value
    keeps the sweeps that have it, and a value that none has goes to all that have the key.
    """
    narrowed = [_narrow(sweep, sweeps, command) for sweep in sweeps] or [command]
    count = sum(math.prod(map(len, axes.values())) for axes in narrowed)
    if count > MAX_JOBS:
        raise InputError(f"the sweep has {count:,} jobs or more, past the limit of {MAX_JOBS:,}")
    if count == 0:
        keys = " ".join(f"{key}={','.join(values)}" for key, values in command.items())
        raise InputError(f"{keys}: the experiment has no job with all of these values")
    return [
        dict(zip(axes, values, strict=True))
        for axes in narrowed
        for values in product(*axes.values())
    ]


def _narrow(sweep: Axes, sweeps: list[Axes], command: Axes) -> Axes:
    axes = sweep | command
    for key, values in command.items():
        if known := _distinct(value for other in sweeps for value in other.get(key, [])):
            own = _distinct(sweep.get(key, []))
            elsewhere = known - own
            axes[key] = [v for v in values if own and number_or_text(v) not in elsewhere]
    return axes


def label_of(text: str) -> str:
    """Undoes Hydra's spelling of a value: its quotes, escapes and capital letters."""
    if text in ("True", "False"):
        return text.lower()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else re.sub(r"\\([^\w/])", r"\1", text)


def presentation(config: DictConfig) -> dict[str, Any]:
    """The `layout`, `labels` and `panels`, which shape a sweep's table and figure."""
    with one_line():
        keys = OmegaConf.masked_copy(config, ["layout", "labels", "panels"])
        given: Any = OmegaConf.to_container(keys, resolve=True)
    labels, panels = given.get("labels") or {}, given.get("panels") or []
    if not isinstance(labels, dict):
        raise InputError(f"labels={labels}: must map keys to text, as in model.hurst: roughness H")
    if not (isinstance(panels, list) and all(isinstance(name, str) for name in panels)):
        raise InputError(f"panels={panels}: must be a list of names, such as [gap,seconds]")
    if not isinstance(layout := given.get("layout"), str | None):
        raise InputError(f"layout={layout}: must be a name, such as paper")
    return {"layout": layout, "labels": dict(_flat(labels)), "panels": panels}


def _flat(labels: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A file's `model.hurst` is one key, and the command line's is two. The later one wins."""
    for key, label in labels.items():
        if isinstance(label, dict):
            yield from _flat(label, f"{prefix}{key}.")
        elif isinstance(label, list) or label is None:
            raise InputError(f"labels.{prefix}{key}: must be text; put it in quotes")
        else:
            yield f"{prefix}{key}", str(label)


def _rounded(number: str) -> str:
    """Hydra's ranges add binary fractions, and would run 0.30000000000000004 for 0.3."""
    return number if number.lstrip("-").isdigit() else f"{round(float(number), 14):z.13g}"


def _typed(value: Any) -> str:
    """A YAML value as it would be typed."""
    return "null" if value is None else str(value)


def _distinct(values: Iterable[str]) -> set[Any]:
    return set(map(number_or_text, values))
