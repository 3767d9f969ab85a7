"""The functions of ``theano.tensor`` that PyTensor has dropped, renamed or changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import zero_grad

from toolkit.compat.theano.gradient import grad
from toolkit.graph.nodes import Symbol, is_symbol, retyped


def patternbroadcast(x: Any, broadcastable: Sequence[bool]) -> Symbol:
    x = pt.as_tensor_variable(x)
    if len(broadcastable) != x.ndim:
        raise ValueError(f"expected a pattern for {x.ndim} axes, got {broadcastable}")
    x = pt.specify_broadcastable(x, *(i for i, flag in enumerate(broadcastable) if flag))
    return unbroadcast(x, *(i for i, flag in enumerate(broadcastable) if not flag))


def unbroadcast(x: Any, *axes: int) -> Symbol:
    x = pt.as_tensor_variable(x)
    freed = {axis % x.ndim for axis in axes}
    shape = [None if n == 1 and i in freed else n for i, n in enumerate(x.type.shape)]
    return retyped(x, x.type.clone(shape=tuple(shape)))


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Any:
    return pt.flatten(x, ndim or outdim or 1)


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Any:
    return pt.reshape(x, newshape, ndim=ndim)


def stack(*tensors: Any, **named: Any) -> Any:
    """Of a list and an axis or, in the older form, of all its arguments."""
    if not tensors or isinstance(tensors[0], list | tuple):
        return pt.stack(*tensors, **named)
    return pt.stack(tensors, **named)


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> Any:
    return pt.split(x, splits_size, n_splits=n_splits, axis=axis)


def tile(x: Any, reps: Any, ndim: int | None = None) -> Any:
    if ndim and is_symbol(reps) and reps.ndim:
        reps = pt.specify_shape(pt.concatenate([np.ones(ndim, "int64"), reps])[-ndim:], ndim)
    return pt.tile(x, reps)


def tensor(dtype: str, broadcastable: Sequence[bool], name: str | None = None) -> Any:
    return pt.TensorType(dtype, tuple(1 if flag else None for flag in broadcastable))(name)


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
    x, y = map(pt.as_tensor_variable, (x, y))
    if isinstance(axes, int):
        axes = range(x.ndim - axes, x.ndim), range(1, 1 + axes)
    ours, theirs = (np.atleast_1d(own) % z.ndim for own, z in zip(axes, (x, y), strict=True))
    left, right = "abcdefghijklm"[: x.ndim], list("anopqrstuvwxy"[: y.ndim])
    for i, j in zip(ours, theirs, strict=True):
        right[j] = left[i]
    kept = [c for c in left if c == "a" or c not in right] + [c for c in right if c not in left]
    return pt.einsum(f"{left},{''.join(right)}->{''.join(kept)}", x, y)


def batched_dot(a: Any, b: Any) -> Any:
    """For each item of a batch, ``dot``."""
    a, b = map(pt.as_tensor_variable, (a, b))
    if 1 in (a.ndim, b.ndim):
        return pt.shape_padright(a, b.ndim - 1) * pt.shape_padright(b, a.ndim - 1)
    return batched_tensordot(a, b, ([a.ndim - 1], [max(1, b.ndim - 2)]))


def _named_then_typed(make: Any) -> Any:
    return lambda name=None, dtype=None, **more: make(name, dtype=dtype, **more)


_RANKS = ("scalar", "vector", "matrix", "row", "col", *(f"tensor{n}" for n in range(3, 8)))

NAMES = {
    **{f.__name__: f for f in (patternbroadcast, unbroadcast, flatten, reshape, stack, split)},
    **{f.__name__: f for f in (tile, tensor, batched_tensordot, batched_dot, grad)},
    **{name: _named_then_typed(getattr(pt, name)) for name in _RANKS},
    **{name: getattr(pytensor.gradient, name) for name in ("Lop", "Rop", "jacobian", "hessian")},
    "addbroadcast": pt.specify_broadcastable,
    "abs_": pt.abs,
    "sgn": pt.sign,
    "inv": pt.reciprocal,
    "consider_constant": zero_grad,
    "Tensor": pt.TensorType,
    "Variable": pytensor.graph.Variable,
    "Apply": pytensor.graph.Apply,
    "Constant": pytensor.graph.Constant,
    "DimShuffle": pt.elemwise.DimShuffle,
    "Elemwise": pt.elemwise.Elemwise,
    "verify_grad": pytensor.gradient.verify_grad,
}
