"""``theano.function``, ``shared``, ``scan`` and their kin."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
import pytensor
from pytensor.compile import builders
from pytensor.scan import checkpoints, views

from toolkit.bridge.mode import mode as kernel_mode


@contextmanager
def _as_of_old() -> Iterator[None]:
    """Hides PyTensor's advice to leave Theano's interface."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", category=FutureWarning)
        yield


class OrderedUpdates(OrderedDict[Any, Any]):
    """Shared variables and their new values. They can be added to others."""

    def __add__(self, other: Any) -> "OrderedUpdates":
        for variable, value in (others := dict(other)).items():
            if self.get(variable, value) is not value:
                raise KeyError(f"{variable} has two different updates")
        return OrderedUpdates({**self, **others})

    def __radd__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates(other) + self


def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Any:
    """Compiles for the kernels, whatever `mode` is."""
    keys = sorted(outputs) if isinstance(outputs, dict) else None
    with _as_of_old():
        compiled = pytensor.function(
            inputs,
            outputs if keys is None else [outputs[key] for key in keys],
            mode=kernel_mode(),
            updates=updates if isinstance(updates, dict) else list(updates or ()),
            givens=givens if isinstance(givens, dict) else list(givens or ()),
            no_default_updates=no_default_updates,
            name=name,
            rebuild_strict=rebuild_strict,
            allow_input_downcast=allow_input_downcast,
            on_unused_input=on_unused_input,
        )
    defaults = {i: x for i, x in enumerate(inputs) if getattr(x, "default", None) is not None}
    return _Adapted(compiled, defaults, keys) if defaults or keys is not None else compiled


class In(pytensor.In):
    """An input, whose `value` is its default."""

    def __init__(
        self, variable: Any, name: str | None = None, value: Any = None, **more: Any
    ) -> None:
        if more.get("update") is not None:
            raise NotImplementedError("In(update=) is not provided; use a shared variable")
        super().__init__(variable, name, **more)
        self.default = value


def Param(variable: Any, default: Any = None, name: str | None = None, **more: Any) -> In:  # noqa: N802
    return In(variable, name, default, **more)


class _Adapted:
    """A function with defaults, or with a dict as its result."""

    def __init__(self, compiled: Any, defaults: dict[int, In], keys: list[str] | None) -> None:
        self._compiled, self._defaults, self._keys = compiled, defaults, keys

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_compiled"), name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        given = list(arguments)
        for i, x in self._defaults.items():
            if i == len(given):
                given.append(named.pop(x.name, x.default))
            elif i > len(given):
                named.setdefault(x.name, x.default)
        results = self._compiled(*given, **named)
        return results if self._keys is None else dict(zip(self._keys, results, strict=True))


class OpFromGraph(builders.OpFromGraph):
    def __init__(self, *graph: Any, grad_overrides: Any = "default", **more: Any) -> None:
        if callable(grad_overrides):
            more["pullback"] = lambda inputs, _, douts: grad_overrides(inputs, douts)
        elif grad_overrides != "default":
            raise NotImplementedError("OpFromGraph: grad_overrides must be one function")
        with _as_of_old():
            super().__init__(*graph, **more)


def unused_rewrite(rewrite: Any = None, *_: Any, **__: Any) -> Any:
    """Stands for whatever makes or registers a rewrite of one's own. None is ever run."""
    return rewrite if callable(rewrite) else unused_rewrite


def any_mode(*_: Any, **__: Any) -> Any:
    """Stands for all of Theano's modes, of which there is one here."""
    return kernel_mode()


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    *,
    broadcastable: Any = None,
    target: str = "cpu",
    **options: Any,
) -> Any:
    if broadcastable is not None:
        value, options["shape"] = np.asarray(value), [1 if x else None for x in broadcastable]
    if isinstance(value, np.generic | float | int):
        value = np.asarray(value)
    return pytensor.shared(value, name, strict, allow_downcast, **options)


def _looping(loop: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(loop)
    def call(*arguments: Any, mode: Any = None, profile: Any = None, **named: Any) -> Any:
        with _as_of_old():
            outputs, updates = loop(*arguments, **named)
            for state in (x for x in updates if hasattr(x.tag, "is_stream")):
                state.default_update = updates[state]  # for callers who drop the updates
        return outputs, OrderedUpdates(updates)

    return call


LOOPS = {f.__name__: _looping(f) for f in (pytensor.scan, checkpoints.scan_checkpoints)}
LOOPS |= {name: _looping(getattr(views, name)) for name in ("map", "reduce", "foldl", "foldr")}
