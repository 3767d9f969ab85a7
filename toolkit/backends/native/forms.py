"""How PyTensor's own ops run in a plan: most as free views, products and sums on the kernels."""

from collections.abc import Callable, Collection
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph import Apply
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
from toolkit.graph.op_table import OpTable
from toolkit.kernels.algebra import contract, maximum_over, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.build import REAL_DTYPES
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp

NONE, FIRST, AFTER_FIRST, ALL = slice(0), slice(1), slice(1, None), slice(None)
Launch = Callable[..., list[Any]]  # as launch(plan, node, *inputs), it plans a node's outputs


class Native(NamedTuple):
    launch: Launch
    settings: slice = NONE  # inputs that must be known from shapes alone; they come as numbers
    shape_only: slice = NONE  # inputs whose data is not read


FORMS = OpTable[Native]()


def _reading(settings: slice = NONE, shape_only: slice = NONE) -> Callable[[Launch], Native]:
    return lambda launch: Native(launch, settings, shape_only)


def native_form(node: Apply, is_known: Callable[[Symbol], bool]) -> Native | None:
    """How to plan `node`, or None if the backend must run it."""
    native = FORMS.find(node)
    if native is None or not all(map(is_known, node.inputs[native.settings])):
        return None
    settings = range(node.nin)[native.settings]
    if not all(is_tensor(x) for i, x in enumerate(node.inputs) if i not in settings):
        return None
    return native._replace(shape_only=getattr(node.op, "shape_only", native.shape_only))


def _keeps_dtype(node: Apply, inputs: slice) -> bool:
    return all(getattr(x.type, "dtype", None) == node.outputs[0].dtype for x in node.inputs[inputs])


def _is_real(node: Apply) -> bool:
    return node.outputs[0].dtype in REAL_DTYPES and _keeps_dtype(node, ALL)


@FORMS.register(Shape, Shape_i)
@_reading(shape_only=ALL)
def _shape(plan: Plan, node: Apply, x: Array) -> list[Any]:
    return [np.array(x.shape[node.op.i] if isinstance(node.op, Shape_i) else x.shape, "int64")]


@FORMS.register(ViewOp, DeepCopyOp)
@Native
def _identity(plan: Plan, node: Apply, x: Array) -> list[Array]:
    return [x]


@FORMS.register(CheckAndRaise)
@_reading(settings=AFTER_FIRST)
def _assert(plan: Plan, node: Apply, x: Array, *conditions: bool) -> list[Array]:
    if not all(conditions):
        raise node.op.exc_type(node.op.msg)
    return [x]


@FORMS.register(SpecifyShape)
@_reading(settings=AFTER_FIRST)
def _specify_shape(plan: Plan, node: Apply, x: Array, *shape: int | None) -> list[Array]:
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
@_reading(settings=AFTER_FIRST)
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


@FORMS.register(Alloc)
@_reading(settings=AFTER_FIRST)
def _alloc(plan: Plan, node: Apply, x: Array, *shape: Any) -> list[Array]:
    return [_broadcast(node.inputs[0], x, [int(n) for n in shape])]


@FORMS.register(AllocEmpty)
@_reading(settings=ALL)
def _empty(plan: Plan, node: Apply, *shape: Any) -> list[Array]:
    return [plan.constant(0, node.op.dtype).broadcast_to([int(n) for n in shape])]


@FORMS.register(Elemwise, when=is_broadcast)
@_reading(shape_only=FIRST)
def _fill(plan: Plan, node: Apply, like: Array, x: Array) -> list[Array]:
    shape = np.broadcast_shapes(like.shape, x.shape)
    _broadcast(node.inputs[0], like, shape)
    return [_broadcast(node.inputs[1], x, shape)]


@FORMS.register(Subtensor)
@_reading(settings=AFTER_FIRST)
def _subtensor(plan: Plan, node: Apply, x: Array, *indices: int) -> list[Array]:
    return [x.take(*internals.basic_indices(node.op, indices))]


@FORMS.register(
    IncSubtensor, when=lambda node: node.op.set_instead_of_inc and _keeps_dtype(node, slice(2))
)
@_reading(settings=slice(2, None))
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


@FORMS.register(Split)
@_reading(settings=AFTER_FIRST)
def _split(plan: Plan, node: Apply, x: Array, *settings: Any) -> list[Array]:
    axis, (lengths,) = internals.axis_and_rest(node.op, settings)
    return _pieces(x, axis, lengths.tolist())


@FORMS.register(Join, when=lambda node: _keeps_dtype(node, slice(internals.JOIN_SETTINGS, None)))
@_reading(settings=slice(internals.JOIN_SETTINGS))
def _join(plan: Plan, node: Apply, *inputs: Any) -> list[Array]:
    axis, parts = internals.axis_and_rest(node.op, inputs)
    largest = max(parts, key=lambda part: (0 not in part.strides, part.size))
    lengths = [x.shape[axis] for x in parts]
    shape = [*parts[0].shape]
    order = largest.memory_order()
    shape[axis] = sum(lengths)
    result = plan.empty([shape[i] for i in order], parts[0].dtype).transpose(*np.argsort(order))
    for piece, part in zip(_pieces(result, axis, lengths), parts, strict=True):
        if piece.shape != part.shape:
            raise ValueError(f"cannot join shapes {[x.shape for x in parts]} along axis {axis}")
        plan.assign(piece, part)
    return [result]


@FORMS.register(Sum, Max, when=_is_real)
@Native
def _reduce(plan: Plan, node: Apply, x: Array) -> list[Array]:
    reduce = sum_over if isinstance(node.op, Sum) else maximum_over
    return [reduce(plan, x, range(x.ndim) if node.op.axis is None else node.op.axis)]


@FORMS.register(Dot, when=_is_real)
@FORMS.register(Blockwise, when=lambda node: isinstance(node.op.core_op, Dot) and _is_real(node))
@Native
def _matmul(plan: Plan, node: Apply, a: Array, b: Array) -> list[Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = _broadcast(node.inputs[0], a, batch + a.shape[-2:])
    c = plan.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if all(node.inputs[1].type.broadcastable[:-2]):
        contract(plan, c, a, b.take(*[0] * len(batch)), 0, 1)
    else:
        contract(plan, c, a, _broadcast(node.inputs[1], b, batch + b.shape[-2:]), len(batch), 1)
    return [c]


@FORMS.register(KernelOp)
@Native
def _kernel(plan: Plan, node: Apply, *inputs: Array) -> list[Array]:
    return list(node.op.forward(plan, *inputs))
