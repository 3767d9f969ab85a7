"""Lowers ``pytensor.xtensor`` to plain arrays, one node at a time."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor, nodes_of, reapply, rebuild


def has_named_axes(node: Apply) -> bool:
    return type(node.op).__module__.startswith("pytensor.xtensor")


def without_names(node: Apply, inputs: Sequence[Symbol]) -> list[Symbol] | None:
    """The node's outputs, each as a plain array that only a last node gives its names."""
    from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor
    from pytensor.xtensor.type import XTensorType

    def is_named(x: Symbol) -> bool:
        return isinstance(x.type, XTensorType)

    def plain(x: Symbol) -> Symbol:
        if x.owner and isinstance(x.owner.op, XTensorFromTensor):
            return x.owner.inputs[0]
        return pt.constant(x.data, dtype=x.dtype) if isinstance(x, Constant) else x.values

    if isinstance(node.op, XTensorFromTensor):
        return None
    if isinstance(node.op, TensorFromXTensor):
        array = plain(inputs[0])
        return None if array.owner and array.owner.op == node.op else [array]

    arrays: dict[Symbol, Symbol] = {}

    def stand_in(x: Symbol) -> Symbol:
        """`x` on new roots, since PyTensor's rewriter would take in all of the graph behind it."""
        if isinstance(x, Constant):
            return x
        if is_named(x):
            return XTensorFromTensor(x.type.dims)(stand_in(plain(x)))
        if x.owner and not is_tensor(x):  # a slice
            return reapply(x.owner, list(map(stand_in, x.owner.inputs)))[x.index]
        arrays[root := x.type()] = x
        return root

    outputs = Apply(node.op, list(map(stand_in, inputs)), [y.type() for y in node.outputs]).outputs
    lowered = internals.lower_named_axes(
        [*arrays], [y.values if is_named(y) else y for y in outputs]
    )
    if any(has_named_axes(inner) and inner.op == node.op for inner in nodes_of(lowered)):
        return None
    pairs = zip(rebuild(lowered, given=arrays), outputs, strict=True)
    return [XTensorFromTensor(old.type.dims)(y) if is_named(old) else y for y, old in pairs]
