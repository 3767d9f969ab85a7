"""A table of a model's layers, made without compiling."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.compiler.options import Options
from toolkit.graph import tree
from toolkit.graph.nodes import is_symbol
from toolkit.inspection.tables import Table, title
from toolkit.modules.module import Module, in_mode
from toolkit.state.members import label
from toolkit.tracing import cache, wrapping
from toolkit.tracing.trace import Purpose


class Layer(NamedTuple):
    name: str
    kind: str
    outputs: list[Any]  # for each call, its shape or a nest of shapes
    parameters: int  # its descendants' included
    frozen: int  # of those


@dataclass(frozen=True, repr=False)
class Summary(Table):
    """The model and then each of its modules. Printing it gives the table."""

    layers: list[Layer]

    _alignments = "<<><"

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("layer", "output", "parameters", "")]
        for name, kind, outputs, count, frozen in self.layers:
            shapes = " ".join(dict.fromkeys(map(str, outputs))) or "-"
            state = "" if not frozen else "frozen" if frozen == count else f"{frozen:,} frozen"
            calls = f" x{len(outputs)}" * (len(outputs) > 1)
            rows.append((title(name, kind), shapes + calls, f"{count:,}", state))
        return rows

    def _footer(self) -> str:
        whole = self.layers[0]
        return f"{whole.parameters:,} parameters, {whole.parameters - whole.frozen:,} trainable"


def summary(model: Module, *example: Any, **named: Any) -> Summary:
    """Returns a table of a model's layers, with their output shapes and numbers of parameters.

    `example` is what `Module.forward` would take. The model runs on it in eval mode, through NumPy
    and without compiling, so keep its batch small.

    Examples
    --------
    >>> from toolkit import layers
    >>> summary(layers.Sequential(layers.Linear(3, 2).freeze(), layers.Tanh()), np.zeros((5, 3)))
    layer         output  parameters
    Sequential    (5, 2)           8  frozen
      0 (Linear)  (5, 2)           8  frozen
      1 (Tanh)    (5, 2)           0
    8 parameters, 0 trainable
    """
    if not isinstance(model, Module) or not (example or named):
        raise TypeError("summary: expected a Module and an example of its input")
    leaves: list[Any] = []
    structure = tree.flatten((example, named), leaves)
    with (
        cache.LOCK,
        in_mode([model], False),
        warnings.catch_warnings(action="ignore"),  # of statistics that are not set yet
        wrapping.listening(map(id, Module.modules(model)), in_scans=False) as heard,
        cache.traced_on(model, Purpose.FORWARD, Options(), leaves) as trace,
    ):
        inputs, keywords = tree.unflatten(structure, iter(trace.inputs))
        model(*inputs, **keywords)
    symbols = list(filter(is_symbol, tree.leaves_by_path(heard).values()))
    values = dict(zip(symbols, trace.evaluate(symbols, trace.inputs, label(model)), strict=True))

    def shape(_: tree.Path, y: Any) -> Any:
        return y if not is_symbol(y) else y.type.shape if values[y] is None else np.shape(values[y])

    layers = []
    for name, module in model.named_modules():
        sizes = [(p.readable.size, p.trainable) for p in module.parameters()]
        outputs = [tree.map_with_paths(shape, result) for result in heard[id(module)]]
        frozen = sum(size for size, is_trainable in sizes if not is_trainable)
        layers.append(Layer(name, label(module), outputs, sum(size for size, _ in sizes), frozen))
    return Summary(layers)
