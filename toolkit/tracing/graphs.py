"""Calls a graph that was built elsewhere, and so needs no tracing."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.backends import settings
from toolkit.compiler.options import Options
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_tensor
from toolkit.state.members import Holder
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK, Binding, compiled
from toolkit.tracing.capture import TracedGraph
from toolkit.tracing.trace import Purpose, Trace


class _Root(Holder):
    """Stands where a trace has its module."""


class GraphFunction:
    """From values of `inputs` to a list of those of `outputs`, with no dtype narrowed.

    `updates` are written in place, so they must keep their variables' shapes. An input or output
    that is no array, such as a random generator, is left to the backend. It compiles when called.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Symbol],
        outputs: Sequence[Symbol],
        updates: Mapping[Symbol, Symbol] | None = None,
    ) -> None:
        self._name, self._inputs, self._outputs = name, inputs, outputs
        self._updates = dict(updates or {})
        self._arrays = [i for i, x in enumerate(inputs) if is_tensor(x)]
        self._objects = [i for i, x in enumerate(inputs) if not is_tensor(x)]
        self._options: Options | None = None
        self._binding: Binding  # for those options

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        options, objects = settings.options(), [values[i] for i in self._objects]
        arrays = [values[i] for i in self._arrays] if objects else values
        with LOCK:
            if options != self._options or not self._binding.is_current():
                self._binding, self._options = self._bound(options, values), options
            return list(self._binding.run(arrays, objects))

    def _bound(self, options: Options, values: Sequence[Any]) -> Binding:
        others = [x for x in (*self._inputs, *self._outputs) if not is_tensor(x)]
        if others and options.backend == "jax":
            raise ValueError(
                f"{self._name}: the JAX backend takes and gives only arrays, not {others[0].type}"
            )
        given = dict(zip(self._inputs, values, strict=True))
        trace = Trace(_Root(), Purpose.UPDATE, options, "float64", given)
        trace.updates = self._updates
        with adjusted():
            graph = TracedGraph(trace, self._outputs)
            executable = compiled(graph, graph.fingerprint(), self._name)
        structure = tree.flatten(tuple(self._outputs), [])
        return Binding(trace, graph, structure, executable, self._name)
