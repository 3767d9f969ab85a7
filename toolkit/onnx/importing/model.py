"""`import_onnx`, and the module that it returns."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph.nodes import Symbol, is_float, is_symbol, promoted
from toolkit.kernels.build import REAL_DTYPES
from toolkit.layers.batch_norm import empty_pool
from toolkit.modules.module import Module
from toolkit.onnx.importing import operators, roles, trials  # noqa: F401  (the first registers converters)
from toolkit.onnx.importing.conversion import Scope
from toolkit.onnx.importing.graph import Declared, Graph
from toolkit.onnx.importing.reading import read
from toolkit.onnx.model import PARAMETERS_NOTE
from toolkit.ops import checks
from toolkit.support import files
from toolkit.tracing import wrapping
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK
from toolkit.tracing.operands import tensor


def _conformed(x: Any, declared: Declared, dtype: str | None) -> Symbol:
    """An input, checked against what the file declares, and in its dtype."""
    x, name = tensor(np.array(x) if isinstance(x, bool) else x), repr(declared.name)
    name = name.replace("{", "{{").replace("}", "}}")
    if declared.shape is not None:
        message = f"expected the input {name} of shape {declared.shown_shape()}, got {{0}}"
        if declared.shape and isinstance(declared.shape[0], int) and x.ndim > 1:
            message += "; for batches of any size, export the model with that axis open"
        known = [n if isinstance(n, int) else None for n in declared.shape]
        checks.require(x, x.ndim == len(known), message)
        pairs = zip(checks.lengths(x), known, strict=True)
        fits = checks.all_of([checks.equal([own], [n]) for own, n in pairs if n is not None])
        x = checks.require(x, fits, message, known=known)
    if dtype is None or dtype in REAL_DTYPES or np.can_cast(x.dtype, dtype):
        return promoted(x, dtype or x.dtype)
    message = f"expected values that {dtype} can hold in the input {name}, got {{value}}"
    return checks.require(x, pt.eq(x.astype(dtype), x), message).astype(dtype)


class ImportedModel(Module):
    """What `import_onnx` returns. Its inputs go by position, by name, or in one tuple or dict.

    It returns the file's only output, or else a tuple of them all.

    Attributes
    ----------
    state : dict
        The parameters and running statistics, under the names that they have in `state_dict`.
    """

    _unnamed = "state"

    def __init__(self, graph: Graph, state: dict[str, Any], dtype: str) -> None:
        super().__init__()
        self._graph, self.state, self._file_dtype, self._dtype = graph, state, dtype, dtype
        self._unit_axes: dict[str, list[int]] = {}  # by a value's name
        norms = (node for node in graph.nodes if node.op_type == "BatchNormalization")
        means = (name for node in norms for name in node.inputs[roles.STATISTICS][:1])
        self._pools = {name: empty_pool(state[name].numel()) for name in means if name in state}

    @property
    def input_names(self) -> list[str]:
        """In their order."""
        return [x.name for x in self._graph.inputs]

    @property
    def output_names(self) -> list[str]:
        """In their order."""
        return list(self._graph.outputs)

    @property
    def value_names(self) -> list[str]:
        """Those of all that the graph computes, in order. `layers.Capture` takes them."""
        nodes = (node for node in self._graph.nodes if node.op_type != "Constant")
        return [name for node in nodes for name in node.outputs if name]

    def _inner_values(self) -> Collection[str]:
        return self.value_names

    def _arguments(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        names = self.input_names
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            named, inputs = {**inputs[0], **named}, list[Any]()
        elif len(inputs) == 1 and isinstance(inputs[0], tuple | list):
            inputs = inputs[0]
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            given = ", ".join([f"{len(inputs)} by position", *map(repr, named)])
            raise TypeError(f"expected the inputs {', '.join(map(repr, names))}, got {given}")
        return [*inputs, *(named[name] for name in names[len(inputs) :])]

    def symb_forward(self, *inputs: Any, **named: Any) -> Any:
        arguments, trace = self._arguments(inputs, named), tracing.current()
        floats = [
            x.dtype for x in (*self.state.values(), *arguments) if is_symbol(x) and is_float(x)
        ]
        scope = Scope(
            self, self._graph, floats=trace.dtype if trace else max([self._dtype, *floats])
        )
        with LOCK, adjusted():
            pairs = zip(arguments, self._graph.inputs, strict=True)
            outputs = scope.run(
                [_conformed(x, d, d.dtype and scope.dtype(d.dtype)) for x, d in pairs]
            )
        for name, value in scope.values.items():
            wrapping.report((id(self), name), value)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _collects_statistics(self) -> bool:
        return bool(self._pools)

    def reset_statistics(self) -> None:
        """Makes the next `accumulate_statistics` start afresh."""
        for count, *_ in self._pools.values():
            count.set_value(0)

    def _after_loading(self) -> None:
        self.reset_statistics()

    def extra_repr(self) -> str:
        inputs = ", ".join(f"{x.name}: {x.shown_shape()}" for x in self._graph.inputs)
        return f"{inputs} -> {', '.join(self.output_names)}; {len(self._graph.nodes)} nodes"


def _floating_dtype(graph: Graph) -> str:
    """The one that most of the weights and inputs have."""
    sizes = Counter({"float32": 0.5})
    for array in graph.arrays.values():
        sizes[array.dtype.name] += array.size * bool(array.ndim)
    for x in graph.inputs:
        sizes[str(x.dtype)] += 1
    return max(REAL_DTYPES, key=sizes.__getitem__)


def import_onnx(path: files.PathLike, *, trainable: roles.Patterns = None) -> ImportedModel:
    """Reads an ONNX file as a `Module`, in eval mode. This needs the extra ``onnx``.

    Floating initializers become parameters under the file's names, except scalars, arrays that
    hold infinity or NaN, running statistics and operators' settings. Lengths that the file leaves
    open stay open. BatchNormalization and Dropout nodes follow `train` and `eval`.

    Parameters
    ----------
    path : path
        External data must lie in the same folder, or below it.
    trainable : patterns, or a dict from patterns to bools
        Patterns are as in a shell. With a list, exactly the matching initializers are trained,
        scalars too, and the other weights are frozen. With a dict, the first pattern that matches
        decides, and the rest keep the default.

    Raises
    ------
    ValueError
        If the file is damaged, or has nodes that are not supported. It names them all;
        `toolkit.onnx.converter` adds an operator.
    """
    graph, notes = read(path)
    roles.separate(graph)
    weights = json.loads(notes[PARAMETERS_NOTE]) if PARAMETERS_NOTE in notes else None
    dtype = _floating_dtype(graph)
    model = ImportedModel(graph, roles.take_state(graph, trainable, weights), dtype).eval()
    model._unit_axes = trials.examine(model, graph, path)
    return model
