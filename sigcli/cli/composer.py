"""Hydra's composition, with partners for the groups left out, and with errors as one line."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from sigcli.cli.catalogue import CHOSEN, CONF, Catalogue, read
from sigcli.cli.declarations import may_have
from sigcli.cli.sources import CatalogueSource
from sigcli.core.errors import InputError, Problems, suggest
from sigcli.core.numbers import number_or_text

CONFIG_NAME = "config"
STUDY_GROUPS = {
    "calibrate": ("model", "hardware"),
    "estimate": ("hardware",),
    "book": ("model", "approximator", "hardware"),
}
"""The commands with a config of their own, and the groups of each."""
PLAN_KEYS = ("sweeps", "layout", "labels", "panels")
"""Keys of an experiment that describe the whole run, and are no part of a job."""
_BUILT_IN: dict[tuple[str, ...], DictConfig] = {}
"""Merged files, kept for the next command of a process. A user's may have been edited by then."""


class Composer:
    def __init__(
        self,
        config_dir: Path | None,
        stored: dict[str, Any] | None = None,
        config_name: str = CONFIG_NAME,
    ) -> None:
        """With a `stored` config, overrides apply to that instead of to the defaults."""
        self.config_name, self._groups = config_name, STUDY_GROUPS.get(config_name, CHOSEN)
        self.catalogue = Catalogue(config_dir)
        version.setbase("1.3")
        search_path = create_config_search_path(f"file://{CONF}")
        own, last = self.catalogue.config_dir or "", SearchPathQuery(provider="schema")
        if own:
            search_path.prepend("command-line", f"file://{own}", last)
        SourcesRegistry.instance().register(CatalogueSource)
        search_path.prepend("sigcli", f"catalogue://{own}", last)
        self._loader = ConfigLoaderImpl(search_path)
        self.hydra = Hydra("sigcli", self._loader)
        self._parser = OverridesParser.create(self._loader)
        self._partner_rules = self._read_partners() if config_name == CONFIG_NAME else []
        self._choices: dict[tuple[str, ...], dict[str, str]] = {}
        self._bases: dict[tuple[str, ...], DictConfig] = {}
        self._is_built_in = not (config_dir or stored)
        self._parsed: dict[str, Override] = {}
        for name, resolver in RESOLVERS.items():
            OmegaConf.register_new_resolver(name, resolver, replace=True)
        self._stored_choices = _register_stored(literal(stored)) if stored else {}
        if config_name != CONFIG_NAME:
            self._stored_choices.pop("experiment", None)

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        for text in overrides:
            try:
                if text not in self._parsed:
                    (self._parsed[text],) = self._parser.parse_overrides([text])
            except HydraException as error:
                raise InputError(
                    f"'{text}': is not a valid override; write key=value without spaces, and put "
                    """unusual text in both kinds of quotes, as in 'model.file="a (1).csv"'"""
                ) from error
        return [self._parsed[text] for text in overrides]

    def complete(self, overrides: Sequence[str]) -> list[str]:
        """One job's overrides, checked for unknown names, with partners for the groups left out."""
        named, presets = {}, []
        for override in self.parse(overrides):
            if (group := override.key_or_group) in CHOSEN:
                if group not in self._groups:
                    raise InputError(f"{override.input_line}: {self.config_name} takes no {group}")
                named[group] = override.get_value_element_as_str()
                self.catalogue.check_option(group, named[group])
            elif group == "hydra/launcher":
                presets = [f"launcher_preset={override.get_value_element_as_str()}"]
        named = self._stored_choices | named
        groups = tuple(f"{group}={name}" for group, name in named.items())
        if groups not in self._choices:
            self._choices[groups] = self._with_partners(named, groups)
        others = [text for text in overrides if text.partition("=")[0].lstrip("+") not in CHOSEN]
        choices = [f"{group}={name}" for group, name in self._choices[groups].items()]
        # Hydra would merge these with the columns of a stored rule, and refuse any new key.
        cleared = ["model.columns=null" for text in others if text.startswith("model.columns={")]
        return choices + presets + cleared + others

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """One job's config, with Hydra's own node.

        Hydra takes a tenth of a second to merge the files, so the jobs that choose the same
        files share that work, and each sets its values in a copy.
        """
        parsed = self.parse(self.complete(overrides))
        groups = tuple(str(o.input_line) for o in parsed if self._chooses_a_file(o))
        problems = Problems()
        with one_line():
            is_own = not self._is_built_in or any("searchpath" in group for group in groups)
            bases = self._bases if is_own else _BUILT_IN
            key = (str(Path.cwd()), self.config_name, *groups)
            if key not in bases:
                bases[key] = self._loader.load_configuration(
                    self.config_name, [*groups], RunMode.RUN
                )
            config = deepcopy(bases[key])
            for override in parsed:
                if override.input_line not in groups:
                    with problems.collected():
                        self._set(config, override)
            problems.check()
            job = config.hydra.job
            own = [override for override in parsed if not override.is_hydra_override()]
            job.override_dirname = get_overrides_dirname(own, **job.config.override_dirname)
        return config

    def _chooses_a_file(self, override: Override) -> bool:
        key = override.key_or_group
        if "/" in key or key == "hydra.searchpath":
            return True
        is_group = "." not in key and self._loader.repository.group_exists(key)
        return is_group and not isinstance(override.value(), dict)

    def _set(self, config: DictConfig, override: Override) -> None:
        """A key that a class has and its YAML file leaves out is added."""
        if override.is_sweep_override():
            raise InputError(f"{override.input_line}: has several values, and must have one here")
        try:
            self._loader._apply_overrides_to_config([override], config)
        except HydraException:
            if override.is_add() or override.is_force_add() or not self._may_add(config, override):
                raise
            (override,) = self.parse([f"++{override.input_line}"])
            self._loader._apply_overrides_to_config([override], config)
        kind = "hydra" if override.is_hydra_override() else "task"
        config.hydra.overrides[kind].append(override.input_line)

    def _may_add(self, config: DictConfig, override: Override) -> bool:
        """Whether the key is missing. One that its class lacks too is refused by name."""
        content: Any = OmegaConf.to_container(config)
        node, keys = content, override.key_or_group.split(".")
        for depth, key in enumerate(keys):
            if isinstance(node, dict) and key in node:
                node = node[key]
            elif not override.is_delete() and _class_may_have(keys[:depth], node, key):
                return True
            else:
                raise InputError(self._unknown(content, keys[:depth], node, key))
        return False

    def _read_partners(self) -> list[dict[str, Any]]:
        """The user's rules come first, and so win."""
        rules = []
        for folder in filter(None, (self.catalogue.config_dir, CONF)):
            if not (file := folder / "partners.yaml").exists():
                continue
            try:
                with one_line():
                    found = read(file)
                for rule in found or []:
                    when = {g: [n] if isinstance(n, str) else [*n] for g, n in rule["when"].items()}
                    for group, name in rule["pick"].items():
                        self.catalogue.check_option(group, name)
                    rules.append({"when": when, "pick": rule["pick"]})
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{file}: must be a list of rules such as "
                    "{when: {payoff: [NAME]}, pick: {solver: NAME}}"
                ) from error
        return rules

    def _with_partners(self, named: dict[str, str], groups: tuple[str, ...]) -> dict[str, str]:
        chosen = dict(named)
        if "experiment" in named:
            with one_line():
                defaults = self._loader.compute_defaults_list(
                    CONFIG_NAME, list(groups), RunMode.RUN
                )
            picks = defaults.overrides.known_choices
            chosen = {group: name for group in CHOSEN if (name := picks.get(group))}
            if chosen["approximator"] == "auto":
                del chosen["approximator"]
        for rule in self._partner_rules:
            when = rule["when"].items()
            if all(g in chosen and {chosen[g], "*"} & {*names} for g, names in when):
                chosen = rule["pick"] | chosen
        return chosen

    def _unknown(self, content: dict[str, Any], parents: list[str], node: Any, key: str) -> str:
        section = ".".join(parents)
        choice = content["hydra"]["runtime"]["choices"].get(section)
        owner = f"{section}={choice}" if choice else section or "the config"
        keys = [name for name in node if name != "_target_"] if isinstance(node, dict) else []
        homes = [
            f"{name}.{key}"
            for name, part in content.items()
            if isinstance(part, dict) and key in part
        ]
        if f"claim.{key}" in homes:
            hint = f"did you mean 'claim.{key}'?"
        elif others := self.catalogue.options_with(section, key):
            hint = f"{section}s with it: {', '.join(others)}"
        elif key in content and parents:
            hint = f"did you mean '{key}'?"
        elif homes:
            hint = f"did you mean '{homes[0]}'?"
        elif not keys:
            hint = "it has none"
        else:
            hint = suggest(key, keys if parents else {*keys, *self._groups})
        return f"{owner} has no key '{key}'; {hint}"


def job_config(config: DictConfig) -> dict[str, Any]:
    """The job's part of a composed config, as plain data."""
    with one_line():
        # A command that reads a file has the file's `layout`, and not that of a table.
        shared = {"hydra", *PLAN_KEYS} - ({"layout"} if "file" in config else set())
        keys = [str(key) for key in config if key not in shared]
        values = {key: config[key] for key in keys}
        return {
            key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value)
            else value
            for key, value in values.items()
        }


def literal(value: Any) -> Any:
    """Plain data in which OmegaConf finds no interpolation."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def quoted(text: str) -> str:
    """As the value of an override."""
    return QuotedString(literal(text), Quote.single).with_quotes()


@contextmanager
def one_line() -> Iterator[None]:
    """Turns what Hydra, OmegaConf and YAML raise into bad input."""
    try:
        yield
    except InputError:
        raise
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        hint = suggest(name, error.options) if error.options else "no folder has that file"
        if group == "hydra/launcher":
            hint += "; hydra-joblib-launcher and hydra-submitit-launcher add launchers"
        raise InputError(f"{group or 'defaults'}={name}: no such config; {hint}") from error
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
        raise InputError(" ".join(str(error).split())) from error


def _class_may_have(parents: list[str], node: Any, key: str) -> bool:
    if len(parents) > 1 or not isinstance(node, dict):
        return False
    section = parents[0] if parents else "job"
    return may_have(str(node.get("_target_", f"sigcli.{section.title()}")), key)


def _per_year(count: float, horizon: Any) -> int:
    """For `${per_year:50,${horizon}}`. A bad horizon is reported under its own key."""
    try:
        return max(round(count * float(number_or_text(str(horizon)))), 1)
    except (ValueError, TypeError, ArithmeticError):
        return 1


def _length_or(default: int, *values: Any) -> int:
    """For `${length_or:2,${.spot}}`: the length of the first list of numbers among the values."""
    lists = [value for value in values if OmegaConf.is_list(value) and value]
    return next((len(value) for value in lists if not OmegaConf.is_list(value[0])), default)


def _ramp(start: float, end: float, count: Any) -> list[float]:
    """For `${ramp:0.1,0.6,${.assets}}`: `count` equal steps from the start to the end."""
    count = count if isinstance(count, int) and 0 < count <= 10_000 else 2
    return [start + (end - start) * (step + 1) / count for step in range(count)]


def _unless(given: Any, exception: Any, value: Any) -> Any:
    """For `${unless:${.rebase},none,60}`: the value, or null in the one case."""
    return None if given == exception else value


RESOLVERS: dict[str, Callable[..., Any]] = {
    "short_id": lambda: secrets.token_hex(3),
    "per_year": _per_year,
    "unless": _unless,
    "length_or": _length_or,
    "ramp": _ramp,
}


def _register_stored(config: dict[str, Any]) -> dict[str, str]:
    """Make a stored config the option `stored` of each group, so that Hydra can override it."""
    store = ConfigStore.instance()
    rest = {key: value for key, value in config.items() if key not in CHOSEN} | {"plots": None}
    groups = [g for g in CHOSEN if g == "experiment" or config.get(g)]
    for group in groups:
        if group == "experiment":
            store.store("stored", rest, group, "_global_")
        else:
            store.store("stored", config[group], group)
    return dict.fromkeys(groups, "stored")
