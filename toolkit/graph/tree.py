"""Nests of lists, tuples and dicts: taking them apart into arrays, and putting them together."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from toolkit.graph.nodes import is_symbol

Path = tuple[Hashable, ...]
Entries = Collection[tuple[Any, Any]] | None  # a container's keys and items; None for a leaf
Visit = tuple[Path, Any, Entries]
# A hashable account of a nest, parents first: (a container's type, its keys), (STATIC, value), or
# (LEAF, dtype, rank or which axes have length 1).
Structure = tuple[tuple[Any, ...], ...]
LEAF, STATIC = "leaf", "static"


class KeptDict(dict[str, Any]):
    """A mapping that keeps its type through this module's functions; others become dicts."""


def to_array(value: Any) -> np.ndarray:
    """Any array-like as an array of real numbers or booleans."""
    if is_symbol(value) and not hasattr(value, "__array__"):  # as parameters and buffers have
        raise TypeError(
            "expected an array, got a symbolic variable; call the module, not its forward, and "
            "compute with a parameter's numbers as p.numpy()"
        )
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError("expected an array, got one with masked values; fill them first")
    if re.search("bfloat16|float8", str(getattr(value, "dtype", ""))):  # which NumPy lacks
        value = value.float() if hasattr(value, "float") else value.astype("float32")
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


def entries_of(value: Any) -> Entries:
    if isinstance(value, (tuple, list)):
        return list(enumerate(value))
    return list(value.items()) if isinstance(value, Mapping) else None


def _entries_above_arrays(value: Any) -> Entries:
    return None if type(value) is np.ndarray or is_list_of_numbers(value) else entries_of(value)


def walk(
    nest: Any,
    entries: Callable[[Any], Entries] = entries_of,
    path: Path = (),
    above: tuple[int, ...] = (),
) -> list[Visit]:
    """Every container and leaf, parents first. `entries` says what counts as a container.

    One that is met inside itself, or whose id is in `above`, counts as a leaf there.
    """
    own = None if id(nest) in above else entries(nest)
    visits = [(path, nest, own)]
    if own:
        above = (*above, id(nest))
        for key, item in own:
            visits += walk(item, entries, (*path, key), above)
    return visits


def _branch(container: Any, entries: Collection[tuple[Any, Any]]) -> tuple[Any, ...]:
    is_kept = isinstance(container, (tuple, KeptDict))
    kind = type(container) if is_kept else list if isinstance(container, list) else dict
    return kind, tuple([key for key, _ in entries])


def _leaf(value: Any, leaves: list[Any]) -> tuple[Any, ...]:
    if type(value) is not np.ndarray or value.dtype.kind not in "fiub":
        if value is None or isinstance(value, (bool, np.bool_, str)):
            return STATIC, value
        if is_symbol(value):
            leaves.append(value)
            return (LEAF,)
        value = to_array(value)
    leaves.append(value)
    shape = value.shape
    return LEAF, value.dtype, _ones_of(shape) if 1 in shape else len(shape)


@lru_cache(maxsize=256)
def _ones_of(shape: tuple[int, ...]) -> tuple[bool, ...]:
    return tuple(n == 1 for n in shape)


def flatten(nest: Any, leaves: list[Any]) -> Structure:
    """Appends a nest's arrays and symbols to `leaves`, and returns its structure."""
    if type(nest) is np.ndarray or nest is None or type(nest) is bool:  # as on most calls
        return (_leaf(nest, leaves),)
    visits = walk(nest, _entries_above_arrays)
    return tuple([_leaf(x, leaves) if own is None else _branch(x, own) for _, x, own in visits])


def unflatten(structure: Iterable[tuple[Any, ...]], leaves: Iterator[Any]) -> Any:
    kind, *details = next(rest := iter(structure))
    if kind is LEAF:
        return next(leaves)
    if kind is STATIC:
        return details[0]
    items = [unflatten(rest, leaves) for _ in details[0]]
    is_dict = issubclass(kind, dict)
    return kind(zip(details[0], items, strict=True)) if is_dict else sequence(kind, items)


def sequence(kind: Any, items: list[Any]) -> Any:
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def leaves_by_path(nest: Any, lists_are_arrays: bool = False) -> dict[Path, Any]:
    """All but the containers and None."""
    visits = walk(nest, _entries_above_arrays if lists_are_arrays else entries_of)
    return {path: x for path, x, own in visits if own is None and x is not None}


def map_with_paths(
    function: Callable[[Path, Any], Any], nest: Any, lists_are_arrays: bool = False
) -> Any:
    """A like nest of ``function(path, leaf)``, for each of `leaves_by_path`."""
    structure = [
        (STATIC, None if x is None else function(path, x)) if own is None else _branch(x, own)
        for path, x, own in walk(nest, _entries_above_arrays if lists_are_arrays else entries_of)
    ]
    return unflatten(structure, iter(()))


def has_symbols(*nests: Any) -> bool:
    others = [nest for nest in nests if type(nest) is not np.ndarray]
    return bool(others) and any(is_symbol(x) for _, x, _ in walk(others))
