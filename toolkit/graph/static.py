"""What can be known of a symbol's value while tracing, from a few nodes around it."""

from typing import Any

import numpy as np
from pytensor.graph import Constant
from pytensor.scalar.basic import Cast
from pytensor.tensor.basic import MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor

from toolkit.graph import internals
from toolkit.graph.nodes import Promotion, Symbol, is_made_by

DEPTH = 10  # of the search, in nodes
LARGEST = 32  # elements of a value that is worth computing

_COMPUTED = (DimShuffle, Elemwise, CAReduce, MakeVector, ScalarFromTensor, TensorFromScalar)


def _entry(x: Symbol) -> tuple[Symbol, int] | None:
    """`vector` and `i`, if `x` is ``vector[i]`` for a constant `i`."""
    if not (is_made_by(x, Subtensor) and x.ndim == 0 and x.owner.nin == 2):
        return None
    vector, index = x.owner.inputs
    position = static_value(index, 2)
    if position is None:
        return None
    if is_made_by(vector, Subtensor) and (whole := vector.owner.inputs[0]).ndim == 1:
        bounds = [static_value(bound, 2) for bound in vector.owner.inputs[1:]]
        if whole.type.shape[0] is not None and all(bound is not None for bound in bounds):
            (part,) = internals.basic_indices(vector.owner.op, bounds)
            places = range(whole.type.shape[0])[part]
            if -len(places) <= position < len(places):  # as in shape[:-1][i]
                return whole, places[position]
    return vector, int(position)


def measured_axis(x: Symbol) -> tuple[Symbol, int] | None:
    """`array` and `axis`, if `x` is ``array.shape[axis]``, in any dtype."""
    while is_made_by(x, DimShuffle) or is_made_by(x, Cast):
        x = x.owner.inputs[0]
    if is_made_by(x, Shape_i):
        return x.owner.inputs[0], x.owner.op.i
    shape, axis = _entry(x) or (x, None)
    shape = shape.owner.inputs[0] if is_made_by(shape, Cast) else shape
    if axis is None or not is_made_by(shape, Shape):
        return None
    (array,) = shape.owner.inputs
    return (array, axis % array.ndim) if -array.ndim <= axis < array.ndim else None


def static_value(x: Symbol, depth: int = DEPTH) -> Any:
    """The value of a small array that depends on constants and known lengths alone, or None."""
    shape, node = getattr(x.type, "shape", ()), x.owner
    if None in shape or np.prod(shape) > LARGEST:
        return None
    if isinstance(x, Constant):
        return x.data
    if node is None or not depth:
        return None
    if isinstance(node.op, Promotion):
        return static_value(node.inputs[0], depth - 1)
    if isinstance(node.op, Shape):
        lengths = node.inputs[0].type.shape
        return None if None in lengths else np.array(lengths, x.dtype)
    if isinstance(node.op, Shape_i | Subtensor) and (measured := measured_axis(x)):
        length = measured[0].type.shape[measured[1]]
        return None if length is None else np.array(length, x.dtype)
    if (entry := _entry(x)) and is_made_by(entry[0], MakeVector):
        items = entry[0].owner.inputs
        is_inside = -len(items) <= entry[1] < len(items)
        return static_value(items[entry[1]], depth - 1) if is_inside else None
    if not isinstance(node.op, _COMPUTED) and not entry:
        return None
    values = []
    for source in node.inputs:
        values.append(static_value(source, depth - 1))
        if values[-1] is None:
            return None
    if isinstance(node.op, DimShuffle) and np.size(values[0]) == 1:  # as every literal is wrapped
        return np.reshape(values[0], shape)
    try:
        return internals.evaluator(node)(*values)[node.outputs.index(x)]
    except (ValueError, IndexError, NotImplementedError):
        return None


def number(x: Symbol) -> Any:
    """The Python number that `x` holds as its only element, or None."""
    value = static_value(x) if all(x.type.broadcastable) else None
    return None if value is None else np.asarray(value).item()
