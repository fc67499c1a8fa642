"""The options of each config group: the built-in files, and those in the user's folder."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sigcli.core.errors import InputError, suggest
from sigcli.runs.imports import make_importable

GROUPS = ("model", "payoff", "objective", "solver", "approximator", "hardware", "experiment")
CHOSEN = (*GROUPS, "claim")
"""A claim is one of the payoffs."""
CONF = Path(str(files("sigcli.conf")))
EXPERIMENTS = Path(str(files("sigcli.experiments")))


class Catalogue:
    def __init__(self, config_dir: Path | None) -> None:
        """Also makes the user's folder and the working directory importable."""
        self.config_dir = config_dir and config_dir.resolve()
        self.files = {
            group: _options(EXPERIMENTS if group == "experiment" else CONF / group)
            for group in GROUPS
        }
        if config_dir is None:
            return
        make_importable(config_dir)
        for group, built_in in self.files.items():
            own = _options(config_dir.resolve() / group)
            for name in own.keys() & built_in.keys():
                if not own[name].samefile(built_in[name]):
                    raise InputError(f"{own[name]}: has the name of a built-in {group}; rename it")
            built_in |= own

    def check_option(self, group: str, name: str) -> None:
        kind = "payoff" if group == "claim" else group
        if name not in self.files[kind]:
            stray = self.config_dir and next(self.config_dir.rglob(f"{name}.y*ml"), None)
            hint = f"{stray} must be named {kind}/{name}.yaml in --config-dir. " if stray else ""
            raise InputError(
                f"{group}={name}: no such {kind}; {hint}{suggest(name, self.files[kind])}"
            )

    def options_with(self, group: str, key: str) -> list[str]:
        return [name for name, file in self.files.get(group, {}).items() if key in read(file)]


def read(file: Path) -> Any:
    return OmegaConf.to_container(OmegaConf.load(file))


def _options(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}
