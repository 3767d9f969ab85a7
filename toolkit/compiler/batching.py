"""Turns a graph for one item into the graph for many, side by side along a new first axis.

Each item is a lane. An op with no rule here runs in a loop over the lanes.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.graph.op import Op
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.compiler.axes import axes_of
from toolkit.graph import internals
from toolkit.graph.branches import branches
from toolkit.graph.loops import Loop
from toolkit.graph.nodes import (
    Symbol,
    broadcast,
    draws,
    inherit,
    is_tensor,
    nodes_of,
    reapply,
    typed_like,
)
from toolkit.graph.op_table import OpTable
from toolkit.graph.static import static_value
from toolkit.ops import checks
from toolkit.ops.attention import Attention
from toolkit.ops.base import Gradient, KernelOp
from toolkit.ops.contraction import Contract
from toolkit.ops.dense import Dense
from toolkit.ops.norm import Standardize
from toolkit.ops.shown import Shown
from toolkit.ops.softmax import LogSoftmax, LogSumExp, Softmax, SoftmaxCrossEntropy
from toolkit.ops.take import Take

ALL = slice(None)
_BY_ROWS = (Softmax, LogSoftmax, LogSumExp, SoftmaxCrossEntropy, Standardize)


class Lanes(NamedTuple):
    """A node's inputs, of which those that are `mapped` have the new axis."""

    inputs: list[Symbol]
    mapped: list[bool]
    length: Any  # of that axis

    def padded(self, i: int, rank: int | None = None) -> Symbol:
        """An input with the new axis, if only of length 1, and `rank` axes behind it."""
        x = self.inputs[i] if self.mapped[i] else self.inputs[i][None]
        missing = 0 if rank is None else rank + 1 - x.ndim
        return x.dimshuffle([0, *"x" * missing, *range(1, x.ndim)]) if missing else x

    def full(self, i: int) -> Symbol:
        x = self.inputs[i]
        return x if self.mapped[i] else broadcast(x, [self.length, *checks.lengths(x)])


# Called as rule(node, lanes), each gives the node's outputs with the new axis, or None to loop.
RULES = OpTable[Callable[[Apply, Lanes], Sequence[Symbol] | None]]()


def _for_first_input(
    rule: Callable[..., Sequence[Symbol]],
) -> Callable[[Apply, Lanes], Sequence[Symbol] | None]:
    """A rule that holds while the other inputs are the same in all lanes."""
    return lambda node, lanes: None if any(lanes.mapped[1:]) else rule(node, *lanes.inputs)


@RULES.register(Elemwise)
def _elementwise(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    inputs = list(map(lanes.padded, range(node.nin)))
    shape = inputs[lanes.mapped.index(True)].type.shape[:1]
    outputs = [pt.tensor(dtype=y.dtype, shape=shape + y.type.shape) for y in node.outputs]
    return Apply(node.op, inputs, outputs).outputs


@RULES.register(ViewOp)
def _view(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    return node.op.make_node(*lanes.inputs).outputs


@RULES.register(ScalarFromTensor, TensorFromScalar)
def _conversion(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    return lanes.inputs


@RULES.register(DimShuffle)
@_for_first_input
def _dimshuffle(node: Apply, x: Symbol) -> list[Symbol]:
    return [x.dimshuffle([0, *(i if i == "x" else i + 1 for i in node.op.new_order)])]


@RULES.register(CAReduce, Argmax)
@_for_first_input
def _reduction(node: Apply, x: Symbol) -> list[Symbol]:
    axes = tuple(i + 1 for i in axes_of(node.op.axis, x.ndim - 1))
    return [(Argmax(axes) if isinstance(node.op, Argmax) else node.op.clone(axis=axes))(x)]


@RULES.register(CumOp)
@_for_first_input
def _running(node: Apply, x: Symbol) -> list[Symbol]:
    return [CumOp(node.op.axis + 1, node.op.mode)(x)]


def _shifted_axis(node: Apply, rank: int, settings: Sequence[Symbol]) -> int | None:
    axis = node.op.axis if hasattr(node.op, "axis") else static_value(settings[0])
    return None if axis is None else int(axis) % rank + 1


@RULES.register(ArgSortOp)
def _argsort(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    axis = _shifted_axis(node, node.inputs[0].ndim, node.inputs[1:])
    return None if axis is None else [pt.argsort(lanes.inputs[0], axis, kind=node.op.kind)]


@RULES.register(Join)
def _join(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    axis = _shifted_axis(node, node.outputs[0].ndim, node.inputs)
    parts = map(lanes.full, range(internals.JOIN_SETTINGS, node.nin))
    return None if axis is None else [pt.join(axis, *parts)]


@RULES.register(Split)
def _split(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    axis = _shifted_axis(node, node.inputs[0].ndim, node.inputs[1:])
    if axis is None or any(lanes.mapped[1:]):
        return None
    parts = pt.split(lanes.inputs[0], lanes.inputs[-1], n_splits=len(node.outputs), axis=axis)
    return parts if isinstance(parts, list) else [parts]


@RULES.register(MakeVector)
def _vector(node: Apply, lanes: Lanes) -> list[Symbol]:
    return [pt.stack([lanes.full(i).astype(node.op.dtype) for i in range(node.nin)], axis=1)]


@RULES.register(SpecifyShape)
@_for_first_input
def _specify_shape(node: Apply, x: Symbol, *shape: Symbol) -> list[Symbol]:
    return [pt.specify_shape(x, [None, *shape])]


@RULES.register(Reshape)
@_for_first_input
def _reshape(node: Apply, x: Symbol, shape: Symbol) -> list[Symbol]:
    lengths = [shape[i] for i in range(node.outputs[0].ndim)]
    if -1 in (known := [*map(static_value, lengths)]):  # which no stack of 0 items could settle
        others = prod(lengths[: (open_ := known.index(-1))] + lengths[open_ + 1 :])
        size = pt.as_tensor_variable(prod(checks.lengths(x)[1:]))
        lengths[open_] = size // pt.maximum(others, 1)
    return [x.reshape([checks.length(x, 0), *lengths])]


@RULES.register(Alloc)
def _alloc(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    if any(lanes.mapped[1:]):
        return None
    return [broadcast(lanes.padded(0, node.nin - 1), [lanes.length, *lanes.inputs[1:]])]


def _indices(node: Apply, lanes: Lanes, first: int) -> tuple[tuple[Any, ...], int] | None:
    """Indices for an array that has the new axis, and where that axis is in what they pick."""
    positions = internals.indices_in_place(node.op, range(first, node.nin))
    entries = internals.indices_in_place(node.op, lanes.inputs[first:])
    arrays = {axis: i for axis, i in enumerate(positions) if not isinstance(i, slice)}
    ranks = [getattr(node.inputs[i], "ndim", 0) for i in arrays.values()]
    is_scattered = any(ranks) and max(arrays) - min(arrays) >= len(arrays)
    if not any(lanes.mapped[first:]):
        is_mask = any(node.inputs[i].dtype == "bool" for i in arrays.values())
        return (
            None
            if is_scattered and is_mask
            else ((ALL, *entries), max(ranks) if is_scattered else 0)
        )
    is_leading = bool(arrays) and (is_scattered or min(arrays) == 0)
    has_own_bounds = any(
        lanes.mapped[i] for i in range(first, node.nin) if i not in arrays.values()
    )
    if (
        has_own_bounds
        or not is_leading
        or any(node.inputs[i].dtype == "bool" for i in arrays.values())
    ):
        return None
    tensors = lanes._replace(inputs=[pt.as_tensor_variable(x) for x in lanes.inputs])
    own = [
        tensors.padded(arrays[k], max(ranks)) if k in arrays else x for k, x in enumerate(entries)
    ]
    return (pt.shape_padright(pt.arange(lanes.length, dtype="int64"), max(ranks)), *own), 0


@RULES.register(Subtensor, *internals.ADVANCED_READS)
def _read(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    if not (found := _indices(node, lanes, 1)):
        return None
    (lane, *indices), axis = found
    if lanes.mapped[0]:
        return [pt.moveaxis(lanes.inputs[0][lane, *indices], axis, 0)]
    return [lanes.inputs[0][tuple(indices)]]


@RULES.register(IncSubtensor, *internals.ADVANCED_WRITES)
def _write(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    if not (found := _indices(node, lanes, 2)) or getattr(node.op, "ignore_duplicates", False):
        return None
    indices, axis = found
    target = lanes.full(0)[indices]
    part = pt.moveaxis(lanes.padded(1, target.ndim - 1), 0, axis)
    return [target.set(part) if node.op.set_instead_of_inc else target.inc(part)]


@RULES.register(Take, when=lambda node: node.op.axis == 0)
def _take(node: Apply, lanes: Lanes) -> list[Symbol] | None:
    return None if lanes.mapped[0] else [lanes.inputs[0][lanes.inputs[1]]]


@RULES.register(internals.IfElse)
def _ifelse(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    """Lanes that may disagree compute both branches."""
    condition, yes, no = branches([lanes.inputs[0], *map(lanes.full, range(1, node.nin))])
    if not lanes.mapped[0]:
        return node.op.make_node(condition, *yes, *no).outputs
    pairs = zip(yes, no, strict=True)
    return [pt.switch(pt.shape_padright(condition, a.ndim - 1), a, b) for a, b in pairs]


@RULES.register(checks.Require)
def _require(node: Apply, lanes: Lanes) -> list[Symbol]:
    op = replace(node.op, known=(None, *node.op.known)) if node.op.known else node.op
    return [op(lanes.full(0), *lanes.inputs[1:])]


@RULES.register(Shown)
def _shown(node: Apply, lanes: Lanes) -> list[Symbol]:
    return [node.op(lanes.full(0), lanes.inputs[1])]


@RULES.register(Contract)
def _contract(node: Apply, lanes: Lanes) -> list[Symbol]:
    return [node.op.batched(*lanes.mapped, True)(*lanes.inputs)]


@RULES.register(Dense)
def _dense(node: Apply, lanes: Lanes) -> list[Symbol]:
    if not any(lanes.mapped[1:]):
        return [node.op(*lanes.inputs)]
    rank, (x, weight, *_) = node.inputs[0].ndim, lanes.inputs
    is_mapped = any(lanes.mapped[:2])
    product = node.op.product(rank).batched(*lanes.mapped[:2], is_mapped)(x, weight)
    return [product + lanes.padded(2, rank) if node.nin > 2 else product]


@RULES.register(*_BY_ROWS)
@RULES.register(Gradient, when=lambda node: isinstance(node.op.op, _BY_ROWS))
def _by_rows(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    return node.op.make_node(*map(lanes.full, range(node.nin))).outputs


@RULES.register(Attention, when=lambda node: not node.op.dropout)
def _attention(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    return node.op.batched().make_node(*map(lanes.full, range(node.nin))).outputs


@RULES.register(Gradient, when=lambda n: isinstance(n.op.op, Attention) and not n.op.op.dropout)
def _attention_gradient(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    op = replace(node.op, op=node.op.op.batched())
    return op.make_node(*map(lanes.full, range(node.nin))).outputs


def is_linear_algebra(op: Op) -> bool:
    """Whether PyTensor's backends can apply it to a stack of arrays themselves."""
    return getattr(op, "gufunc_signature", None) is not None


@RULES.register(Op, when=lambda node: is_linear_algebra(getattr(node.op, "core_op", node.op)))
def _stacked(node: Apply, lanes: Lanes) -> Sequence[Symbol]:
    op = node.op if isinstance(node.op, Blockwise) else Blockwise(node.op)
    return op.make_node(*map(lanes.padded, range(node.nin))).outputs


def _looped(node: Apply, lanes: Lanes, used: Container[Symbol]) -> dict[Symbol, Symbol]:
    """Those of the node's outputs that are `used`, from one turn for each lane."""
    if draws(node):
        raise ValueError(f"cannot map {node.op} over an axis; draw with toolkit.random instead")
    pairs = list(zip(lanes.inputs, lanes.mapped, strict=True))
    steps = pt.as_tensor_variable(lanes.length).astype("int64")
    loop = Loop(steps, outside={x for x, is_mapped in pairs if not is_mapped})
    items = [
        (typed_like(loop.over(x), old) if is_tensor(old) else pt.scalar_from_tensor(loop.over(x)))
        if is_mapped
        else x
        for (x, is_mapped), old in zip(pairs, node.inputs, strict=True)
    ]
    wanted = {
        old: y for old, y in zip(node.outputs, reapply(node, items), strict=True) if old in used
    }
    loop.collected = list(wanted.values())
    if isinstance(node.op, KernelOp):
        return dict(zip(wanted, loop.close(), strict=True))
    # A backend's loop would broadcast a row of length 1, so the shapes are compared.
    loop.collected += [y.shape for y in loop.collected]
    results = loop.close()
    message = f"expected {type(node.op).__name__} to give one shape for all items"
    return {
        old: checks.require(y, pt.eq(shapes[1:], shapes[:-1]), message)
        for old, y, shapes in zip(wanted, results, results[len(wanted) :], strict=False)
    }


def _stack_of(value: Symbol, item: Symbol) -> Symbol:
    """`value`, with all that is known of the shape of one item."""
    shape = (None, *getattr(item.type, "shape", ()))
    return typed_like(value, pt.tensor(dtype=value.dtype, shape=shape))


def _shape_of_item(node: Apply, x: Symbol) -> Symbol:
    if isinstance(node.op, Shape_i):
        return x.shape[node.op.i + 1]
    return MakeVector("int64")(*(x.shape[i] for i in range(1, x.ndim)))


class Batch:
    """`outputs` in `length` lanes, given the values that some symbols have in all lanes."""

    def __init__(
        self,
        outputs: Sequence[Symbol],
        mapped: Mapping[Symbol, Symbol],
        length: Any,
        outside: Iterable[Symbol] = (),
    ) -> None:
        self._length, self._mapped, self._same = length, dict(mapped), dict[Symbol, Symbol]()
        nodes = nodes_of(outputs, {*mapped, *outside})
        used = {*outputs, *(x for node in nodes for x in node.inputs)}
        for node in nodes:
            lanes = self.lanes(node.inputs)
            if not any(lanes.mapped):
                self._same.update(zip(node.outputs, reapply(node, lanes.inputs), strict=True))
            elif isinstance(node.op, Shape | Shape_i):
                self._same[node.outputs[0]] = _shape_of_item(node, *lanes.inputs)
            else:
                rule = RULES.find(node)
                results = rule(node, lanes) if rule else None
                pairs = zip(node.outputs, results or (), strict=False)
                found = dict(pairs) or _looped(node, lanes, used)
                inherit(found.values(), node, lanes.inputs)
                self._mapped |= {old: _stack_of(y, old) for old, y in found.items()}

    def lanes(self, symbols: Sequence[Symbol]) -> Lanes:
        values = [self._mapped.get(x, self._same.get(x, x)) for x in symbols]
        return Lanes(values, [x in self._mapped for x in symbols], self._length)

    def stacked(self, y: Symbol) -> Symbol:
        """An output, with the new axis even if it is the same in all lanes."""
        return self.lanes([y]).full(0)
