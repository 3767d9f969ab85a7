"""Padding and cropping of the last axes."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.compiler.padding import flanked
from toolkit.functional._checks import Length, items_of, whole
from toolkit.graph.nodes import Symbol, is_float, is_symbol
from toolkit.ops import checks
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import tensor

# The element that each position, inside or outside an axis of some length, copies.
_SOURCES: dict[str, Callable[[Symbol, Any], Symbol]] = {
    "reflect": lambda position, length: length - 1 - abs(length - 1 - abs(position)),
    "replicate": lambda position, length: pt.clip(position, 0, length - 1),
    "circular": lambda position, length: position % length,
}


def _larger(a: Any, b: Any) -> Any:
    return pt.maximum(a, b) if is_symbol(a) or is_symbol(b) else max(a, b)


def _require_at_least(x: Symbol, axis: int, least: Any) -> Symbol:
    expected = "a greater length" if is_symbol(least) else f"a length of at least {least}"
    message = f"expected {expected} on axis {axis} for this padding, got shape {{0}}"
    return checks.require(x, checks.length(x, axis) >= least, message)


def _cropped(x: Symbol, axis: int, before: Any, after: Any) -> tuple[Symbol, Any, Any]:
    """Applies what is negative of the padding, and returns the rest."""
    if not any(is_symbol(n) or n < 0 for n in (before, after)):
        return x, before, after
    start, cut = _larger(-before, 0), _larger(-after, 0)
    x = _require_at_least(x, axis, start + cut)
    kept = slice(start, checks.length(x, axis) - cut)
    return x[(slice(None),) * axis + (kept,)], before + start, after + cut


def _filled(x: Symbol, axis: int, before: Any, after: Any, value: Symbol) -> Symbol:
    x, before, after = _cropped(x, axis, before, after)
    return flanked(x, axis, before, after, value)


def _copied(x: Symbol, axis: int, before: Any, after: Any, mode: str) -> Symbol:
    if mode == "circular":  # it wraps round what is left after cropping
        x, before, after = _cropped(x, axis, before, after)
    reach = _larger(before, after) if mode == "reflect" else 0
    x = _require_at_least(x, axis, _larger(_larger(reach, -before - after), 0) + 1)
    length = checks.length(x, axis)
    indices = _SOURCES[mode](pt.arange(-before, length + after, dtype="int64"), length)
    return Take(axis)(x, indices) if is_float(x) else pt.take(x, indices, axis)


def _fill_value(value: Any, dtype: str) -> Symbol:
    if is_symbol(value):
        checks.require(value, value.ndim == 0, "expected one number for value, got shape {0}")
        return value.astype(dtype)
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"expected a number for value, got {value!r}")
    with np.errstate(all="ignore"):
        filler = np.array(value).astype(dtype)
    if filler.dtype.kind != "f" and filler != value:
        raise ValueError(f"expected a value that {dtype} can hold, got {value}")
    return pt.constant(filler, dtype=dtype)


def pad(input: Symbol, pad: Sequence[Length], mode: str = "constant", value: Any = None) -> Symbol:
    """Pads or crops the last axes of an array.

    An axis of length n becomes ``before + n + after`` long. The other axes and the dtype stay.

    Parameters
    ----------
    pad : sequence of int
        The amounts before and after each axis, starting from the last axis, as in
        ``(left, right, top, bottom)``. A negative amount crops.
    mode : {"constant", "reflect", "replicate", "circular"}
        What the padding holds: `value`, the mirror image without the edge itself, copies of the
        edge, or the values from the other end.
    value : number, optional
        The filler for "constant", by default 0.

    Examples
    --------
    >>> from toolkit import functional
    >>> functional.pad([1, 2, 3], (2, 1), mode="reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    x, amounts = tensor(input), items_of(pad)
    if not isinstance(amounts, tuple | list) or len(amounts) % 2:
        raise ValueError(f"expected pad to hold (before, after) for each axis in turn, got {pad!r}")
    amounts = [whole(None, "pad", n, -np.inf) for n in amounts]
    if arguments.one_of(None, "mode", mode, ("constant", *_SOURCES)) != "constant" and value:
        raise ValueError(f"a value needs mode='constant', got mode={mode!r}")
    filler, axes = _fill_value(0 if value is None else value, x.dtype), len(amounts) // 2
    checks.require(x, x.ndim >= axes, f"expected input of rank {axes} or more, got shape {{0}}")
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if not any(is_symbol(n) or n for n in (before, after)):
            continue
        if mode == "constant":
            x = _filled(x, x.ndim - 1 - i, before, after, filler)
        else:
            x = _copied(x, x.ndim - 1 - i, before, after, mode)
    return x
