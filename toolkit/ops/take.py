"""Picking along an axis: embeddings, upsampling, and padding with the array's own values."""

from collections.abc import Sequence
from dataclasses import dataclass

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.indexing import Selection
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

    def _selection(self, plan: Plan, x: Array, indices: Array) -> Selection:
        return Selection(plan, x, [*[slice(None)] * self.axis, indices])

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return self(tangents[0], *inputs[1:])

    def forward(self, plan: Plan, x: Array, indices: Array) -> list[Array]:
        return [self._selection(plan, x, indices).read()]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        dx = plan.empty_like(inputs[0])
        plan.fill(dx, 0)
        self._selection(plan, dx, inputs[1]).write(dout, adds=True)
        return [dx]
