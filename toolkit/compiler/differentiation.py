"""Differentiation, put off until the traced graph has been narrowed."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytensor
from pytensor.graph import Apply
from pytensor.graph.op import Op

from toolkit.compiler.options import Options
from toolkit.graph.nodes import Symbol, attribute, cast_like, is_float, nodes_of, origin_of, rebuild

FRAMES_PER_NODE = 6  # that PyTensor's recursive algorithms may need


@dataclass(frozen=True)
class Differentiate(Op):
    """A placeholder for ``scale * d cost / d wrt``, with inputs ``(cost, scale, *wrt)``."""

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [x.type() for x in inputs[2:]])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("gradients are expanded when the function is compiled")


def gradients(cost: Symbol, scale: Symbol, wrt: Sequence[Symbol]) -> list[Symbol]:
    return list(Differentiate().make_node(cost, scale, *wrt).outputs) if wrt else []


def influences(outputs: Sequence[Symbol]) -> set[Symbol]:
    """The variables that gradients of `outputs` reach: none behind a stop or a shape."""
    reached = set(outputs)
    for node in reversed(nodes_of(outputs)):
        wanted = [y in reached for y in node.outputs]
        if any(wanted):
            find = getattr(node.op, "connection_pattern", None)
            pattern = find(node) if find else [wanted] * node.nin
            for x, row in zip(node.inputs, pattern, strict=True):
                if any(a and b for a, b in zip(row, wanted, strict=True)):
                    reached.add(x)
    return reached


@contextmanager
def room_to_recurse(roots: Sequence[Symbol]) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + FRAMES_PER_NODE * len(nodes_of(roots)))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _attributed_gradients(wrt: list[Symbol], known: dict[Symbol, Symbol]) -> list[Symbol]:
    """Gradients in which each node has the origin of the node that it differentiates."""
    nodes = nodes_of(known)
    # A variable's gradient is made by its users, and the first of them completes it.
    users = {x: node for node in reversed(nodes) for x in node.inputs if is_float(x)}
    wanted = [*wrt, *users]
    found: Any = pytensor.grad(
        None, wanted, known_grads=known, disconnected_inputs="ignore", null_gradients="return"
    )
    grads = dict(zip(wanted, found, strict=True))
    for node in reversed(nodes):
        own = [grads[x] for x in node.inputs if users.get(x) is node]
        attribute(own, origin_of(node.outputs[0]))
    return [grads[x] for x in wrt]


def differentiate(roots: Sequence[Symbol], options: Options) -> tuple[list[Symbol], list[Symbol]]:
    """Expands the placeholders. Returns the new roots, and the costs and gradients in them."""
    found: list[Symbol] = []

    def expand(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        if not isinstance(node.op, Differentiate):
            return None
        cost, scale, *wrt = inputs
        known = {cost.copy(): scale.astype(cost.dtype)}
        grads: Any = (
            _attributed_gradients(wrt, known)
            if options.meter
            else pytensor.grad(None, wrt, known_grads=known, disconnected_inputs="ignore")
        )
        grads = list(map(cast_like, grads, wrt))
        found.extend([cost, *grads])
        return list(grads)

    return rebuild(roots, expand), found
