"""Runs a graph on symbols when it is imported, to find what is refused and what broadcasts."""

from collections import Counter
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import pytensor.tensor as pt

from toolkit.onnx.importing.conversion import DTYPES, Scope
from toolkit.onnx.importing.graph import Graph
from toolkit.onnx.importing.table import UnsupportedError, converter_of
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK

TRIAL_SCALES = 4, 256


def _trial(
    model: Any, graph: Graph, refusals: dict[str, str], scale: int | None = None
) -> Mapping[str, Any]:
    """The values of a run on symbols. With `scale`, open lengths are fixed at multiples of it."""
    uses = Counter(n for x in graph.inputs for n in x.shape or ())
    multiples: dict[Any, int] = {}

    def length(axis: int, declared: Any) -> int | None:
        if isinstance(declared, int):
            return declared
        key = declared if declared and uses[declared] > 1 else axis
        return scale and scale * multiples.setdefault(key, len(multiples) + 2)

    inputs = [
        pt.tensor(dtype=dtype, shape=tuple(starmap(length, enumerate(shape))))
        if dtype in DTYPES and shape is not None
        else None
        for _, dtype, shape in graph.inputs
    ]
    scope = Scope(model, graph, floats=model._file_dtype, refusals=refusals)
    with LOCK, adjusted():
        scope.run(inputs)
    return scope.values


def _refusals(graph: Graph) -> dict[str, str]:
    """What the table and the inputs' types rule out, with the reasons."""
    found: dict[str, str] = {}
    for node in graph.all_nodes():
        try:
            converter_of(node)
        except UnsupportedError as error:
            found[str(node)] = str(error)
    for name, dtype, _ in graph.inputs:
        if dtype not in (*DTYPES, None):
            found[f"input {name!r}"] = f"the type {dtype} is not supported"
    return found


def _unit_axes(model: Any, graph: Graph, values: Mapping[str, Any]) -> dict[str, list[int]]:
    """The open axes of reshaped values that have length 1 on small inputs as on large ones.

    A -1 in a shape often stands for such an axis, which must be known if it is to broadcast.
    """
    names = [node.outputs[0] for node in graph.nodes if node.op_type == "Reshape"]
    shapes = {name: values[name].type.shape for name in names if name in values}
    doubtful = [(name, i) for name, own in shapes.items() for i, n in enumerate(own) if n is None]
    trials = [_trial(model, graph, {}, scale) for scale in TRIAL_SCALES if doubtful]
    found: dict[str, list[int]] = {}
    for name, axis in doubtful:
        shapes_seen = (trial[name].type.shape for trial in trials if name in trial)
        if {shape[axis : axis + 1] for shape in shapes_seen} == {(1,)}:
            found.setdefault(name, []).append(axis)
    return found


def _listed(refusals: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for what, reason in refusals.items():
        by_reason.setdefault(reason.splitlines()[0] if reason else "it fails", []).append(what)
    return "".join(f"\n  {', '.join(names)}: {reason}" for reason, names in by_reason.items())


def examine(model: Any, graph: Graph, path: object) -> dict[str, list[int]]:
    """Raises with all that cannot be converted. Returns the axes to mark as 1, by values' names."""
    values = _trial(model, graph, refusals := _refusals(graph))
    if refusals:
        raise UnsupportedError(f"cannot import {path}:{_listed(refusals)}")
    return _unit_axes(model, graph, values)
