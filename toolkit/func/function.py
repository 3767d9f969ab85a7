"""Compiles a symbolic Python function of arrays, modules and optimizers."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from toolkit import tracing
from toolkit.func import module_trees
from toolkit.func.protocols import Stepper, follows
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.kernels.build import REAL_DTYPES
from toolkit.state.members import Holder, named
from toolkit.state.numbers import symbolic_code
from toolkit.state.settings import is_settings_object
from toolkit.state.variables import Derived, Parameter, State
from toolkit.support import arguments
from toolkit.tracing import cache
from toolkit.tracing.trace import Purpose, Trace


class _Slot(str):
    """Stands in a nest for an object that is no array, by its number."""

    __slots__ = ()


def _take_out(nest: Any) -> tuple[Any, list[Any]]:
    found: list[Any] = []

    def convert(path: tree.Path, leaf: Any) -> Any:
        if not _is_object(leaf):
            return leaf
        found.append(leaf)
        return _Slot(len(found) - 1)

    return tree.map_with_paths(convert, nest, lists_are_arrays=True), found


def _put_back(nest: Any, objects: list[Any]) -> Any:
    return tree.map_with_paths(lambda _, x: objects[int(x)] if isinstance(x, _Slot) else x, nest)


def _is_object(value: Any) -> bool:
    return (
        isinstance(value, Holder)
        or (callable(value) and not is_symbol(value))
        or follows(value, Stepper)
        or is_settings_object(value)
    )


def _identity(obj: Any) -> Hashable:
    try:
        hash(obj)
    except TypeError:
        return id(obj)
    return obj


def _state_of(module: Any) -> list[Any]:
    return [x for _, x in named(module, State | Derived)]


class _Arguments(Holder):
    """Private clones of a call's modules. Its compiled code is tied to these, and later calls copy
    their modules' values in, so a new model from ``model - lr * dmodel`` needs no new trace."""

    _unnamed = "modules"

    def __init__(self, label: str, objects: list[Any], dtype: str | None) -> None:
        self._label, self._dtype = label, dtype or "float32"
        modules = module_trees.clone(
            [x for x in objects if isinstance(x, Holder)], lambda x: x.successor(x.readable)
        )
        self.modules = modules[0] if len(modules) == 1 else modules


class Function:
    """A symbolic function that compiles when it is called on arrays. See `function`."""

    def __init__(
        self, symbolic: Callable[..., Any], dtype: DTypeLike | None = None, label: str | None = None
    ) -> None:
        if not callable(symbolic):
            raise TypeError(f"expected a function, got {symbolic!r}")
        self._symbolic = symbolic
        self._label = label or getattr(symbolic, "__name__", type(symbolic).__name__)
        self._dtype = (
            None
            if dtype is None
            else arguments.one_of(self._label, "dtype", np.dtype(dtype).name, REAL_DTYPES)
        )
        self.clear()

    def clear(self) -> None:
        """Forgets all compiled code."""
        self._functions = cache.FunctionCache()
        self._roots: OrderedDict[Hashable, tuple[_Arguments, list[State], list[Any]]] = (
            OrderedDict()
        )

    def cache_info(self) -> cache.CacheInfo:
        return self._functions.info()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._symbolic, self._dtype, self._label)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if trace := tracing.current():
            trace.watch(self._symbolic)
        if trace or tree.has_symbols(*inputs, *named.values()):
            with symbolic_code():
                return self._symbolic(*inputs, **named)
        nest, objects = _take_out((inputs, named))
        seen: dict[int, tuple[int, Any]] = {}
        key = tuple(
            [
                module_trees.describe(x, seen) if isinstance(x, Holder) else _identity(x)
                for x in objects
            ]
        )
        given = [x for _, x in seen.values() if isinstance(x, State)]
        with cache.LOCK:
            root, own, _ = self._root(key, objects)
            for mine, theirs in zip(own, given, strict=True):
                mine.write(theirs.readable)
            build = functools.partial(self._build, root, objects)
            result = self._functions.call(root, Purpose.FORWARD, id(root), build, nest)
            for mine, theirs in zip(own, given, strict=True):
                if not isinstance(mine, Parameter):  # statistics advance, as in a gradient call
                    theirs.write(mine.readable)
        return result

    def _root(self, key: Hashable, objects: list[Any]) -> tuple[_Arguments, list[State], list[Any]]:
        if key not in self._roots:
            root = _Arguments(self._label, objects, self._dtype)
            others = [x for x in objects if not isinstance(x, Holder)]  # whose ids are in the key
            self._roots[key] = root, _state_of(root), others
            if len(self._roots) > cache.MOST_SIGNATURES:
                self._roots.popitem(last=False)
        self._roots.move_to_end(key)
        return self._roots[key]

    def _build(self, root: _Arguments, objects: list[Any], trace: Trace, nest: Any) -> Any:
        clones = iter(root.modules if isinstance(root.modules, list) else [root.modules])
        objects = [next(clones) if isinstance(x, Holder) else x for x in objects]
        for obj in (self._symbolic, *objects):
            trace.watch(obj)
        inputs, named = _put_back(nest, objects)
        result, returned = _take_out(self._symbolic(*inputs, **named))
        modules = [x for x in returned if isinstance(x, Holder)]
        state: list[Symbol] = _state_of(modules)

        def rebuild(outputs: tuple[Any, list[np.ndarray]]) -> Any:
            values = {id(x): array for x, array in zip(state, outputs[1], strict=True)}
            made = iter(module_trees.clone(modules, lambda x: x.successor(values[id(x)])))
            return _put_back(
                outputs[0], [next(made) if isinstance(x, Holder) else x for x in returned]
            )

        trace.afterwards = rebuild
        return result, tuple(map(trace.latest, state))


compiled = functools.cache(Function)  # one for each of our own symbolic functions, and dtype


def function(f: Callable[..., Any], *, dtype: DTypeLike | None = None) -> Function:
    """Turns a function of symbols into a compiled function of arrays.

    It compiles on its first call with arrays. Called on symbols, or inside another compiled
    function, it simply runs `f`.

    Parameters
    ----------
    f : function
        Its arguments and results may be arrays, modules, optimizers and settings objects, or
        tuples, lists and dicts of those. A module in the result is a new one.
    dtype : "float32" or "float64", optional
        The dtype to which floating arrays are cast, by default float32. If the arguments hold
        modules, their dtype is used.

    Examples
    --------
    >>> function(lambda x, y: (x @ y, x.sum()))([1.0, 2.0], [3.0, 4.0])
    (array(11., dtype=float32), array(3., dtype=float32))
    """
    return Function(f, dtype)
