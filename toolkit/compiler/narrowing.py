"""Keeps float32 graphs float32.

NumPy's promotion rules make ``x / np.sqrt(2)`` or ``x / x.shape[0]`` float64. This pass undoes that
before differentiation. Only a cast of data, or state declared float64, starts a wide part. Where
lengths, integers and constants are rounded or compared, they keep the precision that they had.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Alloc, ARange, Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.compiler.placeholder import Differentiate
from toolkit.graph import internals
from toolkit.graph.loops import Carried, Loop, is_loop, outputs_like
from toolkit.graph.nodes import (
    Accident,
    Demotion,
    Promotion,
    Symbol,
    is_float,
    is_made_by,
    is_tensor,
    reapply,
    rebuild,
    typed_like,
)

# Ops that may be run twice, once in each precision.
_ARITHMETIC = (
    *(Elemwise, DimShuffle, CAReduce, CumOp, ARange, Alloc, MakeVector, Join, Reshape),
    *(SpecifyShape, Subtensor, IncSubtensor, Promotion, *internals.ADVANCED_READS),
)
_ROUNDINGS = (
    *(scalar.Ceil, scalar.Floor, scalar.Trunc, scalar.Sign, scalar.IntDiv, scalar.Mod),
    *(scalar.RoundHalfToEven, scalar.RoundHalfAwayFromZero),
)


def _is_double(x: Symbol) -> bool:
    return is_tensor(x) and x.dtype == "float64"


def _single(x: Symbol) -> Symbol:
    if not _is_double(x):
        return x
    if not isinstance(x, Constant):
        return x.astype("float32")
    with np.errstate(over="ignore"):
        return pt.constant(x.data.astype("float32"), dtype="float32")


def _as_traced(node: Apply, inputs: Sequence[Symbol]) -> list[Symbol]:
    """The node, on inputs of the dtypes that it was made for."""
    pairs = zip(inputs, node.inputs, strict=True)
    return reapply(node, [new.astype(old.dtype) if is_tensor(old) else new for new, old in pairs])


def _narrowed(node: Apply, inputs: list[Symbol]) -> list[Symbol]:
    op, widens = node.op, any(map(_is_double, node.outputs))
    narrow = [_single(x) for x in inputs]
    if is_made_by(node.outputs[0], scalar.Cast):
        source = narrow[0].owner.inputs[0] if is_made_by(narrow[0], Promotion) else narrow[0]
        return [source.astype("float32" if widens else node.outputs[0].dtype)]
    if isinstance(op, Elemwise) and widens:
        narrow = [x if x.dtype == "bool" else x.astype("float32") for x in narrow]
    elif isinstance(op, CAReduce) and widens and getattr(op, "dtype", None):
        op = op.clone(dtype="float32")
    elif isinstance(op, HasInnerGraph):
        return _as_traced(node, inputs)
    try:
        return list(op.make_node(*narrow).outputs)
    except TypeError:  # an op that insists on float64
        return _as_traced(node, inputs)


def _rounds(node: Apply) -> bool:
    """Whether a change in an input's last place can change its result by a whole step."""
    is_rounding = isinstance(getattr(node.op, "scalar_op", None), _ROUNDINGS)
    return is_rounding or isinstance(node.op, ARange) or not any(map(is_float, node.outputs))


class _Narrowing:
    """A rule for `rebuild`, and what it has found out about the old graph's variables."""

    def __init__(self, wide: Iterable[Symbol], data: Iterable[Symbol]) -> None:
        self.wide = set(wide)
        # PyTensor itself casts lengths to float64, as in a mean, so casts of those are not wishes.
        self._from_data = set(data)
        self._exact: dict[Symbol, Symbol] = {}  # as traced, for floats that no float input affects

    def _is_from_data(self, x: Symbol) -> bool:
        is_leaf = x.owner is None and (is_float(x) or not isinstance(x, Constant))
        return is_leaf or x in self._from_data

    def _widens_on_purpose(self, node: Apply) -> bool:
        source, result = node.inputs[0], node.outputs[0]
        if not self._is_from_data(source) or not _is_double(result) or _is_double(source):
            return False
        if isinstance(node.op, CAReduce):
            return is_float(source)
        is_promotion = is_made_by(source, Promotion)
        return is_made_by(result, scalar.Cast) and source.dtype != "bool" and not is_promotion

    def _exactly(self, old: Symbol, new: Symbol) -> Symbol | None:
        return new if isinstance(old, Constant) or not is_float(old) else self._exact.get(old)

    def __call__(self, node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
        is_shape = isinstance(node.op, Shape | Shape_i)
        if not is_shape and any(map(self._is_from_data, node.inputs)):
            self._from_data.update(node.outputs)
        if is_loop(node):
            return self._loop(node, inputs)
        if isinstance(node.op, Differentiate):  # each gradient is like what it is taken for
            pairs = zip(node.inputs[2:], node.outputs, strict=True)
            self.wide.update(grad for x, grad in pairs if x in self.wide)
            return node.op.make_node(*inputs).outputs
        if isinstance(node.op, Accident) and node.inputs[0] in self.wide:
            raise TypeError(
                "a scan's state starts as float32, but a step casts it to float64; "
                'add .astype("float64") to its first value'
            )
        if isinstance(node.op, Demotion) and node.inputs[0] in self.wide:
            self._exact[node.outputs[0]] = inputs[0]
            return [_single(inputs[0])]
        exact = list(map(self._exactly, node.inputs, inputs))
        known = [x for x in exact if x is not None]
        is_exact = isinstance(node.op, _ARITHMETIC) and len(known) == node.nin
        if is_exact:
            self._exact.update(zip(node.outputs, reapply(node, known), strict=True))
        if not any(map(_is_double, (*node.inputs, *node.outputs))):
            return None
        if (node.inputs and self._widens_on_purpose(node)) or not self.wide.isdisjoint(node.inputs):
            self.wide.update(filter(_is_double, node.outputs))
            pairs = zip(exact, inputs, strict=True)
            return _as_traced(node, [new if traced is None else traced for traced, new in pairs])
        is_kept = is_exact and _rounds(node)
        results = [self._exact[y] for y in node.outputs] if is_kept else _narrowed(node, inputs)
        return list(map(typed_like, map(_single, results), node.outputs))

    def _loop(self, node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        loop, outer = Loop.of(node, node.inputs), dict(zip(node.inputs, inputs, strict=True))
        body = [y for inner in loop.nodes() for y in inner.outputs]
        if not any(map(_is_double, (*node.inputs, *body))):
            return None

        def retyped(x: Symbol, source: Symbol) -> Symbol:
            if source in self.wide:
                self.wide.add(x)
            return x if x in self.wide or not _is_double(x) else x.type.clone(dtype="float32")()

        def as_needed(x: Symbol, like: Symbol) -> Symbol:
            return (x if _is_double(like) else _single(x)).astype(like.dtype)

        while True:  # until no more carried values turn out to be wide
            sources = {x: each.history for each in loop.carried for x in each.reads.values()}
            new = {x: retyped(x, source) for x, source in (loop.sequences | sources).items()}
            narrow = loop.rebuilt(self, {x: outer[x] for x in loop.outside} | new)
            widened = {
                x
                for each in loop.carried
                if not self.wide.isdisjoint(each.writes.values())
                for x in each.reads.values()
            }
            if widened <= self.wide:
                break
            self.wide |= widened

        carried = []
        for each in narrow.carried:
            reads = {tap: new[x] for tap, x in each.reads.items()}
            history = as_needed(outer[each.history], next(iter(reads.values())))
            carried.append(Carried(history, reads, each.writes))
        pairs = zip(loop.collected, narrow.collected, strict=True)
        results = replace(
            narrow,
            steps=inputs[0],
            sequences={new[x]: as_needed(outer[y], new[x]) for x, y in loop.sequences.items()},
            carried=carried,
            collected=[y if old in self.wide else _single(y) for old, y in pairs],
            outside={outer[x] for x in loop.outside},
        ).close()
        self.wide.update(old for old, y in zip(node.outputs, results, strict=True) if _is_double(y))
        return outputs_like(node, results)


def narrow(
    outputs: Sequence[Symbol],
    wide_leaves: Collection[Symbol],
    given: Mapping[Symbol, Symbol] | None = None,
) -> list[Symbol]:
    """`outputs`, computed in float32 except where they derive from something wide on purpose."""
    rule = _Narrowing(wide_leaves, given or ())
    pairs = zip(rebuild(outputs, rule, given), outputs, strict=True)
    return [new if old in rule.wide else _single(new) for new, old in pairs]
