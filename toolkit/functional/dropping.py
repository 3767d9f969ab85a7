"""Dropout, which draws from the toolkit's stream."""

import numpy as np

from toolkit import tracing
from toolkit.graph.nodes import Symbol, zeros
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing import stream
from toolkit.tracing.operands import floating
from toolkit.tracing.trace import Purpose


def _drop(x: Symbol, p: float, training: bool, shared_axes: int) -> Symbol:
    """Makes one draw for all along the last `shared_axes`."""
    p = arguments.number(None, "p", p, 0, 1)
    if not p or not training or tracing.purpose() is Purpose.STATISTICS:
        return x
    (x,) = floating(x)
    shape = checks.lengths(x)[: x.ndim - shared_axes] + [1] * shared_axes
    is_kept = stream.uniform_like(zeros(shape, x.dtype)) >= np.array(p, x.dtype)
    return x * (is_kept * np.array(1 / (1 - p) if p < 1 else 0, x.dtype))


def dropout(input: Symbol, p: float = 0.5, training: bool = True) -> Symbol:
    """Zeroes each element with probability `p`, and divides the rest by ``1 - p``.

    It does nothing unless `training` is true, so in a module pass ``training=self.training_mode``.
    It is also off during `Module.accumulate_statistics`. The input may have any shape, and the
    output has the same. `inplace` is accepted, but the input never changes, so use the result.
    """
    return _drop(input, p, training, 0)


def channel_dropout(axes: int, input: Symbol, p: float = 0.5, training: bool = True) -> Symbol:
    """Zeroes whole channels with probability `p`, and divides the rest by ``1 - p``.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d, and the output has the same shape. Each sample loses its
    own channels. It does nothing unless `training` is true. `inplace` is accepted, but the input
    never changes, so use the result.
    """
    (x,) = floating(input)
    message = f"expected input of shape (batch, channels{', _' * axes}), got {{0}}"
    return _drop(checks.require(x, x.ndim == axes + 2, message), p, training, axes)
