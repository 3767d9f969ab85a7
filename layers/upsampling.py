"""Resizing images and signals."""

from collections.abc import Sequence

import numpy as np

from toolkit.functional import resizing
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Sizes
from toolkit.modules.module import Module


class Upsample(Module):
    """Resizes signals, images or volumes.

    The input is ``(batch, channels, ...)``, with any number of spatial axes. Only those change.

    Parameters
    ----------
    size : int, or one for each spatial axis
        The new lengths.
    scale_factor : float, or one for each spatial axis
        A length n becomes ``floor(n * scale_factor)``. Give either this or `size`.
    mode : {"nearest", "nearest-exact", "linear", "bicubic"}
        With s the old length over the new, "nearest" copies position ``floor(i * s)`` to position
        i, and "nearest-exact" copies ``floor((i + 0.5) * s)``. "linear" mixes two neighbours on
        each axis, and "bicubic" four. "bilinear" and "trilinear" are other names for "linear".
    align_corners : bool
        For "linear" and "bicubic", whether the first and last elements keep their places. Otherwise
        position i is read at ``(i + 0.5) * s - 0.5``.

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
        resizing.check_settings(self, size, scale_factor, mode, align_corners)
        resizing.targets(self, np.size(size or scale_factor or 1), size, scale_factor)
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, bool(align_corners)

    def symb_forward(self, x: Symbol) -> Symbol:
        return resizing.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.size else f"scale_factor={self.scale_factor}"
        return f"{target}, mode={self.mode!r}" + ", align_corners=True" * self.align_corners
