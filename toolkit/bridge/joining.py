"""A rewrite that joins a function's sealed nodes into one, once its algebraic rewrites are done.

The nodes between them go in too, so that a forward pass runs once. If the kernels can run all the
others as well, so do those, which leaves PyTensor's backend next to nothing to compile.
"""

from collections.abc import Sequence

from pytensor.compile.mode import optdb
from pytensor.graph import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.scan.op import Scan

from toolkit.backends.native.schedule import Schedule, passes_through_stages
from toolkit.bridge.sealed import Sealed, edge_of
from toolkit.compiler.program import prepare
from toolkit.graph.nodes import Symbol, is_tensor, nodes_of, rebuild
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK


def _between_sealed(nodes: Sequence[Apply]) -> list[Apply]:
    """The sealed nodes, and those on a path from one to another."""
    after, before = set[Symbol](), set[Symbol]()
    for node in nodes:
        if isinstance(node.op, Sealed) or not after.isdisjoint(node.inputs):
            after.update(node.outputs)
    for node in reversed(nodes):
        if isinstance(node.op, Sealed) or not before.isdisjoint(node.outputs):
            before.update(node.inputs, node.outputs[:1])
    return [node for node in nodes if node.outputs[0] in after and node.outputs[0] in before]


def _has_scan(nodes: Sequence[Apply]) -> bool:
    """PyTensor rewrites those in ways that only its own backends know."""
    ops = (getattr(node.op, "core_op", node.op) for node in nodes)
    return any(
        isinstance(op, Scan) or _has_scan(nodes_of(op.inner_outputs))
        for op in ops
        if isinstance(op, HasInnerGraph)
    )


def _is_one_stage(op: Sealed) -> bool:
    with LOCK, adjusted():
        schedule = Schedule(op.inputs, {}, prepare(op.outputs, "float64", ()), {})
    return len(nodes_of(schedule.results)) == 1


def _join(graph: FunctionGraph, nodes: Sequence[Apply], must_be_native: bool) -> bool:
    """Replaces the nodes by a sealed one, if it can."""
    inside, edge = set(nodes), edge_of(nodes, ())
    made = (y for node in nodes for y in node.outputs)
    outputs = [y for y in made if any(client not in inside for client, _ in graph.clients[y])]
    ends = [*edge, *outputs]
    if _has_scan(nodes) or not all(is_tensor(x) and passes_through_stages(x) for x in ends):
        return False
    inputs = {x: x.type() for x in edge}
    name = next(node.op.name for node in nodes if isinstance(node.op, Sealed))
    op = Sealed(name, [*inputs.values()], rebuild(outputs, given=inputs))
    if must_be_native and not _is_one_stage(op):
        return False
    pairs = zip(outputs, op.make_node(*edge).outputs, strict=True)
    graph.replace_all(list(pairs), reason="toolkit_join_sealed")
    return True


class _JoinSealed(GraphRewriter):
    def apply(self, fgraph: FunctionGraph) -> None:
        if any(isinstance(node.op, Sealed) for node in fgraph.apply_nodes):
            nodes = nodes_of(fgraph.outputs)
            if not _join(fgraph, nodes, must_be_native=True):
                _join(fgraph, _between_sealed(nodes), must_be_native=False)


def register() -> None:
    """After the algebraic rewrites, and before fusion. It leaves other graphs alone."""
    optdb.register(
        "toolkit_join_sealed", _JoinSealed(), "fast_run", position=3.5, overwrite_existing=True
    )
