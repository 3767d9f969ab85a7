"""Products, reductions and softmax."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import activations
from toolkit.functional.dense import linear
from toolkit.graph.nodes import Symbol, broadcast, is_float, is_symbol
from toolkit.onnx.importing.conversion import FUSIONS, Node, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks
from toolkit.ops.softmax import Softmax


@converter("MatMul")
def _matmul(node: Node, a: Symbol, b: Symbol) -> Symbol:
    return a @ b


def _scaled(x: Symbol, factor: float) -> Symbol:
    return (
        x
        if factor == 1
        else literal(factor, x) * x
        if is_float(x)
        else (x * factor).astype(x.dtype)
    )


@converter("Gemm")
def _gemm(
    node: Node,
    a: Symbol,
    b: Symbol,
    c: Symbol | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Symbol:
    if (a.ndim, b.ndim) != (2, 2):
        raise UnsupportedError("only matrices are supported")
    a, b, c = a.T if transA else a, b if transB else b.T, c if beta else None
    is_bias = c is not None and c.type.shape == b.type.shape[:1] != (None,)
    if is_float(a) and alpha == beta == 1 and is_bias:
        return linear(a, b, c)
    y = _scaled(a @ b.T, alpha)
    return y if c is None else y + _scaled(c, beta)


@converter("Einsum")
def _einsum(node: Node, *arrays: Symbol, equation: str) -> Symbol:
    return pt.einsum(equation.replace(" ", ""), *arrays).astype(arrays[0].dtype)


def _extreme(x: Symbol, axes: list[int], is_max: bool) -> Symbol:
    """Of no values at all, it is the dtype's other extreme."""
    if x.dtype == "bool":
        return (pt.any if is_max else pt.all)(x, axes, keepdims=True)
    if any(x.type.shape[axis] == 0 for axis in axes):
        ends = (-np.inf, np.inf) if is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        shape = [1 if axis in axes else n for axis, n in enumerate(checks.lengths(x))]
        return broadcast(literal(ends[not is_max], x), shape)
    return (pt.max if is_max else pt.min)(x, axes, keepdims=True)


def _sum(x: Symbol, axes: list[int]) -> Symbol:
    return x.sum(axes, keepdims=True)


def _mean(x: Symbol, axes: list[int]) -> Symbol:
    if not is_float(x):
        return x.mean(axes, keepdims=True)
    return _sum(x, axes) / literal(prod(checks.length(x, axis) for axis in axes), x)


_REDUCTIONS: dict[str, Callable[[Symbol, list[int]], Symbol]] = {
    "Sum": _sum,
    "Mean": _mean,
    "Max": partial(_extreme, is_max=True),
    "Min": partial(_extreme, is_max=False),
    "Prod": lambda x, axes: x.prod(axes, keepdims=True),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: pt.sqrt(_sum(x * x, axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: pt.log(_sum(x, axes)),
    "LogSumExp": lambda x, axes: pt.log(_sum(pt.exp(x), axes)),
}


@converter(*(f"Reduce{name}" for name in _REDUCTIONS), settings=("axes",))
def _reduce(
    node: Node, x: Symbol, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Symbol:
    chosen = [] if axes is None else node.axes(axes, x.ndim)
    chosen = sorted(set(chosen)) if chosen or noop_with_empty_axes else list(range(x.ndim))
    y = _REDUCTIONS[node.op_type.removeprefix("Reduce")](x, chosen).astype(x.dtype)
    return y if keepdims else y.squeeze(chosen)


@converter("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node, x: Symbol) -> Symbol:
    axes = list(range(2, x.ndim))
    return _extreme(x, axes, True) if node.op_type == "GlobalMaxPool" else _mean(x, axes)


@converter("ArgMax", "ArgMin")
def _place_of_extreme(
    node: Node, x: Symbol, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Symbol:
    find = pt.argmax if node.op_type == "ArgMax" else pt.argmin
    if select_last_index:
        return checks.length(x, axis) - 1 - find(pt.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


@converter("CumSum", "CumProd", settings=("axis",))
def _cumulative(
    node: Node, x: Symbol, axis: Symbol, *, exclusive: int = 0, reverse: int = 0
) -> Symbol:
    (along,), is_sum = node.axes(axis, x.ndim), node.op_type == "CumSum"
    y = pt.moveaxis(x, along, 0)[:: -1 if reverse else 1]
    if exclusive:
        first = broadcast(literal(0 if is_sum else 1, x), [1, *checks.lengths(y)[1:]])
        y = pt.concatenate([first, y])[:-1]
    y = (pt.cumsum if is_sum else pt.cumprod)(y if is_float(y) else y.astype("int64"), 0).astype(
        x.dtype
    )
    return pt.moveaxis(y[:: -1 if reverse else 1], 0, along)


def _hardmax(x: Symbol, axis: int) -> Symbol:
    places = pt.arange(checks.length(x, axis), dtype="int64")
    is_best = pt.eq(pt.shape_padright(places, x.ndim - 1 - axis), x.argmax(axis, keepdims=True))
    return is_best.astype(x.dtype)


_SOFTMAXES: dict[str, Callable[[Symbol, int], Symbol]] = {
    "Softmax": activations.softmax,
    "LogSoftmax": activations.log_softmax,
    "Hardmax": _hardmax,
}


@converter(*_SOFTMAXES)
def _softmax(node: Node, x: Symbol, *, axis: int | None = None) -> Symbol:
    """Before opset 13, all the axes from `axis` on counted as one."""
    function, is_old = _SOFTMAXES[node.op_type], node.opset < 13
    (axis,), shape = (
        node.axes((1 if is_old else -1) if axis is None else axis, x.ndim),
        checks.lengths(x),
    )
    if not is_old or axis == x.ndim - 1:
        return function(x, axis)
    return function(x.reshape([*shape[:axis], prod(shape[axis:])]), axis).reshape(shape)


def _safe_softmax(node: Node) -> Symbol | None:
    """``Where(IsNaN(p), 0, p)`` for a softmax p: PyTorch's way to let a masked row give zeros."""
    test, softmax, (_, zero, p) = (
        node._source(0, "IsNaN"),
        node._source(2, "Softmax"),
        node._inputs(),
    )
    is_zero = is_symbol(zero) and zero.ndim == 0 and node._scope.knowledge.value(zero) == 0
    if not (test and softmax and is_zero and test._inputs()[0] is p and softmax.opset >= 13):
        return None
    is_last = softmax._operation.attributes.get("axis", -1) in (-1, p.ndim - 1)
    return Softmax(may_be_empty=True)(*softmax._inputs()) if is_last else None


FUSIONS["Where"] = _safe_softmax
