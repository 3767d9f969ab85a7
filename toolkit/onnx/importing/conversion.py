"""The walk through a graph that calls the converters, and what it shows them of a node."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph.nodes import Symbol, attribute, is_symbol, promoted
from toolkit.kernels.build import REAL_DTYPES
from toolkit.onnx.importing.graph import Graph, Operation
from toolkit.onnx.importing.knowledge import Knowledge
from toolkit.onnx.importing.table import UnsupportedError, converter_of
from toolkit.ops import checks

DTYPES = (*REAL_DTYPES, "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))

# By the last operator of some that are really one: functions of its node, which may give a result.
FUSIONS: dict[str, Callable[["Node"], Symbol | None]] = {}


class Node:
    """The first argument of a converter.

    Attributes
    ----------
    op_type : str
    opset : int
        The version of the operator's domain in the file.
    outputs : tuple of str
        The names of its outputs.
    training : bool
        Whether the model is in train mode.
    """

    def __init__(self, operation: Operation, scope: "Scope") -> None:
        self._operation, self._scope = operation, scope
        self.op_type, self.opset, self.outputs = (
            operation.op_type,
            operation.opset,
            operation.outputs,
        )
        self.training = scope.model.training_mode

    def constant(self, x: Any, name: str = "an input") -> np.ndarray:
        """The value of an input, or of an attribute. The node is refused if it is not known."""
        if (value := self._scope.knowledge.value(x) if is_symbol(x) else np.asarray(x)) is None:
            raise UnsupportedError(f"{name} must be known without the data")
        return value

    def lengths(self, x: Any, name: str = "an input") -> list[Any]:
        """The elements of an integer vector, such as a shape: ints where known, else symbols."""
        items = self._scope.knowledge.items(x) if is_symbol(x) else np.asarray(x)
        if items is None:
            raise UnsupportedError(f"the length of {name} must be known without the data")
        return [n.astype("int64") if is_symbol(n) else int(n) for n in items.ravel().tolist()]

    def axes(self, x: Any, rank: int) -> list[int]:
        """An input or attribute that names axes, as ints from 0 to below `rank`."""
        axes = [int(axis) for axis in self.constant(x, "the axes").flat]
        if not all(-rank <= axis < rank for axis in axes):
            raise ValueError(f"expected axes of an array of rank {rank}, got {axes}")
        return [axis % rank for axis in axes]

    def dtype(self, name: str) -> str:
        """What stands for a dtype of the file. Its floating one follows `Module.astype`."""
        return self._scope.dtype(name)

    def array(self, value: Any) -> Symbol:
        """An array of the file as a symbol."""
        return self._scope.constant(np.asarray(value))

    def run(self, body: Graph, inputs: Sequence[Any] = ()) -> list[Any]:
        """The outputs of an attribute that is a graph."""
        return Scope(self._scope.model, body, self._scope).run(inputs)

    def _inputs(self) -> list[Any]:
        return [self._scope.values[name] if name else None for name in self._operation.inputs]

    def _source(self, place: int, op_type: str) -> "Node | None":
        """The node that gives an input, if it is of that kind."""
        source = self._scope.sources.get(self._operation.inputs[place])
        return Node(source, self._scope) if source and source.op_type == op_type else None


class Scope:
    """The values in one run of a graph. A body sees those of the scope around it.

    With `refusals`, a node that cannot be converted is noted there, and all after it is skipped.
    """

    def __init__(
        self,
        model: Any,
        graph: Graph,
        outer: "Scope | None" = None,
        floats: str = "float32",
        refusals: dict[str, str] | None = None,
    ) -> None:
        self.model, self._graph, self._is_inner = model, graph, outer is not None
        self.values: ChainMap[str, Any] = outer.values.new_child() if outer else ChainMap()
        self.knowledge: Knowledge = outer.knowledge if outer else Knowledge()
        self.sources = {name: node for node in graph.nodes for name in node.outputs}
        self._floats: str = outer._floats if outer else floats
        self._refusals = refusals
        self._read = {name for node in graph.all_nodes() for name in node.inputs}
        self._read |= {name for each in graph.graphs() for name in each.outputs}

    def dtype(self, name: str) -> str:
        if name not in DTYPES:
            raise UnsupportedError(f"the type {name} is not supported")
        return self._floats if name == self.model._file_dtype else name

    def constant(self, array: np.ndarray) -> Symbol:
        dtype = self.dtype(array.dtype.name)
        return pt.constant(array.astype(dtype, copy=False), dtype=dtype)

    @contextmanager
    def _converting(self, what: object) -> Iterator[str | None]:
        trace = tracing.current()
        where = f"{trace.origin}, {what}" if trace else str(what)
        try:
            with tracing.located(where, trace):
                yield where if trace else None
        except Exception as error:
            if self._refusals is None:
                raise
            self._refusals.setdefault(str(what), str(error).removeprefix(f"{where}: "))

    def _folded(self, y: Any) -> Any:
        value = self.knowledge.value(y) if is_symbol(y) and y.owner else None
        return y if value is None else pt.constant(value, dtype=y.dtype)

    def _convert(self, operation: Operation) -> Mapping[str, Any]:
        function, node = converter_of(operation).function, Node(operation, self)
        fusion = None if operation.domain else FUSIONS.get(operation.op_type)
        results = fusion and fusion(node)
        if results is None:
            results = function(node, *node._inputs(), **operation.attributes)
        found = dict(
            zip(operation.outputs, results if type(results) is tuple else [results], strict=False)
        )
        for number, name in enumerate(operation.outputs, 1):
            if name and name in self._read and found.get(name) is None:
                raise UnsupportedError(f"its output number {number}, {name!r}, is not supported")
            for axis in () if self._is_inner else self.model._unit_axes.get(name, ()):
                found[name] = fixed(found[name], axis, 1)
        return {name: self._folded(y) for name, y in found.items() if name and y is not None}

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        graph, values = self._graph, self.values
        values.update(
            (x.name, y) for x, y in zip(graph.inputs, inputs, strict=True) if y is not None
        )
        for name, array in graph.arrays.items():
            with self._converting(f"initializer {name!r}"):
                if isinstance(array, str):
                    values[name] = self._state(self.model.state[array])
                elif name in self._read:
                    values[name] = self.constant(array)
        for operation in graph.nodes:
            if self._refusals is not None and not self._is_ready(operation):
                continue
            with self._converting(operation) as origin:
                results = self._convert(operation)
                attribute(filter(is_symbol, results.values()), origin)
                values.update(results)
        return [values.get(name) for name in graph.outputs]

    def _state(self, x: Symbol) -> Symbol:
        """Outside a trace, statistics may be narrower than the weights that stand in for ours."""
        is_behind = not tracing.current() and x.dtype < self._floats
        return promoted(x, self._floats) if is_behind else x

    def _is_ready(self, operation: Operation) -> bool:
        inner = [node for body in operation.bodies() for node in body.all_nodes()]
        own = {name for node in inner for name in node.outputs}
        for each in (each for body in operation.bodies() for each in body.graphs()):
            own.update(each.arrays, (x.name for x in each.inputs))
        names = {name for node in (*inner, operation) for name in node.inputs if name}
        return all(name in self.values for name in names - own)


def literal(value: Any, like: Symbol) -> Symbol:
    """A number in the dtype of a symbol. A symbol is cast to it."""
    return promoted(value, like.dtype) if is_symbol(value) else pt.constant(value, dtype=like.dtype)


def fixed(x: Symbol, axis: int, length: Any) -> Symbol:
    """`x`, with the length of an axis known from here on if `length` is an int."""
    if is_symbol(length) or x.type.shape[axis] is not None:
        return x
    return checks.require_length(x, axis, length, f"expected {length} on axis {axis} of {{0}}")
