"""The geometry that convolution and pooling share."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from toolkit.ops import checks
from toolkit.ops.base import Lengths
from toolkit.ops.graph import Symbol


class Sweep(NamedTuple):
    """A window along one axis: tap t of output o reads ``o*stride + t*dilation - before``."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil_mode: bool = False  # keep a last window that overhangs, unless it starts in the padding

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def _slack(self) -> int:
        slack = self.before + self.after - self.extent
        return min(slack + self.stride - 1, self.before - 1) if self.ceil_mode else slack

    def outputs(self, length: Any) -> Any:
        return (length + self._slack) // self.stride + 1

    @property
    def shortest_input(self) -> int:
        return max(1, -self._slack)


@dataclass(frozen=True)
class Window:
    """A sweep for each spatial axis of a ``(batch, channels, *spatial)`` array."""

    sweeps: tuple[Sweep, ...]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(sweep.size for sweep in self.sweeps)

    def output_lengths(self, shape: Lengths) -> list[Any]:
        return [sweep.outputs(n) for sweep, n in zip(self.sweeps, shape[2:], strict=True)]

    @property
    def _axis_names(self) -> str:
        return ("length", "height, width", "depth, height, width")[len(self.sweeps) - 1]

    def ranked(self, x: Symbol) -> Symbol:
        """`x`, checked to have the right rank."""
        message = f"expected input of shape (batch, channels, {self._axis_names}), got {{0}}"
        if x.ndim == len(self.sweeps) + 1:
            message += "; add the missing axis with x[None] or x[:, None]"
        return checks.require(x, x.ndim == len(self.sweeps) + 2, message)

    def checked(self, x: Symbol) -> Symbol:
        """`x`, checked to have the right rank and room for at least one window."""
        x, axes = self.ranked(x), self._axis_names
        shortest = tuple(sweep.shortest_input for sweep in self.sweeps)
        fits = checks.all_of(
            [n >= least for n, least in zip(checks.lengths(x)[2:], shortest, strict=True)]
        )
        message = f"expected ({axes}) of at least {shortest} to fit the window, got shape {{0}}"
        return checks.require(x, fits, message)

    def positions(self, x: Symbol) -> list[Symbol]:
        """For each axis, the input position of each tap, broadcastable to ``(*outputs, *taps)``."""
        rank, positions = len(self.sweeps), []
        for axis, (sweep, count) in enumerate(
            zip(self.sweeps, self.output_lengths(checks.lengths(x)), strict=True)
        ):
            starts = pt.arange(count, dtype="int64") * sweep.stride - sweep.before
            grid = starts[:, None] + pt.arange(sweep.size, dtype="int64") * sweep.dilation
            pattern: list[int | str] = ["x"] * (2 * rank)
            pattern[axis], pattern[rank + axis] = 0, 1
            positions.append(grid.dimshuffle(pattern))
        return positions

    def patches(self, x: Symbol, fill: float) -> Symbol:
        """Every window's values, as ``(outputs, taps, batch, channels)``; `fill` in the padding."""
        shape = checks.lengths(x)
        batch, channels, *spatial = shape
        index: Symbol = 0
        inside: Symbol = np.array(True)
        for position, length in zip(self.positions(x), spatial, strict=True):
            index = index * length + position
            inside = (position >= 0) & (position < length) & inside
        rows = x.reshape((batch * channels, prod(spatial))).T
        rows = pt.concatenate([rows, pt.full((1, batch * channels), fill, dtype=x.dtype)])
        taken = rows[pt.switch(inside, index, prod(spatial)).ravel()]
        return taken.reshape((prod(self.output_lengths(shape)), prod(self.size), batch, channels))

    def unflatten(self, y: Symbol, x: Symbol) -> Symbol:
        """From ``(outputs, batch, channels)`` to ``(batch, channels, *outputs)``, for input `x`."""
        _, batch, channels = checks.lengths(y)
        return y.transpose(1, 2, 0).reshape(
            (batch, channels, *self.output_lengths(checks.lengths(x)))
        )
