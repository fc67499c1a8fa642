"""What `help`, `sigcli list NAME` and the reference say of a class's keys.

A key's sentence is the docstring under its field, or under that of the nearest parent that has one.
A field with `repr=False` is internal, and is not shown.
"""

import ast
import inspect
import json
import textwrap
from datetime import date
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sigcli.core.numbers import Range

KINDS = {float: "a number", int: "an integer", bool: "true or false", str: "text", Path: "a path"}
KINDS |= {tuple: "a list", list: "a list", dict: "a mapping", date: "a date"}


class Key(NamedTuple):
    name: str
    default: str
    """As it would be typed on the command line, or empty if the key must be given."""
    values: str
    sentence: str


class _ShowsKeys(type(BaseModel)):  # type: ignore[misc]
    """Makes `help` show a class's keys in place of pydantic's machinery."""

    @property
    def __doc__(cls) -> str:  # type: ignore[override]
        return documentation(cls)

    @property
    def __signature__(cls) -> inspect.Signature:
        fields = _shown(cls)
        annotations = {name: field.annotation for name, field in fields.items()}
        # This strips the validators from the types.
        types = get_type_hints(SimpleNamespace(__annotations__=annotations))
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature(
            [
                inspect.Parameter(name, kind, default=_default(field), annotation=types[name])
                for name, field in fields.items()
            ]
        )

    @__signature__.setter
    def __signature__(cls, pydantics: object) -> None:
        """pydantic's own is not kept, since it spells out every validator."""

    def __dir__(cls) -> list[str]:
        names = {*vars(cls), *cls.__abstractmethods__}
        return [name for name in names if not name.startswith(("_", "model_"))]


if TYPE_CHECKING:
    # Type checkers cannot follow a metaclass that is found at run time, and need none of it.
    Documented = BaseModel
else:

    class Documented(BaseModel, metaclass=_ShowsKeys):
        pass


def keys_of(cls: Any, defaults: dict[str, Any] | None = None) -> list[Key]:
    """`defaults` replace the class's own, as those of a YAML file do."""
    keys = []
    for name, field in _shown(cls).items():
        default = (defaults or {}).get(name, _default(field))
        text = "" if default is inspect.Parameter.empty else typed(default)
        sentence = sentences(cls).get(name) or field.description or ""
        keys.append(Key(name, text, _values(field.rebuild_annotation()), sentence))
    return keys


def documentation(cls: Any, defaults: dict[str, Any] | None = None) -> str:
    """The class's docstring, and then its keys."""
    lines = []
    for key in keys_of(cls, defaults):
        lines.append(f"{key.name}{key.default and f'={key.default}'}: {key.values}")
        lines += textwrap.wrap(key.sentence, 96, initial_indent=" " * 4, subsequent_indent=" " * 4)
    written = inspect.cleandoc(vars(cls).get("__doc__") or "")
    return "\n\n".join(filter(None, [written, "\n".join(lines)]))


@cache
def sentences(cls: type) -> dict[str, str]:
    """The docstrings of a class's annotated attributes, with those that it inherits.

    pydantic's `use_attribute_docstrings` reads them at each import, which slows every start.
    """
    found: dict[str, str] = {}
    for parent in reversed(cls.__bases__):
        found |= {} if parent is BaseModel else sentences(parent)
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):
        # A class that was typed at a prompt has no source.
        return found
    for statement, following in pairwise(getattr(definition, "body", [])):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _shown(cls: Any) -> dict[str, FieldInfo]:
    return {name: field for name, field in cls.model_fields.items() if field.repr}


def _default(field: FieldInfo) -> Any:
    if field.is_required():
        return inspect.Parameter.empty
    return field.get_default(call_default_factory=True, validated_data={})


def typed(value: Any) -> str:
    """As it would be typed on the command line."""
    if isinstance(value, BaseModel):
        return f"{type(value).__name__}()"
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str, separators=(",", ":"))


def _values(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        checks = [getattr(note, "func", None) for note in arguments[1:]]
        return " ".join([_values(arguments[0]), *(str(c) for c in checks if isinstance(c, Range))])
    if origin in (Union, UnionType):
        return ", or ".join(dict.fromkeys(_values(a) for a in arguments if a is not NoneType))
    if origin is Literal:
        return " or ".join(json.dumps(choice) for choice in arguments)
    kind = origin or annotation
    return KINDS.get(kind) or getattr(kind, "__name__", str(kind))
