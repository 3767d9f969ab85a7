"""Finding the settings that lie beyond a module's members: in sets, slots and other objects.

An object that holds nothing but settings counts as a whole. Of any other, such as a data set or a
trainer, only the attributes that the traced code names count, since the rest may change every step.
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable

from toolkit.graph.nodes import is_symbol
from toolkit.state.members import Holder
from toolkit.state.reading import is_users, names_read, variables_of

MOST_SETTINGS = 2000  # more values than this in one object are data

_CONSTANTS = (
    *(str, bytes, Number, np.generic, np.dtype, type(None), range, slice),
    *(PurePath, Enum, date, timedelta, SharedVariable, ModuleType),
)


class Container(NamedTuple):
    path: str
    live: Any  # a list, a set, a dict or `Attributes`
    # Whether it is a dict whose order counts. Users loop over theirs, but not over attributes.
    is_ordered: bool = False


class Attributes:
    """Some attributes of an object, as a live view that compares like a dict."""

    __slots__ = ("names", "owner")

    def __init__(self, owner: object, names: Sequence[str]) -> None:
        self.owner, self.names = owner, names

    def get(self, name: str) -> Any:
        return getattr(self.owner, name, ...)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self.get(name)) for name in self.names]

    def __eq__(self, snapshot: object) -> bool:
        return snapshot == {name: getattr(self.owner, name, ...) for name in self.names}


def _slots_of(value: object) -> list[str]:
    """Less those of modules, which hold their caches."""
    return [
        name
        for cls in type(value).__mro__
        if "__slots__" in vars(cls) and not cls.__module__.startswith("toolkit.")
        for name, member in vars(cls).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _dict_of(value: object) -> dict[str, Any] | None:
    return vars(value) if type(value).__dictoffset__ else None


def _attribute_values(value: object) -> list[Any] | None:
    own, slots = _dict_of(value), _slots_of(value)
    if own is None and not slots:
        return None
    return [*(own or {}).values(), *(getattr(value, name, None) for name in slots)]


def _is_constant(value: object) -> bool:
    """Whether it can only be replaced, and not edited. Functions and properties count as such."""
    return isinstance(value, _CONSTANTS) or hasattr(type(value), "__get__")


def _is_data(value: object) -> bool:
    return hasattr(type(value), "__array__") or is_symbol(value)


def _is_declared(value: object) -> bool:
    return isinstance(value, SimpleNamespace | Namespace) or is_dataclass(type(value))


def _holds_only_settings(value: object) -> bool:
    """Whether it is made of constants, functions, containers and objects that hold such."""
    todo = [value]
    for _ in range(MOST_SETTINGS):
        if not todo:
            return True
        x = todo.pop()
        if _is_constant(x):
            continue
        if isinstance(x, Holder) or _is_data(x) or type(x).__module__.startswith("toolkit."):
            return False
        if isinstance(x, dict | list | tuple | set | frozenset):
            todo += x.values() if isinstance(x, dict) else x
        elif x is value or not callable(x):
            if (inner := _attribute_values(x)) is None:
                return False
            todo += inner
    return False


def is_settings_object(value: object) -> bool:
    """Whether an argument is a bag of settings, as opposed to something to make an array of."""
    if hasattr(value, "__len__") or _is_constant(value):
        return False
    return _holds_only_settings(value)


class Search:
    """Collects the containers of the settings that the traces of some `roots` may have read."""

    def __init__(self, roots: Sequence[Any], known: Iterable[Container]) -> None:
        """`known` are the containers of the roots' members, at which the search starts too."""
        self._roots = roots
        self._seen: set[int] = set()
        self.found = {id(item.live): item for item in known}
        self.functions: list[FunctionType] = []
        for item in list(self.found.values()):
            self._enter(item)
        for root in roots:
            self._visit_root(root)

    @cached_property
    def _names(self) -> set[str]:
        owners = [f.__self__ for f in self._roots if isinstance(f, MethodType)]
        inner = [f.func for f in self._roots if isinstance(f, partial)]
        return names_read([*self._roots, *owners, *inner])

    def _visit_root(self, root: Any) -> None:
        name = type(root).__name__
        if isinstance(root, FunctionType):
            self.functions.append(root)
            if is_users(root):
                for variable, value in variables_of(root).items():
                    self._visit(variable, value, is_named=True)
        elif isinstance(root, partial):
            self._visit_root(root.func)
            self._visit(name, (root.args, root.keywords), is_named=True)
        elif isinstance(root, MethodType):
            self._visit_root(root.__func__)
            self._visit(type(root.__self__).__name__, root.__self__, is_named=True)
        elif not _is_constant(root):
            self._visit_whole(name, root)

    def _add(self, item: Container, is_named: bool = False) -> None:
        if id(item.live) not in self.found:
            self.found[id(item.live)] = item
            self._enter(item, is_named)

    def _enter(self, item: Container, is_named: bool = False) -> None:
        if isinstance(item.live, list | set):
            for value in item.live:
                self._visit(item.path, value, is_named)
            return
        for key, value in list(item.live.items()):
            if not str(key).startswith("__"):
                self._visit(f"{item.path}.{key}", value, is_named)

    def _visit(self, path: str, value: Any, is_named: bool) -> None:
        """`is_named` says that the traced code is known to name what is at `path`."""
        if _is_constant(value) or _is_data(value) or id(value) in self._seen:
            return
        if isinstance(value, dict | list | set) and not isinstance(value, Holder):
            self._add(Container(path, value, isinstance(value, dict)), is_named)
        elif isinstance(value, tuple | frozenset):
            for item in value:
                self._visit(path, item, is_named)
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, Holder) and id(vars(value)) in self.found:
            return
        elif id(_dict_of(value)) in self.found or _counts_as_a_whole(value):
            self._visit_whole(path, value)
        elif (is_users(type(value)) or _is_declared(value)) and (
            is_named or _last_name(path) in self._names
        ):
            self._seen.add(id(value))
            names = names_read([value], self._names)
            own = [name for name in (*(_dict_of(value) or ()), *_slots_of(value)) if name in names]
            self._add(Container(path, Attributes(value, own)), is_named=True)
            self._visit_class(type(value))

    def _visit_whole(self, path: str, value: object) -> None:
        self._seen.add(id(value))
        if (own := _dict_of(value)) is not None:
            self._add(Container(path, own))
        if slots := _slots_of(value):
            self._add(Container(path, Attributes(value, slots)))
        self._visit_class(type(value))

    def _visit_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if id(base) not in self._seen and is_users(base):
                self._seen.add(id(base))
                if any(_class_settings(base)):
                    self._add(Container(base.__name__, vars(base)))


def _counts_as_a_whole(value: object) -> bool:
    if type(value).__module__.startswith(("toolkit.", "pytensor.")):
        return False
    if _is_declared(value):
        return not any(isinstance(x, Holder) for x in _attribute_values(value) or ())
    return _holds_only_settings(value)


def _class_settings(cls: type) -> Iterator[str]:
    for name, value in vars(cls).items():
        is_special = name.startswith("__") or hasattr(type(value), "__get__")
        if not is_special and _holds_only_settings(value):
            yield name


def _last_name(path: str) -> str:
    return next((part for part in reversed(path.split(".")) if not part.isdigit()), path)
