"""Moves work out of the body of a scan, and keeps from it what its gradient will want."""

from collections.abc import Container, Sequence
from dataclasses import replace

from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.compiler.batching import Batch
from toolkit.graph import internals
from toolkit.graph.branches import surely_computed
from toolkit.graph.loops import Loop, belongs_to_each_step
from toolkit.graph.nodes import Symbol, is_float, typed_like
from toolkit.ops.base import KernelOp
from toolkit.ops.contraction import Contract
from toolkit.ops.dense import Dense
from toolkit.ops.take import Take

# Ops whose results' shapes follow from their inputs' shapes.
_SHAPED_BY_SHAPES = (
    *(Elemwise, DimShuffle, CAReduce, Argmax, CumOp, ArgSortOp, Join, MakeVector, ViewOp, KernelOp),
    *(SpecifyShape, ScalarFromTensor, TensorFromScalar, IncSubtensor, *internals.ADVANCED_WRITES),
)
_READS = (Subtensor, *internals.ADVANCED_READS)


def _shaping_inputs(node: Apply) -> Sequence[Symbol]:
    """Those whose values may decide the shape of a result."""
    if isinstance(node.op, _SHAPED_BY_SHAPES):
        return ()
    if isinstance(node.op, _READS):
        entries = internals.indices_in_place(node.op, node.inputs[1:])
        bounds = [x for s in entries if isinstance(s, slice) for x in (s.start, s.stop, s.step)]
        return [x for x in node.inputs[1:] if x.dtype == "bool" or any(x is b for b in bounds)]
    return node.inputs[1:] if isinstance(node.op, Reshape | Alloc | Split) else node.inputs


class Variation:
    """Which of a body's variables differ from step to step, and in what way."""

    def __init__(self, loop: Loop) -> None:
        self.nodes = loop.nodes()
        self.changing = set(loop.arguments)  # in value
        self._ragged: set[Symbol] = set()  # perhaps in shape too
        self._sure = surely_computed(loop.results, self.nodes)
        for node in self.nodes:
            is_shape = isinstance(node.op, Shape | Shape_i)
            if not (self._ragged if is_shape else self.changing).isdisjoint(node.inputs):
                self.changing.update(node.outputs)
            is_shaped = self.changing.isdisjoint(_shaping_inputs(node))
            if not is_shape and not (is_shaped and self._ragged.isdisjoint(node.inputs)):
                self._ragged.update(node.outputs)

    def can_be_stacked(self, x: Symbol) -> bool:
        """Whether every step computes it anew, in one shape."""
        return x in self.changing and x in self._sure and x not in self._ragged


def _applies_a_weight(node: Apply, changing: Container[Symbol]) -> bool:
    """Whether it multiplies by, or looks up in, an array of a fixed size that the steps share."""
    if not isinstance(node.op, (Contract, Dense, Take, *_READS)):
        return False
    tables = node.inputs[:2] if isinstance(node.op, Contract | Dense) else node.inputs[:1]
    return any(x not in changing and is_float(x) and None not in x.type.shape for x in tables)


def _with_inputs_prepared(loop: Loop) -> Loop:
    """Applies weights to the sequences for all steps at once, as recurrent layers do."""
    variation = Variation(loop)
    waiting = set(loop.arguments).difference(loop.sequences)  # for an earlier step
    ready = []
    for node in variation.nodes:
        y = node.outputs[0]
        is_stuck = y in variation.changing and not variation.can_be_stacked(y)
        stays = belongs_to_each_step(node) or not getattr(node.op, "is_pure", True)
        if is_stuck or stays or not waiting.isdisjoint(node.inputs):
            waiting.update(node.outputs)
        elif y in variation.changing and _applies_a_weight(node, variation.changing):
            ready.append(y)
    if loop.until or not ready:
        return loop
    sequences = {x: outer[: loop.steps] for x, outer in loop.sequences.items()}
    batch = Batch(ready, sequences, loop.steps, loop.outside)
    loop = replace(loop, sequences=dict(loop.sequences))
    return loop.rebuilt(None, {y: typed_like(loop.over(batch.stacked(y)), y) for y in ready})


def streamlined(loop: Loop, keeps_products: bool) -> list[Symbol]:
    """The loop's outputs. If it `keeps_products`, its node also collects those, for a gradient."""
    count, loop = len(loop.carried) + len(loop.collected), _with_inputs_prepared(loop)
    if keeps_products:
        variation = Variation(loop)
        products = [
            node.outputs[0] for node in variation.nodes if isinstance(node.op, Contract | Dense)
        ]
        kept = [y for y in products if variation.can_be_stacked(y) and y not in loop.results]
        loop = replace(loop, collected=[*loop.collected, *kept])
    return loop.close()[:count]


def pruned(loop: Loop, is_used: Sequence[bool]) -> tuple[Loop, list[int]]:
    """The loop less all that its used outputs do not need, and the places of those it still has."""
    places, count = {i for i, own in enumerate(is_used) if own}, len(loop.carried)
    readers = {x: i for i, each in enumerate(loop.carried) for x in each.reads.values()}
    values = [[*each.writes.values()] for each in loop.carried] + [[y] for y in loop.collected]
    pending, seen = [*loop.until, *(y for i in places for y in values[i])], set(loop.outside)
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            pending += values[readers[x]] if x in readers else x.owner.inputs if x.owner else []
    places |= {i for x, i in readers.items() if x in seen}
    carried = [each for i, each in enumerate(loop.carried) if i in places]
    collected = [y for i, y in enumerate(loop.collected, count) if i in places]
    return replace(loop, carried=carried, collected=collected), sorted(places)
