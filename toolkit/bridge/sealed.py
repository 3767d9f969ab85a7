"""A network as one node of somebody else's graph. Their rewrites pass it by, and we compile it.

Its gradient is another such node. `joining.py` makes one of them again.
"""

import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any
from weakref import WeakValueDictionary

import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter

from toolkit.backends.linking import require_numba
from toolkit.compiler.backpropagation import backpropagate, influences, total
from toolkit.compiler.normalising import FORMS
from toolkit.compiler.program import expand, finish
from toolkit.graph import internals
from toolkit.graph.nodes import (
    Symbol,
    cast_like,
    draws,
    is_float,
    is_tensor,
    nodes_of,
    rebuild,
    typed_like,
)
from toolkit.ops.base import inline_definition
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK
from toolkit.tracing.graphs import GraphFunction


class Sealed(Op):
    """Computes `outputs` from `inputs` on the kernels."""

    def __init__(self, name: str, inputs: Sequence[Symbol], outputs: Sequence[Symbol]) -> None:
        self.name, self.inputs, self.outputs = name, list(inputs), list(outputs)
        self._gradients: dict[tuple[int, ...], Sealed] = {}
        _bind_for_numba()

    def __reduce__(self) -> tuple[Any, ...]:
        # The nodes come first, in their order, so that pickle does not recurse through the graph.
        return _unpickled, (nodes_of(self.outputs), self.name, self.inputs, self.outputs)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def function(self) -> GraphFunction:
        return GraphFunction(self.name, self.inputs, self.outputs)

    def make_node(self, *inputs: Any) -> Apply:
        pairs = zip(map(pt.as_tensor_variable, inputs), self.inputs, strict=True)
        return Apply(self, [cast_like(*pair) for pair in pairs], [y.type() for y in self.outputs])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for cell, result in zip(output_storage, self.function(inputs), strict=True):
            cell[0] = result

    def opened(self, inputs: Sequence[Symbol]) -> list[Symbol]:
        results = rebuild(self.outputs, given=dict(zip(self.inputs, inputs, strict=True)))
        return list(map(typed_like, results, self.outputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        reached = [influences([y]) if is_float(y) else () for y in self.outputs]
        return [[is_float(x) and x in own for own in reached] for x in self.inputs]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        given = {
            i: dout
            for i, dout in enumerate(cotangents)
            if is_float(outputs[i]) and not isinstance(dout.type, DisconnectedType)
        }
        reached = influences([self.outputs[i] for i in given])
        wrt = [x for x in self.inputs if is_float(x) and x in reached]
        if (key := tuple(given)) not in self._gradients:
            self._gradients[key] = self._gradient(key, wrt)
        grads = self._gradients[key].make_node(*inputs, *given.values()).outputs
        found = dict(zip(wrt, grads, strict=True))
        return [found.get(x, DisconnectedType()()) for x in self.inputs]

    def _gradient(self, seeded: Sequence[int], wrt: Sequence[Symbol]) -> "Sealed":
        douts = [self.outputs[i].type() for i in seeded]
        with LOCK, adjusted():
            found = backpropagate(zip((self.outputs[i] for i in seeded), douts, strict=True), wrt)
            grads = [cast_like(total(found.get(x) or [x.zeros_like()]), x) for x in wrt]
        return Sealed(f"{self.name}Gradient", [*self.inputs, *douts], grads)


def _unpickled(nodes: object, *arguments: Any) -> Sealed:
    return Sealed(*arguments)


def edge_of(nodes: Sequence[Apply], outputs: Sequence[Symbol]) -> list[Symbol]:
    made = {y for node in nodes for y in node.outputs}
    used = dict.fromkeys([*(x for node in nodes for x in node.inputs), *outputs])
    return [x for x in used if x not in made and not isinstance(x, Constant)]


def seal(name: str, outputs: Sequence[Symbol], outside: Collection[Symbol]) -> list[Symbol]:
    """`outputs`, from one node that holds their graph back to `outside` and to random variables."""
    stops = {
        *outside,
        *(y for node in nodes_of(outputs, outside) if draws(node) for y in node.outputs),
    }
    edge = edge_of(nodes_of(outputs, stops), outputs)
    if not all(map(is_tensor, edge)):
        return list(outputs)
    inputs = {x: x.type() for x in edge}
    with LOCK, adjusted():
        inner = expand(rebuild(outputs, given=inputs))
    return Sealed(name, [*inputs.values()], inner).make_node(*edge).outputs


@FORMS.register(Sealed)
def _opened(node: Apply, *inputs: Symbol) -> list[Symbol]:
    return node.op.opened(inputs)


def _defined(op: Sealed, inputs: Sequence[Symbol]) -> list[Symbol]:
    """The outputs in plain PyTensor."""
    return rebuild(finish(op.opened(inputs), inputs), inline_definition, {x: x for x in inputs})


@_vectorize_node.register(Sealed)
def _vectorized(op: Sealed, node: Apply, *batched: Symbol) -> Sequence[Symbol]:
    if all(new.ndim == old.ndim for new, old in zip(batched, op.inputs, strict=True)):
        return op.make_node(*batched).outputs
    return vectorize_graph(_defined(op, op.inputs), dict(zip(op.inputs, batched, strict=True)))


@node_rewriter([Sealed])
def _open_for_other_compilers(fgraph: FunctionGraph, node: Apply) -> list[Symbol]:
    return _defined(node.op, node.inputs)


# No other op matches it.
optdb.register(
    "toolkit_open_sealed",
    dfs_rewriter(_open_for_other_compilers),
    *("jax", "mlx"),
    position=-0.6,
    overwrite_existing=True,
)

# Numba's code names a function by its number, since it would otherwise hold a pickle of it.
_called_from_numba: WeakValueDictionary[int, GraphFunction] = WeakValueDictionary()
_numbers = itertools.count()


def run(number: int, inputs: Sequence[Any]) -> Any:
    results = _called_from_numba[number](inputs)
    return results[0] if len(results) == 1 else tuple(results)


def _for_numba(op: Sealed, node: Apply, **_: Any) -> tuple[Any, None]:
    """With no key for Numba's disk cache, from which code that calls Python does not load whole."""
    number = next(_numbers)
    _called_from_numba[number] = op.function
    return internals.numba_calling_python(run, number, node, op.function), None


@cache
def _bind_for_numba() -> None:
    with suppress(RuntimeError):  # the other backends run `perform`
        require_numba()
        internals.register_numba(Sealed, _for_numba)
