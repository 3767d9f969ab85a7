"""Checks for lengths and settings that may themselves be symbols.

The functions here have no owner to name in an error, because whoever calls them adds the name.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, is_symbol, zeros
from toolkit.ops import checks
from toolkit.support import arguments

Sizes: TypeAlias = int | Sequence[int]
Length: TypeAlias = int | Symbol
Number: TypeAlias = float | Symbol


def require_length(
    x: Symbol, axis: int, size: Length, message: str, has_rank: bool = True
) -> Symbol:
    """As `checks.require_length`. In `message`, ``{size}`` stands for the expected length."""
    if isinstance(size, int):
        message = message.replace("{size}", str(size))
        return checks.require_length(x, axis, size, message, has_rank)
    message, shown = message.replace("{size}", "{1.shape[0]}"), zeros((size,), "bool")
    checks.require(x, has_rank and -x.ndim <= axis < x.ndim, message, shown)
    return checks.require(x, pt.eq(checks.length(x, axis), size), message, shown)


def require_shape(x: Symbol, name: str, shape: Sequence[Length]) -> Symbol:
    fits = checks.equal(checks.lengths(x), shape)
    if fits is True:
        return x
    message = f"expected {name} of shape {{1}}, got {{0}}"
    known = [None if is_symbol(n) else n for n in shape]
    return checks.require(x, fits, message, zeros(shape, "bool"), known=known)  # type: ignore[arg-type]


def require_axis(x: Symbol, dim: int) -> int:
    """`dim`, checked to be an axis of `x`."""
    dim = arguments.integer(None, "dim", dim)
    message = f"expected an input with an axis {dim}, got shape {{0}}"
    checks.require(x, -x.ndim <= dim < x.ndim, message)
    return dim


def broadcasts(x: Symbol, y: Symbol, skip: int = 0) -> Any:
    """Whether all but the last `skip` axes broadcast together, as a condition for `require`."""
    pairs = zip(checks.lengths(x)[::-1][skip:], checks.lengths(y)[::-1][skip:], strict=False)
    return checks.all_of([checks.equal([a], [b]) for a, b in pairs if not (is_one(a) or is_one(b))])


def is_one(length: Length) -> bool:
    return not is_symbol(length) and length == 1


def whole(owner: object, name: str, value: Any, least: float = 1) -> Any:
    """As `arguments.whole`, but an integer symbol passes, as an int if it is a constant."""
    if is_symbol(value):
        if value.ndim or "int" not in value.dtype:
            raise TypeError(
                f"{arguments.prefix(owner)}expected an integer for {name}, got a {value.dtype} "
                f"symbol of rank {value.ndim}"
            )
        known = pt.get_scalar_constant_value(value, raise_not_constant=False)
        if is_symbol(known):
            return value.astype("int64")
        value = int(known)
    return arguments.whole(owner, name, value, least)


def items_of(value: Any) -> Any:
    """A vector, such as ``x.shape[2:]``, as a list. Anything else stays as it is."""
    return list(value) if getattr(value, "ndim", None) == 1 else value


def per_axis(owner: object, name: str, value: Any, axes: int) -> list[Any]:
    """As `arguments.per_axis`, for lengths that may be symbols."""
    value = items_of(value)
    values = value if isinstance(value, tuple | list) else [value] * axes
    if len(values) != axes:
        raise ValueError(
            f"{arguments.prefix(owner)}expected one integer or {axes} for {name}, got {value}"
        )
    return [whole(owner, name, item) for item in values]


def number(x: Symbol, name: str, value: Any, least: float = -np.inf) -> Any:
    """A setting as a constant that does not widen `x`. Symbols and arrays pass as they are."""
    if is_symbol(value) or (isinstance(value, np.ndarray) and value.ndim):
        return value
    return np.array(arguments.number(None, name, value, least), x.dtype)
