"""Brings a graph down to the ops that plans know, each computed once."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, TypeGuard

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import ScalarType
from pytensor.scalar.basic import Add, Mul, Second
from pytensor.tensor.basic import Alloc, AllocEmpty, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor

from toolkit.graph import internals
from toolkit.graph.identity import op_key
from toolkit.graph.nodes import (
    Rule,
    Symbol,
    broadcast,
    is_constant,
    is_tensor,
    reapply,
    rebuild,
    typed_like,
)
from toolkit.graph.static import LARGEST
from toolkit.ops.base import KernelOp, inline_definition

MOST_TERMS = 16  # in one sum or product, so that its operands fit one loop


def _starts_a_history(room: Symbol, first: Symbol) -> bool:
    """Whether this is how scan puts a first state into an empty array: a broadcast does as well."""
    is_empty = room.owner and isinstance(room.owner.op, AllocEmpty)
    same_rest = (first.dtype, first.type.broadcastable) == (
        room.dtype,
        (True, *room.type.broadcastable[1:]),
    )
    return bool(is_empty and same_rest)


def _plain_write(node: Apply, x: Symbol, part: Symbol, *indices: Symbol) -> list[Symbol] | None:
    """An indexed write as one in the dtype of `x`, that sets unless duplicates must add up."""
    op = node.op
    is_basic = isinstance(op, IncSubtensor)
    if not op.set_instead_of_inc and (is_basic or getattr(op, "ignore_duplicates", False)):
        read = Subtensor if is_basic else AdvancedSubtensor
        total = (read(op.idx_list)(x, *indices) + part).astype(x.dtype)
        return [type(op)(op.idx_list, set_instead_of_inc=True)(x, total, *indices)]
    return None if part.dtype == x.dtype else reapply(node, [x, part.astype(x.dtype), *indices])


def _expand(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
    """The node in terms of simpler ones, if it has no native form of its own."""
    op = node.op
    if isinstance(op, KernelOp):
        return None if op.has_kernel(node) else inline_definition(node, inputs)
    if inner := internals.inline_inner_graph(node, inputs):
        return inner
    is_set = isinstance(op, IncSubtensor) and op.set_instead_of_inc
    if is_set and len(op.idx_list) == 1 and _starts_a_history(*inputs[:2]):
        return [typed_like(broadcast(inputs[1], inputs[0].owner.inputs), node.outputs[0])]
    if isinstance(op, (IncSubtensor, *internals.ADVANCED_WRITES)):
        return _plain_write(node, *inputs)
    if isinstance(op, Join | MakeVector | Dot) or isinstance(getattr(op, "core_op", None), Dot):
        first, dtype = internals.JOIN_SETTINGS * isinstance(op, Join), node.outputs[0].dtype
        if any(x.dtype != dtype for x in inputs[first:]):
            return reapply(node, inputs[:first] + [x.astype(dtype) for x in inputs[first:]])
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, Add | Mul) and node.nin > MOST_TERMS:
        terms = [x.astype(node.outputs[0].dtype) for x in inputs]
        return [op(*(op(*terms[i : i + MOST_TERMS]) for i in range(0, node.nin, MOST_TERMS)))]
    return None


def _is_number(x: Symbol) -> TypeGuard[Constant]:
    return is_constant(x) and x.data.size == 1


def lower(outputs: Sequence[Symbol], own: Rule | None = None) -> list[Symbol]:
    """Expands composite ops, folds arithmetic on constant numbers and merges equal nodes.

    `own` expands further ops, for one backend.
    """
    seen: dict[Hashable, list[Symbol]] = {}

    def identity(x: Symbol) -> Any:
        return (x.type, x.data.tobytes()) if _is_number(x) else x

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol]:
        key = (op_key(node.op), *map(identity, inputs))
        if key not in seen:
            if expansion := _expand(node, inputs) or (own and own(node, inputs)):
                seen[key] = rebuild(expansion, rule, {x: x for x in inputs})
            elif (
                isinstance(node.op, DimShuffle | Elemwise)
                and all(map(_is_number, inputs))
                and not is_broadcast(node)
            ):
                values = internals.evaluator(node)(*(x.data for x in filter(_is_number, inputs)))
                seen[key] = [
                    pt.constant(value, dtype=y.dtype)
                    for value, y in zip(values, node.outputs, strict=True)
                ]
            else:
                seen[key] = reapply(node, inputs)
        return seen[key]

    return rebuild(outputs, rule)


def is_broadcast(node: Apply) -> bool:
    return isinstance(node.op, Alloc) or (
        isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Second)
    )


def _may_be_large(x: Symbol) -> bool:
    return x.ndim > 1 and (None in x.type.shape or prod(x.type.shape) > LARGEST)


def depends_on_shapes_alone(node: Apply, is_known: Callable[[Symbol], bool]) -> bool:
    """Whether to compute a node in NumPy, ahead of the call: not if it would fill a large array."""
    return (
        all(map(is_known, node.inputs))
        and all(is_tensor(y) or isinstance(y.type, ScalarType) for y in node.outputs)
        and not isinstance(node.op, KernelOp | HasInnerGraph | AllocEmpty)
        and not (is_broadcast(node) and _may_be_large(node.outputs[0]))
    )
