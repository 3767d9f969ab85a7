"""Modules that only hold others. Plain lists and dicts do the same, with the same names."""

from collections.abc import Iterable, Iterator, KeysView, Mapping
from itertools import count, takewhile
from typing import Any, Self

from toolkit.layers._common import require_module
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter


def _as_parameter(value: Any) -> Parameter:
    return value if isinstance(value, Parameter) else Parameter(value)


class _Numbered(Module):
    """Children in a row, named "0", "1"... unless they have been given names."""

    _names: tuple[str, ...] | None = None

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        self._fill(list(modules))

    def _checked(self, item: Any, position: object) -> Any:
        return require_module(self, f"at position {position}", item)

    def _keys(self) -> list[str]:
        numbers = takewhile(vars(self).__contains__, map(str, count()))
        return list(numbers if self._names is None else self._names)

    def _fill(self, items: list[Any], names: list[str] | None = None) -> None:
        keys = [str(i) for i in range(len(items))] if names is None else names
        checked = {key: self._checked(item, key) for key, item in zip(keys, items, strict=True)}
        old = self._keys()
        for key in set(keys) - set(old):
            if not isinstance(key, str) or not key or "." in key or hasattr(self, key):
                raise ValueError(
                    f"{type(self).__name__}: expected a name without a dot that is not an "
                    f"attribute's already, got {key!r}"
                )
        for key in old[len(list(takewhile(bool, map(str.__eq__, old, keys)))) :]:
            delattr(self, key)  # from the first change on, since attributes keep their order
        vars(self).update(checked)
        if names is not None:
            self._names = tuple(names)

    def insert(self, index: int, module: Any) -> Self:
        """Puts an item before the one at `index`."""
        items, names = list(self), self._keys()
        items.insert(index, module)
        names.insert(index, next(key for key in map(str, count(len(self))) if key not in names))
        self._fill(items, None if self._names is None else names)
        return self

    def append(self, module: Any) -> Self:
        """Puts an item at the end."""
        return self.insert(len(self), module)

    def extend(self, modules: Iterable[Any]) -> Self:
        """Puts several items at the end."""
        for item in [self._checked(x, i) for i, x in enumerate(modules, len(self))]:
            self.append(item)
        return self

    def add_module(self, name: str, module: Any) -> Self:
        """Puts an item at the end under a name, or in the place of the one that has it."""
        items = dict(zip(self._keys(), self, strict=True)) | {name: module}
        self._fill(list(items.values()), list(items))
        return self

    def pop(self, index: int = -1) -> Any:
        """Removes an item, and returns it."""
        item = self[index]
        del self[index]
        return item

    def __iter__(self) -> Iterator[Any]:
        return map(vars(self).__getitem__, self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def _part(self, modules: list[Any]) -> "_Numbered":
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = self._part(list(self)[index])
        if self._names is not None:
            part._fill(list(part), self._keys()[index])
        part.training_mode = self.training_mode
        return part

    def __setitem__(self, index: int, module: Any) -> None:
        key = self._keys()[index]
        setattr(self, key, self._checked(module, key))

    def __delitem__(self, index: int | slice) -> None:
        items, names = list(self), self._keys()
        del items[index], names[index]
        self._fill(items, None if self._names is None else names)

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)


class ModuleList(_Numbered):
    """A list of modules that you call yourself. It has no forward pass of its own.

    It can be indexed, sliced and looped over. In a state dict its items are named "0", "1" and so
    on.

    Examples
    --------
    >>> from toolkit.layers import Linear
    >>> list(ModuleList(Linear(2, 2, bias=False) for _ in range(2)).state_dict())
    ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(*(() if modules is None else modules))

    def _part(self, modules: list[Any]) -> _Numbered:
        return ModuleList(modules)


class ParameterList(_Numbered):
    """A list of parameters, which a state dict names "0", "1" and so on.

    It can be indexed, sliced and looped over. An array that is put in becomes a `Parameter`.
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__(*(() if values is None else values))

    def _checked(self, item: Any, position: object) -> Any:
        return _as_parameter(item)

    def _part(self, modules: list[Any]) -> _Numbered:
        return ParameterList(modules)

    def extra_repr(self) -> str:
        return ", ".join(str(p.type.shape) for p in self)


class _Keyed(Module):
    """Items in the order of their insertion, named by their keys. They are attributes too."""

    _unnamed = "_items"

    def __init__(self, items: Any) -> None:
        super().__init__()
        self._items: dict[str, Any] = {}
        self.update(() if items is None else items)

    def _checked(self, item: Any, key: str) -> Any:
        return require_module(self, f"for {key!r}", item)

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Adds or replaces items, from a mapping or from pairs."""
        given = dict(items)
        if wrong := [key for key in given if not isinstance(key, str) or not key or "." in key]:
            raise ValueError(
                f"{type(self).__name__}: expected names without a dot as keys, got {wrong[0]!r}"
            )
        self._items.update({key: self._checked(item, key) for key, item in given.items()})

    def keys(self) -> KeysView[str]:
        """Returns the names, in the order in which they were added."""
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        """Returns the items, in the order in which they were added."""
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Returns pairs of a name and its item."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Removes an item, and returns it."""
        return self._items.pop(key)

    def add_module(self, name: str, module: Any) -> Self:
        """Stores `module` under `name`, and returns this container."""
        self[name] = module
        return self

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self.update({key: item})

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __getattr__(self, name: str) -> Any:
        items = vars(self).get("_items", {})
        return items[name] if name in items else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module | Parameter) or name in vars(self).get("_items", ()):
            self[name] = value
        else:
            super().__setattr__(name, value)


class ModuleDict(_Keyed):
    """A dict of modules, which are also its attributes. It has no forward pass of its own.

    A state dict names the modules by their keys, which must be strings without dots.

    Examples
    --------
    >>> from toolkit.layers import Linear
    >>> heads = ModuleDict({"age": Linear(8, 1), "kind": Linear(8, 3)})
    >>> heads["kind"] is heads.kind
    True
    """

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__(modules)


class ParameterDict(_Keyed):
    """A dict of parameters, which a state dict names by their keys.

    They are attributes too. An array that is put in becomes a `Parameter`.
    """

    def __init__(self, parameters: Mapping[str, Any] | Iterable[Any] | None = None) -> None:
        super().__init__(parameters)

    def _checked(self, item: Any, key: str) -> Any:
        return _as_parameter(item)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {p.type.shape}" for name, p in self.items())
