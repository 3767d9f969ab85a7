"""When two ops are sure to do the same. Equality of ops does not always tell."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import GradClip, GradScale
from pytensor.graph import Apply, Constant
from pytensor.graph.op import HasInnerGraph

from toolkit.graph.nodes import Symbol, is_constant, nodes_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, type)


def _wrapped(op: Any) -> Any:
    return getattr(op, "scalar_op", None) or getattr(op, "core_op", None)


def has_own_pullback(op: OpFromGraph) -> bool:
    return op.pullback_overrides is not None or type(op).pullback is not OpFromGraph.pullback


def is_opaque(op: Any) -> bool:
    """Whether its value or its gradient may depend on something that its equality leaves out.

    That is so for ops from other packages, and for those that keep their gradient's settings.
    """
    if not type(op).__module__.startswith(("pytensor.", "toolkit.")):
        return True
    if isinstance(op, GradScale | GradClip) or getattr(op, "pullback_overrides", None):
        return True
    if isinstance(op, HasInnerGraph):
        return any_opaque(nodes_of(op.inner_outputs))
    return (inner := _wrapped(op)) is not None and is_opaque(inner)


def any_opaque(nodes: Iterable[Apply]) -> bool:
    return any(map(is_opaque, {id(node.op): node.op for node in nodes}.values()))


def _frozen(value: Any) -> Hashable:
    """A key for plain data. Anything else is equal to nothing."""
    if isinstance(value, _PLAIN):
        return type(value), repr(value) if isinstance(value, float) else value
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return type(value), *map(_frozen, value)
    if isinstance(value, dict):
        return dict, *map(_frozen, value.items())
    return object()


def op_key(op: Any) -> Hashable:
    """Equal for ops that compute the same. An op that hides what it computes gets a new key."""
    if not is_opaque(op):
        key: Hashable = op
        return key
    settings = getattr(op, "__dict__", None)
    if isinstance(op, HasInnerGraph) or settings is None or hasattr(op, "__slots__"):
        return object()
    inner = _wrapped(op)
    return (type(op), _frozen(settings)) if inner is None else (type(op), op_key(inner))


def symbol_key(x: Symbol) -> Hashable:
    """The symbol itself or, for a constant number, its value."""
    if is_constant(x) and x.data.size > 1:
        return x
    return (
        (x.type, np.asarray(x.data).tobytes())
        if isinstance(x, Constant) and hasattr(x.type, "dtype")
        else x
    )
