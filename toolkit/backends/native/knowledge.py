"""Which values are known ahead of a call, and which of those the planner computes itself.

It computes constants, and arithmetic on lengths. Whatever else follows from shapes, such as a
causal mask, is left to the kernels if possible: in the planner it would take a plan for each shape.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from math import prod

from pytensor.graph import Apply, Constant
from pytensor.tensor.shape import Shape, Shape_i

from toolkit.backends.native import lengths
from toolkit.compiler.lowering import depends_on_shapes_alone
from toolkit.graph.nodes import Symbol, is_tensor, nodes_of

LONGEST_SHAPE = 16  # a constant vector that is longer counts as data


class Source(IntEnum):
    """All that a value depends on."""

    CONSTANTS = 0
    LENGTHS = 1  # through arithmetic on a few integers
    SHAPES = 2  # through any operations
    DATA = 3


def reads_shape(node: Apply) -> bool:
    return isinstance(node.op, Shape | Shape_i) and is_tensor(node.inputs[0])


def _is_short(x: Symbol) -> bool:
    shape = getattr(x.type, "shape", ())
    return None not in shape and prod(shape) <= LONGEST_SHAPE


class Knowledge:
    """Tells what variables depend on. It looks at each node once."""

    def __init__(self) -> None:
        self._found: dict[Symbol, Source] = {}

    def __call__(self, x: Symbol) -> bool:
        """Whether it follows from shapes alone."""
        return self.source(x) < Source.DATA

    def is_constant(self, x: Symbol) -> bool:
        return self.source(x) == Source.CONSTANTS

    def source(self, x: Symbol) -> Source:
        if x.owner is None:
            return Source.CONSTANTS if isinstance(x, Constant) else Source.DATA
        if x not in self._found:
            for node in nodes_of([x], self._found):
                self._found.update(dict.fromkeys(node.outputs, self._source_of_outputs(node)))
        return self._found[x]

    def _source_of_outputs(self, node: Apply) -> Source:
        if reads_shape(node):
            return min(self.source(node.inputs[0]), Source.LENGTHS)
        if not depends_on_shapes_alone(node, self):
            return Source.DATA
        source = max(map(self.source, node.inputs), default=Source.CONSTANTS)
        if source != Source.LENGTHS:
            return source
        is_small = all(map(_is_short, filter(self.is_constant, node.inputs)))
        return source if is_small and lengths.is_arithmetic(node) else Source.SHAPES

    def for_the_planner(
        self, nodes: Sequence[Apply], needs: Callable[[Apply], Iterable[Symbol]]
    ) -> set[Apply]:
        """The nodes to compute while planning. `needs` gives the variables that must be known."""
        chosen, wanted = set[Apply](), set[Symbol]()
        for node in reversed(nodes):
            wanted.update(needs(node))
            source = self.source(node.outputs[0])
            is_wanted = source == Source.SHAPES and not wanted.isdisjoint(node.outputs)
            if (source <= Source.LENGTHS or is_wanted) and not reads_shape(node):
                chosen.add(node)
                wanted.update(node.inputs)
        return chosen
