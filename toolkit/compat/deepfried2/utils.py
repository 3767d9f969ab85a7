"""DeepFried2's helpers."""

from numbers import Number
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.compat.deepfried2.spellings import also_takes
from toolkit.graph.nodes import Symbol, zeros
from toolkit.ops import checks
from toolkit.state.variables import Buffer

__all__ = [
    "aslist",
    "count_params",
    "create_param_state_as",
    "expand",
    "flatten",
    "make_tensor",
    "make_tensor_or_tensors",
    "pad",
    "reinit",
    "tensors_for_ndarrays",
    "typename",
]


def flatten(what: Any, types: Any = (list, tuple), none_to_empty: bool = False) -> list[Any]:
    if isinstance(what, types):
        return [leaf for item in what for leaf in flatten(item, types, none_to_empty)]
    return [] if what is None and none_to_empty else [what]


def aslist(what: Any, none_to_empty: bool = False) -> list[Any]:
    if isinstance(what, list | tuple):
        return list(what)
    return [] if what is None and none_to_empty else [what]


def count_params(module: Any, learnable_only: bool = True) -> int:
    return sum(p.readable.size for p in module.parameters() if p.trainable or not learnable_only)


def reinit(module: Any) -> Any:
    for p in module.parameters():
        p.reinit()
    return module


def create_param_state_as(
    other: Any, initial_value: float = 0, prefix: str = "state_for_"
) -> Buffer:
    value = other.get_value(borrow=True)
    return Buffer(
        np.full_like(value, initial_value), dtype=value.dtype, name=f"{prefix}{other.name}"
    )


@also_takes(tup="value")
def expand(value: Any, ndim: int, name: str | None = None, expand_nonnum: bool = False) -> Any:
    """A number, or with `expand_nonnum` anything, `ndim` times. A sequence of that length stays."""
    is_sequence = isinstance(value, list | tuple)
    if is_sequence and len(value) == ndim:
        return value
    if isinstance(value, Number) or expand_nonnum:
        return (value,) * ndim
    if is_sequence:
        raise ValueError(f"expected one number or {ndim} for {name or 'this'}, got {value}")
    return value


def typename(obj: object) -> str:
    return type(obj).__name__


def pad(symb_input: Symbol, padding: Any) -> Symbol:
    """Adds so many zeros to both ends of each axis."""
    pairs = list(
        zip(checks.lengths(symb_input), expand(padding, symb_input.ndim, "padding"), strict=True)
    )
    room = zeros([length + 2 * n for length, n in pairs], symb_input.dtype)
    return pt.set_subtensor(room[tuple(slice(n, n + length) for length, n in pairs)], symb_input)


def make_tensor(dtype: Any, ndim: int, name: str) -> Symbol:
    return pt.tensor(name, dtype=np.dtype(dtype).name, shape=(None,) * ndim)


@also_takes(datas="data", basename="name")
def tensors_for_ndarrays(data: Any, name: str) -> Any:
    """A symbol with the dtype and rank of an array, or a list of those for a list."""
    if isinstance(data, list | tuple):
        return [tensors_for_ndarrays(item, f"{name}_{i}") for i, item in enumerate(data)]
    if not (hasattr(data, "dtype") and hasattr(data, "ndim")):
        raise TypeError(f"expected an array or a list of arrays, got {typename(data)}")
    return make_tensor(data.dtype, data.ndim, name)


make_tensor_or_tensors = tensors_for_ndarrays
