"""What is known, while tracing, of each element of the small arrays in which shapes travel.

Exporters compute a shape from pieces of others. Followed element by element, that gives a length
as an int wherever it is fixed, which broadcasting and the compiler's patterns depend on.
"""

from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.scalar.basic import EQ, Switch
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_made_by, is_symbol, nodes_of
from toolkit.graph.static import measured_axis
from toolkit.ops import checks

LARGEST = 32  # elements of an array that is followed

# Ops that move the elements of some inputs, and read the others as numbers.
_MOVING = {
    **dict.fromkeys([DimShuffle, Reshape, SpecifyShape, Alloc, Subtensor], slice(1)),
    **dict.fromkeys(internals.ADVANCED_READS, slice(1)),
    Join: slice(internals.JOIN_SETTINGS, None),
    MakeVector: slice(None),
}


def _is_small(x: Symbol) -> bool:
    shape = getattr(x.type, "shape", ())
    return hasattr(x.type, "dtype") and None not in shape and prod(shape) <= LARGEST


def _boxed(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array.reshape(shape)


def _is_plain(items: np.ndarray | None) -> bool:
    return items is not None and (items.dtype != object or not any(map(is_symbol, items.flat)))


def _computed(node: Apply, arrays: list[Any]) -> list[np.ndarray] | None:
    values = [np.asarray(array, x.dtype) for array, x in zip(arrays, node.inputs, strict=True)]
    try:
        return list(map(np.asarray, internals.evaluator(node)(*values)))
    except (ValueError, IndexError, AssertionError, NotImplementedError):  # it fails when it runs
        return None


def _element(node: Apply, operands: tuple[Any, ...]) -> Any:
    y = node.outputs[0]
    if is_made_by(y, Switch) and not is_symbol(operands[0]):
        return operands[1 if operands[0] else 2]
    is_length = [is_symbol(x) and measured_axis(x) is not None for x in operands]
    if is_made_by(y, EQ) and any(is_length) and any(not is_symbol(x) and x < 0 for x in operands):
        return False
    pairs = zip(operands, node.inputs, strict=True)
    return node.op(
        *(
            x.astype(old.dtype) if is_symbol(x) else pt.constant(x, dtype=old.dtype)
            for x, old in pairs
        )
    )


def _elementwise(node: Apply, inputs: list[Any]) -> list[np.ndarray] | None:
    shape = node.outputs[0].type.shape
    columns = [np.broadcast_to(items, shape).ravel().tolist() for items in inputs]
    stand_ins = [np.reshape([1 if is_symbol(x) else x for x in each], shape) for each in columns]
    if not (results := _computed(node, stand_ins)):
        return None
    pairs = zip(zip(*columns, strict=True), results[0].flat, strict=True)
    items = [_element(node, xs) if any(map(is_symbol, xs)) else y for xs, y in pairs]
    return [_boxed(items, shape)]


def _moved(node: Apply, inputs: list[Any]) -> list[np.ndarray] | None:
    """Runs the op on the elements' numbers in a list of them all."""
    places, pool, given = range(node.nin)[_MOVING[type(node.op)]], list[Any](), list(inputs)
    if not all(_is_plain(items) for i, items in enumerate(inputs) if i not in places):
        return None
    for i in places:
        given[i] = np.arange(len(pool), len(pool) + inputs[i].size).reshape(inputs[i].shape)
        pool += inputs[i].ravel().tolist()
    results = _computed(node, given) if np.dtype(node.outputs[0].dtype).itemsize >= 4 else None
    return results and [_boxed([pool[int(i)] for i in results[0].flat], results[0].shape)]


class Knowledge:
    """An array's items are an array of numbers, or one of objects with some scalar symbols."""

    def __init__(self) -> None:
        self._items: dict[Symbol, np.ndarray | None] = {}

    def __contains__(self, x: Any) -> bool:
        """Whether a search may stop there."""
        return x in self._items or not _is_small(x)

    def items(self, x: Symbol) -> np.ndarray | None:
        for node in nodes_of([x], self):
            found = self._results(node) if all(map(_is_small, node.outputs)) else None
            self._items.update(zip(node.outputs, found or [None] * node.nout, strict=True))
        return self._found(x)

    def value(self, x: Symbol) -> np.ndarray | None:
        """The array, if all of it is known."""
        return np.asarray(items, x.dtype) if _is_plain(items := self.items(x)) else None

    def _found(self, x: Symbol) -> np.ndarray | None:
        if isinstance(x, Constant):
            return None if x.data is None else np.asarray(x.data)
        if self._items.get(x) is None and _is_small(x) and "int" in x.dtype:
            y = pt.as_tensor_variable(x)
            if y.ndim < 2:
                elements = [y[i] for i in range(y.type.shape[0])] if y.ndim else [y]
                self._items[x] = _boxed(elements, y.type.shape)
        return self._items.get(x)

    def _results(self, node: Apply) -> list[Any] | None:
        op = node.op
        if isinstance(op, Shape):
            return [_boxed(lengths := checks.lengths(node.inputs[0]), (len(lengths),))]
        if isinstance(op, Shape_i):
            return [_boxed([checks.length(node.inputs[0], op.i)], ())]
        if not isinstance(op, (Elemwise, CAReduce, ScalarFromTensor, TensorFromScalar, *_MOVING)):
            return None
        if isinstance(op, SpecifyShape | ScalarFromTensor | TensorFromScalar):
            return [self._found(node.inputs[0])]
        inputs = list(map(self._found, node.inputs))
        if all(map(_is_plain, inputs)):
            return _computed(node, inputs)
        if any(items is None or items.size > LARGEST for items in inputs) or node.nout > 1:
            return None
        if isinstance(op, Elemwise):
            return _elementwise(node, inputs)
        return _moved(node, inputs) if type(op) in _MOVING else None
