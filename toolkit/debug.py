"""Seeing inside a model: real values from `symb_forward`, and each layer's output and gradient."""

from typing import Any, TypeVar

import pytensor.tensor as pt
from pytensor.printing import Print

from toolkit import tracing
from toolkit.graph import tree
from toolkit.graph.nodes import is_symbol
from toolkit.inspection.activations import Entry, Report, Statistics, inspect
from toolkit.tracing.printing import show

__all__ = ["Entry", "Report", "Statistics", "inspect", "print"]

Value = TypeVar("Value")


def print(label: str, x: Value) -> Value:  # noqa: A001
    """Prints the value of `x` on every call of the compiled function, and returns `x`.

    Python's own ``print`` runs only once, while the graph is built, and sees symbols. `x` may be a
    symbol, an array, or a list, tuple or dict of those. Inside a ``scan`` there is a line for each
    step, and `x` must have one shape in all of them; inside `vmap`, the items come stacked. If the
    call fails, the values outside loops that could be computed are printed before the error.

    In a graph that you compile yourself, the value is printed only if the result is used.

    Examples
    --------
    >>> import toolkit as tk
    >>> def total(x):
    ...     tk.debug.print("squares", x * x)
    ...     return x.sum()
    >>> _ = tk.function(total)([1.0, 2.0])
    squares, shape (2,): [1. 4.]
    """
    if not isinstance(label, str):
        raise TypeError(f"debug.print: expected a label first, got {type(label).__name__}")
    trace = tracing.current()

    def shown(path: tree.Path, leaf: Any) -> Any:
        name = label + "".join(f"[{key!r}]" for key in path)
        if trace:
            trace.prints.add(name, leaf if is_symbol(leaf) else pt.constant(tree.to_array(leaf)))
        elif is_symbol(leaf):
            return Print(name, global_fn=lambda op, value: show(op.message, value))(leaf)
        else:
            show(name, leaf)
        return leaf

    result: Value = tree.map_with_paths(shown, x, lists_are_arrays=True)
    return x if trace else result


print.__qualname__ = "tk.debug.print"  # for Python's own errors, which would suggest the builtin
