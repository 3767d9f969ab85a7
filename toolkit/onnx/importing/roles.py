"""Which of a file's initializers are weights, which are running statistics, and which constants."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

import numpy as np

from toolkit.kernels.build import REAL_DTYPES
from toolkit.onnx.importing.graph import Graph, Operation
from toolkit.onnx.importing.table import CONVERTERS
from toolkit.state.variables import Buffer, Parameter, State

Patterns = Mapping[str, bool] | Iterable[str] | str | None

STATISTICS = slice(3, 5)  # among the inputs of a BatchNormalization


def _values_read(node: Operation) -> tuple[str, ...]:
    """The inputs of which more than the shape or the dtype counts."""
    return node.inputs[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)]


def _unused_name(stem: str, taken: Collection[str]) -> str:
    return next(x for x in (stem if i == 1 else f"{stem}#{i}" for i in count(1)) if x not in taken)


def separate(graph: Graph) -> None:
    """Undoes the merging of initializers that happened to be equal, as new ones often are.

    PyTorch's exporter leaves an Identity under each merged name. And no statistic is ever shared.
    """
    uses = Counter(name for node in graph.all_nodes() for name in node.inputs)
    nodes = []
    for node in graph.nodes:
        if node.op_type == "Identity" and graph.arrays.keys() >= {*node.inputs} != set():
            graph.arrays[node.outputs[0]] = graph.arrays[node.inputs[0]]
            uses[node.inputs[0]] -= 1
        else:
            nodes.append(node)
    for i, node in enumerate(nodes):
        inputs = list(node.inputs)
        for place in range(len(inputs))[STATISTICS] if node.op_type == "BatchNormalization" else ():
            if (name := inputs[place]) in graph.arrays and uses[name] > 1:
                inputs[place] = _unused_name(name, graph.arrays)
                graph.arrays[inputs[place]] = graph.arrays[name]
                uses[name] -= 1
        nodes[i] = node._replace(inputs=tuple(inputs))
    graph.nodes = tuple(nodes)


def _settings(graph: Graph) -> set[str]:
    """The values that operators' settings are computed from."""
    nodes = list(graph.all_nodes())
    from_data = {x.name for each in graph.graphs() for x in each.inputs}
    for node in nodes:
        if node.bodies() or not from_data.isdisjoint(_values_read(node)):
            from_data.update(node.outputs)
    reshaped = {node.outputs[0] for node in nodes if node.op_type == "Reshape" and node.outputs}
    found: set[str] = set()
    for node in reversed(nodes):
        if entry := CONVERTERS.get((node.domain, node.op_type)):
            found.update(entry.setting_names(node))
        if node.op_type == "InstanceNormalization" and not reshaped.isdisjoint(node.inputs[:1]):
            pairs = zip(node.inputs[1:], (1, 0), strict=False)  # the idle part of a GroupNorm
            found.update(name for name, idle in pairs if np.all(graph.arrays.get(name) == idle))
        if from_data.isdisjoint(node.outputs) and not found.isdisjoint(filter(None, node.outputs)):
            found.update(_values_read(node))
    return found


def _rules(patterns: Patterns, names: Collection[str]) -> dict[str, bool]:
    if patterns is None or isinstance(patterns, Mapping):
        given, rest = dict(patterns or {}), {}
    else:
        listed = [patterns] if isinstance(patterns, str) else patterns
        given, rest = dict.fromkeys(listed, True), {"*": False}
    for pattern in given:
        if not isinstance(pattern, str) or not any(_matches(name, pattern) for name in names):
            raise ValueError(
                f"the pattern {pattern!r} matches nothing that can be trained: {', '.join(names)}"
            )
    return given | {pattern: value for pattern, value in rest.items() if pattern not in given}


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def take_state(graph: Graph, patterns: Patterns, weights: Collection[str] | None) -> dict[str, Any]:
    """The parameters and buffers by name. In the graph, those names take their arrays' place.

    `weights` are the names of the parameters, if the file tells.
    """
    nodes, settings = list(graph.all_nodes()), _settings(graph)
    norms = (node for node in nodes if node.op_type == "BatchNormalization")
    statistics = {name for node in norms for name in node.inputs[STATISTICS]}
    floats = [
        (each, name, array)
        for each in graph.graphs()
        for name, array in each.arrays.items()
        if array.dtype.name in REAL_DTYPES and array.size and name not in settings
    ]
    rules = _rules(patterns, [name for _, name, _ in floats if name not in statistics])
    state: dict[str, State] = {}
    for each, name, array in floats:
        is_weight = array.ndim and np.isfinite(array).all() if weights is None else name in weights
        is_trained = next((value for key, value in rules.items() if _matches(name, key)), is_weight)
        if name in statistics or is_weight or is_trained:
            zeros = np.broadcast_to(np.float32(0), array.shape)
            variable = Buffer(zeros) if name in statistics else Parameter(zeros, bool(is_trained))
            variable.switch_dtype(array.dtype.name)
            variable.set_value(array)
            each.arrays[name] = _unused_name(name, state)
            state[each.arrays[name]] = variable
    return state
