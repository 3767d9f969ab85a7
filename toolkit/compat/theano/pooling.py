"""Theano's pooling, over the last axes of an array."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, is_symbol, promote
from toolkit.graph.static import static_value
from toolkit.ops import checks
from toolkit.ops.pool import AveragePool
from toolkit.ops.tied_pool import TiedMaxPool
from toolkit.ops.window import Sweep, Window
from toolkit.support import arguments

MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


class _Overhanging(Sweep):
    """With ``ignore_border=False``, windows go on while they cover something new."""

    def outputs(self, length: Any) -> Any:
        uncovered = pt.maximum(length - pt.maximum(self.size - self.stride, 0), 1)
        return (uncovered - 1) // self.stride + 1


def _per_axis(name: str, value: Any, rank: int, least: int) -> list[Any]:
    """Ints, and symbols where they are not known."""
    if not is_symbol(value) and len(value) != rank:
        raise ValueError(f"pool: expected {rank} numbers as {name}, got {value}")
    items = [value[i] for i in range(rank)]
    known = [static_value(n) if is_symbol(n) else n for n in items]
    return [
        item.astype("int64")
        if n is None
        else arguments.whole("pool", name, np.asarray(n).item(), least)
        for item, n in zip(items, known, strict=True)
    ]


def _by_patches(window: Window, x: Symbol, mode: str) -> Symbol:
    """For windows whose size or stride is a symbol."""
    if mode == "max":
        return window.unflatten(window.patches(x, -np.inf).max(axis=1), x)
    totals = window.patches(x, 0).sum(axis=1)
    if mode == "average_inc_pad":
        totals /= pt.cast(prod(sweep.size for sweep in window.sweeps), x.dtype)
    elif mode == "average_exc_pad":
        totals /= window.patches(pt.ones_like(x[:1, :1]), 0).sum(axis=1)
    return window.unflatten(totals, x)


def _pooled(x: Symbol, axes: Sequence[Sequence[Any]], ignore_border: bool, mode: str) -> Symbol:
    """`axes` has the size, stride and padding for each spatial axis."""
    if not ignore_border and mode == "average_inc_pad":  # what overhangs is no padding
        mode = "average_exc_pad"
    if any(is_symbol(n) for axis in axes for n in axis) or (mode == "sum" and not ignore_border):
        kind = Sweep if ignore_border else _Overhanging
        return _by_patches(Window(tuple(kind(n, step, pad, pad) for n, step, pad in axes)), x, mode)
    window = Window(tuple(Sweep(n, step, pad, pad, 1, not ignore_border) for n, step, pad in axes))
    x = window.checked(x)
    if mode == "max":
        return TiedMaxPool(window)(x)[0]
    mean = AveragePool(window, mode != "average_exc_pad")(x)
    return mean * np.array(prod(n for n, *_ in axes), x.dtype) if mode == "sum" else mean


def pool(
    rank: int,
    input: Any,  # noqa: A002
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = None,
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Any:
    """`ds`, `st` and `padding` are the older names of `ws`, `stride` and `pad`."""
    arguments.one_of("pool", "mode", mode, MODES)
    given = pt.as_tensor_variable(input)
    if given.ndim < rank or (ws is None) == (ds is None):
        raise ValueError(f"pool: expected an input with at least {rank} axes, and one of ws and ds")
    sizes = ds if ws is None else ws
    strides = next(x for x in (stride, st, sizes) if x is not None)
    pads = _per_axis("pad", next(x for x in (padding, pad, [0] * rank) if x is not None), rank, 0)
    axes = [
        *zip(
            _per_axis("ws", sizes, rank, 1),
            _per_axis("stride", strides, rank, 1),
            pads,
            strict=True,
        )
    ]
    for size, _, own in axes:
        if not is_symbol(own) and own and not (ignore_border and (is_symbol(size) or own < size)):
            raise NotImplementedError("pool: padding needs ignore_border=True and a larger window")
    (x,), shape = promote(given), checks.lengths(given)
    if x.ndim != rank + 2:
        x = x.reshape([1, prod(shape[:-rank]), *shape[-rank:]])
    y = _pooled(x, axes, bool(ignore_border), mode)
    y = y if given.ndim == rank + 2 else y.reshape([*shape[:-rank], *checks.lengths(y)[2:]])
    return y.astype(given.dtype) if mode == "max" else y


def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Any:
    """A row for each patch of each channel of each image."""
    arguments.one_of("images2neibs", "mode", mode, ("valid", "ignore_borders"))
    sizes = _per_axis("neib_shape", neib_shape, 2, 1)
    steps = sizes if neib_step is None else _per_axis("neib_step", neib_step, 2, 1)
    x = pt.as_tensor_variable(ten4)
    if mode == "valid":
        rests = [
            (n - k) % step for n, k, step in zip(checks.lengths(x)[2:], sizes, steps, strict=True)
        ]
        x = checks.require(x, checks.equal(rests, [0, 0]), "the patches do not tile shape {0}")
    patches = Window(tuple(map(Sweep, sizes, steps))).patches(x, 0)
    return patches.transpose(2, 3, 0, 1).reshape((-1, prod(sizes)))


class Pool:
    def __init__(self, ignore_border: bool = False, mode: str = "max", ndim: int = 2) -> None:
        self._pool = partial(pool, ndim, ignore_border=ignore_border, mode=mode)

    def __call__(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Any:
        return self._pool(x, ws, stride=stride, pad=pad)


NAMES = {
    "pool_2d": partial(pool, 2),
    "pool_3d": partial(pool, 3),
    "max_pool_2d": partial(pool, 2),
    "Pool": Pool,
}
