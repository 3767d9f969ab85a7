"""Converters for PyTensor's shapes, indexing, products and scans."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph import Apply
from pytensor.scan.op import Scan
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from toolkit.graph import internals
from toolkit.onnx.builder import CONVERTERS, Graph, UnsupportedError

FAR = 2**62  # past either end of any axis


@CONVERTERS.register(
    ViewOp, DeepCopyOp, SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar
)
def _identity(graph: Graph, node: Apply, x: str, *_: str) -> str:
    return x


@CONVERTERS.register(Shape, Shape_i)
def _shape(graph: Graph, node: Apply, x: str) -> str:
    shape = graph("Shape", x)
    return graph("Gather", shape, node.op.i) if isinstance(node.op, Shape_i) else shape


@CONVERTERS.register(DimShuffle)
def _dimshuffle(graph: Graph, node: Apply, x: str) -> str:
    order = node.op.new_order
    kept = [axis for axis in order if axis != "x"]
    if dropped := [axis for axis in range(node.inputs[0].ndim) if axis not in kept]:
        x = graph("Squeeze", x, dropped)
    if kept != sorted(kept):
        x = graph("Transpose", x, perm=[sorted(kept).index(axis) for axis in kept])
    added = [place for place, axis in enumerate(order) if axis == "x"]
    return graph("Unsqueeze", x, added) if added else x


@CONVERTERS.register(Reshape)
def _reshape(graph: Graph, node: Apply, x: str, shape: str) -> str:
    return graph("Reshape", x, *graph.operands(node, [shape], "int64", 1), allowzero=1)


@CONVERTERS.register(basic.MakeVector)
def _vector(graph: Graph, node: Apply, *items: str) -> str:
    return graph.vector(graph.operands(node, items, node.op.dtype))


@CONVERTERS.register(basic.Alloc)
def _alloc(graph: Graph, node: Apply, x: str, *shape: str) -> str:
    return graph("Expand", x, graph.vector(graph.operands(node, shape, "int64", 1)))


@CONVERTERS.register(basic.AllocEmpty)
def _empty(graph: Graph, node: Apply, *shape: str) -> str:
    lengths = graph.vector(graph.operands(node, shape, "int64"))
    return graph("Expand", graph.constant(0, node.op.dtype), lengths)


@CONVERTERS.register(basic.ARange)
def _arange(graph: Graph, node: Apply, *bounds: str) -> str:
    dtype = node.op.dtype if node.op.dtype.startswith("float") else "int64"
    return graph.cast(graph("Range", *graph.operands(node, bounds, dtype)), dtype, node.op.dtype)


@CONVERTERS.register(basic.Eye)
def _eye(graph: Graph, node: Apply, *sizes: str) -> str:
    rows, columns, offset = graph.operands(node, sizes, "int64")
    diagonal = graph("Unsqueeze", graph("Add", graph("Range", 0, rows, 1), offset), [1])
    return graph.cast(
        graph("Equal", diagonal, graph("Range", 0, columns, 1)), "bool", node.op.dtype
    )


@CONVERTERS.register(basic.Join)
def _join(graph: Graph, node: Apply, *inputs: str) -> str:
    axis, parts = internals.axis_and_rest(node.op, [getattr(x, "data", None) for x in node.inputs])
    first = node.nin - len(parts)
    operands = graph.operands(node, inputs[first:], node.outputs[0].dtype, first)
    return graph("Concat", *operands, axis=axis)


@CONVERTERS.register(basic.Split)
def _split(graph: Graph, node: Apply, x: str, *settings: str) -> list[str]:
    axis, _ = internals.axis_and_rest(node.op, [getattr(x, "data", None) for x in node.inputs[1:]])
    sizes = graph.cast(settings[-1], node.inputs[-1].dtype, "int64")
    return graph.several(len(node.outputs), "Split", x, sizes, axis=axis)


@CONVERTERS.register(Dot, Blockwise)
def _product(graph: Graph, node: Apply, *inputs: str) -> str:
    if not isinstance(getattr(node.op, "core_op", node.op), Dot):
        raise UnsupportedError
    return graph("MatMul", *graph.operands(node, inputs, node.outputs[0].dtype))


def _sliced(graph: Graph, x: str, axis: int, part: slice) -> str:
    if part == slice(None):
        return x
    step = graph.constant(1) if part.step is None else part.step
    is_forward = graph("Greater", step, 0)
    start = part.start or graph("Where", is_forward, 0, -1)
    stop = part.stop or graph("Where", is_forward, FAR, -FAR)
    if part.start and part.step:  # going back from before the start gives nothing
        is_before = graph("Less", graph("Add", start, graph("Gather", graph("Shape", x), axis)), 0)
        stop = graph("Where", graph("And", is_before, graph("Not", is_forward)), FAR, stop)
    start, stop, step = (graph.vector([bound]) for bound in (start, stop, step))
    return graph("Slice", x, start, stop, [axis], step)


def _indexed(graph: Graph, node: Apply, x: str, first: int, names: Sequence[str]) -> str:
    """``x[...]``, where the indices are the node's inputs from the `first` on."""
    symbols = node.inputs[first:]
    if any(index.dtype == "bool" for index in symbols):
        raise UnsupportedError("with a mask (use pt.switch)")
    indices = internals.indices_in_place(node.op, graph.operands(node, names, "int64", first))
    for axis, index in enumerate(indices):
        x = _sliced(graph, x, axis, index) if isinstance(index, slice) else x
    picks = [(axis, index) for axis, index in enumerate(indices) if isinstance(index, str)]
    if sum(bool(getattr(index, "ndim", 0)) for index in symbols) == 0 or len(picks) == 1:
        for axis, index in reversed(picks):
            x = graph("Gather", x, index, axis=axis)
        return x
    axes, rank = [axis for axis, _ in picks], node.inputs[0].ndim
    x = graph("Transpose", x, perm=[*axes, *(axis for axis in range(rank) if axis not in axes)])
    shape = graph("Shape", graph("Max", *(index for _, index in picks)))  # they broadcast
    columns = [graph("Unsqueeze", graph("Expand", index, shape), [-1]) for _, index in picks]
    x = graph("GatherND", x, graph("Concat", *columns, axis=-1))
    # As in NumPy, the new axes stand where the indexed ones did, if those were neighbours.
    before, new = axes[0] * (axes[-1] - axes[0] < len(axes)), max(index.ndim for index in symbols)
    order = [*range(new, new + before), *range(new), *range(new + before, new + rank - len(axes))]
    return graph("Transpose", x, perm=order)


@CONVERTERS.register(subtensor.Subtensor, *internals.ADVANCED_READS)
def _subtensor(graph: Graph, node: Apply, x: str, *indices: str) -> str:
    return _indexed(graph, node, x, 1, indices)


@CONVERTERS.register(subtensor.IncSubtensor, *internals.ADVANCED_WRITES)
def _set_subtensor(graph: Graph, node: Apply, x: str, part: str, *indices: str) -> str:
    """Indexes an array of positions in the same way, and scatters to those."""
    shape = graph("Shape", x)
    positions = graph("Reshape", graph("Range", 0, graph("Size", x), 1), shape, allowzero=1)
    chosen = _indexed(graph, node, positions, 2, indices)
    part = graph.cast(part, node.inputs[1].dtype, node.outputs[0].dtype)
    is_set = node.op.set_instead_of_inc
    if not is_set and getattr(node.op, "ignore_duplicates", False):
        part, is_set = graph("Add", _indexed(graph, node, x, 2, indices), part), True
    flat = (
        graph("Reshape", y, [-1])
        for y in (x, chosen, graph("Expand", part, graph("Shape", chosen)))
    )
    reduction = "none" if is_set else "add"
    return graph(
        "Reshape", graph("ScatterElements", *flat, reduction=reduction), shape, allowzero=1
    )


@CONVERTERS.register(Scan)
def _scan(graph: Graph, node: Apply, steps: str, *inputs: str) -> list[str]:
    layout = internals.scan_layout(node.op)
    if not internals.is_plain_scan(node, lambda _: True) or any(
        taps != ((-1,), None) for taps in layout.recurrent
    ):
        raise UnsupportedError("with a stop condition, or with taps further back than one step")
    sequences, rest = inputs[: layout.sequences], inputs[layout.sequences :]
    histories = rest[: len(layout.recurrent)]
    others = rest[len(layout.recurrent) + layout.collected :]
    symbols, results = internals.inner_graph(node.op)
    carried = results[: len(histories)]

    body = Graph(graph)
    turn, going_on, *states = (body.fresh("loop") for _ in range(2 + len(histories)))
    given = [*(body("Gather", x, turn) for x in sequences), *states, *others]
    values = body.convert(results, dict(zip(symbols, given, strict=True)))

    def declared(names: Sequence[str], like: Sequence[Any]) -> list[Any]:
        return [body.declare(n, y.dtype, [None] * y.ndim) for n, y in zip(names, like, strict=True)]

    leaving = [body("Identity", x) for x in (going_on, *values[: len(carried)], *values)]
    inner = body.finish(
        body.fresh("body"),
        [
            body.declare(turn, "int64", []),
            body.declare(going_on, "bool", []),
            *declared(states, carried),
        ],
        [body.declare(leaving[0], "bool", []), *declared(leaving[1:], [*carried, *results])],
    )
    count = graph.cast(steps, node.inputs[0].dtype, "int64")
    firsts = [graph("Gather", x, 0) for x in histories]
    always = graph.constant(True, "bool")
    outputs = graph.several(len(leaving) - 1, "Loop", count, always, *firsts, body=inner)
    stacked = outputs[len(carried) :]
    for i, first in enumerate(firsts):
        stacked[i] = graph("Concat", graph("Unsqueeze", first, [0]), stacked[i], axis=0)
    return stacked
