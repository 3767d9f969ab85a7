"""Arithmetic on lengths, done while planning. It keeps sizes as they are, so it pins none.

A known value is a NumPy array or scalar. If there are sizes in it, it is an array of objects.
"""

import operator
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor
from toolkit.graph.op_table import OpTable
from toolkit.kernels.sizes import below, equal, least, most, varies

_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: prod(factors),
    "Sub": operator.sub,
    "IntDiv": operator.floordiv,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": abs,
    "Sqr": lambda x: x * x,
    "Sign": lambda x: below(0, x) - below(x, 0),
    "Maximum": most,
    "Minimum": least,
    "Clip": lambda x, low, high: _switch(below(x, low), low, least(x, high)),
    "Switch": lambda condition, a, b: _switch(1 - equal(condition, 0), a, b),
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "LT": below,
    "GT": lambda a, b: below(b, a),
    "LE": lambda a, b: 1 - below(b, a),
    "GE": lambda a, b: 1 - below(a, b),
    "EQ": equal,
    "NEQ": lambda a, b: 1 - equal(a, b),
}
_ON_BOOLEANS: dict[str, Callable[..., int]] = {"AND": least, "OR": most, "Invert": lambda x: 1 - x}

_RULES = OpTable[Callable[..., Any]]()  # each is called as rule(node, *arrays of objects)


def _switch(is_first: int, first: int, second: int) -> int:
    return is_first * first + (1 - is_first) * second


def whole(value: Any) -> int:
    """The int or size in a known scalar."""
    number: int = np.asarray(value).item()
    return number if varies(number) else int(number)


def known_array(numbers: Any, dtype: str) -> np.ndarray:
    """A known value of these ints and sizes, which wrap around if they do not fit in `dtype`."""
    array = np.array(numbers, object, order="C")
    if dtype == "bool":
        array.flat[:] = [1 - equal(x, 0) for x in array.flat]
    bounds = None if dtype in ("bool", "int64") else np.iinfo(dtype)
    fits = not bounds or all(bounds.min <= x <= min(bounds.max, 2**63 - 1) for x in array.flat)
    return array if fits and any(map(varies, array.flat)) else array.astype("int64").astype(dtype)


def _scalar_rule(node: Apply) -> Callable[..., int] | None:
    scalar_op = type(getattr(node.op, "scalar_op", node.op))
    rules = _ON_INTEGERS | _ON_BOOLEANS if node.outputs[0].dtype == "bool" else _ON_INTEGERS
    return rules.get(scalar_op.__name__) if scalar_op.__module__.startswith("pytensor.") else None


@_RULES.register(Elemwise, ScalarOp, when=lambda node: _scalar_rule(node) is not None)
def _elementwise(node: Apply, *arrays: np.ndarray) -> Any:
    rule: Any = _scalar_rule(node)
    pairs = zip(node.inputs, arrays, strict=True)
    if len({array.shape for x, array in pairs if getattr(x.type, "shape", ()) != (1,)}) > 1:
        raise ValueError(f"shapes {[array.shape for array in arrays]} do not match")
    together = np.broadcast_arrays(*arrays)
    results = [rule(*numbers) for numbers in zip(*(x.flat for x in together), strict=True)]
    return np.array(results, object).reshape(together[0].shape)


@_RULES.register(CAReduce, when=lambda node: not node.outputs[0].ndim and bool(_scalar_rule(node)))
def _reduce(node: Apply, x: np.ndarray) -> Any:
    rule: Any = _scalar_rule(node)
    is_logical = node.outputs[0].dtype == "bool"
    return reduce(rule, [1 - equal(n, 0) for n in x.flat] if is_logical else x.flat)


@_RULES.register(ViewOp, DeepCopyOp, ScalarFromTensor, TensorFromScalar)
def _identity(node: Apply, x: np.ndarray) -> Any:
    return x


@_RULES.register(CheckAndRaise)
def _assert(node: Apply, x: np.ndarray, *conditions: np.ndarray) -> Any:
    if not all(conditions):
        raise node.op.exc_type(node.op.msg)
    return x


@_RULES.register(DimShuffle)
def _dimshuffle(node: Apply, x: np.ndarray) -> Any:
    return x.reshape([-1] * node.outputs[0].ndim)


@_RULES.register(MakeVector)
def _vector(node: Apply, *elements: np.ndarray) -> Any:
    return [x.item() for x in elements]


@_RULES.register(Join)
def _join(node: Apply, *inputs: np.ndarray) -> Any:
    return np.concatenate(inputs[internals.JOIN_SETTINGS :])


@_RULES.register(Subtensor)
def _part(node: Apply, x: np.ndarray, *indices: np.ndarray) -> Any:
    return x[internals.indices_in_place(node.op, [int(index.item()) for index in indices])]


def _is_like_a_shape(x: Symbol) -> bool:
    dtype = getattr(x.type, "dtype", "")
    return dtype.startswith(("int", "uint", "bool")) and getattr(x.type, "ndim", 0) <= 1


def is_arithmetic(node: Apply) -> bool:
    """Whether `evaluator` keeps the sizes among this node's inputs."""
    return all(map(_is_like_a_shape, (*node.inputs, *node.outputs))) and bool(_RULES.find(node))


def _has_sizes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def evaluator(node: Apply) -> Callable[..., list[Any]]:
    """A function that computes the node from known values."""
    in_numpy = internals.evaluator(node)
    rule = _RULES.find(node) if is_arithmetic(node) else None

    def evaluate(*values: Any) -> list[Any]:
        if rule and any(map(_has_sizes, values)):
            try:
                result = rule(node, *(np.asarray(x).astype(object) for x in values))
                return [known_array(result, node.outputs[0].dtype)]
            except (OverflowError, ZeroDivisionError):
                pass  # NumPy has an answer for those
        return in_numpy(*map(_pinned, node.inputs, values))

    return evaluate


def _pinned(x: Symbol, value: Any) -> Any:
    if not _has_sizes(value):
        return value
    array = value.astype("int64").astype(x.dtype)
    return array if is_tensor(x) else array[()]
