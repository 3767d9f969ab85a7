"""Operators that pick elements, or write to them."""

from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.onnx.importing.conversion import Node, fixed
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks

FAR = 2**31 - 1  # and beyond: how exporters write the open end of a slice


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _sliced(x: Symbol, axis: int, start: Any, end: Any, step: int) -> Symbol:
    length = checks.length(x, axis)
    if step < 0 and (is_symbol(start) or start < -1):  # which ONNX moves up to the first element
        start = pt.maximum(start, -length) if is_symbol(start + length) else max(start, -length)
    if is_symbol(start) or is_symbol(end):
        return x[_along(axis, slice(start, end, step))]
    end = None if end * step >= FAR * abs(step) else max(-FAR, min(end, FAR))
    y = x[_along(axis, part := slice(max(-FAR, min(start, FAR)), end, step))]
    if y.type.shape[axis] is None and all(len(range(n)[part]) == 1 for n in (FAR // 2, FAR - 1)):
        # It is declared to have one element, so that it broadcasts.
        message = f"axis {axis} is too short for a slice of one element, which gave {{0}}"
        return checks.require_length(y, axis, 1, message)
    return y


@converter("Slice", settings=("starts", "ends", "axes", "steps"))
def _slice(
    node: Node, x: Symbol, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Symbol:
    bounds = node.lengths(starts, "starts"), node.lengths(ends, "ends")
    chosen = range(len(bounds[0])) if axes is None else node.axes(axes, x.ndim)
    strides = [1] * len(chosen) if steps is None else node.constant(steps, "steps").tolist()
    for axis, start, end, step in zip(chosen, *bounds, strides, strict=True):
        x = _sliced(x, axis, start, end, step)
    return x


@converter("Gather")
def _gather(node: Node, x: Symbol, indices: Symbol, *, axis: int = 0) -> Symbol:
    (axis,), shape = node.axes(axis, x.ndim), x.type.shape
    y = x[_along(axis, indices.astype("int64"))]
    return pt.specify_shape(y, (*shape[:axis], *indices.type.shape, *shape[axis + 1 :]))


def _positions(shape: list[Any], axis: int, rank: int) -> Symbol:
    """0, 1, 2... along one axis of an array of that rank."""
    return pt.shape_padright(pt.arange(shape[axis], dtype="int64"), rank - 1 - axis)


def _element_indices(indices: Symbol, axis: int) -> tuple[Symbol, ...]:
    shape, rank = checks.lengths(indices), indices.ndim
    own = indices.astype("int64")
    return tuple(own if i == axis % rank else _positions(shape, i, rank) for i in range(rank))


def _tuple_indices(indices: Symbol, batch_axes: int = 0) -> tuple[Symbol, ...]:
    *shape, depth = checks.lengths(indices)
    if is_symbol(depth):
        raise UnsupportedError("the indices' last length must be known without the data")
    leading = (_positions(shape, axis, len(shape)) for axis in range(batch_axes))
    return *leading, *(indices[..., i].astype("int64") for i in range(depth))


@converter("GatherElements")
def _gather_elements(node: Node, x: Symbol, indices: Symbol, *, axis: int = 0) -> Symbol:
    return pt.specify_shape(x[_element_indices(indices, axis)], indices.type.shape)


@converter("GatherND")
def _gather_nd(node: Node, x: Symbol, indices: Symbol, *, batch_dims: int = 0) -> Symbol:
    return x[_tuple_indices(indices, batch_dims)]


@converter("ScatterElements", "Scatter", "ScatterND", only={"reduction": ("none", "add")})
def _scatter(
    node: Node,
    x: Symbol,
    indices: Symbol,
    updates: Symbol,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Symbol:
    is_nd = node.op_type == "ScatterND"
    part = x[_tuple_indices(indices) if is_nd else _element_indices(indices, axis)]
    return part.inc(updates) if reduction == "add" else part.set(updates)


@converter("TopK", settings=("k",))
def _top(
    node: Node,
    x: Symbol,
    k: Symbol,
    *,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,  # noqa: A002
) -> tuple[Symbol, Symbol]:
    """Of equal values, the earlier comes first."""
    (axis,), (count,) = node.axes(axis, x.ndim), node.lengths(k, "k")
    length = checks.length(x, axis)
    x = checks.require(x, count <= length, f"axis {axis} of shape {{0}} is shorter than k")
    order = pt.argsort(pt.flip(x, axis) if largest else x, axis, kind="stable")
    order = length - 1 - pt.flip(order, axis) if largest else order
    order = fixed(order[_along(axis, slice(count))], axis, count)
    return _gather_elements(node, x, order, axis=axis), order


@converter("OneHot", settings=("depth", "values"))
def _one_hot(
    node: Node, indices: Symbol, depth: Symbol, values: Symbol, *, axis: int = -1
) -> Symbol:
    (count,), places = node.lengths(depth, "depth"), indices.astype("int64")
    is_on = pt.eq(pt.switch(places < 0, places + count, places)[..., None], pt.arange(count))
    return pt.moveaxis(pt.switch(is_on, values[1], values[0]), -1, axis)


@converter("NonZero")
def _nonzero(node: Node, x: Symbol) -> Symbol:
    if not x.ndim:
        raise UnsupportedError("a scalar is not supported")
    return pt.stack(pt.nonzero(x))


@converter("Compress")
def _compress(node: Node, x: Symbol, condition: Symbol, *, axis: int | None = None) -> Symbol:
    (places,) = pt.nonzero(condition)
    return x.ravel()[places] if axis is None else x[_along(axis % x.ndim, places)]


@converter("ReverseSequence")
def _reverse_sequence(
    node: Node, x: Symbol, lengths: Symbol, *, batch_axis: int = 1, time_axis: int = 0
) -> Symbol:
    x = x.swapaxes(0, 1) if batch_axis else x
    rows, steps = (pt.arange(n, dtype="int64") for n in checks.lengths(x)[:2])
    ends = lengths.astype("int64")[:, None]
    y = x[rows[:, None], pt.switch(steps < ends, ends - 1 - steps, steps)]
    return y.swapaxes(0, 1) if batch_axis else y
