"""Differentiation, put off until the traced graph has been narrowed and stabilised."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytensor
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from toolkit.ops import internals
from toolkit.ops.graph import Symbol, nodes_of, rebuild, typed_like

FRAMES_PER_NODE = 6  # that PyTensor's recursive `grad` may need


@dataclass(frozen=True)
class Differentiate(Op):
    """A placeholder for ``scale * d cost / d wrt``, with inputs ``(cost, scale, *wrt)``."""

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [x.type() for x in inputs[2:]])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("gradients are expanded when the function is compiled")


def gradients(cost: Symbol, scale: Symbol, wrt: Sequence[Symbol]) -> list[Symbol]:
    return list(Differentiate().make_node(cost, scale, *wrt).outputs) if wrt else []


@contextmanager
def _room_to_recurse(frames: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _expand(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    if not isinstance(node.op, Differentiate):
        return None
    cost, scale, *wrt = inputs
    grads: Any = pytensor.grad(
        None, wrt, known_grads={cost.copy(): scale.astype(cost.dtype)}, disconnected_inputs="ignore"
    )
    return [typed_like(g.astype(x.dtype), x) for g, x in zip(grads, wrt, strict=True)]


def stabilize_and_differentiate(roots: Sequence[Symbol], returned: int) -> list[Symbol]:
    """Stabilises the model's part of a graph, then expands the gradient placeholders.

    The model's part computes the costs and the first `returned` roots. The rest, optimizer
    arithmetic above all, is spared PyTensor's rewrites, whose time grows faster than the graph.
    """
    nodes = nodes_of(roots)
    costs = [node.inputs[0] for node in nodes if isinstance(node.op, Differentiate)]
    model: set[Symbol] = set()
    for node in nodes_of([*roots[:returned], *costs]):
        if not isinstance(node.op, Differentiate) and all(
            x in model or not x.owner for x in node.inputs
        ):
            model.update(node.outputs)
    used = [*roots, *(x for node in nodes if node.outputs[0] not in model for x in node.inputs)]
    edge = [x for x in dict.fromkeys(used) if x in model]
    with _room_to_recurse(FRAMES_PER_NODE * len(nodes)):
        graph = FunctionGraph(outputs=edge, clone=True, copy_inputs=False, copy_orphans=False)
        internals.stabilizer().rewrite(graph)
        stable = [typed_like(new, old) for new, old in zip(graph.outputs, edge, strict=True)]
        return rebuild(roots, _expand, dict(zip(edge, stable, strict=True)))
