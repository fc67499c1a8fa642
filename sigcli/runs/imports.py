"""Which of the user's modules may be imported. A stored file's word is not enough."""

import re
import sys
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from sigcli.core.errors import InputError


def make_importable(config_dir: Path | None) -> None:
    """If the user has named a folder: its modules, and those in the working directory."""
    if config_dir is None:
        return
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir}: is not a folder")
    for folder in (Path.cwd(), config_dir.resolve()):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    invalidate_caches()


def check_allowed(file: Path, config: dict[str, Any], config_dir: Path | None) -> None:
    """Importing runs code, so the modules that a stored config names must be the user's choice."""
    for group, section in [*config.items(), *(config.get("payoffs") or {}).items()]:
        target = section.get("_target_") if isinstance(section, dict) else None
        module = str(target or "").rpartition(".")[0]
        if not module or module in sys.modules:
            continue
        if config_dir is None or not _offers(config_dir, module):
            raise InputError(
                f"{file}: its {group} is {target}, and a stored file may not import '{module}'; "
                "if you trust that module, name the folder that has it, or its YAML file, with "
                "--config-dir, or in Python with config_dir="
            )


def _offers(config_dir: Path, module: str) -> bool:
    """Whether the module lies in the folder, or one of the folder's options names it."""
    parts = module.split(".")
    place = config_dir.joinpath(*parts)
    files = [Path(f"{place}.py"), place / "__init__.py"]
    if all(map(str.isidentifier, parts)) and any(file.is_file() for file in files):
        return True
    named = re.compile(rf"_target_:\s*['\"]?{re.escape(module)}\.\w+(?![\w.])")
    return any(named.search(f.read_text("utf-8", "replace")) for f in config_dir.glob("*/*.yaml"))
