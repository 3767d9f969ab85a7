"""From a file to a `Graph`, by way of the onnx package."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolkit.onnx.importing.graph import Declared, Graph, Operation
from toolkit.onnx.importing.table import CONVERTERS, UnsupportedError
from toolkit.support import extras, files

OLDEST_OPSET = 11  # that the converters know; older files are converted up to it
LARGEST_KEPT = 64  # elements of an initializer that the onnx package's own passes get to see
DEEPEST_FUNCTIONS = 8  # that are defined by other functions

DTYPE_ATTRIBUTES = ("to", "dtype")  # whose numbers are given to converters as names of dtypes


class Contents(NamedTuple):
    graph: Graph
    notes: dict[str, str]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Reader:
    def __init__(self, path: Path) -> None:
        self.onnx, self._folder = extras.need("onnx", "onnx"), path.parent
        self.model = self.onnx.load_model_from_string(path.read_bytes())
        if not self.model.graph.output or not self.model.opset_import:
            raise ValueError("it has no graph with outputs, or names no operator set")
        self._weights = self._taken_out()

    @property
    def _opsets(self) -> dict[str, int]:
        return {_domain(entry.domain): entry.version for entry in self.model.opset_import}

    def _array(self, tensor: Any) -> np.ndarray:
        for place in (entry.value for entry in tensor.external_data if entry.key == "location"):
            if not (self._folder / place).resolve().is_relative_to(self._folder.resolve()):
                raise ValueError(
                    f"the data of {tensor.name} is outside the model's folder: {place}"
                )
        return np.asarray(self.onnx.numpy_helper.to_array(tensor, str(self._folder)))

    def _taken_out(self) -> dict[str, np.ndarray]:
        """The initializers. They become inputs too, and the large ones only that, so that no pass
        copies them."""
        graph, helper = self.model.graph, self.onnx.helper
        if graph.sparse_initializer:
            raise UnsupportedError("it has sparse initializers, which are not supported")
        arrays = {tensor.name: self._array(tensor) for tensor in graph.initializer}
        declared = {x.name for x in graph.input}
        graph.input.extend(
            helper.make_tensor_value_info(x.name, x.data_type, x.dims)
            for x in graph.initializer
            if x.name not in declared
        )
        del graph.initializer[:]
        small = (pair for pair in arrays.items() if pair[1].size <= LARGEST_KEPT)
        graph.initializer.extend(self.onnx.numpy_helper.from_array(x, name) for name, x in small)
        return arrays

    def _schema(self, node: Any) -> Any:
        key = node.op_type, self._opsets.get(_domain(node.domain), 0), _domain(node.domain)
        return self.onnx.defs.get_schema(*key) if self.onnx.defs.has(*key) else None

    def _nodes(self, graph: Any) -> list[Any]:
        bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        return [*graph.node, *(node for body in bodies for node in self._nodes(body))]

    def simplify(self) -> None:
        """Leaves only operators that are recent enough, and either have a converter or no body."""
        onnx, inliner = self.onnx, extras.need("onnx.inliner", "onnx")
        if (version := self._opsets.get("", OLDEST_OPSET)) > onnx.defs.onnx_opset_version():
            raise UnsupportedError(
                f"its opset, {version}, is newer than the onnx package; upgrade that"
            )
        known = [
            (f.domain, f.name) for f in self.model.functions if (f.domain, f.name) in CONVERTERS
        ]
        if self.model.functions:
            self.model = inliner.inline_selected_functions(self.model, known, exclude=True)
        if version < OLDEST_OPSET:
            try:
                self.model = onnx.version_converter.convert_version(self.model, OLDEST_OPSET)
            except Exception as error:
                raise UnsupportedError(f"its opset, {version}, is too old: {error}") from error
        for _ in range(DEEPEST_FUNCTIONS):
            defined = {
                (node.domain, node.op_type)
                for node in self._nodes(self.model.graph)
                if (_domain(node.domain), node.op_type) not in CONVERTERS
                and (schema := self._schema(node))
                and (schema.has_function or schema.has_context_dependent_function)
            }
            if not defined:
                return
            typed = onnx.shape_inference.infer_shapes(self.model)
            self.model = inliner.inline_selected_functions(typed, [*defined], False, True)

    def _dtype(self, number: int) -> str:
        return str(self.onnx.helper.tensor_dtype_to_np_dtype(number).name)

    def _declared(self, value: Any) -> Declared:
        if not value.type.HasField("tensor_type"):
            return Declared(value.name, value.type.WhichOneof("value"))
        tensor = value.type.tensor_type
        lengths = (
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else axis.dim_param or None
            for axis in tensor.shape.dim
        )
        dtype = self._dtype(tensor.elem_type) if tensor.elem_type else None
        return Declared(value.name, dtype, tuple(lengths) if tensor.HasField("shape") else None)

    def _value(self, value: Any, known: set[str]) -> Any:
        if isinstance(value, self.onnx.GraphProto):
            return self.graph(value, known)
        if isinstance(value, list):
            return [self._value(item, known) for item in value]
        if isinstance(value, self.onnx.TensorProto):
            return self._array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _operation(self, node: Any, known: set[str]) -> Operation:
        domain, schema = _domain(node.domain), self._schema(node)
        attributes = {
            each.name: self._value(self.onnx.helper.get_attribute_value(each), known)
            for each in node.attribute
        }
        if schema:
            attributes |= {
                k: self._dtype(attributes[k]) for k in DTYPE_ATTRIBUTES if k in attributes
            }
        inputs = list(node.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        opset = self._opsets.get(domain, 0)
        own = Operation(
            node.name, domain, node.op_type, opset, (*inputs,), (*node.output,), attributes
        )
        if lacking := [name for name in inputs if name and name not in known]:
            raise ValueError(f"{own} reads {lacking[0]!r}, which nothing before it gives")
        return own

    def graph(self, proto: Any, outer: set[str] | None = None) -> Graph:
        arrays = dict(self._weights) if outer is None else {}
        arrays |= {x.name: self._array(x) for x in proto.initializer if x.name not in arrays}
        inputs = tuple(self._declared(x) for x in proto.input if x.name not in arrays)
        known, nodes = {*(outer or ()), *arrays, *(x.name for x in inputs)}, []
        for node in proto.node:
            nodes.append(self._operation(node, known))
            known.update(node.output)
        outputs = tuple(y.name for y in proto.output)
        if lacking := [name for name in outputs if name not in known]:
            raise ValueError(f"nothing gives the output {lacking[0]!r}")
        return Graph(inputs, outputs, tuple(nodes), arrays)


def read(path: files.PathLike) -> Contents:
    extras.need("onnx", "onnx")
    Path(path).open("rb").close()  # whose own errors are the clearest
    try:
        reader = _Reader(Path(path))
        reader.simplify()
        notes = {entry.key: entry.value for entry in reader.model.metadata_props}
        return Contents(reader.graph(reader.model.graph), notes)
    except MemoryError:
        raise
    except Exception as error:  # protobuf and the onnx package's C++ have many kinds
        kind = UnsupportedError if isinstance(error, UnsupportedError) else ValueError
        raise kind(f"cannot read {path} as an ONNX model: {error}") from error
