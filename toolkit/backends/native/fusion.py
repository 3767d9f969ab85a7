"""Fuses PyTensor's elementwise nodes into generated loops: activations, optimizers, users' own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytensor.graph import Apply
from pytensor.tensor.elemwise import Elemwise

from toolkit.backends.native.expressions import expression, is_literal, literal
from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.loops import MAX_OPERANDS, Loop
from toolkit.kernels.plan import Plan


def is_fusible(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and expression(node, [""] * node.nin) is not None


@dataclass(eq=False)
class Fusion:
    """Elementwise nodes with results of one shape, run as one loop."""

    nodes: list[Apply] = field(default_factory=list)
    inputs: list[Symbol] = field(default_factory=list)
    outputs: list[Symbol] = field(default_factory=list)

    @cached_property
    def loop(self) -> Loop:
        names = {x: f"x{i}" for i, x in enumerate(self.inputs)}
        numbers = {node.outputs[0]: i for i, node in enumerate(self.nodes)}
        names.update((y, f"v{i}") for y, i in numbers.items())
        statements = []
        for node in self.nodes:
            text = expression(node, [names.get(x) or literal(x) for x in node.inputs])
            statements.append((node.outputs[0].dtype, str(text)))
        inputs = tuple((x.dtype, all(x.type.broadcastable)) for x in self.inputs)
        return Loop(inputs, tuple(statements), tuple(numbers[y] for y in self.outputs))

    def launch(self, plan: Plan, *arrays: Array) -> list[Array]:
        shape = []
        for axis in range(self.outputs[0].ndim):
            pairs = zip(self.inputs, arrays, strict=True)
            lengths = [array.shape[axis] for x, array in pairs if x.type.shape[axis] != 1]
            # As in PyTensor: a surprise broadcast would get a wrong gradient.
            if any(length != lengths[0] for length in lengths):
                raise ValueError(f"shapes {[array.shape for array in arrays]} do not match")
            shape.append(lengths[0] if lengths else 1)
        return self.loop.launch(plan, tuple(shape), arrays)

    def prepend(self, node: Apply, is_used_outside: bool) -> None:
        result = node.outputs[0]
        others = [x for x in self.inputs if x is not result]
        self.inputs = list(dict.fromkeys([x for x in node.inputs if not is_literal(x)] + others))
        self.nodes.insert(0, node)
        if is_used_outside:
            self.outputs.insert(0, result)

    def has_room_for(self, node: Apply) -> bool:
        same_shape = node.outputs[0].type.broadcastable == self.outputs[0].type.broadcastable
        return bool(same_shape) and len(self.inputs) + len(self.outputs) + node.nin < MAX_OPERANDS


def fuse(
    nodes: Sequence[Apply],
    fusible: Collection[Apply],
    clients: Mapping[Symbol, Collection[Apply]],
    results: Collection[Symbol],
    sure: Collection[Symbol],
) -> list[Apply | Fusion]:
    """Groups the `fusible` among `nodes`, which are in running order and compute `results`.

    A node joins the loop of the first of its clients to run. All others then run later, so the
    order stays valid without a search for cycles. A loop in a branch of an ifelse, whose results
    are not `sure` to be computed, takes in only what nothing else needs.
    """
    backwards: list[Apply | Fusion] = []
    place: dict[Apply, int] = {}
    for node in reversed(nodes):
        item: Apply | Fusion = node
        if node in fusible:
            users = [place.get(client, -1) for client in clients[node.outputs[0]]]
            first = max(users, default=-1)
            host = backwards[first] if first >= 0 else None
            is_shared = node.outputs[0] in results or min(users, default=-1) != first
            if (
                isinstance(host, Fusion)
                and host.has_room_for(node)
                and (not is_shared or host.outputs[-1] in sure)
            ):
                host.prepend(node, is_shared)
                place[node] = first
                continue
            item = Fusion()
            item.prepend(node, True)
        place[node] = len(backwards)
        backwards.append(item)
    return backwards[::-1]
