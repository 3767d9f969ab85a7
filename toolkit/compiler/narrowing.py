"""Keeps float32 graphs float32.

NumPy's promotion rules make ``x / np.sqrt(2)`` or ``x / x.shape[0]`` float64. This pass undoes that
before differentiation. Only a cast of data, or state declared float64, starts a wide part.
"""

from collections.abc import Collection, Container, Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar.basic import Cast
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from toolkit.graph.nodes import (
    Promotion,
    Symbol,
    is_float,
    is_tensor,
    leaves_of,
    nodes_of,
    reapply,
    rebuild,
    typed_like,
)


def _is_double(x: Symbol) -> bool:
    return is_tensor(x) and x.dtype == "float64"


def _single(x: Symbol) -> Symbol:
    if not _is_double(x):
        return x
    return (
        pt.constant(x.data.astype("float32"), dtype="float32")
        if isinstance(x, Constant)
        else x.astype("float32")
    )


def _as_traced(node: Apply, inputs: Sequence[Symbol]) -> list[Symbol]:
    """The node, on inputs of the dtypes that it was made for."""
    pairs = zip(inputs, node.inputs, strict=True)
    return reapply(node, [new.astype(old.dtype) if is_tensor(old) else new for new, old in pairs])


def _is_cast(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Cast)


def _widens_on_purpose(node: Apply, from_data: Container[Symbol]) -> bool:
    source = node.inputs[0]
    if source not in from_data or not _is_double(node.outputs[0]) or _is_double(source):
        return False
    if isinstance(node.op, CAReduce):
        return is_float(source)
    is_promotion = source.owner and isinstance(source.owner.op, Promotion)
    return _is_cast(node) and source.dtype != "bool" and not is_promotion


def _narrowed(node: Apply, inputs: list[Symbol]) -> list[Symbol]:
    op, widens = node.op, any(map(_is_double, node.outputs))
    narrow = [_single(x) for x in inputs]
    if _is_cast(node):
        return [narrow[0].astype("float32" if widens else node.outputs[0].dtype)]
    if isinstance(op, Elemwise) and widens:
        narrow = [x if x.dtype == "bool" else x.astype("float32") for x in narrow]
    elif isinstance(op, CAReduce) and widens and getattr(op, "dtype", None):
        op = op.clone(dtype="float32")
    elif isinstance(op, HasInnerGraph) and not hasattr(op, "build_inner_graph"):
        return _as_traced(node, inputs)
    try:
        return list(
            op(*narrow, return_list=True)
            if isinstance(op, HasInnerGraph)
            else op.make_node(*narrow).outputs
        )
    except TypeError:  # an op that insists on float64
        return _as_traced(node, inputs)


def narrow(
    outputs: Sequence[Symbol],
    wide_leaves: Collection[Symbol],
    given: Mapping[Symbol, Symbol] | None = None,
) -> list[Symbol]:
    """`outputs`, computed in float32 except where they derive from something wide on purpose."""
    wide = set(wide_leaves)
    # PyTensor itself casts lengths to float64, as in a mean, so casts of those are not the user's.
    from_data = {x for x in leaves_of(outputs) if is_float(x) or not isinstance(x, Constant)}
    # Wide parts keep exact whatever does not vary.
    varying = {x for x in from_data if not isinstance(x, Constant)}
    for node in nodes_of(outputs):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if not isinstance(node.op, Shape | Shape_i) and not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        if not any(map(_is_double, (*node.inputs, *node.outputs))):
            return None
        if _widens_on_purpose(node, from_data) or not wide.isdisjoint(node.inputs):
            wide.update(filter(_is_double, node.outputs))
            pairs = zip(inputs, node.inputs, strict=True)
            return _as_traced(node, [new if old in varying else old for new, old in pairs])
        return [
            typed_like(_single(y), old)
            for y, old in zip(_narrowed(node, inputs), node.outputs, strict=True)
        ]

    results = rebuild(outputs, rule, given)
    return [new if old in wide else _single(new) for new, old in zip(results, outputs, strict=True)]
