"""An ONNX graph as plain records, which can be pickled and traced without the onnx package."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Declared(NamedTuple):
    """An input of a graph. An axis is a length, or a name or None where it is open."""

    name: str
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None

    def shown_shape(self) -> str:
        lengths = ", ".join("?" if n is None else str(n) for n in self.shape or ())
        return "any shape" if self.shape is None else f"({lengths}{',' * (len(self.shape) == 1)})"


class Operation(NamedTuple):
    """A node. An input or output that is left out has an empty name."""

    name: str
    domain: str
    op_type: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        kind = f"{self.domain}.{self.op_type}" if self.domain else self.op_type
        return f"node {self.name or next(filter(None, self.outputs), '')!r} ({kind})"

    def bodies(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


class Graph:
    """It never changes. It has slots, so that searches for a module's state pass it by."""

    __slots__ = ("arrays", "inputs", "nodes", "outputs")

    def __init__(
        self,
        inputs: tuple[Declared, ...],
        outputs: tuple[str, ...],
        nodes: tuple[Operation, ...],
        arrays: dict[str, Any],
    ) -> None:
        self.inputs, self.outputs, self.nodes = inputs, outputs, nodes
        self.arrays = arrays  # the initializers; for one that a model holds, its name there

    def __deepcopy__(self, memo: Any) -> "Graph":
        return self

    def graphs(self) -> Iterator["Graph"]:
        """Itself, and the bodies in it at any depth."""
        yield self
        for node in self.nodes:
            for body in node.bodies():
                yield from body.graphs()

    def all_nodes(self) -> Iterator[Operation]:
        """In order, with the nodes of a body before the node that has it."""
        for node in self.nodes:
            for body in node.bodies():
                yield from body.all_nodes()
            yield node
