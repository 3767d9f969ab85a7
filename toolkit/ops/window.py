"""The geometry that convolution and pooling share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.base import Lengths
from toolkit.support import arguments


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

    @property
    def reached_padding(self) -> int:
        """The padding after the axis that gives the same windows without `ceil_mode`."""
        return self._slack + self.extent - self.before

    def outputs(self, length: Any) -> Any:
        return (length + self._slack) // self.stride + 1

    @property
    def shortest_input(self) -> int:
        return max(1, -self._slack)

    def taps(self, length: Any) -> int:
        return self.size

    def positions(self, length: Any) -> Symbol:
        """Where in the input each tap of each output lies."""
        starts = pt.arange(self.outputs(length), dtype="int64") * self.stride - self.before
        return starts[:, None] + pt.arange(self.size, dtype="int64") * self.dilation


class AdaptiveSweep(NamedTuple):
    """`parts` windows that cover an axis as evenly as they can; None for one at each position."""

    parts: int | None

    @property
    def shortest_input(self) -> int:
        return 1

    def outputs(self, length: Any) -> Any:
        return self.parts or length

    def taps(self, length: Any) -> Any:
        """A bound on the windows' sizes."""
        return (length + self.parts - 1) // self.parts + int(self.parts > 1) if self.parts else 1

    def positions(self, length: Any) -> Symbol:
        """As for `Sweep`. Taps past a window's end are put outside the input."""
        count = self.outputs(length)
        windows = pt.arange(count, dtype="int64")[:, None]
        grid = windows * length // count + pt.arange(self.taps(length), dtype="int64")
        return pt.switch(grid * count < (windows + 1) * length, grid, -1)


@dataclass(frozen=True)
class Window:
    """A sweep for each spatial axis of a ``(batch, channels, *spatial)`` array."""

    sweeps: tuple[Any, ...]  # all Sweep, or all AdaptiveSweep

    def taps(self, shape: Lengths) -> list[Any]:
        return [sweep.taps(n) for sweep, n in zip(self.sweeps, shape[2:], strict=True)]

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
        for axis, (sweep, length) in enumerate(
            zip(self.sweeps, checks.lengths(x)[2:], strict=True)
        ):
            pattern: list[int | str] = ["x"] * (2 * rank)
            pattern[axis], pattern[rank + axis] = 0, 1
            positions.append(sweep.positions(length).dimshuffle(pattern))
        return positions

    def patches(self, x: Symbol, fill: float) -> Symbol:
        """Every window's values, as ``(outputs, taps, batch, channels)``; `fill` in the padding."""
        shape = checks.lengths(x)
        batch, channels, *spatial = shape
        index: Any = 0
        inside: Any = np.array(True)
        for position, length in zip(self.positions(x), spatial, strict=True):
            index = index * length + position
            inside = (position >= 0) & (position < length) & inside
        rows = x.reshape((batch * channels, prod(spatial))).T
        rows = pt.concatenate([rows, pt.full((1, batch * channels), fill, dtype=x.dtype)])
        taken = rows[pt.switch(inside, index, prod(spatial)).ravel()]
        return taken.reshape(
            (prod(self.output_lengths(shape)), prod(self.taps(shape)), batch, channels)
        )

    def unflatten(self, y: Symbol, x: Symbol) -> Symbol:
        """From ``(outputs, batch, channels)`` to ``(batch, channels, *outputs)``, for input `x`."""
        _, batch, channels = checks.lengths(y)
        return y.transpose(1, 2, 0).reshape(
            (batch, channels, *self.output_lengths(checks.lengths(x)))
        )


# The padding before and after an axis, from how far the window reaches past its first tap.
PADDINGS: dict[str, Callable[[int], tuple[int, int]]] = {
    "valid": lambda reach: (0, 0),
    "same": lambda reach: (reach // 2, reach - reach // 2),
    "full": lambda reach: (reach, reach),
    "causal": lambda reach: (reach, 0),
}


def checked_window(
    owner: object,
    sizes: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    pad: Callable[[str, Sweep], tuple[int, int]],
    padding_name: str = "padding",
) -> Window:
    """From a user's settings, each one number or one for each axis. `pad` reads a named padding."""
    strides = arguments.per_axis(owner, "stride", stride, len(sizes))
    dilations = arguments.per_axis(owner, "dilation", dilation, len(sizes))
    axes = zip(sizes, strides, dilations, strict=True)
    sweeps = [Sweep(size, step, dilation=gap) for size, step, gap in axes]
    if isinstance(padding, str):
        pads = [pad(padding, sweep) for sweep in sweeps]
    else:
        pads = [(n, n) for n in arguments.per_axis(owner, padding_name, padding, len(sizes), 0)]
    return Window(
        tuple(s._replace(before=a, after=b) for s, (a, b) in zip(sweeps, pads, strict=True))
    )
