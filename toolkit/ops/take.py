"""Picking along an axis: embeddings, upsampling, and padding with the array's own values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths


@dataclass(frozen=True)
class Take(KernelOp):
    """``np.take(x, indices, axis)`` for a vector of int64 indices that are in range."""

    axis: int

    def definition(self, x: Symbol, indices: Symbol) -> list[Symbol]:
        return [pt.moveaxis(pt.moveaxis(x, self.axis, 0)[indices], 0, self.axis)]

    def shapes(self, x: Lengths, indices: Lengths) -> list[Lengths]:
        return [(*x[: self.axis], *indices, *x[self.axis + 1 :])]

    def _call(
        self, plan: Plan, name: str, source: Array, shape: Lengths, x: Array, indices: Array
    ) -> list[Array]:
        """Plans a kernel from `source` to a result of `shape`, both laid out like the input `x`."""
        assert (indices.ndim, indices.dtype) == (1, "int64")
        order = x.memory_order()
        stored, at = [x.shape[axis] for axis in order], order.index(self.axis)
        outer, inner = prod(stored[:at]), prod(stored[at + 1 :])
        args = {"outer": outer, "length": stored[at], "count": indices.size, "inner": inner}
        out = plan.empty([shape[axis] for axis in order], x.dtype)
        reads = [plan.dense(source.transpose(*order)), plan.dense(indices)]
        plan.call(kernel("take", name, x.dtype), [out], reads, args, plan.tasks(out.size))
        return [out.transpose(*np.argsort(order))]

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return self(tangents[0], *inputs[1:])

    def forward(self, plan: Plan, x: Array, indices: Array) -> list[Array]:
        return self._call(plan, "take", x, self.shapes(x.shape, indices.shape)[0], x, indices)

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        return self._call(plan, "take_gradient", dout, inputs[0].shape, *inputs)
