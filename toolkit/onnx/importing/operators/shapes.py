"""Operators that make arrays, measure them or rearrange them."""

from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol, broadcast, is_symbol
from toolkit.graph.static import measured_axis
from toolkit.onnx.importing.conversion import Node, fixed, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converter("Constant")
def _constant(
    node: Node,
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Symbol:
    given = (value_float, value_floats), (value_int, value_ints)
    for pair, dtype in zip(given, ("float32", "int64"), strict=True):
        value = next((np.array(x, dtype) for x in pair if x is not None), value)
    return node.array(value)


@converter("ConstantOfShape", settings=("shape",))
def _constant_of_shape(node: Node, shape: Symbol, *, value: Any = None) -> Symbol:
    filler = node.array(np.float32(0) if value is None else value.reshape(()))
    return broadcast(filler, node.lengths(shape, "the shape"))


@converter("Range", settings=("start", "limit", "delta"))
def _range(
    node: Node, start: Symbol, limit: Symbol, delta: Symbol, *, stash_type: int = 1
) -> Symbol:
    bounds = [x.reshape(()) if x.ndim else x for x in (start, limit, delta)]
    values: list[Any] = list(map(node._scope.knowledge.value, bounds))
    if any(value is None for value in values):
        return pt.arange(*bounds, dtype=start.dtype)
    return pt.constant(np.arange(*values).astype(start.dtype), dtype=start.dtype)


@converter("EyeLike")
def _eye_like(node: Node, x: Symbol, *, dtype: str | None = None, k: int = 0) -> Symbol:
    rows, columns = (pt.arange(n, dtype="int64") for n in checks.lengths(x))
    return pt.eq(rows[:, None] + k, columns).astype(node.dtype(dtype) if dtype else x.dtype)


@converter("Trilu", settings=("k",))
def _triangle(node: Node, x: Symbol, k: Any = None, *, upper: int = 1) -> Symbol:
    rows, columns = (pt.arange(n, dtype="int64") for n in checks.lengths(x)[-2:])
    diagonal = rows[:, None] if k is None else rows[:, None] + node.lengths(k)[0]
    return pt.switch(columns >= diagonal if upper else columns <= diagonal, x, literal(0, x))


@converter("Shape")
def _shape(node: Node, x: Symbol, *, start: int = 0, end: int | None = None) -> Symbol:
    return x.shape if (start, end) == (0, None) else x.shape[start:end]


@converter("Size")
def _size(node: Node, x: Symbol) -> Symbol:
    return pt.as_tensor_variable(prod(checks.lengths(x))).astype("int64")


def _rest(x: Symbol, others: list[Any]) -> Any:
    """The length that stands for -1. Lengths of `x` itself cancel, so it is often an int."""
    own, divisors = dict(enumerate(checks.lengths(x))), []
    for n in others:
        source, axis = (is_symbol(n) and measured_axis(n)) or (None, 0)
        if source is not x or own.pop(axis, None) is None:
            divisors.append(n)
    size, divisor = prod(own.values()), prod(divisors)
    return size // (pt.maximum(divisor, 1) if is_symbol(divisor) else max(divisor, 1))


@converter("Reshape", settings=("shape",))
def _reshape(node: Node, x: Symbol, shape: Symbol, *, allowzero: int = 0) -> Symbol:
    lengths = node.lengths(shape, "the shape")
    for i, n in enumerate(lengths):
        if not is_symbol(n) and n == 0 and not allowzero:
            lengths[i] = checks.length(x, i)
    for i, n in enumerate(lengths):
        if not is_symbol(n) and n == -1:
            lengths[i] = _rest(x, lengths[:i] + lengths[i + 1 :])
    return x.reshape(lengths)


@converter("Flatten")
def _flatten(node: Node, x: Symbol, *, axis: int = 1) -> Symbol:
    shape = checks.lengths(x)
    return x.reshape([prod(shape[:axis]), prod(shape[axis:])])


@converter("Squeeze", settings=("axes",))
def _squeeze(node: Node, x: Symbol, axes: Any = None) -> Symbol:
    if axes is not None:
        chosen = node.axes(axes, x.ndim)
    else:
        chosen = [axis for axis, n in enumerate(x.type.shape) if n == 1]
        open_ = [checks.length(x, axis) for axis, n in enumerate(x.type.shape) if n is None]
        message = "cannot squeeze an axis of shape {0} that has length 1 only by chance"
        x = checks.require(x, checks.all_of([pt.neq(n, 1) for n in open_]), message)
    for axis in chosen:
        x = fixed(x, axis, 1)
    return x.squeeze(chosen)


@converter("Unsqueeze", settings=("axes",))
def _unsqueeze(node: Node, x: Symbol, axes: Any) -> Symbol:
    return pt.expand_dims(x, node.axes(axes, x.ndim + node.constant(axes, "the axes").size))


@converter("Transpose")
def _transpose(node: Node, x: Symbol, *, perm: list[int] | None = None) -> Symbol:
    return x.T if perm is None else x.dimshuffle(perm)


@converter("Concat")
def _concatenate(node: Node, *parts: Symbol, axis: int) -> Symbol:
    return pt.concatenate(parts, axis)


def _pieces(x: Symbol, axis: int, sizes: list[Any]) -> list[Symbol]:
    message = f"the sizes of the parts do not add up to axis {axis} of shape {{0}}"
    x = checks.require(x, checks.equal([sum(sizes)], [checks.length(x, axis)]), message)
    parts = pt.split(x, sizes, n_splits=len(sizes), axis=axis) if len(sizes) > 1 else [x]
    known = [[None if is_symbol(n) else n] for n in sizes]
    shapes = [(*x.type.shape[:axis], *n, *x.type.shape[axis + 1 :]) for n in known]
    return list(map(pt.specify_shape, parts, shapes))


@converter("Split", settings=("split",))
def _split(
    node: Node, x: Symbol, split: Any = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Symbol, ...]:
    (axis,), count = node.axes(axis, x.ndim), len(node.outputs)
    if split is not None:
        return tuple(_pieces(x, axis, node.lengths(split, "split")))
    size = ((length := checks.length(x, axis)) + count - 1) // count
    return tuple(_pieces(x, axis, [*[size] * (count - 1), length - size * (count - 1)]))


@converter("Expand", settings=("shape",))
def _expand(node: Node, x: Symbol, shape: Symbol) -> Symbol:
    wanted = node.lengths(shape, "the shape")
    x = pt.atleast_Nd(x, n=len(wanted))
    pairs = list(zip(checks.lengths(x), [1] * (x.ndim - len(wanted)) + wanted, strict=True))
    kept = [n != 1 for n in x.type.shape]
    fits = [
        pt.eq(old, new) | pt.eq(new, 1)
        if is_symbol(new)
        else new == 1 or checks.equal([old], [new])
        for (old, new), is_kept in zip(pairs, kept, strict=True)
        if is_kept
    ]
    x = checks.require(x, checks.all_of(fits), "cannot expand shape {0} as the file asks")
    lengths = [old if is_kept else new for (old, new), is_kept in zip(pairs, kept, strict=True)]
    return x if all(kept) else broadcast(x, lengths)


@converter("Tile", settings=("repeats",))
def _tile(node: Node, x: Symbol, repeats: Symbol) -> Symbol:
    pairs = list(zip(node.lengths(repeats, "repeats"), checks.lengths(x), strict=True))
    spaced = x.dimshuffle([i for axis in range(x.ndim) for i in ("x", axis)])
    return broadcast(spaced, [n for pair in pairs for n in pair]).reshape(list(map(prod, pairs)))


@converter("Pad", settings=("pads", "axes"), only={"mode": PAD_MODES})
def _pad(
    node: Node,
    x: Symbol,
    pads: Symbol,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
) -> Symbol:
    chosen = range(x.ndim) if axes is None else node.axes(axes, x.ndim)
    amounts = node.lengths(pads, "pads")
    pairs = zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True)
    by_axis = dict(zip(chosen, pairs, strict=True))
    last_first = [n for axis in reversed(range(x.ndim)) for n in by_axis.get(axis, (0, 0))]
    has_value = mode == "constant" and value is not None and 0 not in value.type.shape
    return pad(x, last_first, PAD_MODES[mode], value.reshape(()) if has_value else None)


@converter("DepthToSpace", only={"mode": ("DCR", "CRD")})
def _depth_to_space(node: Node, x: Symbol, *, blocksize: int, mode: str = "DCR") -> Symbol:
    (batch, channels, h, w), r = checks.lengths(x), blocksize
    c = channels // (r * r)
    parts, order = ([r, r, c], (3, 4, 1, 5, 2)) if mode == "DCR" else ([c, r, r], (1, 4, 2, 5, 3))
    return x.reshape([batch, *parts, h, w]).dimshuffle(0, *order).reshape([batch, c, h * r, w * r])


@converter("SpaceToDepth", only={"mode": ("DCR", "CRD")})
def _space_to_depth(node: Node, x: Symbol, *, blocksize: int, mode: str = "DCR") -> Symbol:
    (batch, c, h, w), r = checks.lengths(x), blocksize
    blocks = x.reshape([batch, c, h // r, r, w // r, r])
    blocks = blocks.dimshuffle(0, *((3, 5, 1) if mode == "DCR" else (1, 3, 5)), 2, 4)
    return blocks.reshape([batch, c * r * r, h // r, w // r])


# ---- Sequences, as lists whose length is known ----


@converter("SplitToSequence", settings=("split",))
def _split_to_sequence(
    node: Node, x: Symbol, split: Any = None, *, axis: int = 0, keepdims: int = 1
) -> list[Symbol]:
    (axis,) = node.axes(axis, x.ndim)
    if split is not None and split.ndim:
        return _pieces(x, axis, node.lengths(split, "split"))
    if (length := x.type.shape[axis]) is None:
        raise UnsupportedError("the length of the axis must be known without the data")
    size = 1 if split is None else int(node.constant(split, "split"))
    ends = [min(end, length) for end in accumulate([0, *[size] * -(-length // size)])]
    parts = _pieces(x, axis, [b - a for a, b in pairwise(ends)])
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@converter("SequenceConstruct")
def _sequence(node: Node, *parts: Symbol) -> list[Symbol]:
    return list(parts)


@converter("SequenceAt", settings=("position",))
def _sequence_at(node: Node, parts: list[Symbol], position: Symbol) -> Symbol:
    return parts[node.constant(position, "the position").item()]


@converter("ConcatFromSequence")
def _join_sequence(node: Node, parts: list[Symbol], *, axis: int, new_axis: int = 0) -> Symbol:
    return pt.stack(parts, axis) if new_axis else pt.concatenate(parts, axis)
