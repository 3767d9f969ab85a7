"""Advice for symbolic code that is written with PyTorch's or NumPy's habits.

Most such code fails, and its error gets the spelling here. A few spellings mean something else in
PyTensor and would pass in silence, so they warn.
"""

import re
import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
from pytensor.scalar.basic import Neg
from pytensor.tensor.math import Max
from pytensor.tensor.sort import SortOp

from toolkit.graph.nodes import Symbol, is_made_by, is_shared, is_symbol, nodes_of
from toolkit.support import arguments, frames, habits

_STOP = "write pytensor.gradient.disconnected_grad(x)"
_FUNCTIONAL = (
    "relu relu6 leaky_relu elu selu gelu silu mish softmax log_softmax one_hot normalize dropout "
    "conv1d conv2d conv3d layer_norm"
)
_IN_BOTH = {
    "unsqueeze": "write x[:, None], or pt.expand_dims(x, axis)",
    "view": "write x.reshape((rows, columns)), with the shape in one tuple",
    "permute": "write x.transpose(0, 2, 1), which names every axis",
    "detach no_grad": _STOP,
    "clamp clamp_min clamp_max": "write pt.clip(x, low, high), pt.maximum or pt.minimum",
    "masked_fill masked_fill_": "write pt.switch(mask, value, x)",
    "chunk unbind": "slice it, or write pt.split(x, sizes, n_splits=len(sizes), axis=axis)",
    "gather": "write pt.take_along_axis(x, indices, axis)",
    "index_select": "write pt.take(x, indices, axis)",
    "index_add index_add_ scatter_add scatter_add_": "write x[indices].inc(values)",
    "scatter scatter_ index_put": "write x[indices].set(values)",
    "bmm mm": "write a @ b",
    "t": "write x.T",
    "numel": "write x.size",
    "rsqrt": "write 1 / pt.sqrt(x)",
    "amax amin": "write x.max(axis) or x.min(axis)",
    "topk": "write pt.sort(x) or pt.argsort(x), and slice the end",
    "repeat_interleave": "write pt.repeat(x, count, axis)",
}
_OF_SYMBOLS = habits.table(
    {
        _FUNCTIONAL: "write tk.functional.{name}(x)",
        "sigmoid abs square erf log1p logsumexp flip tril triu where outer sign floor ceil neg "
        "matmul isnan tile": "write pt.{name}(x, ...)",
        "add sub mul div pow add_ sub_ mul_ div_ pow_": "use the operators + - * / and **",
        "eq ne lt le gt ge": "write pt.eq(a, b), pt.neq(a, b), or the operators < <= > >=",
        "view_as reshape_as": "write x.reshape(other.shape)",
        "contiguous cpu cuda": "leave it out",
        "device": "leave it out, as there is one device",
        "to type_as float double half long int bool": 'write x.astype("float32"), or another dtype',
        "expand expand_as": "write pt.broadcast_to(x, shape), or just let it broadcast",
        "split": _IN_BOTH["chunk unbind"],
        "unflatten": "write x.reshape(shape), or use layers.Unflatten",
        "dim": "write x.ndim",
        "new_zeros new_ones": "write pt.zeros(shape, x.dtype) or pt.ones(shape, x.dtype)",
        "data": _STOP,
        "item numpy tolist": "a symbol has no value yet; return it, or use tk.debug.print",
        "backward": "call model.accumulate_gradients(x, y, loss) from outside",
        "requires_grad requires_grad_": "for a gradient with respect to an input, use tk.grad",
        **_IN_BOTH,
    }
)
_OF_THE_MODULE = habits.table(
    {
        _FUNCTIONAL: "write tk.functional.{name}",
        "cat": "write pt.concatenate(arrays, axis)",
        "randn randn_like": "write tk.random.normal(shape)",
        "rand rand_like": "write tk.random.uniform(shape)",
        "bernoulli": "write tk.random.bernoulli(shape, p)",
        "multinomial": "write tk.random.categorical(logits)",
        "from_numpy": "use the array as it is, or write pt.as_tensor(array)",
        "float32 float64 int64 long": 'dtypes are strings, as in "float32"',
        **_IN_BOTH,
    }
)

# What to do about some of PyTensor's and NumPy's own errors, by a pattern in their text.
_BY_MESSAGE = (
    (
        r"Variable.*(?i:boolean)",
        "`if`, `and`, `or` and `not` cannot test a symbol, which has no value yet; use "
        "pt.switch, & and |.",
    ),
    (
        r"Variables? cannot be converted to Python float",
        "The module math cannot take a symbol, and a length is one too; write pt.sqrt, or another "
        "function of pytensor.tensor.",
    ),
    (
        r"Variables? cannot be converted to Python integer",
        "A length or a number among the inputs is a symbol, with no value yet. Loop over it with "
        "pytensor.scan, or keep a number that shapes the graph in an attribute. To index a list of "
        "numbers by it, write pt.as_tensor(table)[t].",
    ),
    (
        r"Did you try to unpack a Variable",
        "A symbol's length is not known yet; index it, as in `q, k, v = x[0], x[1], x[2]`. The "
        "larger of two arrays is pt.maximum(x, y), and x.max(1) gives no indices.",
    ),
    (
        r"(?s)float32.*float64|float64.*float32",
        "Two values need one dtype here, as a scan's old and new state or an ifelse's branches do, "
        "and a constant such as 0.1 is float64; add .astype(x.dtype) to both.",
    ),
    (
        r"only integers, slices .* are valid indices|indices must be integers.*Variable",
        "A NumPy array or a list cannot be indexed by a symbol; write pt.as_tensor(table)[t], or "
        "keep the table in a tk.Buffer.",
    ),
    (r"'Tensor\w+' and 'bool'", "For == and != on symbols, write pt.eq(a, b) and pt.neq(a, b)."),
    (r"unexpected keyword argument 'dims?'", "Write axis= in place of dim=."),
    (r"unexpected keyword argument 'keepdim'", "Write keepdims= in place of keepdim=."),
    (r"unexpected keyword argument 'unbiased'", "Write ddof=1 in place of unbiased=True."),
    (r"unexpected keyword argument 'device'", "Leave device= out."),
    (r"unexpected keyword argument '(start|end)_dim'", "Use layers.Flatten, or x.reshape."),
    (r"'Tensor\w+' object is not callable", "For x.size(0), write x.shape[0]."),
    (r"'Tensor\w+' has no len\(\)", "For len(x), write x.shape[0]."),
    (r"format string passed to Tensor", "A symbol has no value yet; use tk.debug.print(label, x)."),
    (
        r"(?s)(must be|expected|combination of arguments).*Tensor(Variable|Constant)",
        "Another library's function cannot take a symbol; use pytensor.tensor or tk.functional.",
    ),
    (r"reshape\(\) takes", "Give the shape as one tuple, as in x.reshape((rows, -1))."),
    (r"(zeros|ones)\(\) takes|Cannot interpret '\d+' as a data type", "Give the shape as a tuple."),
    (r"transpose\(\) takes", "To swap two axes, write x.swapaxes(1, 2)."),
    (r"repeat\(\) takes", "For PyTorch's x.repeat(2, 3, 1), write pt.tile(x, (2, 3, 1))."),
    (
        r"axes don't match array|Cannot drop a? ?non-broadcastable|new_order\[\d+\] is -",
        "x.transpose names every axis in its new order; to swap two, write x.swapaxes(1, 2).",
    ),
    (r"does not support item assignment", "For x[i] = value, write x = x[i].set(value)."),
    (
        r"loop of ufunc does not support|setting an array element with a sequence",
        "NumPy cannot compute with a symbol; use the function of that name in pytensor.tensor.",
    ),
)


def advice_on(error: Exception) -> str | None:
    """A sentence on what to write instead, if the error is a known one."""
    if isinstance(error, AttributeError):
        is_module = getattr(error.obj, "__name__", None) == "pytensor.tensor"
        known = _OF_THE_MODULE if is_module else _OF_SYMBOLS if is_symbol(error.obj) else {}
        if error.name in known and "has no attribute" in str(error):
            return f"For {error.name}, {known[error.name].format(name=error.name)}."
    return next((advice for sign, advice in _BY_MESSAGE if re.search(sign, str(error))), None)


def _compares_identity(x: Symbol, other: Any) -> str | None:
    is_other_symbol = (
        is_symbol(other) and other is not x and not (is_shared(x) and is_shared(other))
    )
    if is_other_symbol or isinstance(other, Number | np.ndarray | tuple | list):
        return (
            "== and != only ask whether two symbols are the same object, and compare no values; "
            "write pt.eq(a, b) or pt.neq(a, b), and assert a shape with pt.specify_shape"
        )
    return None


def _swaps_nothing(x: Symbol, *axes: Any) -> str | None:
    is_pair = len(axes) == 2 and all(isinstance(axis, int) for axis in axes)
    if is_pair and (x.ndim > 2 or axes in ((0, 1), (-2, -1))):
        return (
            f"x.transpose{axes} does not swap two axes, but lists all in their new order; write "
            f"x.swapaxes{axes}"
        )
    return None


def _has_no_indices(x: Symbol, index: Any) -> str | None:
    y = x.owner.inputs[0] if is_made_by(x, Neg) else x  # as a minimum is spelt
    is_extreme = (is_made_by(y, Max) or is_made_by(y, SortOp)) and y.owner.inputs[0].ndim > 1
    if is_extreme and type(index) is int and index in (0, 1):
        return (
            f"max, min and sort give only values, so [{index}] takes one of their rows; leave it "
            f"out, use argmax or argsort for indices, or write [{index}, ...] if you mean the row"
        )
    return None


def _flattens_all(x: Symbol, *rank: Any, **named: Any) -> str | None:
    if rank == (1,) and x.ndim > 1:
        return (
            "x.flatten(1) gives a vector, since the number is the result's rank; to keep the "
            "batch axis, write x.flatten(2) or use layers.Flatten"
        )
    return None


# Methods of symbols, each with a function of its arguments that may give a warning.
MISLEADING: dict[str, Callable[..., str | None]] = {
    "__eq__": _compares_identity,
    "__ne__": _compares_identity,
    "__getitem__": _has_no_indices,
    "transpose": _swaps_nothing,
    "flatten": _flattens_all,
}


def warning_first(method: Callable[..., Any], doubt: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for `method`, to be called through one more frame."""

    def checked(*inputs: Any, **named: Any) -> Any:
        if frames.is_users(sys._getframe(2)) and (message := doubt(*inputs, **named)):
            arguments.warn(message)
        return method(*inputs, **named)

    return checked


def warn_of_dropped_results(calls: Sequence[tuple[str, Symbol, Symbol]], roots: Any) -> None:
    """`calls` are those with ``inplace=True``: where each was made, its input and its result."""
    used = {*roots, *(x for node in nodes_of(roots) for x in node.inputs)} if calls else ()
    for origin, x, result in calls:
        if x in used and result not in used:
            arguments.warn(
                f"{origin}: inplace=True does not change the input, and the result is not used; "
                "assign it, as in x = layer(x)"
            )
