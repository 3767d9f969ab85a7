"""Ops that only rearrange. Most are views, which cost nothing."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    Alloc,
    AllocEmpty,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from toolkit.backends.native.forms.table import (
    AFTER_FIRST,
    ALL,
    FIRST,
    FORMS,
    Native,
    broadcast,
    keeps_dtype,
    reading,
)
from toolkit.backends.native.lengths import known_array, whole
from toolkit.compiler.lowering import is_broadcast
from toolkit.graph import internals
from toolkit.kernels.array import Array, broadcast_shapes
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import least


@FORMS.register(Shape, Shape_i)
@reading(shape_only=ALL)
def _shape(plan: Plan, node: Apply, x: Array) -> list[Any]:
    return [known_array(x.shape[node.op.i] if isinstance(node.op, Shape_i) else x.shape, "int64")]


@FORMS.register(ViewOp, DeepCopyOp, ScalarFromTensor, TensorFromScalar)
@Native
def _identity(plan: Plan, node: Apply, x: Array) -> list[Array]:
    return [x]


@FORMS.register(CheckAndRaise)
@reading(settings=AFTER_FIRST)
def _assert(plan: Plan, node: Apply, x: Array, *conditions: bool) -> list[Array]:
    if not all(conditions):
        raise node.op.exc_type(node.op.msg)
    return [x]


@FORMS.register(SpecifyShape)
@reading(settings=AFTER_FIRST)
def _specify_shape(plan: Plan, node: Apply, x: Array, *shape: int | None) -> list[Array]:
    shape = tuple(None if length is None else whole(length) for length in shape)
    if any(want is not None and want != have for want, have in zip(shape, x.shape, strict=True)):
        raise ValueError(f"expected shape {shape}, got {x.shape}")
    return [x]


@FORMS.register(DimShuffle)
@Native
def _dimshuffle(plan: Plan, node: Apply, x: Array) -> list[Array]:
    order = node.op.new_order
    shape = [1 if axis == "x" else x.shape[axis] for axis in order]
    if any(length != 1 for axis, length in enumerate(x.shape) if axis not in order):
        raise ValueError(f"cannot squeeze shape {x.shape} to {tuple(shape)}")
    return [x.view(shape, [0 if axis == "x" else x.strides[axis] for axis in order])]


@FORMS.register(Reshape)
@reading(settings=AFTER_FIRST)
def _reshape(plan: Plan, node: Apply, x: Array, shape: Any) -> list[Array]:
    given = prod(n for n in shape.tolist() if n != -1)
    lengths = [x.size // given if n == -1 and given else n for n in shape.tolist()]
    return [plan.reshape(x, lengths)]


@FORMS.register(Alloc)
@reading(settings=AFTER_FIRST)
def _alloc(plan: Plan, node: Apply, x: Array, *shape: Any) -> list[Array]:
    return [broadcast(node.inputs[0], x, [*map(whole, shape)])]


@FORMS.register(AllocEmpty)
@reading(settings=ALL)
def _empty(plan: Plan, node: Apply, *shape: Any) -> list[Array]:
    return [plan.constant(0, node.op.dtype).broadcast_to([*map(whole, shape)])]


@FORMS.register(Elemwise, when=is_broadcast)
@reading(shape_only=FIRST)
def _fill(plan: Plan, node: Apply, like: Array, x: Array) -> list[Array]:
    shape = broadcast_shapes(like.shape, x.shape)
    broadcast(node.inputs[0], like, shape)
    return [broadcast(node.inputs[1], x, shape)]


@FORMS.register(ExtractDiag)
@Native
def _diagonal(plan: Plan, node: Apply, x: Array) -> list[Array]:
    op, axes = node.op, (node.op.axis1, node.op.axis2)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    corner = (slice(max(0, -op.offset), None), slice(max(0, op.offset), None))
    x = x.transpose(*others, *axes).take(*[ALL] * len(others), *corner)
    return [x.view((*x.shape[:-2], least(*x.shape[-2:])), (*x.strides[:-2], sum(x.strides[-2:])))]


@FORMS.register(MakeVector, when=keeps_dtype)
@Native
def _vector(plan: Plan, node: Apply, *elements: Array) -> list[Array]:
    result = plan.empty((len(elements),), node.op.dtype)
    for i, element in enumerate(elements):
        plan.assign(result.take(i), element)
    return [result]


def _pieces(x: Array, axis: int, lengths: list[int]) -> list[Array]:
    if sum(lengths) != x.shape[axis] or any(length < 0 for length in lengths):
        raise ValueError(f"cannot split axis {axis} of shape {x.shape} into {lengths}")
    stops, before = accumulate(lengths), [ALL] * (axis % x.ndim)
    return [x.take(*before, slice(stop - n, stop)) for n, stop in zip(lengths, stops, strict=True)]


@FORMS.register(Split)
@reading(settings=AFTER_FIRST)
def _split(plan: Plan, node: Apply, x: Array, *settings: Any) -> list[Array]:
    axis, (lengths,) = internals.axis_and_rest(node.op, settings)
    return _pieces(x, axis, lengths.tolist())


def _order_of_largest(parts: Sequence[Array]) -> tuple[int, ...]:
    """Sizes are compared only where that matters, since each outcome takes a plan of its own."""
    stored = [part for part in parts if 0 not in part.strides] or parts
    if len({part.memory_order() for part in stored}) > 1:
        stored = [max(stored, key=lambda part: part.size)]
    return stored[0].memory_order()


@FORMS.register(Join, when=lambda node: keeps_dtype(node, slice(internals.JOIN_SETTINGS, None)))
@reading(settings=slice(internals.JOIN_SETTINGS))
def _join(plan: Plan, node: Apply, *inputs: Any) -> list[Array]:
    axis, parts = internals.axis_and_rest(node.op, inputs)
    lengths = [x.shape[axis] for x in parts]
    shape = [*parts[0].shape]
    order = _order_of_largest(parts)
    shape[axis] = sum(lengths)
    result = plan.empty([shape[i] for i in order], parts[0].dtype).transpose(*np.argsort(order))
    for piece, part in zip(_pieces(result, axis, lengths), parts, strict=True):
        if piece.shape != part.shape:
            raise ValueError(f"cannot join shapes {[x.shape for x in parts]} along axis {axis}")
        plan.assign(piece, part)
    return [result]
