"""The text of `sigcli list`."""

from collections.abc import Sequence
from pathlib import Path

import sigcli
from sigcli.cli.catalogue import GROUPS, Catalogue, read
from sigcli.cli.composer import one_line
from sigcli.core.errors import InputError, suggest

SECTIONS = {"job": "Job", "paths": "Paths", "signature": "Signature"}
SECTIONS |= {"calibrate": "Calibration", "estimate": "Estimation", "book": "Book"}


def listing(catalogue: Catalogue, name: str | None) -> str:
    """Every option; or those of a group; or the keys of a section, or of `[group=]option`."""
    if name is None:
        return (
            f"{_options(catalogue, GROUPS)}\n\nNaming one group picks its partners. `sigcli list "
            f"NAME` explains the keys of an option, or of {', '.join(SECTIONS)}."
        )
    if name in GROUPS:
        return _options(catalogue, [name])
    if name in SECTIONS:
        return str(getattr(sigcli, SECTIONS[name]).__doc__)
    found = [
        _option(catalogue, group, option)
        for group, options in catalogue.files.items()
        for option in options
        if name in (option, f"{group}={option}")
    ]
    if not found:
        names = [option for options in catalogue.files.values() for option in options]
        raise InputError(
            f"list {name}: no such name; {suggest(name, {*names, *GROUPS, *SECTIONS})}"
        )
    return "\n\n".join(found)


def _options(catalogue: Catalogue, groups: Sequence[str]) -> str:
    width = max(len(name) for group in groups for name in catalogue.files[group])
    blocks = []
    for group in groups:
        files = catalogue.files[group]
        lines = [f"  {name:<{width}}  {_first_comment(file)}" for name, file in files.items()]
        blocks.append("\n".join([f"{group}=", *lines]))
    return "\n\n".join(blocks)


def _first_comment(file: Path) -> str:
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    comments = (line.lstrip("# ") for line in lines if line.startswith("#"))
    return next((comment for comment in comments if not comment.startswith("@package")), "")


def _option(catalogue: Catalogue, group: str, name: str) -> str:
    file = catalogue.files[group][name]
    with one_line():
        values = read(file)
        if group != "hardware" and "_target_" not in values:
            return f"{group}={name}\n\n{file.read_text(encoding='utf-8-sig').rstrip()}"
    from sigcli.core.keys import documentation
    from sigcli.runs.config import class_of

    return f"{group}={name}\n\n{documentation(class_of(group, values), values)}"
