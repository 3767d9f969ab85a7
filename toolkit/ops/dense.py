"""The fully connected layer's product."""

from collections.abc import Sequence
from dataclasses import dataclass

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.algebra import contract, matmul, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths


@dataclass(frozen=True)
class Dense(KernelOp):
    """``x @ weight.T + bias`` over the last axis of `x`. The bias is optional."""

    def definition(self, x: Symbol, weight: Symbol, *bias: Symbol) -> list[Symbol]:
        return [sum(bias, start=pt.dot(x, weight.T))]

    def shapes(self, x: Lengths, weight: Lengths, *bias: Lengths) -> list[Lengths]:
        return [(*x[:-1], weight[0])]

    def forward(self, plan: Plan, x: Array, weight: Array, *bias: Array) -> list[Array]:
        return [matmul(plan, x, weight.transpose(1, 0), *bias)]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight, *bias = inputs
        dweight = plan.empty(weight.shape, weight.dtype)
        contract(plan, dweight, dout.moveaxis(-1, 0), x, 0, x.ndim - 1)
        dbias = [sum_over(plan, dout, range(x.ndim - 1)) for _ in bias]
        return [matmul(plan, dout, weight), dweight, *dbias]
