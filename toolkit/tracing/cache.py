"""The one path from a call on arrays to compiled code: look up, else trace, compile and bind."""

import os
import threading
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product, repeat
from operator import attrgetter, is_, itemgetter
from typing import Any, Literal, NamedTuple, NoReturn, cast
from weakref import WeakValueDictionary

import numpy as np
import pytensor.tensor as pt

from toolkit.backends import registry, settings
from toolkit.backends.base import Executable
from toolkit.compiler.blame import explain_gradients
from toolkit.compiler.diagnosis import Located
from toolkit.compiler.options import Options
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol
from toolkit.graph.storage import changing
from toolkit.state.members import Holder, label, named
from toolkit.state.memory import Memory
from toolkit.state.variables import State
from toolkit.state.watch import Watch
from toolkit.support import arguments
from toolkit.tracing import stream
from toolkit.tracing.adjustments import adjusted, observed
from toolkit.tracing.capture import TracedGraph
from toolkit.tracing.trace import Purpose, Trace, active, located

# What one cache keeps, so that changing a model or its loss forever takes bounded memory.
MOST_SIGNATURES = 32
MOST_BINDINGS_PER_SIGNATURE = 8
MOST_EXECUTABLES = 64

RECOMPILES_BEFORE_WARNING = 3

# Neither compiled functions nor PyTensor's compiler are thread-safe. The kernels share one pool, so
# one lock costs no parallelism. A long call releases the GIL, but not this. Holding it across a
# fork leaves the child consistent.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

# Copies of a model, and models of one architecture, share their compiled code.
_executables: WeakValueDictionary[Hashable, Executable] = WeakValueDictionary()

_recent: deque[Executable] = deque(maxlen=16)  # so do functions that are made anew in a loop

_first, _is_aligned = itemgetter(0), attrgetter("flags.aligned")
_C_ORDER: Iterator[Literal["C"]] = repeat("C")

_journals: list[dict[int, tuple[Symbol, np.ndarray]]] = []  # variables and old values, by cell


@contextmanager
def undoing_writes() -> Iterator[None]:
    """Puts back, at the end, all that the functions which are bound in this block may write."""
    _journals.append({})
    try:
        yield
    finally:
        for x, value in _journals.pop().values():
            with changing(x):
                internals.storage_of(x)[0][...] = value


class CacheInfo(NamedTuple):
    compiles: int
    hits: int


# Called as build(trace, *symbolic_inputs): returns the outputs, and leaves updates in the trace.
Build = Callable[..., Any]


def dtype_of(root: Holder) -> str:
    """A model's floating dtype: that of its widest state, or the one it was last switched to."""
    dtypes = [x.dtype for _, x in named(root, State) if x.follows_model]
    return str(max(dtypes, default=getattr(root, "_dtype", "float32")))


class Binding:
    """A compiled function, tied to the arrays of the model that it was traced from."""

    def __init__(
        self,
        trace: Trace,
        graph: TracedGraph,
        structure: tree.Structure,
        executable: Executable,
        name: str,
    ) -> None:
        self.watch = Watch(trace.watched.values())
        self._trace = trace  # which also keeps alive the objects whose ids are in keys
        trace.inputs = {}
        self._graph, self._structure, self._name = graph, structure, name
        self._is_bare, self._afterwards = structure[0][0] is tree.LEAF, trace.afterwards
        self._taps = list(enumerate([tap for _, tap in trace.taps], -len(trace.taps)))
        self._dtypes = [np.dtype(x.dtype) for x in graph.data]
        self._executable = executable
        self._cells = [internals.storage_of(x) for x in graph.state]
        self._bind()
        for journal, x in product(_journals, graph.updates):
            if id(cell := internals.storage_of(x)) not in journal:
                journal[id(cell)] = x, cell[0].copy()

    def _bind(self) -> None:
        self._runner = self._executable.bind(self._graph.state, self._trace.options.threads)
        written = {id(internals.storage_of(x)) for x in self._graph.updates}
        pairs = zip(self._cells, self._runner.arrays, strict=False)  # no arrays on a device
        self._written = Memory([array for cell, array in pairs if id(cell) in written])

    def is_current(self) -> bool:
        if not self.watch.is_current():
            return False
        if all(map(is_, map(_first, self._cells), self._runner.arrays)):
            return True
        # Stock shared variables, and functions that others compile, swap arrays for new ones.
        for (new,), old in zip(self._cells, self._runner.arrays, strict=True):
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                return False
        self._bind()
        return True

    def run(self, leaves: Sequence[np.ndarray], objects: Sequence[Any] = ()) -> Any:
        data = _conform(leaves, self._dtypes)
        if self._written.owners:
            data = self._written.kept_apart(data)
        function, before, after, abandon, _ = self._runner
        if self._graph.needs_generator:
            after = (stream.call_generator(), *after)
        try:
            results = function(*before, *data, *objects, *after)
        except BaseException as error:
            self._explain(abandon() or error, [*data, *objects])
        for place, tap in self._taps:
            tap(results[place])
        result = results[0] if self._is_bare else tree.unflatten(self._structure, iter(results))
        return self._afterwards(result) if self._afterwards else result

    def _explain(self, error: BaseException, data: Sequence[np.ndarray]) -> NoReturn:
        while isinstance(error, SystemError) and error.__cause__:  # how Numba reports Ctrl-C
            error = error.__cause__
        if not isinstance(error, ValueError | TypeError | IndexError | AssertionError):
            raise error from None
        inputs = dict(zip([*self._graph.data, *self._graph.objects], data, strict=True))
        self._trace.show_prints(inputs)
        self._trace.evaluate([*self._trace.bodies, *self._graph.roots], inputs, self._name)
        evaluate = partial(self._trace.evaluate, inputs=inputs, origin=self._name)
        explain_gradients(self._trace.updates.values(), self._trace.dtype, evaluate, self._name)
        if isinstance(error, Located):
            raise error
        raise ValueError(f"{self._name}: {error}") from error


def _conform(leaves: Sequence[np.ndarray], dtypes: Sequence[Any]) -> list[np.ndarray]:
    data = list(map(np.asarray, leaves, dtypes, _C_ORDER))
    return data if all(map(_is_aligned, data)) else [array.copy() for array in data]


def _symbol_for(array: Any, float_dtype: str) -> Symbol:
    dtype = float_dtype if tree.to_array(array).dtype.kind == "f" else array.dtype.name
    return pt.tensor(dtype=dtype, shape=tuple(1 if n == 1 else None for n in array.shape))


@contextmanager
def traced_on(
    root: Holder, purpose: Purpose, options: Options, leaves: Sequence[np.ndarray]
) -> Iterator[Trace]:
    """An active trace, whose `inputs` are a symbol for each of `leaves`."""
    dtype, name = dtype_of(root), label(root)
    with located(name, None):
        symbols = [_symbol_for(leaf, dtype) for leaf in leaves]
    data = _conform(leaves, [x.dtype for x in symbols])
    trace = Trace(root, purpose, options, dtype, dict(zip(symbols, data, strict=True)))
    with LOCK, adjusted(), observed(trace), active(trace), located(name, trace):
        yield trace


def compiled(graph: TracedGraph, fingerprint: Hashable, name: str) -> Executable:
    """The code of an equal graph, if there is any, or else new code."""
    options = graph.options.for_code()
    backend = registry.backend(options.backend)
    if options.meter:  # code of its own, which is timed and knows this model's names
        timed = options.meter.executables
        if (name, fingerprint) not in timed:
            timed[name, fingerprint] = backend.compile(graph.program(), options)
        return cast(Executable, timed[name, fingerprint])
    if not (executable := _executables.get(fingerprint)):
        with located(name, None):
            program = graph.program()
        executable = _executables[fingerprint] = backend.compile(program, options)
        _recent.append(executable)
    return executable


class FunctionCache:
    """The compiled functions of one module, step or optimizer."""

    def __init__(self) -> None:
        self._bindings: OrderedDict[tuple[Any, ...], list[Binding]] = OrderedDict()
        self._compiled: OrderedDict[Hashable, Executable] = OrderedDict()
        self._last: tuple[Any, Any] = None, None
        self._compiles = self._hits = 0
        self._causes: Counter[str] = Counter()
        self._has_warned = False

    def info(self) -> CacheInfo:
        return CacheInfo(self._compiles, self._hits)

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionCache, ()

    def call(
        self, root: Holder, purpose: Purpose, variant: Hashable, build: Build, *inputs: Any
    ) -> Any:
        """Runs what `build` makes of `inputs`.

        `variant` must tell apart all that `build` depends on, other than `inputs` and the
        attributes of `root` and of what it adds to the trace's watch.
        """
        leaves: list[Any] = []
        structures = []
        try:
            for nest in inputs:
                structures.append(tree.flatten(nest, leaves))
        except (ValueError, TypeError) as error:
            raise type(error)(f"{label(root)}: {error}") from None
        key = (purpose._value_, settings.options(), tuple(structures), variant)
        with LOCK:
            last_key, binding = self._last  # comparing a key is faster than hashing it
            if key != last_key or not binding.is_current():
                binding = self._find(key)
            if binding:
                self._hits += 1
            else:
                with adjusted():
                    binding = self._add(key, root, purpose, build, leaves)
            self._last = key, binding
            return binding.run(leaves)

    def _find(self, key: Any) -> Binding | None:
        for binding in self._bindings.get(key, ()):
            if binding.is_current():
                self._bindings.move_to_end(key)
                return binding
        return None

    def _add(
        self, key: Any, root: Holder, purpose: Purpose, build: Build, leaves: list[Any]
    ) -> Binding:
        (_, options, structures, _), name, outputs = key, label(root), list[Any]()
        with traced_on(root, purpose, options, leaves) as trace:
            symbols = iter(trace.inputs)
            inputs = [tree.unflatten(structure, symbols) for structure in structures]
            structure = tree.flatten(build(trace, *inputs), outputs)
            graph = TracedGraph(trace, trace.with_taps(outputs))
        binding = Binding(trace, graph, structure, self._executable(graph, key, name), name)
        kept = self._bindings.pop(key, [])[: MOST_BINDINGS_PER_SIGNATURE - 1]
        self._bindings[key] = [binding, *kept]
        if len(self._bindings) > MOST_SIGNATURES:
            self._bindings.popitem(last=False)
        return binding

    def _executable(self, graph: TracedGraph, key: Any, name: str) -> Executable:
        fingerprint = graph.fingerprint()
        if graph.options.meter:
            return compiled(graph, fingerprint, name)
        executable = self._compiled.pop(fingerprint, None)
        if executable:
            self._hits += 1
        else:
            self._warn_if_repeated(key)
            executable = compiled(graph, fingerprint, name)
            self._compiles += 1
        self._compiled[fingerprint] = executable
        if len(self._compiled) > MOST_EXECUTABLES:
            self._compiled.popitem(last=False)
        return executable

    def _warn_if_repeated(self, key: Any) -> None:
        if key in self._bindings:
            causes = [
                f"a change of {name}" for name in self._bindings[key][0].watch.changed_values()
            ]
        else:
            is_new_loss = key[0] == Purpose.GRADIENTS.value and any(
                old[:3] == key[:3] for old in self._bindings
            )
            causes = ["a new loss object with other constants"] if is_new_loss else []
        self._causes.update(causes)
        repeated = [cause for cause in causes if self._causes[cause] >= RECOMPILES_BEFORE_WARNING]
        if repeated and not self._has_warned:
            self._has_warned = True
            arguments.warn(
                f"recompiling again because of {' and '.join(repeated)}; keep a value that changes "
                "in a tk.Buffer and use its set_value, which compiles nothing"
            )
