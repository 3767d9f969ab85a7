"""Indexing: views where the indices are known from shapes, and else gathers and scatters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pytensor.graph import Apply
from pytensor.tensor.basic import ARange
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.backends.native.forms.table import (
    ALL,
    FORMS,
    broadcast,
    has_c_types,
    keeps_dtype,
    reading,
)
from toolkit.backends.native.lengths import whole
from toolkit.graph import internals
from toolkit.graph.nodes import is_float
from toolkit.kernels.array import Array
from toolkit.kernels.indexing import Selection
from toolkit.kernels.interface import kernel
from toolkit.kernels.loops import cast
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import ceil_div, most


def _bounds(first: int, node: Apply) -> list[int]:
    """Which inputs are the bounds and steps of slices, if the indices begin at `first`."""
    entries = internals.indices_in_place(node.op, range(first, node.nin))
    parts = [(s.start, s.stop, s.step) for s in entries if isinstance(s, slice)]
    return [position for part in parts for position in part if position is not None]


def _has_no_mask(first: int) -> Callable[[Apply], bool]:
    return lambda node: all(x.dtype != "bool" for x in node.inputs[first:])


def _is_plain_write(node: Apply) -> bool:
    """Whether it sets, or is a scatter that adds every row. `lower` brings the others to that."""
    op = node.op
    is_scatter = not isinstance(op, IncSubtensor) and not getattr(op, "ignore_duplicates", False)
    can_add = is_scatter and has_c_types(node) and node.outputs[0].dtype != "bool"
    is_plain = op.set_instead_of_inc or can_add
    return is_plain and keeps_dtype(node, slice(2)) and _has_no_mask(2)(node)


def _arranged(node: Apply, inputs: Sequence[Any]) -> tuple[Any, ...]:
    return internals.indices_in_place(
        node.op, [x if isinstance(x, Array) else whole(x) for x in inputs]
    )


def _as_basic(indices: Sequence[slice | Array]) -> list[int | slice] | None:
    """The indices as ints and slices, if all are known and so make a view."""
    found: list[int | slice] = []
    for index in indices:
        if isinstance(index, slice):
            found.append(index)
        elif index.ndim == 0 and (value := index.known()) is not None:
            found.append(whole(value))
        else:
            return None
    return found


@FORMS.register(ARange, when=lambda node: has_c_types(node) and not any(map(is_float, node.inputs)))
@reading(settings=ALL)
def _arange(plan: Plan, node: Apply, *bounds: Any) -> list[Array]:
    start, stop, step = map(whole, bounds)
    if not step:
        raise ValueError("expected a finite range, and a step other than 0")
    out = plan.empty([most(0, ceil_div(stop - start, step))], "int64")
    args = {"size": out.size, "start": start, "step": step}
    plan.call(kernel("strided", "count"), [out], [], args, plan.tasks(out.size))
    return [cast(plan, out, node.op.dtype)]


@FORMS.register(Subtensor, *internals.ADVANCED_READS, when=_has_no_mask(1))
@reading(settings=partial(_bounds, 1))
def _read(plan: Plan, node: Apply, x: Array, *inputs: Any) -> list[Array]:
    indices = _arranged(node, inputs)
    basic = _as_basic(indices)
    return [Selection(plan, x, indices).read() if basic is None else x.take(*basic)]


@FORMS.register(IncSubtensor, *internals.ADVANCED_WRITES, when=_is_plain_write)
@reading(settings=partial(_bounds, 2))
def _write(plan: Plan, node: Apply, x: Array, part: Array, *inputs: Any) -> list[Array]:
    indices, result = _arranged(node, inputs), plan.empty_like(x)
    basic = _as_basic(indices) if node.op.set_instead_of_inc else None
    if basic is None:
        # The indices are checked first, so that the result may take the place of state.
        selection = Selection(plan, result, indices)
        plan.take_over(result, x)
        part = broadcast(node.inputs[1], part, selection.shape)
        selection.write(part, adds=not node.op.set_instead_of_inc)
    else:
        target = result.take(*basic)
        if target == result and part.shape == x.shape:
            return [part]
        plan.take_over(result, x)
        plan.assign(target, broadcast(node.inputs[1], part, target.shape))
    return [result]
