"""DeepFried2's helpers."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, zeros
from toolkit.ops import checks
from toolkit.state.variables import Buffer

__all__ = [
    "aslist",
    "count_params",
    "create_param_state_as",
    "expand",
    "flatten",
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


def reinit(module: Any) -> None:
    for p in module.parameters():
        p.reinit()


def create_param_state_as(
    other: Any, initial_value: float = 0, prefix: str = "state_for_"
) -> Buffer:
    value = other.get_value(borrow=True)
    return Buffer(
        np.full_like(value, initial_value), dtype=value.dtype, name=f"{prefix}{other.name}"
    )


def expand(value: Any, ndim: int, name: str | None = None) -> Any:
    """A number, repeated `ndim` times. A sequence must have that length."""
    if not isinstance(value, list | tuple):
        return (value,) * ndim
    if len(value) != ndim:
        raise ValueError(f"expected one number or {ndim} for {name or 'this'}, got {value}")
    return tuple(value)


def typename(obj: object) -> str:
    return type(obj).__name__


def pad(symb_input: Symbol, padding: Any) -> Symbol:
    """Adds so many zeros to both ends of each axis."""
    pairs = list(
        zip(checks.lengths(symb_input), expand(padding, symb_input.ndim, "padding"), strict=True)
    )
    room = zeros([length + 2 * n for length, n in pairs], symb_input.dtype)
    return pt.set_subtensor(room[tuple(slice(n, n + length) for length, n in pairs)], symb_input)


def tensors_for_ndarrays(data: Any, name: str) -> Any:
    """A symbol with the dtype and rank of an array, or a list of those for a list."""
    if isinstance(data, list | tuple):
        return [tensors_for_ndarrays(item, f"{name}_{i}") for i, item in enumerate(data)]
    if not isinstance(data, np.ndarray):
        raise TypeError(f"expected an array or a list of arrays, got {typename(data)}")
    return pt.tensor(name, dtype=data.dtype.name, shape=(None,) * data.ndim)


make_tensor_or_tensors = tensors_for_ndarrays
