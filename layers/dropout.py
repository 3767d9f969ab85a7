"""Dropout. It is the identity in eval mode and during `Module.accumulate_statistics`."""

from typing import ClassVar

import numpy as np

from toolkit import tracing
from toolkit.graph.nodes import Symbol, zeros
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing import stream
from toolkit.tracing.operands import floating
from toolkit.tracing.trace import Purpose


def drop(owner: Module, x: Symbol, p: float, shared_axes: int = 0) -> Symbol:
    """Dropout in the mode of `owner`, with one draw for all along the last `shared_axes`."""
    p = arguments.number(owner, "p", p, 0, 1)
    if not p or not owner.training_mode or tracing.purpose() is Purpose.STATISTICS:
        return x
    (x,) = floating(x)
    shape = checks.lengths(x)[: x.ndim - shared_axes] + [1] * shared_axes
    is_kept = stream.uniform_like(zeros(shape, x.dtype)) >= np.array(p, x.dtype)
    return x * (is_kept * np.array(1 / (1 - p) if p < 1 else 0, x.dtype))


class Dropout(Module):
    """In train mode, zeroes each element with probability `p` and divides the rest by ``1 - p``."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = arguments.number(self, "p", p, 0, 1)

    def symb_forward(self, x: Symbol) -> Symbol:
        return drop(self, x, self.p)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class _ChannelDropout(Dropout):
    axes: ClassVar[int]

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        message = f"expected input of shape (batch, channels{', _' * self.axes}), got {{0}}"
        return drop(self, checks.require(x, x.ndim == self.axes + 2, message), self.p, self.axes)


class Dropout1d(_ChannelDropout):
    """`Dropout` of whole channels of ``(batch, channels, length)``."""

    axes = 1


class Dropout2d(_ChannelDropout):
    """`Dropout` of whole channels of ``(batch, channels, height, width)``."""

    axes = 2


class Dropout3d(_ChannelDropout):
    """`Dropout` of whole channels of ``(batch, channels, depth, height, width)``."""

    axes = 3
