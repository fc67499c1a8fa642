"""Named arrays in safetensors files, which run no code on loading: rules and plots' samples."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sigcli.core.errors import InputError
from sigcli.storage.files import FORMAT, DamagedFileError, check_format, write_atomically

RULE_FILE = "rule.safetensors"
SAMPLES_FILE = "samples.safetensors"

Arrays = dict[str, NDArray[Any]]


def save_arrays(path: Path, arrays: Arrays, description: dict[str, Any]) -> None:
    metadata = {"format": str(FORMAT), "description": json.dumps(description)}
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    write_atomically(path, save(contiguous, metadata))


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            check_format(path, metadata["format"])
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, json.loads(
                metadata["description"]
            )
    except (OSError, SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{path}: is missing, truncated or damaged ({error})") from error


def load_rule(folder: Path) -> tuple[Arrays, dict[str, Any]]:
    if not (folder / RULE_FILE).exists():
        raise InputError(f"{folder}: holds no {RULE_FILE}; name the folder of one finished job")
    return load_arrays(folder / RULE_FILE)


def holds_rule(folder: Path) -> bool:
    """Whether the rule is there and whole."""
    try:
        load_arrays(folder / RULE_FILE)
    except DamagedFileError:
        return False
    return True
