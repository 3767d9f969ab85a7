"""Products, and what runs along an axis."""

from typing import Any

from pytensor.graph import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot, Max, Min
from pytensor.tensor.sort import ArgSortOp

from toolkit.backends.native.forms.table import (
    AFTER_FIRST,
    FORMS,
    Native,
    broadcast,
    has_c_types,
    keeps_dtype,
    reading,
)
from toolkit.graph import internals
from toolkit.kernels import reduction
from toolkit.kernels.algebra import contract
from toolkit.kernels.array import Array, broadcast_shapes
from toolkit.kernels.plan import Plan

# By the scalar op of a reduction, how the kernel combines.
_WAYS = {"Add": "add", "Mul": "multiply", "MulWithoutZeros": "multiply_nonzero"}
_WAYS |= {"Maximum": "maximum", "Minimum": "minimum"}
_LOGICAL_WAYS = {"AND": "minimum", "OR": "maximum"}


def _way(node: Apply) -> str | None:
    scalar_op = type(node.op.scalar_op)
    if not has_c_types(node) or not scalar_op.__module__.startswith("pytensor."):
        return None
    ways = _WAYS | _LOGICAL_WAYS if node.inputs[0].dtype == "bool" else _WAYS
    return ways.get(scalar_op.__name__)


def _axes(node: Apply, x: Array) -> list[int]:
    return [*range(x.ndim)] if node.op.axis is None else [a % x.ndim for a in node.op.axis]


@FORMS.register(CAReduce, when=lambda node: _way(node) is not None)
@Native
def _reduce(plan: Plan, node: Apply, x: Array) -> list[Array]:
    way, axes = str(_way(node)), _axes(node, x)
    needs_terms = isinstance(node.op, Max | Min)
    if needs_terms and not getattr(node.op, "initial", False) and 0 in [x.shape[a] for a in axes]:
        raise ValueError(f"an empty axis of shape {x.shape} has no {way}")
    return [reduction.reduce(plan, way, x, axes, node.outputs[0].dtype)]


@FORMS.register(CumOp, when=has_c_types)
@Native
def _accumulate(plan: Plan, node: Apply, x: Array) -> list[Array]:
    ways = ("maximum", "minimum") if x.dtype == "bool" else ("add", "multiply")
    return [reduction.accumulate(plan, ways[node.op.mode == "mul"], x, node.op.axis)]


@FORMS.register(Argmax, when=has_c_types)
@Native
def _argmax(plan: Plan, node: Apply, x: Array) -> list[Array]:
    return [reduction.argmax(plan, x, _axes(node, x))]


@FORMS.register(ArgSortOp, when=has_c_types)
@reading(settings=AFTER_FIRST)
def _argsort(plan: Plan, node: Apply, x: Array, *settings: Any) -> list[Array]:
    axis, _ = internals.axis_and_rest(node.op, settings)
    return [reduction.argsort(plan, x, axis)]


def _is_product(node: Apply) -> bool:
    is_dot = isinstance(getattr(node.op, "core_op", node.op), Dot)
    return is_dot and has_c_types(node) and keeps_dtype(node)


@FORMS.register(Dot, Blockwise, when=_is_product)
@Native
def _matmul(plan: Plan, node: Apply, a: Array, b: Array) -> list[Array]:
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = broadcast(node.inputs[0], a, batch + a.shape[-2:])
    c = plan.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if all(node.inputs[1].type.broadcastable[:-2]):
        contract(plan, c, a, b.take(*[0] * len(batch)), 0, 1)
    else:
        contract(plan, c, a, broadcast(node.inputs[1], b, batch + b.shape[-2:]), len(batch), 1)
    return [c]
