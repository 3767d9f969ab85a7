"""Finding what a module holds, and noticing when any of it has changed."""

from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from toolkit.variables import Parameter, State


class Holder:
    """An object whose attributes are searched for state: a module."""

    __slots__ = ()


def _entries(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Holder | SimpleNamespace) or (
        is_dataclass(type(value)) and hasattr(value, "__dict__")
    ):
        value = vars(value)
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else None


def walk(value: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Modules, containers and state under each dotted name they have, parents first."""
    entries = _entries(value)
    if isinstance(value, set | frozenset) and any(isinstance(x, Holder | State) for x in value):
        raise TypeError(
            f"{path}: a set gives its modules and parameters no names; use a list or dict"
        )
    if isinstance(value, State):
        yield path, value
    elif entries is not None and id(value) not in above:
        yield path, value
        for key, item in list(entries):
            if not isinstance(item, str | int | float):
                yield from walk(item, f"{path}.{key}" if path else str(key), (*above, id(value)))


def named(root: Any, kind: type) -> list[tuple[str, Any]]:
    """The members of one kind, each once, under its first name."""
    found: dict[int, tuple[str, Any]] = {}
    for path, member in walk(root):
        if isinstance(member, kind):
            found.setdefault(id(member), (path, member))
    return list(found.values())


def children(root: Holder) -> list[tuple[str, Any]]:
    """The modules that `root` holds itself, not through another module."""
    found: list[tuple[str, Any]] = []
    for path, member in walk(root):
        if (
            path
            and isinstance(member, Holder)
            and not (found and path.startswith(found[-1][0] + "."))
        ):
            found.append((path, member))
    return found


class _Same:
    """Equals only the very object it was made from."""

    __slots__ = ("value",)
    __hash__ = None  # type: ignore[assignment]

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


def _snapshot(container: Any) -> Any:
    def keep(value: Any) -> Any:
        return value if _compares_safely(value) else _Same(value)

    if isinstance(container, dict):
        return {key: keep(value) for key, value in container.items()}
    return [keep(value) for value in container]


class Watch:
    """A snapshot of all attributes and containers under some objects.

    Comparing it is one list comparison that runs in C, mostly on identities, so every call can
    afford it. It also sees what no ``__setattr__`` would, such as an append to a list of layers.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        found: dict[int, tuple[str, Any]] = {}
        for root in roots:
            if id(getattr(root, "__dict__", None)) in found:
                continue
            for path, member in walk(
                getattr(root, "__dict__", None), type(root).__name__, (id(root),)
            ):
                if isinstance(member, Parameter):
                    member = member.flags
                elif isinstance(member, State | tuple):
                    continue
                elif not isinstance(member, dict | list):
                    member = vars(member)
                found.setdefault(id(member), (path, member))
        self._paths = [path for path, _ in found.values()]
        self._live = [container for _, container in found.values()]
        self._then = [_snapshot(container) for container in self._live]

    def is_current(self) -> bool:
        try:
            return self._then == self._live
        except (ValueError, TypeError):  # a number has been replaced by an array
            return False

    def changed_values(self) -> list[str]:
        """The names of attributes that now hold other numbers or arrays."""
        names = []
        for path, then, live in zip(self._paths, self._then, self._live, strict=True):
            for key, old in then.items() if isinstance(then, dict) else ():
                new = live.get(key)
                is_value = type(new) in (int, float) or hasattr(new, "__array__")
                if is_value and (
                    old.value is not new if isinstance(old, _Same) else repr(old) != repr(new)
                ):
                    names.append(f"{path}.{key}")
        return names
