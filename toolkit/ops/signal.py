"""PyTensor's own convolutions, of signals with any axes in front, on the kernels of `Conv`."""

from dataclasses import dataclass
from math import prod
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.conv import Conv
from toolkit.ops.window import Sweep, Window


@dataclass(frozen=True)
class Convolve(KernelOp):
    """As SciPy's, in its mode "full" or "valid", over the last `rank` axes of two arrays.

    `lone` says for each of the other axes which of the arrays has a length of 1 there, if either.
    """

    rank: int
    is_full: bool
    lone: tuple[int | None, ...]

    def definition(self, a: Symbol, b: Symbol) -> list[Symbol]:
        core = Convolve1d() if self.rank == 1 else Convolve2d()
        return [Blockwise(core)(a, b, pt.constant(self.is_full, dtype="bool"))]

    def _length(self, n: Any, k: Any) -> Any:
        return n + k - 1 if self.is_full else abs(n - k) + 1

    def shapes(self, a: Lengths, b: Lengths) -> list[Lengths]:
        front = [b[i] if lone == 0 else a[i] for i, lone in enumerate(self.lone)]
        return [(*front, *map(self._length, a[len(front) :], b[len(front) :]))]

    def forward(self, plan: Plan, *arrays: Array) -> list[Array]:
        front = len(self.lone)
        is_swapped = prod(arrays[0].shape[front:]) < prod(arrays[1].shape[front:])
        x, taps = arrays[::-1] if is_swapped else arrays
        rows, groups, filters = (
            [i for i, own in enumerate(self.lone) if own == which]
            for which in (int(not is_swapped), None, int(is_swapped))
        )
        sizes = [int(n) for n in taps.shape[front:]]
        fits = self.is_full or all(n >= k for n, k in zip(x.shape[front:], sizes, strict=True))
        is_empty = not all(n > 0 for n in (*x.shape[front:], *sizes))
        if is_empty or not fits or any(x.shape[i] != taps.shape[i] for i in groups):
            raise ValueError(f"cannot convolve shapes {arrays[0].shape} and {arrays[1].shape}")

        order = [*rows, *groups, *filters, *range(front, x.ndim)]
        outer = [*(x.shape[i] for i in rows), *(taps.shape[i] for i in (*groups, *filters))]
        batch, count = prod(outer[: len(rows)]), int(prod(x.shape[i] for i in groups))
        if not prod(outer):
            return [plan.empty(self.shapes(*(a.shape for a in arrays))[0], x.dtype)]
        flipped = taps.transpose(*order).take(
            *[slice(None)] * front, *[slice(None, None, -1)] * self.rank
        )
        pads = [(k - 1) * self.is_full for k in sizes]
        window = Window(tuple(Sweep(k, 1, n, n) for k, n in zip(sizes, pads, strict=True)))
        (y,) = Conv(window, count).forward(
            plan,
            plan.reshape(x.transpose(*order), (batch, count, *x.shape[front:])),
            plan.reshape(flipped, (prod(outer[len(rows) :]), 1, *sizes)),
        )
        return [plan.reshape(y, (*outer, *y.shape[2:])).transpose(*map(order.index, range(x.ndim)))]
