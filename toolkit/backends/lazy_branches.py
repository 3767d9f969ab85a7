"""An `ifelse` that computes only the branch it takes, which PyTensor 3.0 lacks on Numba."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant
from pytensor.graph.op import Op
from pytensor.scan.op import Scan

from toolkit.graph import internals
from toolkit.graph.branches import branches, surely_computed
from toolkit.graph.nodes import Symbol, is_tensor, nodes_of, reapply, rebuild, typed_like


class Choice(Op):
    """Applies `yes` or `no` to its other inputs, as its first one says."""

    def __init__(self, yes: OpFromGraph, no: OpFromGraph, types: Sequence[Any]) -> None:
        self.yes, self.no, self.types = yes, no, types

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [kind() for kind in self.types])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        raise NotImplementedError("only Numba runs this")


def _bind(op: Choice, node: Apply, **_: Any) -> tuple[Any, str | None]:
    (yes, no), keys = zip(*map(internals.numba_graph, (op.yes, op.no)), strict=True)
    listed = ", ".join(f"x{i}" for i in range(node.nin - 1))
    source = f"def choice(c, {listed}):\n    if c: return yes({listed})\n    return no({listed})"
    key = None if None in keys else sha256(repr((source, keys)).encode()).hexdigest()
    return internals.numba_function(source, "choice", {"yes": yes, "no": no}), key


def _choice(node: Apply, sure: set[Symbol], new: dict[Symbol, Symbol]) -> list[Symbol]:
    condition, yes, no = branches(node.inputs)
    read = [*yes, *no, *(x for inner in nodes_of([*yes, *no], sure) for x in inner.inputs)]
    given = {
        x: x.type() for x in read if (x in sure or not x.owner) and not isinstance(x, Constant)
    }
    yes_op, no_op = (
        OpFromGraph([*given.values()], lazily(rebuild(each, given=given)), on_unused_input="ignore")
        for each in (yes, no)
    )
    op = Choice(yes_op, no_op, [y.type for y in node.outputs])
    internals.register_numba(Choice, _bind)
    return op.make_node(*(new.get(x, x) for x in (condition, *given))).outputs


def lazily(outputs: Sequence[Symbol]) -> list[Symbol]:
    """The graph with a `Choice` for each ifelse, in the bodies of scans too."""
    nodes, new = nodes_of(outputs), dict[Symbol, Symbol]()
    sure = surely_computed(outputs, nodes)
    for node in nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if isinstance(node.op, Scan):
            arguments, body = internals.inner_graph(node.op)
            loop = internals.scan_with_body(node.op, arguments, lazily(body)).make_node(*inputs)
            results = list(map(typed_like, loop.outputs, node.outputs))
        elif internals.is_ifelse(node.op) and all(y in sure and is_tensor(y) for y in node.outputs):
            results = _choice(node, sure, new)
        else:
            results = reapply(node, inputs)
        new.update(zip(node.outputs, results, strict=True))
    return [new.get(y, y) for y in outputs]
