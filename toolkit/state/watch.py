"""Noticing when anything that a module holds has changed."""

from collections.abc import Iterable, Iterator
from operator import is_
from types import FunctionType
from typing import Any

from toolkit.state.members import Holder, walk
from toolkit.state.reading import content, global_names
from toolkit.state.settings import Container, Search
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
        self.names = global_names(function)
        self.values = self._look(function)

    def _look(self, function: FunctionType) -> list[Any]:
        return [*map(function.__globals__.get, self.names), *map(content, self.cells)]

    def __eq__(self, other: Any) -> bool:
        return all(map(is_, self.values, self._look(other)))


def _snapshot(container: Any) -> Any:
    def keep(value: Any) -> Any:
        return value if _compares_safely(value) else _Same(value)

    if isinstance(container, set):
        return set(container)
    if isinstance(container, list):
        return [keep(value) for value in container]
    return {key: keep(value) for key, value in container.items()}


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
        search = Search(roots, found.values())
        watched = search.found.values()
        self._paths = [item.path for item in watched]
        self._live = [item.live for item in watched]
        self._then = [_snapshot(container) for container in self._live]
        ordered = [item.live for item in watched if item.is_ordered]
        self._live += [*ordered, *search.functions]
        self._then += [*map(_Order, ordered), *map(_Reads, search.functions)]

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
                is_value = type(new) in (int, float) or (
                    hasattr(new, "__array__") and not isinstance(new, State)
                )
                if is_value and (
                    old.value is not new if isinstance(old, _Same) else repr(old) != repr(new)
                ):
                    names.append(f"{path}.{key}")
        return names
