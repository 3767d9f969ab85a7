"""Rewrites that only the kernels want.

Ops whose lengths depend on values are spelt so that no more than a length is decided, arrays that
follow from lengths are made of ranges, and the gradients of slices are added in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import Add
from pytensor.tensor.basic import Alloc, ARange, Eye, Nonzero
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.backends.native.knowledge import Knowledge
from toolkit.compiler.lowering import is_broadcast
from toolkit.graph import internals
from toolkit.graph.nodes import (
    Symbol,
    is_constant,
    is_float,
    is_made_by,
    reapply,
    typed_like,
    zeros,
)
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops import checks
from toolkit.ops.base import KernelOp, Lengths


@dataclass(frozen=True)
class Positions(KernelOp):
    """Each position of a vector, as many times as it says. `room` is as long as the result."""

    shape_only = slice(1, None)

    def definition(self, counts: Symbol, room: Symbol) -> list[Symbol]:
        return [pt.repeat(_count_to(counts.shape[0]), counts.astype("int64"))]

    def shapes(self, counts: Lengths, room: Lengths) -> list[Lengths]:
        return [room]

    def dtypes(self, *dtypes: str) -> list[str]:
        return ["int64"]

    def forward(self, plan: Plan, counts: Array, room: Array) -> list[Array]:
        out, args = plan.empty(room.shape, "int64"), {"length": counts.size, "total": room.size}
        plan.call(kernel("positions", "positions", counts.dtype), [out], [plan.dense(counts)], args)
        return [out]


def _count_to(length: Symbol) -> Symbol:
    return ARange("int64")(0, length, 1)


def _positions(counts: Symbol) -> Symbol:
    return Positions()(counts, zeros([counts.sum(dtype="int64")], "bool"))


def _nonzero(x: Symbol) -> list[Symbol]:
    flat, indices = _positions(x.astype("bool").ravel()), list[Symbol]()
    for axis in range(x.ndim - 1, 0, -1):
        indices.insert(0, flat % x.shape[axis])
        flat //= x.shape[axis]
    return [flat, *indices]


def _repeat(op: Repeat, x: Symbol, counts: Symbol, is_known: bool) -> Symbol:
    length = x.shape[op.axis]
    if is_known:
        positions = Repeat(0)(_count_to(length), counts)
    else:
        message = f"expected a count for each entry on axis {op.axis} of {{1}}, got shape {{0}}"
        counts = checks.require(counts, pt.eq(counts.shape[0], length), message, x)
        positions = _positions(checks.require(counts, counts >= 0, "cannot repeat {value} times"))
    return x[(*[slice(None)] * op.axis, positions)]


def _arange(dtype: str, *bounds: Symbol) -> Symbol:
    """As NumPy computes it."""
    wide = "float64" if any(map(is_float, bounds)) else "int64"
    start, stop, step = (x.astype(wide) for x in bounds)
    length = -((start - stop) // step) if wide == "int64" else pt.ceil((stop - start) / step)
    is_valid = pt.neq(step, 0) & (abs(length) < np.inf)
    length = checks.require(length, is_valid, "expected a finite range, and a step other than 0")
    first, second = start.astype(dtype), (start + step).astype(dtype)
    return first + (second - first) * _count_to(pt.maximum(length, 0).astype("int64")).astype(dtype)


def _eye(dtype: str, rows: Symbol, columns: Symbol, diagonal: Symbol) -> Symbol:
    ones = pt.eq(_count_to(rows)[:, None] + diagonal, _count_to(columns)).astype(dtype)
    return checks.require(ones, (rows >= 0) & (columns >= 0), "negative length of an identity")


def _slice_indices(entry: slice, length: Symbol) -> Symbol:
    """``arange(length)[entry]``."""
    step = pt.as_tensor_variable(1 if entry.step is None else entry.step).astype("int64")
    low = -(step < 0).astype("int64")
    high = length + low

    def bound(given: Any, forwards: Symbol, backwards: Symbol) -> Symbol:
        if given is None:
            return pt.switch(step < 0, backwards, forwards)
        index = pt.as_tensor_variable(given).astype("int64")
        return pt.clip(pt.switch(index < 0, index + length, index), low, high)

    return ARange("int64")(bound(entry.start, low, high), bound(entry.stop, high, low), step)


def _without_moving_slices(x: Symbol, entries: Sequence[Any], is_known: Knowledge) -> list[Any]:
    """Basic indices with arrays for slices whose start depends on values; none if there are none.

    The arrays, scalars included, must be neighbours for the result's axes to stay in their order.
    """
    slices = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, slice)}
    moving = [axis for axis, s in slices.items() if s.start is not None and not is_known(s.start)]
    if not moving:
        return []
    picked = moving + [axis for axis in range(len(entries)) if axis not in slices]
    spelt = [axis for axis in slices if min(picked) <= axis <= max(picked)]
    indices = [entry if isinstance(entry, slice) else pt.as_tensor(entry) for entry in entries]
    for later, axis in enumerate(reversed(spelt)):
        indices[axis] = pt.shape_padright(_slice_indices(slices[axis], x.shape[axis]), later)
    return indices


def _without_masks(x: Symbol, entries: Sequence[Any]) -> list[Any]:
    """Advanced indices with integers for the boolean ones; none if there are none."""
    indices: list[Any] = []
    for entry in entries:
        if getattr(entry, "dtype", None) == "bool":
            covered = checks.lengths(x)[len(indices) : len(indices) + entry.ndim]
            fits = checks.equal(checks.lengths(entry), covered)
            mask = checks.require(entry, fits, "a mask of shape {0} does not fit shape {1}", x)
            indices += Nonzero().make_node(mask).outputs
        else:
            indices.append(entry)
    return indices if any(getattr(entry, "dtype", None) == "bool" for entry in entries) else []


def _indexing(node: Apply, inputs: list[Symbol], is_known: Knowledge) -> Symbol | None:
    op, x = node.op, inputs[0]
    is_write = hasattr(op, "set_instead_of_inc")
    entries = internals.indices_in_place(op, inputs[1 + is_write :])
    if isinstance(op, Subtensor | IncSubtensor):
        indices = _without_moving_slices(x, entries, is_known)
    else:
        indices = _without_masks(x, entries)
    if not indices:
        return None
    if not is_write:
        return x[tuple(indices)]
    return pt.inc_subtensor(
        x[tuple(indices)],
        inputs[1],
        set_instead_of_inc=op.set_instead_of_inc,
        ignore_duplicates=getattr(op, "ignore_duplicates", False),
    )


def _is_padded(x: Symbol) -> bool:
    """Whether it is zero but for one slice, as the gradient of a slice is."""
    if not is_made_by(x, IncSubtensor) or not x.owner.op.set_instead_of_inc:
        return False
    base = x.owner.inputs[0].owner
    if base is None or not is_broadcast(base):
        return False
    value = base.inputs[0 if isinstance(base.op, Alloc) else 1]
    return is_constant(value) and value.data.size == 1 and not value.data.any()


def _add_in_place(a: Symbol, b: Symbol) -> Symbol:
    """``a + b``, leaving alone the elements to which padding would add zero."""
    other, padded = (a, b) if _is_padded(b) else (b, a)
    if not _is_padded(padded):
        return a + b
    base, part, *indices = padded.owner.inputs
    return IncSubtensor(padded.owner.op.idx_list)(pt.second(base, other), part, *indices)


def _spelt_out(node: Apply, inputs: list[Symbol], is_known: Knowledge) -> Sequence[Symbol] | None:
    op = node.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, Add):
        kinds = {(x.dtype, x.type.broadcastable) for x in inputs}
        is_sparse = len(kinds) == 1 and any(map(_is_padded, inputs))
        return [reduce(_add_in_place, inputs)] if is_sparse else None
    if internals.is_ifelse(op) and is_float(inputs[0]):
        return reapply(node, [inputs[0].astype("bool"), *inputs[1:]])
    if isinstance(
        op, (Subtensor, IncSubtensor, *internals.ADVANCED_READS, *internals.ADVANCED_WRITES)
    ):
        result = _indexing(node, inputs, is_known)
        return None if result is None else [result]
    if not isinstance(op, Nonzero | Repeat | ARange | Eye) or all(
        map(is_known.is_constant, inputs)
    ):
        return None
    if isinstance(op, Nonzero):
        return _nonzero(inputs[0])
    if isinstance(op, Eye):
        return [_eye(op.dtype, *inputs)]
    if isinstance(op, Repeat):
        x, counts = inputs
        return None if all(map(is_known, inputs)) else [_repeat(op, x, counts, is_known(counts))]
    start, _, step = inputs
    is_count = is_known(start) and is_known(step) and not any(map(is_float, inputs))
    return None if is_count else [_arange(op.dtype, *inputs)]


def expand(is_known: Knowledge, node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """With its first argument given, a rule for `lower`."""
    results = _spelt_out(node, inputs, is_known)
    return None if results is None else list(map(typed_like, results, node.outputs))
