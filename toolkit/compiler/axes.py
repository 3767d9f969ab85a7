"""Applying an op that works on the last axis along any axes."""

from collections.abc import Callable, Iterable
from math import prod

import numpy as np

from toolkit.graph.nodes import Symbol, promote
from toolkit.ops.checks import lengths

Axes = tuple[int, ...]


def axes_of(axis: int | Iterable[int] | None, rank: int) -> Axes:
    """An op's `axis` attribute, as ascending numbers."""
    given = range(rank) if axis is None else axis if isinstance(axis, Iterable) else [axis]
    return tuple(sorted(i % rank for i in given))


def along(function: Callable[[Symbol], Symbol], x: Symbol, axes: Axes) -> Symbol:
    """`function` of floating rows made of `axes`. It keeps the rows' shape, or reduces them."""
    kept = [i for i in range(x.ndim) if i not in axes]
    order = [*kept, *axes]
    moved = promote(x if order == sorted(order) else x.transpose(order))[0]
    shape = lengths(moved)
    is_flat = len(axes) == 1
    y = function(
        moved if is_flat else moved.reshape([*shape[: len(kept)], prod(shape[len(kept) :])])
    )
    if y.ndim == len(kept):
        return y
    y = y if is_flat else y.reshape(shape)
    return y if order == sorted(order) else y.transpose(np.argsort(order).tolist())
