"""Converters for the toolkit's own ops. One that has none is exported as its definition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply

from toolkit.graph.nodes import is_made_by
from toolkit.onnx.builder import CONVERTERS, Graph, UnsupportedError
from toolkit.ops.base import KernelOp
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.dense import Dense
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.random import Uniform
from toolkit.ops.recurrent import Recurrence
from toolkit.ops.softmax import LogSoftmax, Softmax
from toolkit.ops.take import Take
from toolkit.ops.window import AdaptiveSweep

# For each kind of recurrence: ONNX's op, where its gates are among ours, and its attributes.
RECURRENCES: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
}


@CONVERTERS.register(KernelOp)
def _defined(graph: Graph, node: Apply, *inputs: str) -> list[str]:
    if isinstance(node.op, Uniform):
        raise UnsupportedError("(a random draw in eval mode)")
    stand_ins = [x.type() for x in node.inputs]
    pairs = zip(node.op.definition(*stand_ins), node.outputs, strict=True)
    outputs = [y.astype(old.dtype) for y, old in pairs]
    return graph.convert(outputs, dict(zip(stand_ins, inputs, strict=True)))


@CONVERTERS.register(Dense)
def _dense(graph: Graph, node: Apply, x: str, weight: str, *bias: str) -> str:
    if node.inputs[0].ndim == 2:
        return graph("Gemm", x, weight, *bias, transB=1)
    y = graph("MatMul", x, graph("Transpose", weight))
    return graph("Add", y, *bias) if bias else y


def _geometry(sweeps: Sequence[Any]) -> dict[str, Any]:
    size, stride, _, _, dilation, _ = zip(*sweeps, strict=True)
    return {"kernel_shape": size, "strides": stride, "dilations": dilation}


def _padded(graph: Graph, node: Apply, x: str, pads: Sequence[int], value: float = 0) -> str:
    """Pads the spatial axes: all their starts, then all their ends."""
    axes, fill = [*range(2, 2 + len(pads) // 2)], graph.constant(value, node.inputs[0].dtype)
    return graph("Pad", x, pads, fill, axes) if any(pads) else x


def _pads(sweeps: Sequence[Any]) -> list[int]:
    return [s.before for s in sweeps] + [s.reached_padding for s in sweeps]


@CONVERTERS.register(Conv)
def _conv(graph: Graph, node: Apply, *inputs: str) -> str:
    sweeps = node.op.window.sweeps
    return graph("Conv", *inputs, group=node.op.groups, pads=_pads(sweeps), **_geometry(sweeps))


@CONVERTERS.register(ConvTranspose)
def _conv_transpose(graph: Graph, node: Apply, *inputs: str) -> str:
    conv = node.op.conv
    pads, geometry = _pads(conv.window.sweeps), _geometry(conv.window.sweeps)
    y = graph(
        "ConvTranspose", *inputs, group=conv.groups, pads=[max(0, n) for n in pads], **geometry
    )
    return _padded(graph, node, y, [max(0, -n) for n in pads])


@CONVERTERS.register(MaxPool, AveragePool)
def _pool(graph: Graph, node: Apply, x: str) -> Any:
    sweeps, is_max = node.op.window.sweeps, isinstance(node.op, MaxPool)
    if isinstance(sweeps[0], AdaptiveSweep):
        if any(s.parts not in (1, None) for s in sweeps):
            return _defined(graph, node, x)
        axes = [axis for axis, s in enumerate(sweeps, 2) if s.parts]
        return graph("ReduceMax" if is_max else "ReduceMean", x, axes) if axes else x
    # Runtimes disagree on ceil_mode, so it becomes more padding at the end.
    pads, geometry = _pads(sweeps), _geometry(sweeps)
    if is_max and max(pads) >= min(geometry["kernel_shape"]):
        return graph("MaxPool", _padded(graph, node, x, pads, -np.inf), **geometry)
    if is_max:
        return graph("MaxPool", x, pads=pads, **geometry)
    del geometry["dilations"]
    counted = [s.before * node.op.count_padding for s in sweeps] * 2
    counted = list(map(min, counted, pads))
    rest = [all_ - own for all_, own in zip(pads, counted, strict=True)]
    if not any(rest):
        return graph("AveragePool", x, pads=pads, count_include_pad=1, **geometry)
    if any(counted):  # the idle Max keeps runtimes from merging the two kinds of padding
        x = graph("Max", *[_padded(graph, node, x, counted)] * 2)
    return graph("AveragePool", x, pads=rest, **geometry)


@CONVERTERS.register(Softmax)
def _softmax(graph: Graph, node: Apply, x: str) -> str:
    p, dtype = graph("Softmax", x, axis=-1), node.inputs[0].dtype
    if not node.op.may_be_empty:
        return p
    is_empty = graph("Equal", graph("ReduceMax", x, [-1]), graph.constant(-np.inf, dtype))
    return graph("Where", is_empty, graph.constant(0, dtype), p)


@CONVERTERS.register(LogSoftmax)
def _log_softmax(graph: Graph, node: Apply, x: str) -> str:
    return graph("LogSoftmax", x, axis=-1)


@CONVERTERS.register(Take)
def _take(graph: Graph, node: Apply, x: str, indices: str) -> str:
    return graph("Gather", x, indices, axis=node.op.axis)


@CONVERTERS.register(Recurrence)
def _recurrence(graph: Graph, node: Apply, *inputs: str) -> list[str]:
    """ONNX's ops project their input themselves, so they take in the `Dense` before ours."""
    if not is_made_by(node.inputs[0], Dense):
        return list(_defined(graph, node, *inputs))
    x, input_weight, *input_bias = map(graph.name_of, node.inputs[0].owner.inputs)
    _, h, c, weight, bias, ends = inputs
    op, gates, attributes = RECURRENCES[node.op.kind]
    hidden = node.inputs[3].type.shape[1]
    order = np.arange(len(gates) * hidden).reshape(-1, hidden)[gates].ravel()
    input_bias = input_bias or [graph.constant(np.zeros(len(order)), node.inputs[0].dtype)]
    w, r, *biases = (
        graph("Unsqueeze", graph("Gather", part, order), [0])
        for part in (input_weight, weight, *input_bias, bias)
    )
    firsts = [h, c] if op == "LSTM" else [h]
    y, *lasts = graph.several(
        1 + len(firsts),
        op,
        *(graph("Transpose", x, perm=[1, 0, 2]), w, r, graph("Concat", *biases, axis=1)),
        graph.cast(ends, "int64", "int32"),
        *(graph("Unsqueeze", first, [0]) for first in firsts),
        hidden_size=hidden,
        direction="reverse" if node.op.reverse else "forward",
        **attributes,
    )
    is_empty = graph("Unsqueeze", graph("Equal", ends, 0), [1])
    states = [
        graph("Where", is_empty, first, graph("Squeeze", last, [0]))
        for first, last in zip(firsts, lasts, strict=True)
    ]
    return [graph("Transpose", graph("Squeeze", y, [1]), perm=[1, 0, 2]), *states, c][:3]
