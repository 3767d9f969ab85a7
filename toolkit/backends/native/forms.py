"""How PyTensor's own ops run in a plan: most as free views, products and sums on the kernels."""

from collections.abc import Callable, Collection
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, AllocEmpty, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Max, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.compiler.lowering import is_broadcast
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor
from toolkit.kernels.algebra import contract, maximum_over, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.build import REAL_DTYPES
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp

NONE, ALL = slice(0), slice(None)


class Native(NamedTuple):
    """`launch(plan, node, *inputs)` plans a node's outputs."""

    launch: Callable[..., list[Any]]
    settings: slice = NONE  # inputs that must be known from shapes alone; they come as numbers
    shape_only: slice = NONE


def _shape(plan: Plan, node: Apply, x: Array) -> list[Any]:
    return [np.array(x.shape[node.op.i] if isinstance(node.op, Shape_i) else x.shape, "int64")]


def _identity(plan: Plan, node: Apply, x: Array) -> list[Array]:
    return [x]


def _assert(plan: Plan, node: Apply, x: Array, *conditions: bool) -> list[Array]:
    if not all(conditions):
        raise node.op.exc_type(node.op.msg)
    return [x]


def _specify_shape(plan: Plan, node: Apply, x: Array, *shape: int | None) -> list[Array]:
    if any(want is not None and want != have for want, have in zip(shape, x.shape, strict=True)):
        raise ValueError(f"expected shape {shape}, got {x.shape}")
    return [x]


def _dimshuffle(plan: Plan, node: Apply, x: Array) -> list[Array]:
    order = node.op.new_order
    shape = [1 if axis == "x" else x.shape[axis] for axis in order]
    if any(length != 1 for axis, length in enumerate(x.shape) if axis not in order):
        raise ValueError(f"cannot squeeze shape {x.shape} to {tuple(shape)}")
    return [x.view(shape, [0 if axis == "x" else x.strides[axis] for axis in order])]


def _reshape(plan: Plan, node: Apply, x: Array, shape: Any) -> list[Array]:
    given = prod(n for n in shape.tolist() if n != -1)
    lengths = [x.size // given if n == -1 and given else n for n in shape.tolist()]
    return [plan.reshape(x, lengths)]


def _broadcast(symbol: Symbol, x: Array, shape: Collection[int]) -> Array:
    """Broadcasts only the axes that PyTensor, and so the gradient, knows to have length 1."""
    for known, have, want in zip(
        symbol.type.shape[::-1], x.shape[::-1], [*shape][::-1], strict=False
    ):
        if known != 1 and have != want:
            raise ValueError(f"cannot broadcast shape {x.shape} to {tuple(shape)}")
    return x.broadcast_to([*shape])


def _alloc(plan: Plan, node: Apply, x: Array, *shape: Any) -> list[Array]:
    return [_broadcast(node.inputs[0], x, [int(n) for n in shape])]


def _empty(plan: Plan, node: Apply, *shape: Any) -> list[Array]:
    return [plan.constant(0, node.op.dtype).broadcast_to([int(n) for n in shape])]


def _fill(plan: Plan, node: Apply, like: Array, x: Array) -> list[Array]:
    shape = np.broadcast_shapes(like.shape, x.shape)
    _broadcast(node.inputs[0], like, shape)
    return [_broadcast(node.inputs[1], x, shape)]


def _subtensor(plan: Plan, node: Apply, x: Array, *indices: int) -> list[Array]:
    return [x.take(*internals.basic_indices(node.op, indices))]


def _set_subtensor(plan: Plan, node: Apply, x: Array, part: Array, *indices: int) -> list[Array]:
    result = plan.copy(x)
    target = result.take(*internals.basic_indices(node.op, indices))
    plan.assign(target, _broadcast(node.inputs[1], part, target.shape))
    return [result]


def _pieces(x: Array, axis: int, lengths: list[int]) -> list[Array]:
    if sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ValueError(f"cannot split axis {axis} of shape {x.shape} into {lengths}")
    stops, before = np.cumsum(lengths).tolist(), [ALL] * (axis % x.ndim)
    return [x.take(*before, slice(stop - n, stop)) for n, stop in zip(lengths, stops, strict=True)]


def _split(plan: Plan, node: Apply, x: Array, *settings: Any) -> list[Array]:
    axis, (lengths,) = internals.axis_and_rest(node.op, settings)
    return _pieces(x, axis, lengths.tolist())


def _join(plan: Plan, node: Apply, *inputs: Any) -> list[Array]:
    axis, parts = internals.axis_and_rest(node.op, inputs)
    largest = max(parts, key=lambda part: (0 not in part.strides, part.size))
    lengths, shape, order = (
        [x.shape[axis] for x in parts],
        [*parts[0].shape],
        largest.memory_order(),
    )
    shape[axis] = sum(lengths)
    result = plan.empty([shape[i] for i in order], parts[0].dtype).transpose(*np.argsort(order))
    for piece, part in zip(_pieces(result, axis, lengths), parts, strict=True):
        if piece.shape != part.shape:
            raise ValueError(f"cannot join shapes {[x.shape for x in parts]} along axis {axis}")
        plan.assign(piece, part)
    return [result]


def _reduce(plan: Plan, node: Apply, x: Array) -> list[Array]:
    reduce = sum_over if isinstance(node.op, Sum) else maximum_over
    return [reduce(plan, x, range(x.ndim) if node.op.axis is None else node.op.axis)]


def _matmul(plan: Plan, node: Apply, a: Array, b: Array) -> list[Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = _broadcast(node.inputs[0], a, batch + a.shape[-2:])
    c = plan.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if all(node.inputs[1].type.broadcastable[:-2]):
        contract(plan, c, a, b.take(*[0] * len(batch)), 0, 1)
    else:
        contract(plan, c, a, _broadcast(node.inputs[1], b, batch + b.shape[-2:]), len(batch), 1)
    return [c]


def _kernel(plan: Plan, node: Apply, *inputs: Array) -> list[Array]:
    return list(node.op.forward(plan, *inputs))


_AFTER_FIRST = slice(1, None)
_VIEWS: dict[type, Native] = {
    Shape: Native(_shape, shape_only=ALL),
    Shape_i: Native(_shape, shape_only=ALL),
    ViewOp: Native(_identity),
    DeepCopyOp: Native(_identity),
    DimShuffle: Native(_dimshuffle),
    CheckAndRaise: Native(_assert, _AFTER_FIRST),
    SpecifyShape: Native(_specify_shape, _AFTER_FIRST),
    Reshape: Native(_reshape, _AFTER_FIRST),
    Alloc: Native(_alloc, _AFTER_FIRST),
    AllocEmpty: Native(_empty, ALL),
    Subtensor: Native(_subtensor, _AFTER_FIRST),
    Split: Native(_split, _AFTER_FIRST),
}


def _choose(node: Apply) -> Native | None:
    op, dtype = node.op, getattr(node.outputs[0].type, "dtype", None)

    def has_one_dtype(inputs: list[Symbol]) -> bool:
        return all(getattr(x.type, "dtype", None) == dtype for x in inputs)

    if isinstance(op, KernelOp):
        return Native(_kernel, shape_only=op.shape_only)
    if isinstance(op, Elemwise) and is_broadcast(node):
        return Native(_fill, shape_only=slice(1))
    if isinstance(op, IncSubtensor) and op.set_instead_of_inc and has_one_dtype(node.inputs[:2]):
        return Native(_set_subtensor, slice(2, None))
    if isinstance(op, Join):
        settings = slice(0 if hasattr(op, "axis") else 1)
        return Native(_join, settings) if has_one_dtype(node.inputs[settings.stop :]) else None
    if dtype in REAL_DTYPES and has_one_dtype(node.inputs):
        if isinstance(op, Sum | Max):
            return Native(_reduce)
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
            return Native(_matmul)
    return next((_VIEWS[cls] for cls in type(op).__mro__ if cls in _VIEWS), None)


def native_form(node: Apply, is_known: Callable[[Symbol], bool]) -> Native | None:
    """How to plan `node`, or None if the backend must run it."""
    native = _choose(node)
    if native is None or not all(map(is_known, node.inputs[native.settings])):
        return None
    settings = range(node.nin)[native.settings]
    return (
        native
        if all(is_tensor(x) for i, x in enumerate(node.inputs) if i not in settings)
        else None
    )
