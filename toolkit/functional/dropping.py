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
    """If `training`, zeroes each element with probability `p` and divides the rest by ``1 - p``.

    In a module, pass ``training=self.training_mode``. It is off during `accumulate_statistics`.
    """
    return _drop(input, p, training, 0)


def channel_dropout(axes: int, input: Symbol, p: float = 0.5, training: bool = True) -> Symbol:
    """`dropout` of whole channels of ``(batch, channels, ...)``."""
    (x,) = floating(input)
    message = f"expected input of shape (batch, channels{', _' * axes}), got {{0}}"
    return _drop(checks.require(x, x.ndim == axes + 2, message), p, training, axes)
