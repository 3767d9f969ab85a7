"""The pass that spells out gradients."""

from collections.abc import Iterable, Sequence

import pytensor.tensor as pt
from pytensor.graph import Apply

from toolkit.compiler import row_gradients
from toolkit.compiler.backpropagation import backpropagate, total
from toolkit.compiler.loop_motion import streamlined
from toolkit.compiler.placeholder import Differentiate
from toolkit.graph.loops import Loop, is_loop, outputs_like
from toolkit.graph.nodes import Symbol, nodes_of, rebuild, standing_in


def differentiate(outputs: Sequence[Symbol], outside: Iterable[Symbol] = ()) -> list[Symbol]:
    """Expands the placeholders, inner ones first, back to the variables `outside`."""
    kept = {x: x for x in outside}
    wants_gradients = any(isinstance(node.op, Differentiate) for node in nodes_of(outputs, kept))

    def expand(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        if is_loop(node):
            return outputs_like(
                node, streamlined(Loop.of(node, inputs).rebuilt(expand), wants_gradients)
            )
        if isinstance(node.op, row_gradients.AsRows):
            return row_gradients.spelt_out(node, *inputs)
        if not isinstance(node.op, Differentiate):
            return None
        cost, scale, *wrt = inputs
        found = backpropagate([(cost, scale)], wrt, kept, is_total=node.op.is_total)
        return [standing_in(total(found[x]), x) if x in found else pt.zeros_like(x) for x in wrt]

    return rebuild(outputs, expand, kept)
