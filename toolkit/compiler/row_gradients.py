"""The gradient of a table as a list of rows, read off its terms once those are spelt out.

The gradient of a look-up is a scatter into zeros, whose indices and values serve as they are. Any
other term, as from an output layer that shares the table, is computed whole. It counts with the
rows in which it is not zero.
"""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.op import Op
from pytensor.scalar.basic import Add
from pytensor.tensor.shape import SpecifyShape

from toolkit.compiler.patterns import is_zeros, operands
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, broadcast, is_made_by, typed_like, zeros
from toolkit.ops import checks
from toolkit.ops.base import Gradient
from toolkit.ops.rows import Rows
from toolkit.ops.take import Take


@dataclass(frozen=True)
class AsRows(Op):
    """Stands for the `Rows` of a gradient, until the passes spell that out."""

    def make_node(self, gradient: Symbol) -> Apply:
        values = gradient.type.clone(shape=(None, *gradient.type.shape[1:]))()
        return Apply(self, [gradient], [pt.lvector(), values])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("gradients are expanded when the function is compiled")


def as_rows(gradient: Symbol) -> Rows:
    return Rows(*AsRows().make_node(gradient).outputs)


def _scattered(term: Symbol, shape: list[int]) -> tuple[Rows, list[Symbol]] | None:
    """If `term` adds whole rows to other terms: those rows, and those terms."""
    op = term.owner and term.owner.op
    if isinstance(op, Gradient) and op.op == Take(0):
        return Rows(term.owner.inputs[1], term.owner.inputs[-1]), []
    if not isinstance(op, internals.ADVANCED_WRITES) or op.set_instead_of_inc:
        return None
    base, part, *inputs = term.owner.inputs
    index, *others = internals.indices_in_place(op, inputs)
    picks_rows = not isinstance(index, slice) and "int" in index.dtype
    if not picks_rows or any(x != slice(None) for x in others):
        return None
    if getattr(op, "ignore_duplicates", False):
        return None
    indices = index.astype("int64").ravel()
    values = broadcast(part.astype(term.dtype), [*checks.lengths(index), *shape[1:]])
    values = values.reshape((indices.shape[0], *shape[1:]))
    return Rows(pt.switch(indices < 0, indices + shape[0], indices), values), [base]


def spelt_out(node: Apply, gradient: Symbol) -> list[Symbol]:
    """The outputs of an `AsRows` node."""
    shape = checks.lengths(gradient)
    todo, parts, whole = [gradient], list[Rows](), list[Symbol]()
    while todo:
        term = todo.pop()
        if is_made_by(term, SpecifyShape):
            todo.append(term.owner.inputs[0])
        elif (terms := operands(term, Add)) and all(_is_like(x, term) for x in terms):
            todo += terms
        elif found := _scattered(term, shape):
            parts.append(found[0])
            todo += found[1]
        elif not is_zeros(term):
            whole.append(term)
    if whole:
        values = pt.add(*whole)
        is_used = pt.neq(values, 0).any(axis=tuple(range(1, values.ndim)))
        parts.append(Rows(pt.switch(is_used, pt.arange(shape[0], dtype="int64"), -1), values))
    parts = parts or [Rows(zeros([0], "int64"), zeros([0, *shape[1:]], gradient.dtype))]
    joined = parts[0] if len(parts) == 1 else map(pt.concatenate, zip(*parts, strict=True))
    return list(map(typed_like, joined, node.outputs))


def _is_like(x: Symbol, total: Symbol) -> bool:
    return (x.dtype, x.type.broadcastable) == (total.dtype, total.type.broadcastable)
