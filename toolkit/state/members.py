"""Finding what a module holds."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from toolkit.graph import tree
from toolkit.state.variables import Derived, State


class Holder:
    """An object whose attributes are searched for state: a module."""

    __slots__ = ()

    # An attribute that adds nothing to dotted names, so that a wrapper keeps the wrapped one's.
    _unnamed: str | None = None

    def _sized_for(self, values: Mapping[str, Any], prefix: str) -> "Holder | None":
        """For a module that has yet to learn its sizes, a like one with those in a state dict."""
        return None

    def _take_sizes(self, twin: Any) -> None:
        raise NotImplementedError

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


def entries_of(value: Any) -> tree.Entries:
    """What a module, a bag of settings or a container holds. Only real dicts count as mappings."""
    if isinstance(value, Holder) or _is_record(value):
        value = vars(value)
    return tree.entries_of(value) if isinstance(value, (dict, list, tuple)) else None


def _named_entries(value: Any) -> tree.Entries:
    if (entries := entries_of(value)) is None:
        return None
    unnamed = value._unnamed if isinstance(value, Holder) else None
    kept = [(key, x) for key, x in entries if not isinstance(x, (str, int, float))]
    return [("" if unnamed and key == unnamed else str(key), x) for key, x in kept]


def walk(value: Any, name: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Modules, containers and state under each dotted name they have, parents first."""
    for path, member, entries in tree.walk(value, _named_entries, (name,), above):
        if entries is not None or isinstance(member, (State, Derived)):
            yield _dotted(path), member
        elif isinstance(member, (set, frozenset, deque)) and any(
            isinstance(x, Holder | State) for x in member
        ):
            raise TypeError(
                f"{_dotted(path)}: modules and parameters are not found in a "
                f"{type(member).__name__}; use a list or dict"
            )


def _dotted(path: Iterable[Any]) -> str:
    return ".".join(filter(None, path))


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
    """The modules that `root` holds itself, each under its name. One may have none."""

    def entries(value: Any) -> tree.Entries:
        return None if isinstance(value, Holder) and value is not root else _named_entries(value)

    visits = tree.walk(root, entries)[1:]
    return [(_dotted(path), x) for path, x, _ in visits if isinstance(x, Holder) and x is not root]


def replace(root: Holder, name: str, new: Any) -> None:
    """Puts `new` in the place of the member that has this dotted name."""
    visits = tree.walk(root, entries_of)
    containers = {path: x for path, x, own in visits if own is not None}
    for path, old, _ in visits[1:]:
        steps = [(containers[path[:i]], key) for i, key in enumerate(path)]
        own = (str(key) for x, key in steps if key != getattr(x, "_unnamed", ()))
        if isinstance(old, Holder) and _dotted(own) == name:
            parent, key = steps[-1]
            if isinstance(parent, tuple):
                raise TypeError(f"cannot replace {name}, which is in a tuple; use a list")
            is_container = isinstance(parent, dict | list) and not isinstance(parent, Holder)
            (parent if is_container else vars(parent))[key] = new
            return
