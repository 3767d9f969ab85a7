"""Finding what a module holds."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from toolkit.state.variables import Derived, State


class Holder:
    """An object whose attributes are searched for state: a module."""

    __slots__ = ()

    # An attribute that adds nothing to dotted names, so that a wrapper keeps the wrapped one's.
    _unnamed: str | None = None

    def _after_loading(self) -> None:
        pass


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, str | int | float | PurePath)


def _is_record(value: Any) -> bool:
    """Whether an object is a bag of settings, as opposed to a logger, say, or a data set."""
    if not isinstance(getattr(value, "__dict__", None), dict) or callable(value):
        return False
    is_declared = isinstance(value, SimpleNamespace | Namespace) or is_dataclass(type(value))
    return is_declared or (
        not isinstance(value, dict | list | tuple) and all(map(is_plain, vars(value).values()))
    )


def _entries(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Holder) or _is_record(value):
        value = vars(value)
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else None


def walk(value: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Modules, containers and state under each dotted name they have, parents first."""
    entries = _entries(value)
    if isinstance(value, set | frozenset | deque) and any(
        isinstance(x, Holder | State) for x in value
    ):
        raise TypeError(
            f"{path}: modules and parameters are not found in a {type(value).__name__}; use a "
            "list or dict"
        )
    if isinstance(value, State | Derived):
        yield path, value
    elif entries is not None and id(value) not in above:
        yield path, value
        for key, item in list(entries):
            if not isinstance(item, str | int | float):
                name = "" if isinstance(value, Holder) and key == value._unnamed else str(key)
                yield from walk(item, ".".join(filter(None, (path, name))), (*above, id(value)))


def label(root: object) -> str:
    """What errors call the root of a trace."""
    return str(getattr(root, "_label", type(root).__name__))


def named(root: Any, kind: Any) -> list[tuple[str, Any]]:
    """The members of one kind, each once, under its first name."""
    found: dict[int, tuple[str, Any]] = {}
    for path, member in walk(root):
        if isinstance(member, kind):
            found.setdefault(id(member), (path, member))
    return list(found.values())


def children(root: Holder) -> list[tuple[str, Any]]:
    """The modules that `root` holds itself, under names of their own."""
    found: list[tuple[str, Any]] = []
    for path, member in walk(
        {k: v for k, v in vars(root).items() if k != root._unnamed}, above=(id(root),)
    ):
        if isinstance(member, Holder) and not (found and f"{path}.".startswith(f"{found[-1][0]}.")):
            found.append((path, member))
    return found
