"""Whole files or none, and the version of their format."""

import json
import os
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from sigcli.core.errors import InputError

FORMAT = 3

T = TypeVar("T")


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, a crash or a full disk finds the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False, ensure_ascii=False)
    write_atomically(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content["format"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(f"{path}: is missing or damaged ({error})") from error
    check_format(path, version)
    return content


def checked(path: Path, kind: Callable[..., T], content: dict[str, Any]) -> T:
    """A file's content as a dataclass. Someone may have edited it, so each type is checked."""
    from pydantic import ValidationError

    try:
        parsed: T = _validator(kind).validate_python([content])[0]
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][1:])) or "its content"
        raise DamagedFileError(f"{path}: is damaged at {place} ({fault['msg']})") from None
    return parsed


@cache
def _validator(kind: Any) -> Any:
    from pydantic import TypeAdapter

    # A dataclass takes a config only from a type around it.
    return TypeAdapter(list[kind], config={"allow_inf_nan": False, "extra": "forbid"})


def check_format(path: Path, version: object) -> None:
    if not (str(version).isdecimal() and int(str(version)) > 0):
        raise DamagedFileError(f"{path}: is damaged, since {version!r} is no format version")
    if int(str(version)) > FORMAT:
        raise InputError(
            f"{path}: has format version {version}, and this sigcli reads up to {FORMAT}; "
            "it comes from a newer release, so upgrade sigcli"
        )


class DamagedFileError(InputError):
    """Unlike a file from a newer release, such a file may be written again."""
