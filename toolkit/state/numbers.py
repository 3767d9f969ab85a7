"""Reading a parameter or a buffer as numbers, which symbolic code must never do by accident."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import DTypeLike

from toolkit.support import habits

_is_symbolic = ContextVar("symbolic", default=False)
is_in_symbolic_code = _is_symbolic.get

# NumPy's ufuncs that PyTensor has under another name.
_RENAMED = {
    "multiply": "mul",
    "subtract": "sub",
    "divide": "true_div",
    "floor_divide": "int_div",
    "remainder": "mod",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "neq",
    "rint": "round",
    "conjugate": "conj",
}


@contextmanager
def symbolic_code() -> Iterator[None]:
    """Marks a block that builds a graph."""
    token = _is_symbolic.set(True)
    try:
        yield
    finally:
        _is_symbolic.reset(token)


@habits.absent(
    {
        "detach cpu": "p.numpy() gives the numbers, and in symb_forward "
        "pytensor.gradient.disconnected_grad(p) stops the gradient",
        "copy_ fill_ zero_ add_ sub_ mul_ div_ clamp_": "compute with p.numpy(), and store the "
        "result with p.set_value(array)",
        "normal_ uniform_": "use tk.init.normal_(p) or tk.init.uniform_(p)",
    }
)
class Numbers:
    """The part of a shared variable that NumPy sees."""

    type: Any
    name: Any
    readable: Any

    def numel(self) -> int:
        """The number of elements, as an int. ``size`` and ``shape`` are symbols."""
        return math.prod(self.type.shape)

    def dim(self) -> int:
        """PyTorch's name for ``ndim``."""
        return len(self.type.shape)

    def numpy(self) -> np.ndarray:
        """A copy of the value. It is refused in `symb_forward`, where it would be a constant."""
        if is_in_symbolic_code():
            raise TypeError(
                f"the numbers of {self!r} would be a constant in the graph, with no gradient and "
                "no later change; use the variable itself, with pytensor.tensor's functions"
            )
        return np.array(self.readable)

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if is_in_symbolic_code() and (dtype is None or np.dtype(dtype) == object):
            boxed = np.empty((), object)  # as NumPy holds any other symbol
            boxed[()] = self
            return boxed
        if copy is False:
            raise ValueError(f"NumPy gets only copies of {self!r}")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        """Arithmetic stays symbolic everywhere, since a graph may be built anywhere."""
        symbolic = getattr(pt, _RENAMED.get(ufunc.__name__, ufunc.__name__), None)
        if named.get("out", (None,))[0] is inputs[0]:  # ``array += p`` gives a new symbol
            del named["out"]
        if symbolic is None or method != "__call__" or named:
            raise TypeError(
                f"np.{ufunc.__name__} cannot take {self!r} here; use pytensor.tensor for a "
                "symbol, or pass p.numpy() for numbers"
            )
        return symbolic(*inputs)
