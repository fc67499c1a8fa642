"""Named arrays in safetensors files, which run no code on loading: rules and plots' samples."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sigcli.core.errors import InputError
from sigcli.core.figures import Figures, Panel, Series
from sigcli.runs import migrations
from sigcli.runs.files import FORMAT, DamagedFileError, check_format, write_atomically
from sigcli.runs.results import Result

RULE_FILE = "rule.safetensors"
SAMPLES_FILE = "samples.safetensors"

Arrays = dict[str, NDArray[Any]]


def save_arrays(path: Path, arrays: Arrays, description: dict[str, Any]) -> None:
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    metadata = {"format": str(FORMAT), "description": json.dumps(description)}
    write_atomically(path, save(contiguous, metadata | {"sha256": _checksum(contiguous, metadata)}))


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            check_format(path, metadata["format"])
            arrays = {name: file.get_tensor(name) for name in names}
        unchecked = migrations.lacks_checksum(metadata)
        if not unchecked and metadata["sha256"] != _checksum(arrays, metadata):
            raise SafetensorError("its checksum is wrong")
        return arrays, json.loads(metadata["description"]) | {"format": int(metadata["format"])}
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise DamagedFileError(
            f"{path}: is missing, truncated or damaged ({error}); `sigcli resume` makes it anew"
        ) from error


def _checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    digest = hashlib.sha256(f"{metadata['format']} {metadata['description']}".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def save_figures(folder: Path, figures: Figures) -> None:
    arrays: Arrays = {}

    def set_aside(array: NDArray[Any]) -> str:
        arrays[name := str(len(arrays))] = array
        return name

    panels = {name: [asdict(panel) for panel in row] for name, row in figures.items()}
    described = json.loads(json.dumps(panels, default=set_aside))
    save_arrays(folder / SAMPLES_FILE, arrays, {"figures": described})


def load_figures(folder: Path, result: Result) -> Figures:
    arrays, description = load_arrays(folder / SAMPLES_FILE)
    if (migrated := migrations.figures(arrays, description, result.estimates)) is not None:
        return migrated

    def panel(series: list[dict[str, Any]], **others: Any) -> Panel:
        lines = [
            replace(Series(**keys), x=arrays[keys["x"]], y=arrays[keys["y"]]) for keys in series
        ]
        return Panel(series=lines, **others)

    return {name: [panel(**keys) for keys in row] for name, row in description["figures"].items()}


def load_rule(folder: Path) -> tuple[Arrays, dict[str, Any]]:
    if not (folder / RULE_FILE).exists():
        raise InputError(f"{folder}: holds no {RULE_FILE}; name the folder of one finished job")
    return load_arrays(folder / RULE_FILE)


def is_finished(folder: Path) -> bool:
    """Whether the job has a good result, and its rule and samples are there and whole."""
    result = Result.load(folder)
    if result.status != "ok":
        return False
    try:
        load_arrays(folder / SAMPLES_FILE)
        if "command" not in result.config:
            load_arrays(folder / RULE_FILE)
    except DamagedFileError:
        return False
    return True
