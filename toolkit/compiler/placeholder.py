"""The node that stands for gradients in a traced graph, until the passes spell them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytensor.graph import Apply
from pytensor.graph.op import Op

from toolkit.graph.nodes import Symbol


@dataclass(frozen=True)
class Differentiate(Op):
    """``scale * d cost / d wrt``, with inputs ``(cost, scale, *wrt)``.

    If `is_total`, gradients go on through those of `wrt` that are computed from others.
    """

    is_total: bool = False

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [x.type() for x in inputs[2:]])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("gradients are expanded when the function is compiled")


def gradients(
    cost: Symbol, scale: Symbol, wrt: Sequence[Symbol], is_total: bool = False
) -> list[Symbol]:
    return list(Differentiate(is_total).make_node(cost, scale, *wrt).outputs) if wrt else []
