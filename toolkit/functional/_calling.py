"""Makes a symbolic function public: it takes arrays too, and its errors carry its name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, attribute, is_float, is_symbol
from toolkit.state.members import Holder
from toolkit.tracing.cache import FunctionCache
from toolkit.tracing.trace import Purpose, Trace

# PyTorch's options that do not exist here, and what to do without them. All may be None or False.
_MISSING_OPTIONS = {
    "inplace": "leave it out, and use the result",
    "out": "leave it out, and use the result",
    "dtype": "cast the input with astype",
    "return_indices": "only the values are returned",
    "divisor_override": "scale the result",
    "max_norm": "scale the rows that are returned",
    "scale_grad_by_freq": "leave it out",
    "sparse": "make the weight a tk.Parameter(..., sparse=True)",
    "recompute_scale_factor": "give size in place of scale_factor",
    "antialias": "use adaptive average pooling to shrink smoothly",
}


class _Root(Holder):
    """Gives a compiled call its name and its dtype, as a model would."""

    def __init__(self, label: str, dtype: str) -> None:
        self._label, self._dtype = label, dtype


class _TensorFunction:
    """Arguments that are annotated as `Symbol` are operands, and all others are settings."""

    def __init__(self, name: str, symbolic: Callable[..., Symbol]) -> None:
        self.name, self.symbolic, self.signature = name, symbolic, inspect.signature(symbolic)
        declared = self.signature.parameters.values()
        self.required = {p.name for p in declared if p.annotation == Symbol}
        self.optional = {p.name for p in declared if p.annotation == Symbol | None}
        self.functions = FunctionCache()

    def __call__(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
        trace = tracing.current()
        where = f"{trace.origin}: {self.name}" if trace else self.name
        with tracing.located(where, trace):
            settings = self._bind(inputs, named)
            operands = {
                name: settings.pop(name)
                for name, value in list(settings.items())
                if name in self.required or (name in self.optional and value is not None)
            }
            if trace or tree.has_symbols(*operands.values(), *settings.values()):
                symbols = _as_symbols(operands)
                attribute(symbols.values(), trace.origin if trace else None)
                result = self.symbolic(**symbols, **settings)
                attribute([result], where if trace else None)
                return result
            arrays = {name: _as_array(name, value) for name, value in operands.items()}
        return self._run(arrays, settings)

    def _bind(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        for name in named.keys() - self.signature.parameters.keys():
            if name == "axis" and "dim" in self.signature.parameters:
                raise TypeError("write dim= in place of axis=")
            if name in _MISSING_OPTIONS:
                value = named.pop(name)
                if value is not None and value is not False:
                    raise TypeError(f"{name} is not supported; {_MISSING_OPTIONS[name]}")
        return self.signature.bind(*inputs, **named).arguments

    def _run(self, arrays: dict[str, np.ndarray], settings: dict[str, Any]) -> np.ndarray:
        dtype = "float64" if any(x.dtype == "float64" for x in arrays.values()) else "float32"
        settings = {k: x.tolist() if isinstance(x, np.ndarray) else x for k, x in settings.items()}

        def build(trace: Trace, *symbols: Symbol) -> Symbol:
            return self.symbolic(**dict(zip(arrays, symbols, strict=True)), **settings)

        variant = dtype, tuple(arrays), repr(settings)  # by text, since True == 1 == 1.0
        root = _Root(self.name, dtype)
        return self.functions.call(root, Purpose.FORWARD, variant, build, *arrays.values())


def _as_array(name: str, value: Any) -> np.ndarray:
    """Python's floats become float32. Arrays keep their dtype."""
    try:
        array = tree.to_array(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    is_untyped = type(value) in (float, list, tuple) and array.dtype.kind == "f"
    return array.astype("float32") if is_untyped else array


def _as_symbols(operands: dict[str, Any]) -> dict[str, Symbol]:
    """Floating arrays follow the dtype of the symbols beside them."""
    dtypes = [x.dtype for x in operands.values() if is_symbol(x) and is_float(x)]

    def convert(name: str, value: Any) -> Symbol:
        if is_symbol(value):
            return value
        if tree.has_symbols(value):
            raise TypeError(f"expected one array for {name}; join its rows with pt.stack")
        array = _as_array(name, value)
        if dtypes and array.dtype.kind == "f":
            array = np.asarray(value, max(dtypes))
        return pt.constant(array, dtype=array.dtype.name)

    return {name: convert(name, value) for name, value in operands.items()}


def public(symbolic: Callable[..., Symbol], name: str | None = None) -> Callable[..., Any]:
    """`symbolic` as a member of `toolkit.functional`, under which name it is also pickled."""
    call = _TensorFunction(name or symbolic.__name__, symbolic)

    def function(*inputs: Any, **named: Any) -> Any:
        return call(inputs, named)

    function.__name__ = function.__qualname__ = call.name
    function.__module__, function.__doc__ = "toolkit.functional", symbolic.__doc__
    vars(function)["__signature__"] = call.signature
    return function


def for_each_rank(symbolic: Callable[..., Symbol], stem: str = "") -> list[Callable[..., Any]]:
    """The public 1d, 2d and 3d forms of a function that takes its number of spatial axes first."""
    forms = []
    for axes in (1, 2, 3):
        form = partial(symbolic, axes)
        form.__doc__ = symbolic.__doc__
        forms.append(public(form, f"{stem or symbolic.__name__}{axes}d"))
    return forms
