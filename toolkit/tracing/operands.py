"""Turns what a built-in layer or loss is called with into symbols that its op can take."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Demotion, Symbol, is_float, is_symbol, promote
from toolkit.tracing.trace import current


def tensor(x: Any) -> Symbol:
    if not (is_symbol(x) or isinstance(x, np.ndarray | int | float)):
        hint = "; join its rows with np.stack" if isinstance(x, list) else ""
        raise TypeError(f"expected one array, got {type(x).__name__}{hint}")
    return pt.as_tensor_variable(x)


def floating(*values: Any) -> list[Symbol]:
    """The values other than None, in one floating dtype. Integers take the model's."""
    symbols = [tensor(values[0]), *(tensor(x) for x in values[1:] if x is not None)]
    trace = current()
    if trace and not any(map(is_float, symbols)):
        symbols[0] = symbols[0].astype(trace.dtype)
    return promote(*symbols)


def on_axis(vector: Symbol, axis: int, rank: int) -> Symbol:
    """A vector, shaped to broadcast along one axis of an array of that rank."""
    return vector.dimshuffle([0 if i == axis % rank else "x" for i in range(rank)])


def double(x: Any) -> Symbol:
    """A number as a float64 that stays so in a float32 model, for exact positions."""
    return pt.as_tensor_variable(x) * pt.ones((), "float32").astype("float64")


def rounded_for(value: Symbol, x: Symbol) -> Symbol:
    """A `double` in the dtype that `x` ends up with, which may be narrower than its present one."""
    return Demotion()(value) if value.dtype == x.dtype == "float64" else value.astype(x.dtype)
