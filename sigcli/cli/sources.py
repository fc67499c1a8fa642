"""Shows Hydra the groups that have no folder of their name: experiments and claims."""

from pathlib import Path

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf

from sigcli.cli.catalogue import Catalogue

EXERCISE_KEYS = ("exercise_dates", "first_exercise")
"""A claim is paid at the horizon, so it takes these from no YAML file."""


class CatalogueSource(ConfigSource):
    """Its path is the user's folder, if any. It reads a file only when that is chosen, whereas
    Hydra's `ConfigStore` is filled beforehand and copied whole for each composition."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        files = Catalogue(Path(self.path) if self.path else None).files
        self.groups = {"experiment": files["experiment"], "claim": files["payoff"]}

    def __deepcopy__(self, memo: object) -> "CatalogueSource":
        """It never changes."""
        return self

    @staticmethod
    def scheme() -> str:
        return "catalogue"

    def load_config(self, config_path: str) -> ConfigResult:
        group, name = _parts(config_path)
        config = OmegaConf.load(self.groups[group][name])
        if group == "claim" and isinstance(config, DictConfig):
            config = OmegaConf.masked_copy(
                config, [str(key) for key in config if key not in EXERCISE_KEYS]
            )
        package = "_global_" if group == "experiment" else None
        path = f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, path, config, {"package": package})

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", *self.groups)

    def is_config(self, config_path: str) -> bool:
        group, name = _parts(config_path)
        return name in self.groups.get(group, ())

    def available(self) -> bool:
        return True

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        kind = ObjectType.CONFIG if config_path else ObjectType.GROUP
        names = self.groups[config_path] if config_path else self.groups
        return sorted(names) if results_filter in (None, kind) else []


def _parts(config_path: str) -> tuple[str, str]:
    group, _, name = config_path.removesuffix(".yaml").rpartition("/")
    return group, name
