"""Max and average pooling in one to three dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import lengths
from toolkit.ops.window import AdaptiveSweep, Sweep, Window

AXES = 3  # as in pooling.c


@dataclass(frozen=True)
class _Pool(KernelOp):
    window: Window  # padded alike on both sides
    count_padding: bool = False

    def shapes(self, x: Lengths) -> list[Lengths]:
        return [(*x[:2], *self.window.output_lengths(x))]

    def call(
        self, plan: Plan, name: str, x: Array, results: Sequence[tuple[Lengths, str]], *reads: Array
    ) -> list[Array]:
        """Plans a kernel of pooling.c for input `x`. `results` are their shapes and dtypes."""
        extra = AXES - len(self.window.sweeps)
        is_adaptive = isinstance(self.window.sweeps[0], AdaptiveSweep)
        sweeps = map(Sweep, self.window.taps(x.shape)) if is_adaptive else self.window.sweeps
        size, stride, padding, _, dilation, _ = zip(*[Sweep(1)] * extra, *sweeps, strict=True)
        outputs = self.window.output_lengths(x.shape)
        if any(length < 1 for length in (*outputs, *x.shape[2:])):
            raise ValueError(f"the window does not fit in shape {x.shape}")
        args = {
            "images": x.shape[0],
            "channels": x.shape[1],
            "in": [*[1] * extra, *x.shape[2:]],
            "out": [*[1] * extra, *outputs],
            "size": size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "count_padding": self.count_padding,
            "adaptive": is_adaptive,
        }
        writes = [plan.empty((s[0], *s[2:], s[1]), dtype) for s, dtype in results]
        dense = [plan.dense(a.moveaxis(1, -1) if a.ndim > 1 else a) for a in reads]
        plan.call(kernel("pooling", name, x.dtype), writes, dense, args, plan.tasks(x.size))
        return [array.moveaxis(-1, 1) for array in writes]


@dataclass(frozen=True)
class MaxPool(_Pool):
    """Each window's maximum, and the first tap that holds it: that one alone gets the gradient."""

    has_one_winner = True

    def definition(self, x: Symbol) -> list[Symbol]:
        patches = self.window.patches(x, -np.inf)
        winner = patches.argmax(axis=1)
        taps = pt.arange(prod(self.window.taps(lengths(x))))[:, None, None]
        best = pt.switch(pt.eq(taps, winner[:, None]), patches, 0).sum(axis=1)
        return [self.window.unflatten(best, x), self.window.unflatten(winner, x)]

    def shapes(self, x: Lengths) -> list[Lengths]:
        return super().shapes(x) * 2

    def dtypes(self, *dtypes: str) -> list[str]:
        return [dtypes[0], dtypes[0].replace("float", "int")]

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        results = list(zip(self.shapes(x.shape), self.dtypes(x.dtype), strict=True))
        return self.call(plan, "max_pool", x, results, x)

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        (x,) = inputs
        return self.call(plan, "max_pool_gradient", x, [(x.shape, x.dtype)], dout, outputs[1])


@dataclass(frozen=True)
class AveragePool(_Pool):
    """Each window's mean, over the taps on the input and, if `count_padding`, on the padding."""

    def definition(self, x: Symbol) -> list[Symbol]:
        counted: Any = np.array(True)
        for sweep, position, length in zip(
            self.window.sweeps, self.window.positions(x), lengths(x)[2:], strict=True
        ):
            margin = sweep.before if self.count_padding else 0
            counted = (position >= -margin) & (position < length + margin) & counted
        divisor = (
            counted.reshape((-1, prod(self.window.taps(lengths(x))))).sum(axis=1).astype(x.dtype)
        )
        totals = self.window.patches(x, 0).sum(axis=1)
        return [self.window.unflatten(totals / divisor[:, None, None], x)]

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return self(tangents[0], *inputs[1:])

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        return self.call(plan, "average_pool", x, [(self.shapes(x.shape)[0], x.dtype)], x)

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        (x,) = inputs
        return self.call(plan, "average_pool_gradient", x, [(x.shape, x.dtype)], dout)
