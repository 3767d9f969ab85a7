"""The fully connected layer's product."""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.algebra import matmul
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.contraction import Contract


@dataclass(frozen=True)
class Dense(KernelOp):
    """``x @ weight.T + bias`` over the last axis of `x`. The bias is optional."""

    def definition(self, x: Symbol, weight: Symbol, *bias: Symbol) -> list[Symbol]:
        return [sum(bias, start=pt.dot(x, weight.T))]

    def shapes(self, x: Lengths, weight: Lengths, *bias: Lengths) -> list[Lengths]:
        return [(*x[:-1], weight[0])]

    def forward(self, plan: Plan, x: Array, weight: Array, *bias: Array) -> list[Array]:
        return [matmul(plan, x, weight.transpose(1, 0), *bias)]

    def product(self, rank: int) -> Contract:
        """The op without its bias, for an `x` of that rank."""
        rows = range(rank - 1)
        return Contract.of([*rows, "in"], ["out", "in"], [*rows, "out"])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        x, weight, *bias = inputs
        dbias = [cotangents[0].sum(tuple(range(x.ndim - 1))) for _ in bias]
        return [*self.product(x.ndim).pullback([x, weight], outputs, cotangents), *dbias]
