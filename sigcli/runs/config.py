"""A job to plain data and back. Each fault becomes one line that names its key."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from pydantic import ValidationError

import sigcli
from sigcli.core.errors import InputError, Problems, suggest
from sigcli.core.hardware import Hardware
from sigcli.core.keys import typed
from sigcli.core.settings import Settings
from sigcli.core.source import Source
from sigcli.solving.approximators.base import Approximator
from sigcli.solving.features import Signature
from sigcli.solving.job import Job, Solver
from sigcli.solving.objectives import Objective
from sigcli.solving.payoff import Payoff
from sigcli.solving.sampler import Paths

GROUPS: dict[str, type[Settings]] = {
    "model": Source,
    "payoff": Payoff,
    "claim": Payoff,
    "objective": Objective,
    "solver": Solver,
    "approximator": Approximator,
}
SECTIONS: dict[str, type[Settings]] = {"hardware": Hardware, "signature": Signature, "paths": Paths}


def job_from(config: dict[str, Any]) -> Job:
    config = {key: value for key, value in config.items() if (key, value) != ("horizon", None)}
    parts: dict[str, Any] = {}
    problems = Problems()
    for name in GROUPS | SECTIONS:
        with problems.collected():
            parts[name] = part_from(name, config.pop(name, None) or {})
    try:
        job = Job(**config, **parts)
    except ValidationError as error:
        # A part that is missing has been reported above.
        problems += describe_faults(error, Job, "", "the config", skip="missing")
    problems.check()
    return job


def config_of(job: Job) -> dict[str, Any]:
    config = job.model_dump(mode="json", exclude=set(GROUPS))
    config |= {name: section_of(part) for name, part in job if name in GROUPS and part is not None}
    return {name: config.get(name) for name in Job.model_fields}


def section_of(part: Settings) -> dict[str, Any]:
    """An option of a group, with the name of its class."""
    module = type(part).__module__
    home = "sigcli" if module.startswith("sigcli.") else module
    return {"_target_": f"{home}.{type(part).__name__}"} | part.model_dump(mode="json")


def part_from(name: str, section: Any) -> Settings | None:
    if not isinstance(section, dict):
        raise InputError(
            f"{name}={typed(section)}: is a section; set its keys, as in {name}.KEY=VALUE"
        )
    values = {key: value for key, value in section.items() if key != "_target_"}
    if name in ("claim", "objective", "approximator") and not section:
        return None
    cls = class_of(name, section)
    try:
        return cls(**values)
    except ValidationError as error:
        owner = f"{name}={cls.label()}" if name in GROUPS else name
        raise InputError(*describe_faults(error, cls, f"{name}.", owner)) from None


def class_of(group: str, section: dict[str, Any]) -> type[Settings]:
    """The class that `_target_` names. Nothing is called unless it is a class of this group."""
    if group in SECTIONS:
        return SECTIONS[group]
    target = section.get("_target_")
    key = f"{group}._target_={target}"
    if not isinstance(target, str) or "." not in target:
        raise InputError(f"{key}: must be module.Class; choose a {group} with {group}=NAME")
    module, _, name = target.rpartition(".")
    try:
        cls = getattr(sigcli if module == "sigcli" else import_module(module), name)
    except Exception as error:
        raise InputError(
            f"{key}: cannot be imported ({type(error).__name__}: {error}); "
            "a class of your own needs its folder as --config-dir, or in Python as config_dir="
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, GROUPS[group])):
        raise InputError(f"{key}: must be a subclass of one of sigcli's {group} classes")
    if missing := sorted(cls.__abstractmethods__):
        raise InputError(f"{key}: must define the method {' and '.join(missing)}")
    return cls


def describe_faults(
    error: ValidationError, cls: type[Settings], prefix: str, owner: str, skip: str = ""
) -> Iterator[str]:
    seen = set()
    for fault in error.errors():
        key = str(fault["loc"][0]) if fault["loc"] else ""
        if fault["type"] == skip or key in seen:
            continue
        seen.add(key)
        if fault["type"] == "value_error":
            message = str(fault["ctx"]["error"])
        else:
            message = fault["msg"].replace("Input should", "must")
        if fault["type"] == "extra_forbidden":
            yield f"{owner} has no key '{key}'; {suggest(key, cls.model_fields)}"
        elif fault["type"] == "missing":
            yield f"{prefix}{key}: must be given"
        elif key:
            yield f"{prefix}{key}={_shown(fault['input'])}: {message}"
        else:
            yield f"{owner}: {message}"


def _shown(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else typed(value)
