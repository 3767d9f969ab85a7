"""`tk.mode`: a PyTensor mode whose linker sends the whole graph through our passes and kernels."""

from collections.abc import Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import Container, Linker
from pytensor.tensor.random.type import RandomType

from toolkit.backends.base import store_all
from toolkit.backends.native.schedule import passes_through_stages
from toolkit.compiler import diagnosis
from toolkit.compiler.written_gradients import keep_finite
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_shared, rebuild
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK
from toolkit.tracing.graphs import GraphFunction

Cell = list[Any]  # in which PyTensor keeps one value


class _Thunk:
    """What a PyTensor function calls. It reads the inputs' cells, and applies the updates.

    An updated shared array is state, which the kernels write in place, until its shape changes.
    From then on it is an input, and its new value an output, as all other variables are.
    """

    allow_gc, need_update_inputs = True, False

    def __init__(self, graph: FunctionGraph, cells: Sequence[Cell]) -> None:
        self._name = graph.name or "function"
        self.storage_map = dict(zip(graph.inputs, cells, strict=True))  # which `copy` asks for
        self._cells = {id(cell): cell for cell in cells}
        self._symbols: dict[int, Symbol] = {}  # by cell, since clones of a variable share theirs
        given: dict[Any, Symbol] = {
            x: self._symbols.setdefault(id(cell), x.type(x.name))
            for x, cell in zip(graph.inputs, cells, strict=True)
        }
        with LOCK, adjusted():
            roots = keep_finite(rebuild(internals.without_copies(graph.outputs), given=given))
        updated = graph.update_mapping or {}
        self._outputs = roots[: len(roots) - len(updated)]
        self._updates = {id(cells[i]): roots[place] for place, i in updated.items()}
        self._padding = [None] * len(updated)
        shared = {id(cell) for x, cell in zip(graph.inputs, cells, strict=True) if is_shared(x)}
        self._shared = [self._cells[key] for key in shared]

        # What passes no stage could read state that the last one has written. A draw always does.
        apart = [y for y in roots if not passes_through_stages(y)]
        is_ordered = all(isinstance(y.type, RandomType) for y in apart)
        self._shapes = {
            key: np.shape(self._cells[key][0])
            for key in self._updates
            if key in shared and is_ordered
        }
        self._arrange()

    def _arrange(self) -> None:
        state = {
            self._symbols[key]: internals.shared_in(self._cells[key], self._symbols[key])
            for key in self._shapes
        }
        read = [key for key in self._symbols if key not in self._shapes]
        stored = [key for key in self._updates if key not in self._shapes]
        outputs = [*self._outputs, *(self._updates[key] for key in stored)]
        roots = rebuild([*outputs, *(self._updates[key] for key in self._shapes)], given=state)
        self._function = GraphFunction(
            self._name,
            [self._symbols[key] for key in read],
            roots[: len(outputs)],
            dict(zip(state.values(), roots[len(outputs) :], strict=True)),
        )
        self._read, self._stored = ([self._cells[key] for key in keys] for keys in (read, stored))
        self._state = [(self._cells[key], shape) for key, shape in self._shapes.items()]

    def _follow(self, values: dict[int, Any]) -> bool:
        """Stops treating as state what has another shape in `values`. Tells if there was any."""
        changed = [key for key, x in values.items() if np.shape(x) != self._shapes[key]]
        if changed:
            self._shapes = {key: x for key, x in self._shapes.items() if key not in changed}
            self._arrange()
        return bool(changed)

    def _new_state(self) -> dict[int, Any]:
        """The updates, computed in NumPy."""
        roots = diagnosis.opened([self._updates[key] for key in self._shapes])
        given = {x: self._cells[key][0] for key, x in self._symbols.items()}
        values = diagnosis.evaluate(roots, given, self._name)
        return {key: values[y] for key, y in zip(self._shapes, roots, strict=True) if y in values}

    def __call__(self) -> list[Any]:
        for cell in self._shared:  # so that a large one is not copied in every call
            cell[0] = np.asarray(cell[0], order="C")
        if any(cell[0].shape != shape for cell, shape in self._state):
            self._follow({key: self._cells[key][0] for key in self._shapes})
        try:
            results = self._function([cell[0] for cell in self._read])
        except ValueError as error:
            if isinstance(error, diagnosis.Located) or not self._follow(self._new_state()):
                raise
            return self()
        store_all(self._stored, 0, results[len(self._outputs) :])
        return results[: len(self._outputs)] + self._padding


class KernelLinker(Linker):
    required_rewrites = ()
    incompatible_rewrites = ("random_make_inplace", "inplace", "toolkit_definitions")

    def accept(self, fgraph: FunctionGraph, *_: Any, **__: Any) -> "KernelLinker":
        twin = copy(self)
        twin.fgraph = fgraph
        return twin

    def make_thunk(self, input_storage: Any = None, **_: Any) -> Any:
        graph = self.fgraph
        cells = input_storage or [[None] for _ in graph.inputs]
        inputs = [Container(x, cell) for x, cell in zip(graph.inputs, cells, strict=True)]
        outputs = [Container(y, [None], readonly=True) for y in graph.outputs]
        return _Thunk(graph, cells), inputs, outputs

    def __repr__(self) -> str:
        return "KernelLinker()"


@cache
def mode() -> Mode:
    """A PyTensor mode that runs any graph on the toolkit's kernels.

    Examples
    --------
    >>> import pytensor
    >>> x = pytensor.tensor.dvector("x")
    >>> pytensor.function([x], x @ x, mode=mode())([3, 4])
    array(25.)
    """
    # This selects no rewrite, but lets callers name some, as PyMC does.
    return Mode(KernelLinker(), RewriteDatabaseQuery(["canonicalize_db"]))
