"""Writes the reference page from the docstrings of the public names."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import sigcli
from sigcli.core import keys
from sigcli.core.settings import Settings

PAGE = Path(__file__).parent / "reference" / "api.md"
"""Tests and `make reference` know the page only by this name."""
HEAD = """# Classes and functions

Every public name of `sigcli`. `help(sigcli.Heston)` and `sigcli list heston` give the same text.
`make reference` writes this page from the docstrings."""
SECTIONS = {
    "Running and results": ("cli", "runs", "report"),
    "Models and data": ("models", "data"),
    "From market data": ("calibration",),
    "Stopping": ("stopping",),
    "Control": ("control",),
    "Hedging": ("hedging",),
    "Signatures": ("signatures",),
    "Jobs, approximators and rules": ("solving",),
    "Building blocks": ("core",),
}
"""The packages that each section covers. Any other package gets a section of its own name."""


def page() -> str:
    titles = {package: title for title, packages in SECTIONS.items() for package in packages}
    sections: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for node in ast.parse(Path(sigcli.__file__).with_suffix(".pyi").read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            package = node.module.partition(".")[0]
            entries = sections.setdefault(titles.get(package, package.capitalize()), [])
            for alias in node.names:
                entries += _entry(alias.name, node.module)
    blocks = [HEAD]
    for title, entries in sections.items():
        if entries:
            blocks += [f"## {title}", *filter(None, entries)]
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, module: str) -> Iterator[str]:
    item = getattr(sigcli, name)
    yield f"### {name}"
    if inspect.isfunction(item):
        yield f"`{_call(name, item)}`"
        yield inspect.getdoc(item) or ""
    elif isinstance(item, type) and item.__module__.startswith("sigcli."):
        yield from _class(item)
    else:
        yield from _alias(name, module)


def _class(cls: type) -> Iterator[str]:
    # A module that is about one class describes it.
    yield ast.get_docstring(_definition(cls)) or inspect.getdoc(inspect.getmodule(cls)) or ""
    if parent := next((c.__name__ for c in cls.__mro__[1:] if c.__name__ in dir(sigcli)), None):
        yield f"Derives from [`{parent}`](#{parent.lower()})."
    fields = cls.model_fields if issubclass(cls, Settings) else {}
    if fields:
        rows = [
            (f"`{key.name}`", key.default and f"`{key.default}`", key.values, key.sentence)
            for key in keys.keys_of(cls)
        ]
        lines = [("Key", "Default", "Values", "Meaning"), ("---",) * 4, *rows]
        yield "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in r)} |" for r in lines)
    yield "\n".join(
        f"- `{member}`{': ' if text else ''}{' '.join(text.split())}"
        for name, member, text in _members(cls)
        if name not in fields and (name[0] != "_" or name == "__call__")
    )


def _members(cls: type) -> Iterator[tuple[str, str, str]]:
    """Its attributes, and its own methods that have a docstring."""
    for node in _definition(cls).body:
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            text = keys.sentences(cls).get(name, "")
            yield name, f"{name}: {ast.unparse(node.annotation)}", text
        elif isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node) or ""):
            member = getattr(cls, node.name)
            yield node.name, _call(node.name, member) if callable(member) else node.name, text


def _alias(name: str, module: str) -> Iterator[str]:
    body = ast.parse(inspect.getsource(import_module(f"sigcli.{module}"))).body
    for node, following in pairwise(body):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            yield f"`{ast.unparse(node)}`"
            if isinstance(following, ast.Expr):
                yield ast.literal_eval(following.value)


def _call(name: str, function: Any) -> str:
    """From the source, since Python's versions print types differently."""
    node = _definition(function)
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    return f"{name}({arguments}) -> {ast.unparse(node.returns)}".replace("-> '", "-> ").rstrip("'")


def _definition(item: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(item))).body[0]


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page(), encoding="utf-8")
