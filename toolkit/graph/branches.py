"""`ifelse`, whose untaken branch is not computed: passes must move nothing out of one."""

from collections.abc import Sequence

from pytensor.graph import Apply

from toolkit.graph.internals import is_ifelse
from toolkit.graph.nodes import Symbol


def sure_inputs(node: Apply) -> Sequence[Symbol]:
    """Those that are computed whenever the node is."""
    return node.inputs[:1] if is_ifelse(node.op) else node.inputs


def surely_computed(outputs: Sequence[Symbol], nodes: Sequence[Apply]) -> set[Symbol]:
    """The variables that `outputs` need whichever branches are taken. `nodes` compute them."""
    sure = set(outputs)
    for node in reversed(nodes):
        if not sure.isdisjoint(node.outputs):
            sure.update(node.outputs, sure_inputs(node))
    return sure


def branches(inputs: Sequence[Symbol]) -> tuple[Symbol, Sequence[Symbol], Sequence[Symbol]]:
    """An ifelse's inputs as its condition, its values if that holds, and its values if not."""
    count = len(inputs) // 2
    return inputs[0], inputs[1 : 1 + count], inputs[1 + count :]
