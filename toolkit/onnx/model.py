"""`export_onnx`."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol, nodes_of
from toolkit.modules.module import Module, in_mode, require_model
from toolkit.onnx import (
    elementwise,  # noqa: F401  (they register converters)
    layers,  # noqa: F401  (they register converters)
    structure,  # noqa: F401  (they register converters)
)
from toolkit.onnx.builder import Graph
from toolkit.ops.checks import Require
from toolkit.state.members import label, named
from toolkit.state.variables import State
from toolkit.support import files
from toolkit.support.version import __version__
from toolkit.tracing import cache
from toolkit.tracing.capture import TracedGraph
from toolkit.tracing.trace import Purpose

OPSET, IR_VERSION = 18, 8
PARAMETERS_NOTE = "toolkit.parameters"  # in the file's metadata: their names, as a JSON list


def _leaf_names(structure_: tree.Structure, count: int, stem: str) -> list[str]:
    """A dict's leaves are named by their keys, and others like ``input`` or ``input.0``."""
    nest = tree.unflatten(structure_, iter(np.zeros((count, 0))))
    paths = [path for path, x in tree.leaves_by_path(nest).items() if isinstance(x, np.ndarray)]
    start = () if isinstance(nest, dict) and stem == "input" else (stem,)
    return [".".join(map(str, (*start, *path))) for path in paths]


def _declared_shape(x: Symbol, name: str, program: Program) -> list[Any]:
    """Free axes have names. Only a layer's own check, or a length of 1, fixes one."""
    shape, views = list(x.type.shape), {x}
    for node in nodes_of(program.outputs):
        if isinstance(node.op, Require) and node.inputs[0] in views:
            views.add(y := node.outputs[0])
            shape = [new or old for old, new in zip(shape, y.type.shape, strict=True)]
    return [n or f"{name}_{axis}" for axis, n in enumerate(shape)]


def _longer_batch(leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Tracing would take a batch of one row for an axis that always has that length."""
    is_single = any(x.shape[:1] == (1,) and (x.ndim > 1 or x.dtype.kind != "f") for x in leaves[:1])
    return [np.repeat(x, 2, 0) if is_single and x.shape[:1] == (1,) else x for x in leaves]


def export_onnx(model: Module, example_input: Any, path: files.PathLike) -> None:
    """Writes the model, in eval mode, as an ONNX file with free batch and sequence axes.

    `example_input` is what `forward` takes: an array, or a tuple or dict of inputs.

    Raises
    ------
    ValueError
        If an operation cannot be exported. It names that and its module, and nothing is written.
    """
    require_model("export_onnx", model)
    graph, leaves, results = Graph(), list[Any](), list[Any]()
    graph.origin, given = label(model), tree.flatten(example_input, leaves)
    with cache.LOCK, in_mode([model], False):
        with cache.traced_on(model, Purpose.FORWARD, Options(), _longer_batch(leaves)) as trace:
            returned = tree.flatten(model(tree.unflatten(given, iter(trace.inputs))), results)
            traced = TracedGraph(trace, [pt.as_tensor_variable(y) for y in results])
        program = traced.program()

    inputs = dict(zip(program.data, _leaf_names(given, len(leaves), "input"), strict=True))
    output_names = _leaf_names(returned, len(results), "output")
    taken = {*inputs.values(), *output_names}
    known = {x: name for name, x in named(model, State) if name not in taken}
    state = {
        new: graph.constant(internals.shared_value(old), old.dtype, known.get(old))
        for new, old in zip(program.state, traced.state, strict=True)
    }
    values = graph.convert(program.outputs, inputs | state | dict.fromkeys(program.objects, ""))
    for name, value in zip(output_names, values, strict=True):
        graph.several([name], "Identity", value)
    body = graph.finish(
        label(model),
        [
            graph.declare(name, x.dtype, _declared_shape(x, name, program))
            for x, name in inputs.items()
        ],
        [
            graph.declare(name, y.dtype, y.type.shape)
            for name, y in zip(output_names, program.outputs, strict=True)
        ],
    )
    exported = graph.onnx.helper.make_model(
        body,
        opset_imports=[graph.onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="pytensor-toolkit",
        producer_version=__version__,
    )
    parameters = [name for name, _ in model.named_parameters()]
    graph.onnx.helper.set_model_props(exported, {PARAMETERS_NOTE: json.dumps(parameters)})
    files.write(path, exported.SerializeToString())
