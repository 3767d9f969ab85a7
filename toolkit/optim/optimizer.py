"""Optimizer: a transform, together with the state that it keeps for each parameter."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from toolkit import tree
from toolkit.cache import CacheInfo, FunctionCache
from toolkit.module import Module
from toolkit.ops.graph import Symbol
from toolkit.optim.base import Chain, Setting, Transform, Tree
from toolkit.tracing import Purpose, Trace
from toolkit.variables import Buffer, Parameter


class _Name(str):
    """A parameter's name. The type tells it from a transform's own keys in a nest of state."""

    __slots__ = ()


class _Store:
    """Optimizer state. What stands under a parameter's name belongs to that very parameter, so it
    survives freezing and renaming, and a replaced layer starts afresh."""

    def __init__(self) -> None:
        self.common: dict[tree.Path, Buffer] = {}
        self.by_parameter: WeakKeyDictionary[Parameter, dict[tree.Path, Buffer]] = (
            WeakKeyDictionary()
        )

    def buffer(
        self, parameters: Mapping[str, Parameter], dtype: str, path: tree.Path, first: Any
    ) -> Buffer:
        shelf = self.common
        if owner := next((key for key in path if isinstance(key, _Name)), None):
            shelf = self.by_parameter.setdefault(parameters[owner], {})
            path, dtype = tuple(key for key in path if key is not owner), parameters[owner].dtype
        first = np.asarray(first)
        dtype = dtype if first.dtype.kind == "f" else first.dtype.name
        if path not in shelf or shelf[path].type.shape != first.shape:
            shelf[path] = Buffer(first, dtype=dtype)
        shelf[path].switch_dtype(dtype)
        return shelf[path]

    def __getstate__(self) -> Any:
        return self.common, list(self.by_parameter.items())

    def __setstate__(self, state: Any) -> None:
        self.common, self.by_parameter = state[0], WeakKeyDictionary(state[1])


class Optimizer:
    """Adds the result of a transform to the parameters.

    The transform's hyperparameters are attributes, such as ``opt.lr``; setting one compiles
    nothing.

    Examples
    --------
    >>> from toolkit import optim
    >>> opt = Optimizer(optim.chain(optim.scale_by_adam(), optim.scale(-1e-3)))
    >>> opt.factor
    -0.001
    """

    __slots__ = ("__dict__", "__weakref__", "_functions", "_store")

    def __init__(self, transform: Transform) -> None:
        self._transform = Chain(transform)
        self._functions, self._store = FunctionCache(), _Store()

    @property
    def settings(self) -> dict[str, Setting]:
        return self._transform.settings if "_transform" in vars(self) else {}

    def __getattr__(self, name: str) -> Any:
        if name not in self.settings:
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}; its settings are "
                f"{', '.join(self.settings)}"
            )
        return self.settings[name].get()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.settings:
            self.settings[name].set(value)
            return
        if not name.startswith("_") and type(self).__module__.startswith("toolkit."):
            getattr(self, name)  # a misspelt setting must not pass silently
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={s.get()}" for name, s in self.settings.items())
        return f"{type(self).__name__}({settings})"

    def init(self, params: Tree) -> Any:
        return self._transform.init(params)

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        return self._transform.update(grads, state, params)

    def update_parameters(self, model: Module) -> None:
        """Takes one step from the gradients accumulated in the model's trainable parameters."""
        if not isinstance(model, Module):
            raise TypeError(f"update_parameters: expected a Module, got {type(model).__name__}")
        absent = tuple([p for p in model.parameters() if p.grad.was_missed and p.grad.is_absent])
        build = partial(self._build_update, model, absent)
        self._functions.call(model, Purpose.UPDATE, (id(model), absent), build)

    def _build_update(self, model: Module, absent: tuple[Parameter, ...], trace: Trace) -> None:
        self.trace_update(
            trace, model, {p: p.grad for p in model.parameters() if p.trainable and p not in absent}
        )

    def trace_update(self, trace: Trace, model: Module, grads: Mapping[Parameter, Symbol]) -> None:
        """Adds to `trace` one step on symbolic gradients of some of the model's parameters."""
        trace.watch(self)
        params: dict[str, Parameter] = {
            _Name(name): p for name, p in model.named_parameters() if p in grads
        }
        if not params:
            return
        first = self.init(
            {name: np.broadcast_to(p.array, p.type.shape) for name, p in params.items()}
        )
        state = tree.map_with_paths(partial(self._store.buffer, params, trace.dtype), first)
        steps, new_state = self.update(
            {name: grads[p] for name, p in params.items()}, state, params
        )
        old, new = tree.leaves_by_path(state), tree.leaves_by_path(new_state)
        if old.keys() != new.keys():
            raise ValueError(
                "the optimizer's state must keep the structure that init gave it; these differ: "
                f"{old.keys() ^ new.keys()}"
            )
        for path, buffer in old.items():
            trace.update(buffer, new[path])
        for name, parameter in params.items():
            trace.update(parameter, parameter + steps[name])

    def cache_info(self) -> CacheInfo:
        """How many functions `update_parameters` has compiled, and how many calls needed none."""
        return self._functions.info()


def chain(*transforms: Transform) -> Any:
    """Applies transforms in turn. A chain that ends in an optimizer is an optimizer."""
    joined = Chain(*transforms)
    if any(isinstance(transform, Optimizer) for transform in transforms[:-1]):
        raise ValueError("chain: an optimizer can only stand last")
    return Optimizer(joined) if transforms and isinstance(transforms[-1], Optimizer) else joined
