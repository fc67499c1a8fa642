"""The keys of the built-in classes, read from their source: importing them would bring in torch."""

import ast
from functools import cache
from pathlib import Path

import sigcli


def may_have(target: str, key: str) -> bool:
    """Whether the class that `_target_` names may have this key. A user's class is asked later."""
    module, _, name = target.rpartition(".")
    return module != "sigcli" or _declares(name, key)


def _declares(name: str, key: str) -> bool:
    for definition in _definitions(name):
        own = [ast.unparse(n.target) for n in definition.body if isinstance(n, ast.AnnAssign)]
        if key in own or any(_declares(ast.unparse(base), key) for base in definition.bases):
            return True
    return False


@cache
def _definitions(name: str) -> list[ast.ClassDef]:
    sources = (file.read_bytes() for file in Path(sigcli.__file__).parent.rglob("*.py"))
    modules = (ast.parse(source) for source in sources if f"class {name}(".encode() in source)
    return [n for m in modules for n in m.body if isinstance(n, ast.ClassDef) and n.name == name]
