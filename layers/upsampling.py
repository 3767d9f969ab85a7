"""Resizing images and signals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import double, floating, on_axis

MODES = ("nearest", "linear", "bilinear", "trilinear")


class Upsample(Module):
    """Resizes the axes after ``(batch, channels)``, however many there are.

    Parameters
    ----------
    size : int or one for each axis
    scale_factor : float or one for each axis
        Give this or `size`.
    mode : {"nearest", "linear"}
        "bilinear" and "trilinear" are other names for "linear".
    align_corners : bool
        For "linear": whether the first and last elements keep their places.

    Examples
    --------
    >>> Upsample(scale_factor=2, mode="linear").forward([[[0.0, 4.0]]])
    array([[[0., 1., 3., 4.]]], dtype=float32)
    """

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if (size is None) == (scale_factor is None):
            raise ValueError(f"{name}: expected either size or scale_factor")
        self.size, self.scale_factor = size, scale_factor
        self.mode = arguments.one_of(self, "mode", mode, MODES)
        self.align_corners = bool(align_corners)
        if align_corners and mode == "nearest":
            raise ValueError(f"{name}: align_corners needs mode='linear'")
        self._targets(np.size(size or scale_factor or 1))

    def _targets(self, axes: int) -> Sequence[float]:
        if self.size is not None:
            return arguments.per_axis(self, "size", self.size, axes)
        factors = (
            self.scale_factor
            if isinstance(self.scale_factor, tuple | list)
            else [self.scale_factor] * axes
        )
        if len(factors) != axes:
            raise ValueError(
                f"{type(self).__name__}: expected one scale_factor or {axes}, got {factors}"
            )
        return [arguments.number(self, "scale_factor", factor, 1e-9) for factor in factors]

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,) = floating(x)
        x = checks.require(x, x.ndim > 2, "expected input of shape (batch, channels, ...), got {0}")
        for axis, target in reversed(list(enumerate(self._targets(x.ndim - 2), 2))):
            length = double(checks.length(x, axis))
            count = double(target if self.size else pt.floor(length * np.float64(target)))
            x = checks.require(
                x, (count > 0) & (length > 0), f"axis {axis} of shape {{0}} is too short to resize"
            )
            x = self._resize(
                x, axis, length, count, (length, count) if self.size else (1, np.float64(target))
            )
        return x

    def _resize(
        self, x: Symbol, axis: int, length: Symbol, count: Symbol, ratio: tuple[Any, Any]
    ) -> Symbol:
        def pick(position: Symbol) -> Symbol:
            return Take(axis)(x, pt.minimum(position, length - 1).astype("int64"))

        steps = double(pt.arange(count.astype("int64"), dtype="int64"))
        if self.mode == "nearest":
            return pick(pt.floor(steps * ratio[0] / ratio[1] + 1e-9))
        if self.align_corners:
            position = steps * (length - 1) / pt.maximum(count - 1, 1)
        else:
            position = pt.maximum((steps + 0.5) * ratio[0] / ratio[1] - 0.5, 0)
        below = pt.floor(position)
        share = on_axis((position - below).astype(x.dtype), axis, x.ndim)
        return (1 - share) * pick(below) + share * pick(below + 1)

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.size else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}" + ", align_corners=True" * self.align_corners
