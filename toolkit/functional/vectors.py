"""Unit vectors, and the angles between them."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from toolkit.functional._checks import Sizes, broadcasts, number, require_axis
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import floating


def _power(x: Symbol, p: float) -> Symbol:
    """``x ** p`` for an x that is not negative, with a gradient of 0 at 0."""
    is_zero = pt.eq(x, 0)
    base = pt.switch(is_zero, 1, x)
    return pt.switch(is_zero, 0, pt.sqrt(base) if p == 0.5 else base ** np.array(p, x.dtype))


def _norm(x: Symbol, p: float, axes: Sequence[int]) -> Symbol:
    if p == np.inf:
        return abs(x).max(axis=axes, keepdims=True)
    if p == 1:
        return abs(x).sum(axis=axes, keepdims=True)
    powers = x * x if p == 2 else _power(abs(x), p)
    return _power(powers.sum(axis=axes, keepdims=True), 1 / p)


def normalize(input: Symbol, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12) -> Symbol:
    """Scales vectors to unit length, by ``x / max(norm(x), eps)``.

    The norm is ``sum(abs(x)^p)^(1 / p)`` along `dim`, which may be one axis or several. An infinite
    `p` takes the largest absolute value. The output has the input's shape.
    """
    (x,) = floating(input)
    axes = [require_axis(x, axis) for axis in (dim if isinstance(dim, Sequence) else [dim])]
    norm = _norm(x, p if p == np.inf else arguments.number(None, "p", p, 1e-9), axes)
    least = number(x, "eps", eps, 0)
    return x / pt.switch(norm < least, least, norm)


def cosine_similarity(x1: Symbol, x2: Symbol, dim: int = 1, eps: float = 1e-8) -> Symbol:
    """Gives the cosine of the angle between vectors that lie along the axis `dim`.

    That is ``sum(x1 * x2) / (max(norm(x1), eps) * max(norm(x2), eps))``. The inputs are broadcast
    together, and the output has their shape without `dim`: two of ``(batch, features)`` give
    ``(batch,)``.
    """
    a, b = floating(x1, x2)
    a = checks.require(a, broadcasts(a, b), "expected shapes that broadcast, got {0} and {1}", b)
    rank = max(a.ndim, b.ndim)
    a, b = (pt.atleast_Nd(x, n=rank) for x in (a, b))
    dim = require_axis(a, dim)
    if a.type.broadcastable[dim] != b.type.broadcastable[dim]:  # repeats count in the norm
        a, b = pt.broadcast_arrays(a, b)
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(axis=dim)
