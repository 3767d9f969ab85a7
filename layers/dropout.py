"""Dropout. It is the identity in eval mode and during `Module.accumulate_statistics`."""

from typing import ClassVar

from toolkit.functional.dropping import channel_dropout, dropout
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import AcceptsInplace
from toolkit.support import arguments


class Dropout(AcceptsInplace):
    """In train mode, zeroes each element with probability `p` and divides the rest by ``1 - p``.

    In eval mode it returns its input. The input may have any shape, and the output has the same.
    `inplace` is accepted, but the input never changes, so use the result.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.p = arguments.number(self, "p", p, 0, 1)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, dropout(x, self.p, self.training_mode))

    def extra_repr(self) -> str:
        return f"p={self.p}"


class _ChannelDropout(Dropout):
    axes: ClassVar[int]

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, channel_dropout(self.axes, x, self.p, self.training_mode))


class Dropout1d(_ChannelDropout):
    """In train mode, zeroes whole channels of signals with probability `p`.

    The other channels are divided by ``1 - p``, and each sample loses its own. The input is
    ``(batch, channels, length)``, and the output has the same shape. In eval mode it returns its
    input. `inplace` is accepted, but the input never changes, so use the result.
    """

    axes = 1


class Dropout2d(_ChannelDropout):
    """In train mode, zeroes whole channels of images with probability `p`.

    The other channels are divided by ``1 - p``, and each sample loses its own. The input is
    ``(batch, channels, H, W)``, and the output has the same shape. In eval mode it returns its
    input. `inplace` is accepted, but the input never changes, so use the result.
    """

    axes = 2


class Dropout3d(_ChannelDropout):
    """In train mode, zeroes whole channels of volumes with probability `p`.

    The other channels are divided by ``1 - p``, and each sample loses its own. The input is
    ``(batch, channels, D, H, W)``, and the output has the same shape. In eval mode it returns its
    input. `inplace` is accepted, but the input never changes, so use the result.
    """

    axes = 3
