"""PyTensor's padding with an array's own values, as gathers, reductions and joins."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply

from toolkit.graph.nodes import Symbol, broadcast, is_float
from toolkit.graph.static import static_value
from toolkit.ops import checks


def _mirrored(position: Symbol, period: Symbol, last: Symbol) -> Symbol:
    return pt.minimum(position % period, last - position % period)


# Where position i of an axis of length n gets its value.
_SOURCES: dict[str, Callable[[Symbol, Any], Symbol]] = {
    "edge": lambda i, n: pt.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % pt.maximum(n, 1),
    "reflect": lambda i, n: _mirrored(i, pt.maximum(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda i, n: _mirrored(i, pt.maximum(2 * n, 1), 2 * n - 1),
}
_STATISTICS: dict[str, Callable[..., Symbol]] = {
    "maximum": pt.max,
    "minimum": pt.min,
    "mean": pt.mean,
}


def uses_own_values(node: Apply) -> bool:
    """Whether `padded` can stand for this Pad node."""
    is_plain = is_float(node.inputs[0]) and not node.op.has_stat_length
    return node.op.pad_mode in _SOURCES or (node.op.pad_mode in _STATISTICS and is_plain)


def padded(x: Symbol, widths: Symbol, mode: str) -> Symbol:
    """Leaves out the axes that are known to stay, so that a NaN does not spread along them."""
    known = static_value(widths)
    table = (
        pt.broadcast_to(widths, (x.ndim, 2))
        if known is None
        else np.broadcast_to(known, (x.ndim, 2)).astype("int64")
    )
    for axis in range(x.ndim):
        if known is None or table[axis].any():
            x = _along(x, axis, table[axis], mode)
    return x


def _along(x: Symbol, axis: int, widths: Any, mode: str) -> Symbol:
    n, before, after = x.shape[axis], widths[0], widths[1]
    x = checks.require(x, pt.ge(widths, 0), "expected widths of at least 0 to pad by")
    message = f"expected values on axis {axis} to pad with, got shape {{0}}"
    x = checks.require(x, (n > 0) | pt.eq(widths, 0), message)
    if mode in _SOURCES:
        positions = pt.arange(-before, n + after, dtype="int64")
        return x[(slice(None),) * axis + (_SOURCES[mode](positions, n),)]
    filler = _STATISTICS[mode](x, axis, keepdims=True).astype(x.dtype)
    return flanked(x, axis, before, after, filler)


def flanked(x: Symbol, axis: int, before: Any, after: Any, value: Symbol) -> Symbol:
    """`x` with that many entries of `value` before and after it on an axis."""
    shape = checks.lengths(x)
    first, last = (
        broadcast(value, [*shape[:axis], n, *shape[axis + 1 :]]) for n in (before, after)
    )
    return pt.concatenate([first, x, last], axis)
