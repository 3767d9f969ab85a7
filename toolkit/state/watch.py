"""Noticing when anything that a module holds has changed."""

import dis
from collections.abc import Iterable, Iterator
from operator import is_
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from toolkit.state.members import Holder, is_plain, walk
from toolkit.state.variables import Derived, Parameter, State


class _Same:
    """Equals only the very object it was made from."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return other is self.value


def _has_identity_equality(value: Any) -> bool:
    return not any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1])


def _compares_safely(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_compares_safely, value))
    return type(value) in (bool, int, float, str) or _has_identity_equality(value) or value is None


class _Order:
    """Equals a dict with the same keys in the same order, which dicts' own equality ignores."""

    __slots__ = ("keys",)

    def __init__(self, mapping: Iterable[Any]) -> None:
        self.keys = list(mapping)

    def __eq__(self, other: Any) -> bool:
        return self.keys == list(other)


class _Reads:
    """Equals a function until a global or closure variable that it names is rebound."""

    __slots__ = ("cells", "names", "values")

    def __init__(self, function: FunctionType) -> None:
        self.cells = function.__closure__ or ()
        self.names = list(_global_names(function.__code__))
        self.values = self._look(function)

    def _look(self, function: FunctionType) -> list[Any]:
        return [*map(function.__globals__.get, self.names), *map(_content, self.cells)]

    def __eq__(self, other: Any) -> bool:
        return all(map(is_, self.values, self._look(other)))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not bound yet
        return None


def _snapshot(container: Any) -> Any:
    def keep(value: Any) -> Any:
        return value if _compares_safely(value) else _Same(value)

    if isinstance(container, list):
        return [keep(value) for value in container]
    return {key: keep(value) for key, value in container.items()}


def _class_settings(cls: type) -> Iterator[Any]:
    """The namespaces of a user's classes that hold settings."""
    for base in cls.__mro__:
        settings = (value for key, value in vars(base).items() if not key.startswith("__"))
        if not base.__module__.startswith("toolkit.") and any(map(is_plain, settings)):
            yield vars(base)


class Container(NamedTuple):
    path: str
    live: Any  # a list or a dict
    # Whether it is a dict whose order counts. Users loop over theirs, but not over attributes.
    is_ordered: bool


def containers(root: Any) -> Iterator[Container]:
    """The lists and dicts, attribute dicts included, that hold all that an object holds."""
    own = getattr(root, "__dict__", None)
    for path, member in walk(own, type(root).__name__, (id(root),)):
        if isinstance(member, Parameter):
            yield Container(path, member.flags, False)
        elif not isinstance(member, State | Derived | tuple):
            live = member if isinstance(member, dict | list) else vars(member)
            yield Container(path, live, not isinstance(member, Holder | list) and live is not own)


class Watch:
    """A snapshot of all attributes and containers under some objects.

    Comparing it is one list comparison that runs in C, mostly on identities, so every call can
    afford it. It also sees what no ``__setattr__`` would, such as an append to a list of layers.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        found: dict[int, Container] = {}
        roots = list(roots)
        for root in roots:
            if id(getattr(root, "__dict__", None)) not in found:
                found.update((id(item.live), item) for item in containers(root))
        self._paths = [item.path for item in found.values()]
        self._live = [item.live for item in found.values()]
        for cls in dict.fromkeys(type(root) for root in roots if isinstance(root, Holder)):
            for namespace in _class_settings(cls):
                self._paths.append(cls.__name__)
                self._live.append(namespace)
        self._then = [_snapshot(container) for container in self._live]
        ordered = [item.live for item in found.values() if item.is_ordered]
        self._live += ordered
        self._then += map(_Order, ordered)
        functions = [root for root in roots if isinstance(root, FunctionType)]
        self._live += functions
        self._then += map(_Reads, functions)

    def is_current(self) -> bool:
        try:
            return self._then == self._live
        except (ValueError, TypeError):  # a number has been replaced by an array
            return False

    def changed_values(self) -> list[str]:
        """The names of attributes that now hold other numbers or arrays."""
        names = []
        for path, then, live in zip(self._paths, self._then, self._live, strict=False):
            for key, old in then.items() if isinstance(then, dict) else ():
                new = live.get(key)
                is_value = type(new) in (int, float) or hasattr(new, "__array__")
                if is_value and (
                    old.value is not new if isinstance(old, _Same) else repr(old) != repr(new)
                ):
                    names.append(f"{path}.{key}")
        return names
