"""Converters for PyTensor's elementwise operations and reductions."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from pytensor.graph import Apply
from pytensor.scalar import upcast
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax

from toolkit.backends.native.expressions import PREDICATES
from toolkit.onnx.builder import CONVERTERS, Graph, UnsupportedError

_SAME = "Abs Add Ceil Cos Cosh Erf Exp Floor Log Mul Neg Pow Reciprocal Sigmoid Sign Sin Sinh Sqrt"
_DIRECT = {
    **{name: name for name in f"{_SAME} Sub Tan Tanh Softplus Identity".split()},
    **{f"Arc{name}": f"A{name.lower()}" for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    "LT": "Less",
    "GT": "Greater",
    "LE": "LessOrEqual",
    "GE": "GreaterOrEqual",
    "EQ": "Equal",
    "Maximum": "Max",
    "Minimum": "Min",
    "TrueDiv": "Div",
    "RoundHalfToEven": "Round",
    "IsNan": "IsNaN",
}
_LOGICAL = {"AND": "And", "OR": "Or", "XOR": "Xor", "Invert": "Not"}

SMALL = 0.01  # below which a series is closer than a difference with 1


def _near_zero(f: Callable[..., str], x: str, terms: tuple[float, float], elsewhere: str) -> str:
    """``x + a x^2 + b x^3`` for a small x."""
    series = f("Mul", x, f("Add", 1.0, f("Mul", x, f("Add", terms[0], f("Mul", x, terms[1])))))
    return f("Where", f("Less", f("Abs", x), SMALL), series, elsewhere)


def _truncated_remainder(f: Callable[..., str], a: str, b: str) -> tuple[str, str]:
    """C's ``fmod``, which is exact, and where its sign is the opposite of the divisor's."""
    rest = f("Mod", a, b, fmod=1)
    return rest, f("Less", f("Mul", f("Sign", rest), f("Sign", b)), 0.0)


def _remainder(f: Callable[..., str], a: str, b: str) -> str:
    rest, is_opposite = _truncated_remainder(f, a, b)
    return f("Where", is_opposite, f("Add", rest, b), rest)


def _floor_quotient(f: Callable[..., str], a: str, b: str) -> str:
    """From the remainder, since ``a / b`` may round up to a whole number, as ``0.5 / 0.1`` does."""
    rest, is_opposite = _truncated_remainder(f, a, b)
    near = f("Div", f("Sub", a, rest), b)
    near = f("Where", is_opposite, f("Sub", near, 1.0), near)
    below = f("Floor", near)
    whole = f("Where", f("Greater", f("Sub", near, below), 0.5), f("Add", below, 1.0), below)
    return f("Where", f("Equal", b, 0.0), f("Div", a, b), whole)


# Each gets a function that adds a node, in which floats are constants, and then the operands.
_FORMULAS: dict[str, Callable[..., str]] = {
    "NEQ": lambda f, a, b: f("Not", f("Equal", a, b)),
    "IsInf": lambda f, x: f("Equal", f("Abs", x), math.inf),
    "Sqr": lambda f, x: f("Mul", x, x),
    "Clip": lambda f, x, low, high: f("Min", f("Max", x, low), high),
    "Expm1": lambda f, x: _near_zero(f, x, (1 / 2, 1 / 6), f("Sub", f("Exp", x), 1.0)),
    "Exp2": lambda f, x: f("Pow", 2.0, x),
    "Log1p": lambda f, x: _near_zero(f, x, (-1 / 2, 1 / 3), f("Log", f("Add", x, 1.0))),
    "Log2": lambda f, x: f("Div", f("Log", x), math.log(2)),
    "Log10": lambda f, x: f("Div", f("Log", x), math.log(10)),
    "Erfc": lambda f, x: f("Sub", 1.0, f("Erf", x)),
    "Trunc": lambda f, x: f("Mul", f("Sign", x), f("Floor", f("Abs", x))),
    "IntDiv": _floor_quotient,
    "Mod": _remainder,
}
_WHOLE_FORMULAS: dict[str, Callable[..., str]] = {
    "IntDiv": lambda f, a, b: f("Div", f("Sub", a, f("Mod", a, b)), b),
    "Mod": lambda f, a, b: f("Mod", a, b),
    **{name: lambda f, x: x for name in ("Floor", "Ceil", "Trunc")},
}


def _working(dtype: str) -> str:
    """Runtimes have few operations for the short integers."""
    return dtype if dtype.startswith("float") else "int64"


@CONVERTERS.register(Elemwise)
def _elementwise(graph: Graph, node: Apply, *inputs: str) -> str:
    kind, result = type(node.op.scalar_op), node.outputs[0].dtype
    name = kind.__name__ if kind.__module__.startswith("pytensor.") else ""
    if name in _LOGICAL and result == "bool":
        return _folded(graph, _LOGICAL[name], inputs)
    if name == "Cast":
        return graph.cast(inputs[0], node.inputs[0].dtype, result)
    dtype = _working(upcast(*(x.dtype for x in node.inputs)) if name in PREDICATES else result)
    operands = graph.operands(node, inputs, dtype)

    def add(op: str, *given: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else graph.constant(x, dtype) for x in given]
        return graph(op, *names, **attributes)

    formulas = _FORMULAS | _WHOLE_FORMULAS if dtype == "int64" else _FORMULAS
    if name == "Switch":
        y = graph("Where", graph.cast(inputs[0], node.inputs[0].dtype, "bool"), *operands[1:])
    elif name == "Second":  # the first operand gives only its shape, and is not cast
        y = graph("Expand", operands[1], graph("Shape", inputs[0]))
        y = graph("Expand", y, graph("Shape", operands[1]))
    elif name in ("IsNan", "IsInf") and dtype == "int64":
        y = graph("Less", operands[0], operands[0])
    elif name in formulas:
        y = formulas[name](add, *operands)
    elif name in _DIRECT:
        y = _folded(graph, _DIRECT[name], operands)
    else:
        raise UnsupportedError
    return y if name in PREDICATES else graph.cast(y, dtype, result)


def _folded(graph: Graph, op: str, operands: Any) -> str:
    if len(operands) == 1 and op not in ("Add", "Mul"):
        return graph(op, *operands)
    return str(reduce(lambda a, b: graph(op, a, b), operands))


_REDUCTIONS = {
    "Add": "Sum",
    "Mul": "Prod",
    "Maximum": "Max",
    "Minimum": "Min",
    "OR": "Max",
    "AND": "Min",
}


@CONVERTERS.register(CAReduce)
def _reduction(graph: Graph, node: Apply, x: str) -> str:
    kind, result = _REDUCTIONS.get(type(node.op.scalar_op).__name__), node.outputs[0].dtype
    if kind is None:
        raise UnsupportedError
    axes = list(range(node.inputs[0].ndim) if node.op.axis is None else node.op.axis)
    (x,) = graph.operands(node, [x], dtype := _working(result))
    return graph.cast(graph(f"Reduce{kind}", x, axes, keepdims=0) if axes else x, dtype, result)


@CONVERTERS.register(Argmax)
def _argmax(graph: Graph, node: Apply, x: str) -> str:
    rank, axes = node.inputs[0].ndim, node.op.axis
    (x,) = graph.operands(node, [x], _working(node.inputs[0].dtype))
    if axes is None or len(axes) == rank:
        return graph("ArgMax", graph("Reshape", x, [-1]), keepdims=0)
    if len(axes) > 1:
        raise UnsupportedError("over several axes")
    return graph("ArgMax", x, axis=axes[0], keepdims=0)


@CONVERTERS.register(CumOp)
def _cumulative_sum(graph: Graph, node: Apply, x: str) -> str:
    if node.op.mode != "add":
        raise UnsupportedError
    result = node.outputs[0].dtype
    (x,) = graph.operands(node, [x], dtype := _working(result))
    return graph.cast(graph("CumSum", x, graph.constant(node.op.axis)), dtype, result)
