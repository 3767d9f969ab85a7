"""An ONNX graph under construction, and the walk that converts a PyTensor graph into it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant
from pytensor.raise_op import CheckAndRaise

from toolkit.compiler.lowering import lower
from toolkit.graph.nodes import Symbol, nodes_of, origin_of, rebuild, typed_like
from toolkit.graph.op_table import OpTable
from toolkit.ops.checks import Require
from toolkit.support import extras

# Called as convert(graph, node, *inputs), it returns the name of the output, or a list of names,
# which may leave out the outputs that only kernels read.
Converter = Callable[..., Any]

CONVERTERS = OpTable[Converter]()

MOST_BYTES = 2**31 - 2**25  # Protobuf's limit, less room for the nodes


class UnsupportedError(Exception):
    """A converter cannot handle this use of its op."""


def _without_checks(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    is_check = isinstance(node.op, Require | CheckAndRaise)
    return [typed_like(inputs[0], node.outputs[0])] if is_check else None


class Graph:
    """Values are names. Calling it adds a node, in which a list of ints stands for a constant."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self.onnx = extras.need("onnx", "onnx")
        self.names: dict[Symbol, str] = {}
        self.origin: str | None = outer.origin if outer else None
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = outer._constants if outer else {}
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self._is_inner = outer is not None

    def fresh(self, stem: str) -> str:
        return f"{stem}:{next(self._numbers)}"

    def constant(self, value: Any, dtype: str = "int64", name: str | None = None) -> str:
        self._constants[name := name or self.fresh("constant")] = np.array(value, dtype)
        return name

    def several(
        self, outputs: int | list[str], op: str, *inputs: Any, **attributes: Any
    ) -> list[str]:
        names = [self.fresh(op) for _ in range(outputs)] if isinstance(outputs, int) else outputs
        operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        label = self.fresh(f"{self.origin or ''}/{op}")
        self._nodes.append(self.onnx.helper.make_node(op, operands, names, label, **attributes))
        return names

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def element_type(self, dtype: str) -> Any:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def cast(self, x: str, old: str, new: str) -> str:
        return x if old == new else self("Cast", x, to=self.element_type(new))

    def operands(self, node: Apply, names: Sequence[str], dtype: str, first: int = 0) -> list[str]:
        """The names of a node's inputs from the `first` on, cast to one dtype."""
        pairs = zip(names, node.inputs[first:], strict=False)
        return [self.cast(name, x.dtype, dtype) for name, x in pairs]

    def vector(self, scalars: Iterable[str]) -> str:
        parts = [self("Unsqueeze", x, [0]) for x in scalars]
        return self("Concat", *parts, axis=0) if parts else self.constant([])

    def name_of(self, x: Symbol) -> str:
        if x not in self.names and isinstance(x, Constant):
            self.names[x] = "" if x.data is None else self.constant(x.data, x.dtype)
        return self.names[x]

    def convert(self, outputs: Sequence[Symbol], given: Mapping[Symbol, str]) -> list[str]:
        """Adds what computes `outputs` from the variables `given`."""
        self.names.update(given)
        outputs, outer = lower(rebuild(outputs, _without_checks)), self.origin
        for node in nodes_of(outputs):
            self.origin = origin_of(node.outputs[0]) or outer
            convert = CONVERTERS.find(node)
            try:
                if convert is None:
                    raise UnsupportedError
                results = convert(self, node, *map(self.name_of, node.inputs))
            except UnsupportedError as error:
                what = f"{node.op} {error}".strip()
                raise ValueError(f"{self.origin}: cannot export {what} to ONNX") from None
            results = [results] if isinstance(results, str) else results
            self.names |= dict.fromkeys(node.outputs, "") | dict(
                zip(node.outputs, results, strict=False)
            )
        self.origin = outer
        return [self.name_of(y) for y in outputs]

    def declare(self, name: str, dtype: str, shape: Sequence[Any]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.element_type(dtype), shape)

    def finish(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The graph, less all that the declared `outputs` do not need."""
        needed, nodes = {y.name for y in outputs}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(_reads(node))
                nodes.append(node)
        used = [] if self._is_inner else [key for key in self._constants if key in needed]
        if (size := sum(self._constants[key].nbytes for key in used)) > MOST_BYTES:
            raise ValueError(
                f"{name}: cannot export {size / 1e9:.2f} GB of weights, since one ONNX file holds "
                f"at most {MOST_BYTES / 1e9:.2f} GB; export the model's parts one by one"
            )
        constants = [self.onnx.numpy_helper.from_array(self._constants[key], key) for key in used]
        return self.onnx.helper.make_graph(nodes[::-1], name, inputs, outputs, constants)


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
