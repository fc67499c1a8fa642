"""What a class declares about itself, so that a solver can rely on it."""

from dataclasses import dataclass
from inspect import isfunction
from typing import Any, ClassVar, TypeGuard, TypeVar, cast

from sigcli.core.settings import Settings

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Trait:
    undeclared: Any
    describes: tuple[str, ...]

    def is_outdated_by(self, cls: type) -> bool:
        methods = [
            name
            for name, member in vars(cls).items()
            if isfunction(member) or isinstance(member, property)
            # pydantic gives a class with private attributes a `model_post_init` of its own.
            if not name.startswith(("__", "model_"))
        ]
        if not self.describes:
            return bool(methods)
        # Any method may rest on a private one.
        inherited = {name for parent in cls.__mro__[1:] for name in vars(parent)}
        replaces_private = any(name.startswith("_") and name in inherited for name in methods)
        return replaces_private or any(_defines(cls, method) for method in self.describes)


def trait(undeclared: Value, *describes: str) -> Value:
    """Defines a class attribute that states a fact about these methods, or about all methods.

    A subclass inherits the fact until it overrides one of them, or a private method. The attribute
    then has the `undeclared` value again, unless the subclass states the fact itself.
    """
    return cast(Value, _Trait(undeclared, describes))


class Component(Settings):
    """The base of models, payoffs, objectives and approximators, which have traits."""

    trusted: ClassVar[bool] = trait(False)
    """Whether it has tests of its own. If not, each job first tries its methods for mistakes."""
    thread_safe: ClassVar[bool] = trait(False)
    """Whether its methods keep nothing between calls, so that threads may share the paths."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _settle_traits(cls)


def behaves_as(part: Component, base: type[Value]) -> TypeGuard[Value]:
    """Whether `part` is a `base` with no methods of its own, so that values known for one hold."""
    later = set(type(part).__mro__) - set(base.__mro__)
    return isinstance(part, base) and not any(map(_Trait(None, ()).is_outdated_by, later))


_TRAITS: dict[tuple[type, str], _Trait] = {}
_LAPSED: set[tuple[type, str]] = set()


def _defines(cls: type, name: str) -> bool:
    return name in vars(cls) and (cls, name) not in _LAPSED


def _settle_traits(cls: type) -> None:
    for name, member in list(vars(cls).items()):
        if isinstance(member, _Trait):
            _TRAITS[cls, name] = member
            setattr(cls, name, member.undeclared)
    for (owner, name), rule in _TRAITS.items():
        if not issubclass(cls, owner):
            continue
        # Methods may come from a mixin, so the nearest of the parents that has a say decides.
        for parent in cls.__mro__:
            if _defines(parent, name):
                break
            if rule.is_outdated_by(parent):
                setattr(cls, name, rule.undeclared)
                _LAPSED.add((cls, name))
                break


_settle_traits(Component)
