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
from toolkit.support import arguments, habits
from toolkit.tracing.cache import FunctionCache
from toolkit.tracing.trace import Purpose, Trace

_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD


class _Root(Holder):
    """Gives a compiled call its name and its dtype, as a model would."""

    def __init__(self, label: str, dtype: str) -> None:
        self._label, self._dtype = label, dtype


class _TensorFunction:
    """Arguments that are annotated as `Symbol` are operands, and all others are settings."""

    def __init__(self, name: str, symbolic: Callable[..., Symbol], takes_inplace: bool) -> None:
        self.name, self.symbolic, self.signature = name, symbolic, inspect.signature(symbolic)
        if takes_inplace:
            last = inspect.Parameter("inplace", _POSITIONAL, default=False, annotation=bool)
            self.signature = self.signature.replace(
                parameters=[*self.signature.parameters.values(), last]
            )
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
                symbols, inplace = _as_symbols(operands), settings.pop("inplace", False)
                attribute(symbols.values(), trace.origin if trace else None)
                result = self.symbolic(**symbols, **settings)
                attribute([result], where if trace else None)
                return tracing.note_in_place(inplace, symbols.get("input"), result)
            if settings.pop("inplace", False):
                arguments.warn(f"{self.name}: inplace=True changes no array; use the result")
            arrays = {name: _as_array(name, value) for name, value in operands.items()}
        return self._run(arrays, settings)

    def _bind(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        for name in named.keys() - self.signature.parameters.keys():
            if name == "axis" and "dim" in self.signature.parameters:
                raise TypeError("write dim= in place of axis=")
            if name in habits.OPTIONS:
                value = named.pop(name)
                if value is not None and value is not False:
                    raise TypeError(f"{name} is not supported; {habits.OPTIONS[name]}")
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


def public(
    symbolic: Callable[..., Symbol], name: str | None = None, inplace: bool = False
) -> Callable[..., Any]:
    """`symbolic` as a member of `toolkit.functional`, under which name it is also pickled.

    With `inplace`, it accepts PyTorch's argument of that name last.
    """
    call = _TensorFunction(name or symbolic.__name__, symbolic, inplace)

    def function(*inputs: Any, **named: Any) -> Any:
        return call(inputs, named)

    function.__name__ = function.__qualname__ = call.name
    function.__module__, function.__doc__ = "toolkit.functional", symbolic.__doc__
    vars(function)["__signature__"] = call.signature
    return function


def for_each_rank(
    symbolic: Callable[..., Symbol], stem: str = "", inplace: bool = False
) -> list[Callable[..., Any]]:
    """The public 1d, 2d and 3d forms of a function that takes its number of spatial axes first."""
    forms = []
    for axes in (1, 2, 3):
        form = partial(symbolic, axes)
        form.__doc__ = symbolic.__doc__
        forms.append(public(form, f"{stem or symbolic.__name__}{axes}d", inplace))
    return forms
