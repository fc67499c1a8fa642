"""The keys with which an experiment or a command shapes a sweep's table and figure."""

from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

from sigcli.cli.composer import one_line
from sigcli.core.errors import InputError


def presentation(config: DictConfig) -> dict[str, Any]:
    """The `layout`, `labels` and `panels` of a plan."""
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
