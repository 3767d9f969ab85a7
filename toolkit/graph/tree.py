"""Nests of lists, tuples and dicts: taking them apart into arrays, and putting them together."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from toolkit.graph.nodes import is_symbol

# A hashable account of a nest: (LEAF, dtype, rank or which axes have length 1), (STATIC, value),
# (dict, keys, children), or (a sequence's type, children).
Structure = tuple[Any, ...]
LEAF, STATIC = "leaf", "static"

Path = tuple[Hashable, ...]


class KeptDict(dict[str, Any]):
    """A mapping that keeps its type through this module's functions; others become dicts."""


def _mapping_type(nest: Mapping[Any, Any]) -> Any:
    return type(nest) if isinstance(nest, KeptDict) else dict


def to_array(value: Any) -> np.ndarray:
    """Any array-like as an array of real numbers or booleans."""
    if is_symbol(value):
        raise TypeError(
            "expected an array, got a symbolic variable; call the module, not its forward"
        )
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError("expected an array, got one with masked values; fill them first")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"expected an array, got rows of different lengths ({error})") from None
    if array.dtype == object and all(isinstance(x, Number | np.bool_) for x in array.flat):
        array = np.array(array.tolist())  # as a table with columns of several types gives
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"expected an array of real numbers, got {type(value).__name__} of {array.dtype}"
        )
    return array


def is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, Number | np.bool_ | list)


def flatten(nest: Any, leaves: list[Any]) -> Structure:
    """Appends a nest's arrays and symbols to `leaves`, and returns its structure."""
    if type(nest) is not np.ndarray or nest.dtype.kind not in "fiub":
        if isinstance(nest, tuple | list) and not is_list_of_numbers(nest):
            kind = type(nest) if isinstance(nest, tuple) else list
            return kind, tuple([flatten(item, leaves) for item in nest])
        if nest is None or isinstance(nest, bool | np.bool_ | str):
            return STATIC, nest
        if isinstance(nest, Mapping):
            return (
                _mapping_type(nest),
                tuple(nest),
                tuple([flatten(item, leaves) for item in nest.values()]),
            )
        if is_symbol(nest):
            leaves.append(nest)
            return (LEAF,)
        nest = to_array(nest)
    leaves.append(nest)
    shape = nest.shape
    return LEAF, nest.dtype, _ones_of(shape) if 1 in shape else len(shape)


@lru_cache(maxsize=256)
def _ones_of(shape: tuple[int, ...]) -> tuple[bool, ...]:
    return tuple(n == 1 for n in shape)


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind = structure[0]
    if kind is LEAF:
        return next(leaves)
    if kind is STATIC:
        return structure[1]
    items = [unflatten(child, leaves) for child in structure[-1]]
    if issubclass(kind, dict):
        return kind(zip(structure[1], items, strict=True))
    return sequence(kind, items)


def sequence(kind: Any, items: list[Any]) -> Any:
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def map_with_paths(
    function: Callable[[Path, Any], Any], nest: Any, lists_are_arrays: bool = False
) -> Any:
    """A like nest of ``function(path, leaf)``, where all but containers and None is a leaf."""

    def visit(nest: Any, path: Path) -> Any:
        if isinstance(nest, Mapping):
            return _mapping_type(nest)(
                {key: visit(item, (*path, key)) for key, item in nest.items()}
            )
        if isinstance(nest, tuple | list) and not (lists_are_arrays and is_list_of_numbers(nest)):
            return sequence(type(nest), [visit(item, (*path, i)) for i, item in enumerate(nest)])
        return None if nest is None else function(path, nest)

    return visit(nest, ())


def leaves_by_path(nest: Any, lists_are_arrays: bool = False) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    map_with_paths(found.setdefault, nest, lists_are_arrays)
    return found


def has_symbols(nest: Any) -> bool:
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    if isinstance(nest, tuple | list):
        return any(map(has_symbols, nest))
    return is_symbol(nest)
